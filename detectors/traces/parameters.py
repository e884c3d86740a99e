"""Tunable parameters of the trace readers and the recorder."""

# Format detection
HEAD_BYTES = 1 << 18  # prefix of a file in which the format, delimiter and line terminator are detected
MAX_HEADER_LINES = 50  # lines searched for the header, which may follow a title or Zeek's comments
TIMESTAMP_SAMPLE_ROWS = 100  # rows of each block from which the timestamp notation is detected
FEATURE_SAMPLE_ROWS = 1000  # rows from which a data set's column is classified as numeric or text

# Block sizes
TEXT_BLOCK_BYTES = 24 << 20  # text read at a time; more misses the cache, and less adds overhead per block
MIN_TEXT_BLOCK_BYTES = 4 << 20  # the same for a small file, which may be compressed
MAX_BLOCK_ROWS = 1 << 16  # rows of text per block, however short they are
PARQUET_BLOCK_ROWS = 1 << 17  # Parquet rows read per block
CAPTURE_BLOCK_BYTES = 1 << 23  # pcap or pcapng bytes decoded per block

# Input limits
MAX_LINE_BYTES = 1 << 20  # a file with a longer line is rejected
MAX_UNREADABLE_ROWS = 100_000  # a file is rejected as soon as more rows, and nine in ten, are unreadable
MAX_CLASS_COUNT = 1000  # a label column with more distinct values is rejected
MAX_DATASET_CELLS = 10**9  # rows times columns of a data set, which is held in memory
MAX_TIMESTAMP_SECONDS = 2**33  # a later Unix time (after the year 2200) is invalid
MAX_EXCHANGE_SECONDS = 10**8  # a row with a longer duration is invalid
MAX_EXCHANGE_BYTES = 2**48  # a row with a larger byte count is invalid

# Estimation
MIN_CALENDAR_SECONDS = 10**8  # an earlier Unix time (before 1973) is a time of day or an uptime, not a date
TCP_SEGMENT_BYTES = 1440  # assumed payload per packet where a log has no packet counts
MAX_INFERRED_SYNS = 6  # more empty segments in a record without flags are ACKs, not retransmitted SYNs
UNSEEN_PAYLOAD_BYTES = 60  # assumed per answered packet that Zeek discarded for its checksum
MAX_RESPONSE_DELAY_SECONDS = 2  # from the end of a unidirectional record to the start of its reverse
MAX_REPLY_DELAY_SECONDS = 60  # delay with which a busy controller may timestamp a flow statistics reply

# External sort
SORT_MEMORY_BYTES = 1 << 27  # records held in memory; further runs are spilled to disk
SORT_CHUNK_ROWS = 1 << 16  # approximate rows per output chunk; a sorted run has at least half as many
SORT_INDEX_STRIDE_ROWS = 1 << 8  # rows per entry of a run's sparse index

# Recorder
RECORDING_FLUSH_SECONDS = 30  # age of the oldest buffered poll at which a file is written
RECORDING_FLUSH_ROWS = 250_000  # buffered entries at which a file is written
MAX_RECORDING_BYTES = 1 << 30  # total file size above which the oldest files are deleted
MAX_RECORDING_FILES = 20_000  # file count above which the oldest files are deleted
