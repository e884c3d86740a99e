"""Runs the anomaly path alone, and the fixed factor that it is compared with, on a trace's USAGE rows."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from detectors.anomaly import AnomalyPath, Finding
from detectors.anomaly.aggregation import UsageAggregator
from detectors.anomaly.features import compute_ratios
from detectors.anomaly.parameters import QUARANTINE_WINDOWS
from detectors.anomaly.site_changes import find_site_rates
from detectors.baseline.usage import PACKETS, UsageBaseline, format_service_id, hash_clients
from detectors.baseline.usage_parameters import WARM_UP_WINDOWS
from detectors.contract import ScoredFlows
from detectors.events import Drift
from detectors.flows.addresses import format_ip
from detectors.flows.records import Records
from detectors.settings import Settings
from detectors.traces.trace import Trace
from detectors.training import iter_polled_flows

type Windows = list[tuple[float, Records]]  # the time at which each window closed, and its rows
type RuleTimes = dict[tuple[str, str], float]  # when each address and service first drew a rule


def aggregate_trace(trace: Trace) -> Windows:
    """Return the windows of `trace`, as if no flow were a known attack."""
    settings, windows = Settings(poll_interval=5), []
    aggregator = UsageAggregator(settings.anomaly_window)
    for flows in filter(len, iter_polled_flows(trace, settings)):
        now = flows.rows["timestamp"].item(0)
        if len(
            rows := aggregator.add_scores(now, [ScoredFlows("", flows, np.zeros(len(flows), np.float32))])
        ):
            windows.append((now, rows))
    return windows


def suspect_none(rows: Records) -> NDArray[np.bool_]:
    """Select none of `rows`."""
    return np.zeros(len(rows), np.bool_)


def run_path(windows: Windows, path: AnomalyPath) -> list[tuple[float, Finding | Drift]]:
    """Return the findings and the drift events of `path` on `windows`, each with its time."""
    results: list[tuple[float, Finding | Drift]] = []
    for now, rows in windows:
        findings, drift = path.step(now, [], suspect_none, rows.copy())
        results += [(now, result) for result in findings] + [(now, result) for result in drift]
    return results


def find_rule_times(windows: Windows, settings: Settings, *, frozen: bool = False) -> RuleTimes:
    """Return the rules that a new anomaly path with `settings` and `frozen` requests on `windows`."""
    rule_times: RuleTimes = {}
    for now, result in run_path(windows, AnomalyPath(settings, UsageBaseline(), frozen=frozen)):
        if isinstance(result, Finding) and result.action == "block":
            rule_times.setdefault((result.ip, result.service), now)
    return rule_times


def find_fixed_factor_rule_times(windows: Windows, factor: float) -> RuleTimes:
    """Return the rules of a detector with no model: a sustained count is `factor` times the usual.

    The usual rate is the most that any client has sustained, learned late and never from a flagged host.
    If several unflagged hosts rise together, their median counts as usual.
    """
    usage, quarantine, flagged_keys = UsageBaseline(), deque[Records](), list[int]()
    rule_times: RuleTimes = {}
    for index, (now, rows) in enumerate(windows):
        usual, is_trusted = (
            usage.get_usual_rates(rows),
            ~np.isin(hash_clients(rows), np.array(flagged_keys, "u8")),
        )
        usual = np.maximum(usual, find_site_rates(rows, rows["recent"], usual, is_trusted))
        is_flagged = (compute_ratios(rows["sustained"], usual)[:, :PACKETS] >= factor).any(axis=1)
        flagged = rows[is_flagged & (index >= WARM_UP_WINDOWS)]
        flagged_keys = [*{*flagged_keys, *hash_clients(flagged).tolist()}]
        for row in flagged:
            rule_times.setdefault(
                (format_ip(row["src_hi"], row["src_lo"]), format_service_id(row["service"])), now
            )
        quarantine.append(rows[is_trusted])
        if len(quarantine) > QUARANTINE_WINDOWS:
            released = quarantine.popleft()
            released = released[~np.isin(hash_clients(released), np.array(flagged_keys, "u8"))]
            usage.raise_anchors(released, released["sustained"])
    return rule_times
