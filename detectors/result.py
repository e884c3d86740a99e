"""The result of running a trace, on the virtual clock or in the lab."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.events import Alert, Block, BlockRejected, Drift, Event, Release
from detectors.settings import Settings
from detectors.traces.trace import Trace
lazy from detectors.engine import StepStats


@dataclass(frozen=True, slots=True)
class PacketCounts:
    """The `total` number of packets sent, and the number that `passed` the switch."""

    total: int
    passed: int


@dataclass(slots=True)
class TimelineBin:
    """The sum of the `StepStats` in one bin. `packets` includes the `dropped_packets` of the rules."""

    at: float
    packets: int = 0
    bytes: int = 0
    flows: int = 0
    attack_flows: int = 0
    evidence: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    dropped_packets: int = 0


class Timeline:
    """Step statistics in at most `MAX_BINS` bins of `bin_seconds`, which doubles as the run gets longer."""

    MAX_BINS = 1000

    def __init__(self, bin_seconds: float) -> None:
        self.bin_seconds = bin_seconds
        self._bins: dict[int, TimelineBin] = {}

    def __iter__(self) -> Iterator[TimelineBin]:
        """Iterate over the non-empty bins, with `at` set to the start of each."""
        return (replace(totals, at=index * self.bin_seconds) for index, totals in self._bins.items())

    def add_step(
        self, stats: StepStats | TimelineBin, dropped_count: int = 0, unsampled_count: int = 0
    ) -> None:
        """Add `stats` to the bin that contains `stats.at`.

        Rules dropped `dropped_count` packets in the step, of which `stats` lacks `unsampled_count`.
        """
        index = int(stats.at / self.bin_seconds)
        totals = self._bins.get(index) or self._bins.setdefault(index, TimelineBin(stats.at))
        totals.packets += stats.packets + unsampled_count
        totals.dropped_packets += dropped_count
        totals.bytes += stats.bytes
        totals.flows += stats.flows
        totals.attack_flows += stats.attack_flows
        totals.evidence = max(totals.evidence, stats.evidence)
        for detector, score in stats.scores.items():
            totals.scores[detector] = max(score, totals.scores.get(detector, 0))
        if len(self._bins) > self.MAX_BINS:
            previous_bins, self._bins, self.bin_seconds = self._bins.values(), {}, 2 * self.bin_seconds
            for totals in previous_bins:
                self.add_step(totals, totals.dropped_packets)


@dataclass
class AnalysisResult:
    """The `events` and `timeline` of one run of `trace`. Times are seconds from the start of the trace.

    The packet counts and `metrics` are None for a trace without labels. `offender_benign_packets` are the
    benign packets that hosts sent while a rule was enforced against them. `extra` holds additional keys for
    the JSON, such as a replay's fidelity. `settings`, `model_name` and `notes` describe the run in a report.
    """

    trace: Trace
    events: list[Event]
    timeline: Timeline
    attack_packets: PacketCounts | None = None
    bystander_packets: PacketCounts | None = None
    metrics: dict[str, float] | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    offender_benign_packets: PacketCounts | None = None
    settings: Settings | None = None
    confusion_matrix: NDArray[np.int64] | None = None
    model_name: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def blocks(self) -> list[Block]:
        """The blocks, in order of time."""
        return self.block_events

    @property
    def block_events(self) -> list[Block]:
        """All block events, enforced or not, in order of time."""
        return [event for event in self.events if isinstance(event, Block)]

    def as_json(self) -> dict[str, Any]:
        """Return the result as the JSON-compatible dictionary that `--json` prints."""
        release_times = {event.block.id: event.at for event in self.events if isinstance(event, Release)}
        return {
            "trace": self.trace.name,
            "rows": {
                "read": self.trace.rows_read,
                "skipped": self.trace.rows_skipped,
                "why": self.trace.skipped,
            },
            "alerts": self._serialize_events(Alert, "at ip mac target service detector kind reason"),
            "blocks": [
                self._serialize_fields(block, "at ip mac detector reason enforced")
                | self._serialize_fields(block.rule, "action switch port dst service scope")
                | {"released_at": release_times.get(block.id)}
                for block in self.block_events
            ],
            "withheld": self._serialize_events(BlockRejected, "at ip reason"),
            "attack_packets": self.attack_packets and asdict(self.attack_packets),
            "bystander_packets": self.bystander_packets and asdict(self.bystander_packets),
            "offender_benign_packets": self.offender_benign_packets and asdict(self.offender_benign_packets),
            "metrics": self.metrics,
            "drift": self._serialize_events(Drift, "at detector moved outcome"),
            **self.extra,
        }

    def _serialize_events(self, event_class: type, field_names: str) -> list[dict[str, Any]]:
        events = (event for event in self.events if isinstance(event, event_class))
        return [self._serialize_fields(event, field_names) for event in events]

    def _serialize_fields(self, record: object, field_names: str) -> dict[str, Any]:
        """Return the space-separated `field_names` of `record`, with addresses as the trace wrote them."""
        values = {name: getattr(record, name) for name in field_names.split()}
        return values | {
            name: self.trace.format_address(ip)
            for name in ("ip", "target", "dst")
            if (ip := values.get(name))
        }
