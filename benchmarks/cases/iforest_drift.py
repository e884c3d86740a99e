"""Drift reports on an office's steady traffic and after harmless changes, with iforest alone and no labels.

`ours` and `baseline` are not times: they are the share of steady windows that report drift, and the most that
is allowed.
"""

from benchmarks.drift_scenarios import CHANGES, Change, generate_site
from benchmarks.measurement import Result, build_result
from detectors.adaptation import Panel
from detectors.adaptation.worker import InlineWorker, TrainingBatch
from detectors.analysis import analyze
from detectors.events import Drift
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces.trace import Trace

SEEDS = range(5)
STEADY_SECONDS, CHANGE_TIME = 8 * 3600, 3600
MAX_REPORT_FRACTION = 0.01


class _WindowRecorder(InlineWorker):
    """A worker that records when each window closes."""

    def __init__(self) -> None:
        super().__init__()
        self.window_end_times: list[float] = []

    def send_batch(self, batch: TrainingBatch) -> None:
        super().send_batch(batch)
        if self.trainer.detector.monitor.closed_at == batch.now:  # type: ignore[attr-defined]
            self.window_end_times.append(batch.now)


def run_case() -> Result:
    """Count reports on steady traffic, and the delay after each change."""
    steady = [record_windows(generate_site(seed, STEADY_SECONDS), seed) for seed in SEEDS]
    windows, reports = (sum(map(len, each)) for each in zip(*steady, strict=True))
    delays = {
        f"windows_to_report_{name}": [
            count_windows_to_detection(change, CHANGE_TIME + 130 * seed, seed) for seed in SEEDS
        ]
        for name, change in CHANGES.items()
    }
    fraction = max(reports, 1) / windows  # no report at all would make the ratio infinite
    return build_result(
        fraction, MAX_REPORT_FRACTION, unit="share of windows", windows=windows, reports=reports, **delays
    )


def record_windows(trace: Trace, seed: int) -> tuple[list[float], list[float]]:
    """Return the end times of the windows of `trace`, and the times of its drift reports."""
    model, worker = Model.load(), _WindowRecorder()
    settings = Settings(detectors=("iforest",), seed=seed, poll_interval=5)
    events = analyze(
        trace, model, settings, panel=Panel(model, settings, worker_factory=lambda _: worker)
    ).events
    # The anomaly detector of the same name reports drift too, on other windows.
    drift_times = {event.at for event in events if isinstance(event, Drift)}
    return worker.window_end_times, [time for time in worker.window_end_times if time in drift_times]


def count_windows_to_detection(change: Change, change_time: float, seed: int) -> int | None:
    """Return the windows from `change` at `change_time` to its report, or None without one."""
    window_end_times, reports = record_windows(
        generate_site(seed, change_time + 3000, change, change_time), seed
    )
    reported = min((timestamp for timestamp in reports if timestamp > change_time), default=None)
    return (
        None
        if reported is None
        else sum(change_time < timestamp <= reported for timestamp in window_end_times)
    )
