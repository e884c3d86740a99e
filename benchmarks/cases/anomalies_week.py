"""The wrong rules of the whole engine in seven days of a changing site, with adaptation and without."""

from benchmarks.changing_site import DAY, HOUR, Site, make_crowd, make_new_hosts, make_rollout
from benchmarks.measurement import Result
from detectors.adaptation import Panel
from detectors.analysis import analyze
from detectors.events import Alert, Drift
from detectors.model import Model
from detectors.settings import Settings

USER_COUNT, NEW_USER_COUNT, SERVER_COUNT = 80, 14, 6
# The controller starts at midnight, so its warm-up sees an almost idle site.
SITE = Site(
    seed=7,
    user_count=USER_COUNT,
    start_hour=0,
    extras=(
        make_new_hosts(DAY + 9 * HOUR, NEW_USER_COUNT),
        make_rollout(2 * DAY + 10 * HOUR, 8443, 0.05, spread_seconds=HOUR),  # a new service
        make_crowd(3 * DAY + 11 * HOUR, 1800),
        make_rollout(4 * DAY + 14 * HOUR, 8125, 2),  # a quieter new service would draw only alerts
    ),
)


def run_case() -> Result:
    """Count the hosts and services that draw a rule. Every one is wrong, because the site has no attack."""
    model, settings, trace = Model.load(), Settings(poll_interval=10), SITE.generate_trace(7 * DAY)
    result: Result = {"hosts": USER_COUNT + NEW_USER_COUNT + SERVER_COUNT}
    for label, frozen in (("adaptive", False), ("frozen", True)):
        analysis = analyze(trace, model, settings, panel=Panel(model, settings, frozen=frozen))
        rules = {(block.ip, block.rule.service) for block in analysis.blocks}
        result[label] = {
            "wrong service rules": sum(service is not None for _, service in rules),
            "wrong wider rules": sum(service is None for _, service in rules),
            "wrong alerts": sum(isinstance(event, Alert) for event in analysis.events),
            "drift events": sum(isinstance(event, Drift) for event in analysis.events),
        }
    return result
