"""Tunable constants of the HTML reports."""

MAX_TABLE_ROWS = 1000  # default row limit of a table; tables of rules have none
MAX_VERDICT_INCIDENTS = 5  # incidents that the opening verdict describes; the others follow by offender
MAX_CHART_MARKERS = 60  # markers of one kind on a chart; those closer than 1/60 of the axis are merged
MAX_COMPRESSED_GAPS = 10  # idle gaps that a time axis shortens
COMPRESSED_GAP_FRACTION = 0.05  # width of a shortened gap, relative to the rest of the axis
SPAN_LABEL_FRACTION = 0.36  # of the axis, reserved for a span's label so that it fits at 390 px
