"""The trace type, which every reader and the scenario generator produce."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from detectors.flows.records import Records


@dataclass
class Trace:
    """Normalised traffic: `EXCHANGE` records in time order, in seconds from the start of the trace.

    Args:
        name: The display name.
        iter_chunks: Returns an iterator over arrays of the records. Each call restarts from the first record.
        exchange_count: The total number of records.
        rows_read: The number of input rows or packets, skipped ones included.
        skipped: The number of skipped rows, by reason.
        classes: The class names, indexed by label, with "benign" first. Empty if the trace has no labels.
        original_addresses: The input's notation of an IP address, by canonical notation, where they differ.
        start_time: The Unix time of trace time 0, or None if the input has no dates.
        omitted_files: The reason why a file of a directory or an archive was not read, by its name.
    """

    name: str
    iter_chunks: Callable[[], Iterator[Records]]
    exchange_count: int
    rows_read: int
    skipped: dict[str, int] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    original_addresses: dict[str, str] = field(default_factory=dict)
    start_time: float | None = None
    omitted_files: dict[str, str] = field(default_factory=dict)

    @property
    def rows_skipped(self) -> int:
        """The total number of skipped rows."""
        return sum(self.skipped.values())

    def format_address(self, ip: str) -> str:
        """Return the canonical address `ip` in the notation of the input file."""
        return self.original_addresses.get(ip, ip)
