"""A synthetic analysis result for the tests of reports."""

from dataclasses import replace

from detectors.events import Release
from detectors.result import AnalysisResult, Timeline, TimelineBin
from detectors.settings import Settings
from detectors.traces.trace import Trace
from tests.unit.store.samples import make_alert, make_block

START_TIME = 1_700_000_000  # 2023-11-14 22:13:20 UTC


def make_result(incident_count, rules_per_incident=1, mode="block"):
    """Return a result with one offender per incident, whose last rule is still active."""
    events, timeline = [], Timeline(1)
    for number in range(1, incident_count + 1):
        incident, ip = 10_000 * number, f"10.0.1.{number}"
        events.append(make_alert(incident + 1, incident, timestamp=number, ip=ip))
        for index in range(rules_per_incident):
            block = replace(
                make_block(incident + 2 + index, incident, ip=ip),
                at=number + 100 * index,
                enforced=mode == "block",
            )
            events.append(block)
            if index < rules_per_incident - 1:
                events.append(Release(block.at + 60, block, "the attack has stopped"))
    for second in range(300):
        totals = TimelineBin(second, packets=100, evidence=second % 20, scores={"hybrid": 0.5})
        timeline.add_step(totals, dropped_count=second % 100)
    trace = Trace("sample", lambda: iter(()), 0, 30_000, start_time=START_TIME)
    return AnalysisResult(
        trace, events, timeline, settings=Settings(mode=mode), model_name="site.safetensors"
    )
