"""Metadata that is collected while reading: row counts, skip reasons, class names and address notations."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from unicodedata import normalize

from detectors.errors import InputError
from detectors.flows.records import BENIGN, UNLABELLED
from detectors.traces.cell_values import MISSING_VALUES, strip_zero_fraction
from detectors.traces.parameters import MAX_CLASS_COUNT, MAX_UNREADABLE_ROWS
from detectors.traces.sources import Source

log = logging.getLogger(__name__)

_BENIGN_NAMES = frozenset({"benign", "normal", "none", "false", "0"})
_UNLABELLED_NAMES = (
    MISSING_VALUES | {"background", "unknown", "no label", "needmanuallabel", "needlabel"}
) - _BENIGN_NAMES


@dataclass
class ReadStats:
    """The metadata of one or more files.

    Args:
        row_count: The number of rows read, skipped ones included.
        skipped: The number of skipped rows, by reason.
        parse_error: A description of one value that could not be parsed, or "" if there was none.
        classes: The class names by their lower case, in label order.
        original_addresses: The input's notation of an IP address, by canonical notation, where they differ.
        omitted_files: The reason why a file was not read, by its name.
    """

    row_count: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    parse_error: str = ""
    classes: dict[str, str] = field(default_factory=dict)
    original_addresses: dict[str, str] = field(default_factory=dict)
    omitted_files: dict[str, str] = field(default_factory=dict)

    def encode_label(self, text: str) -> int:
        """Return the integer label for the class name `text`, adding the class to `classes` if it is new."""
        name = normalize("NFKC", text).replace("\N{EN DASH}", "-")
        name = strip_zero_fraction(" ".join(name.split()).strip(".*\0"))
        if name.lower() in _UNLABELLED_NAMES:
            return UNLABELLED
        self.classes.setdefault("benign", "benign")
        if name.lower() in _BENIGN_NAMES:
            return BENIGN
        name = "attack" if name.lower() in ("1", "true") else name
        self.classes.setdefault(name.lower(), name)
        if len(self.classes) > MAX_CLASS_COUNT:
            raise InputError(f"the label column has over {MAX_CLASS_COUNT:,} distinct values")
        return list(self.classes).index(name.lower())

    def merge_counts(self, other: ReadStats) -> None:
        """Add the counts of read and skipped rows in `other` to this object's."""
        self.row_count += other.row_count
        self.skipped += other.skipped

    def check_unreadable_rows(self, source: Source) -> None:
        """Raise `InputError` before the end of `source` if nearly all of many rows were unreadable."""
        unreadable_count = sum(
            count for reason, count in self.skipped.items() if reason.startswith("unreadable")
        )
        if unreadable_count > max(MAX_UNREADABLE_ROWS, 0.9 * self.row_count):
            self.report_parse_errors(source)

    def report_parse_errors(self, source: Source) -> None:
        """Log a warning if `source` had a parse error; raise `InputError` if most rows were also skipped."""
        if not self.parse_error:
            return
        skipped_count = self.skipped.total()
        summary = f"{skipped_count:,} of {self.row_count:,} rows"
        if skipped_count > self.row_count / 2:
            raise InputError(f"{source}: {summary} cannot be read; {self.parse_error}")
        log.warning("%s: skipped %s; %s", source, summary, self.parse_error)
