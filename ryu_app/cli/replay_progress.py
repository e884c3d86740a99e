"""The progress output of `ryu-ids replay`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

from detectors.events import Block, LabelQuery, Renewal
from detectors.formatting import format_event
from ryu_app.cli.trace_output import MAX_EVENT_LINES, show_progress
from topologies.lab import Lab
from topologies.replay.runner import Replay

STATUS_LINES = 10


class ReplayPrinter:
    """Prints the events of a replay in `lab` in trace order, between lines of delivery counts."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._replay: Replay | None = None
        self._event_count = self._line_count = self._status_count = 0
        self._counts = [0] * 6

    def print_progress(self, replay: Replay) -> None:
        """Print what has happened in `replay` since the last call."""
        if not self._replay:
            print(
                f"Replaying {replay.duration_seconds:,.0f} s of traffic "
                f"on {len(replay.host_mapping.hosts)} hosts.",
                flush=True,
            )
        self._replay = replay
        self._print_events(replay, replay.stats.complete_until)
        if (
            statuses := int(STATUS_LINES * replay.stats.complete_until / max(replay.duration_seconds, 1))
        ) > self._status_count:
            self._status_count = statuses
            self._print_status(replay)

    def print_remainder(self) -> None:
        """Print the final counts, and the events that are not printed yet."""
        if self._replay:
            self._print_status(self._replay)
            self._print_events(self._replay, inf)

    def _print_events(self, replay: Replay, until: float) -> None:
        while (
            self._event_count < len(replay.events) and (event := replay.events[self._event_count]).at <= until
        ):
            self._event_count += 1
            if isinstance(event, Renewal | LabelQuery):
                continue
            self._line_count += 1
            if self._line_count == MAX_EVENT_LINES + 1:
                _print_line(event.at, "... further events are left out; --json lists them all")
            elif self._line_count <= MAX_EVENT_LINES:
                _print_line(event.at, format_event(event, replay.trace.format_address))
                for rule in self._lab.rules(event) if isinstance(event, Block) else ():
                    _print_line(event.at, f"  in the switch: {rule.rpartition(', ')[2].strip()}")

    def _print_status(self, replay: Replay) -> None:
        stats = replay.stats
        counts = [
            stats.bystander_packets.passed,
            stats.bystander_packets.total,
            stats.attack_packets.passed,
            stats.attack_packets.total,
        ]
        counts += [stats.frame_counts["delivered"], stats.frame_counts["sent"]]
        increments, self._counts = [new - old for new, old in zip(counts, self._counts, strict=True)], counts
        kinds = (
            {"benign packets": increments[:2], "attack packets": increments[2:4]}
            if replay.trace.classes
            else {"frames": increments[4:]}
        )
        if parts := [f"{passed:,} of {total:,} {kind}" for kind, (passed, total) in kinds.items() if total]:
            _print_line(stats.complete_until, f"arrived: {', '.join(parts)}")


@contextmanager
def report_progress(lab: Lab, quiet: bool) -> Iterator[Callable[[Replay], None]]:
    """Yield the progress callback of a replay in `lab`. If `quiet`, it only moves a progress bar."""
    if quiet:
        with show_progress("Replaying") as progress:
            yield lambda replay: progress(replay.stats.complete_until / max(replay.duration_seconds, 1))
        return
    print("Starting a sealed lab: Open vSwitch, Mininet and the controller...", flush=True)
    printer = ReplayPrinter(lab)
    yield printer.print_progress
    printer.print_remainder()


def _print_line(timestamp: float, text: str) -> None:
    print(f"{timestamp:10.1f} s  {text}", flush=True)
