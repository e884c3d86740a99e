"""The engine's interface to the anomaly path.

flows --> rows --> ratios to the usual rates --> detectors --> episodes --> findings
           |                   ^                     ^
           +--> quarantine ----+---- drift tests ----+
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.adaptation.quarantine import SuspicionPredicate
from detectors.anomaly.aggregation import UsageAggregator
from detectors.anomaly.episodes import EpisodeTable
from detectors.anomaly.features import (
    compute_features,
    compute_host_allowances,
    compute_ratios,
    get_min_ratios,
    get_rule_ratios,
)
from detectors.anomaly.findings import Finding, convert_to_flows
from detectors.anomaly.learning import SiteLearner
from detectors.anomaly.parameters import (
    LOUD_RATIO,
    MAX_EPISODES,
    MAX_QUARANTINE_ROWS,
    MIN_RATIOS,
    QUARANTINE_WINDOWS,
    RAMP_RATIO,
    REVIEW_WINDOWS,
)
from detectors.anomaly.site_changes import ChangedServers, find_site_rates
from detectors.baseline.usage import (
    CONNECTIONS,
    MEASURES,
    NEW_TARGETS,
    PACKETS,
    USAGE,
    UsageBaseline,
    hash_clients,
    scale_counts,
)
from detectors.baseline.usage_parameters import HEADROOM_RATIO, MAX_IDLE_WINDOWS, WARM_UP_WINDOWS
from detectors.contract import ScoredFlows
from detectors.events import Drift
from detectors.flows.records import Matrix, Records, concatenate_records
from detectors.settings import Settings

# A lower count is not excessive even if the usual rate is 0. The factor allows for rounding.
_MIN_EXCESSIVE_COUNTS = scale_counts(
    np.zeros(len(MEASURES), np.float32), 0.99 * np.minimum(MIN_RATIOS, LOUD_RATIO)
)


class AnomalyPath:
    """Finds hosts whose use of a service is unusual for the site, and adapts when the site changes.

    Args:
        settings: Provides the detectors, the seed and the length of a window.
        usage: The usual rates. They are updated in place, and are the only state worth saving.
        frozen: Learn nothing after the warm-up.

    Attributes:
        scores: Each detector's highest score in the last window, from 0 to 1; anomalous above 0.5.

    >>> AnomalyPath(Settings(), UsageBaseline()).get_status()
    {'ready': False, 'progress': 0.0, 'remaining_seconds': 600.0}
    """

    def __init__(self, settings: Settings, usage: UsageBaseline, *, frozen: bool = False) -> None:
        self.scores: dict[str, float] = {}
        self._usage, self._frozen, self._window_seconds = usage, frozen, float(settings.anomaly_window)
        self._aggregator = UsageAggregator(settings.anomaly_window)
        self._learner, self._episodes = SiteLearner(settings, usage), EpisodeTable(settings)
        self._changed_servers = ChangedServers()
        self._quarantine: deque[Records] = deque()
        self._last_window: int | None = None
        self._observed_count = self._unreviewed_count = 0  # windows since the start, and since a review

    def get_status(self) -> dict[str, Any]:
        """Return the progress of the warm-up, as JSON. It advances only while there is traffic."""
        remaining_windows = max(WARM_UP_WINDOWS - self._usage.window_count, 0)
        return {
            "ready": not remaining_windows,
            "progress": round(1 - remaining_windows / WARM_UP_WINDOWS, 3),
            "remaining_seconds": remaining_windows * self._window_seconds,
        }

    def is_suspected(self, rows: Records) -> NDArray[np.bool_]:
        """Mask the FLOW records `rows` whose source has an anomaly, and must not be learned as benign."""
        return self._episodes.is_suspected(rows)

    def step(
        self,
        now: float,
        scored_batches: list[ScoredFlows],
        is_suspected: SuspicionPredicate,
        usage_rows: Records | None = None,
    ) -> tuple[list[Finding], list[Drift]]:
        """Process the poll at `now`, and return its findings and drift events.

        Args:
            now: The time of the poll.
            scored_batches: The poll's flows, with their scores as known attacks.
            is_suspected: Masks the FLOW records against whose source there is evidence of a known attack.
            usage_rows: Replaces `scored_batches` if a `UsageAggregator` has already processed them.
        """
        rows = self._aggregator.add_scores(now, scored_batches) if usage_rows is None else usage_rows
        if not len(rows):
            return [], []
        window, was_warm = rows["window"].item(0), self._usage.is_warm
        elapsed_windows = 1 if self._last_window is None else window - self._last_window
        self._count_windows(window, min(max(elapsed_windows, 1), MAX_IDLE_WINDOWS))
        self._quarantine.append(_select_busiest_rows(rows))
        if not was_warm:
            if self._usage.is_warm or self._unreviewed_count >= REVIEW_WINDOWS:
                end_window = window + 1 if self._usage.is_warm else window - QUARANTINE_WINDOWS
                self._learner.learn_warm_up(self._release_rows(end_window, is_suspected, is_warm_up=True))
            return [], []
        findings = list(self._assess_rows(rows, is_suspected))
        if self._unreviewed_count < REVIEW_WINDOWS:
            return findings, []
        elapsed_windows = self._unreviewed_count
        released = self._release_rows(window - QUARANTINE_WINDOWS, is_suspected)
        return findings, [] if self._frozen else self._learner.learn_rows(now, released, elapsed_windows)

    def _count_windows(self, window: int, elapsed_windows: int) -> None:
        self._last_window = window
        self._usage.window_count += elapsed_windows
        self._observed_count += elapsed_windows
        self._unreviewed_count += elapsed_windows
        self._episodes.expire_episodes(window)

    def _release_rows(
        self, end_window: int, is_suspected: SuspicionPredicate, is_warm_up: bool = False
    ) -> Records:
        """Remove the rows before `end_window` from the quarantine, and return those that may be learned."""
        self._unreviewed_count, batches = 0, []
        while self._quarantine and self._quarantine[0]["window"].item(0) < end_window:
            batches.append(self._quarantine.popleft())
        rows = concatenate_records(batches, USAGE)
        is_learnable = self._find_trusted_rows(rows, is_suspected)
        if is_warm_up:  # a suspect's other traffic is usual for it alone
            self._usage.learn_clients(rows.compress(~(is_learnable | rows["blocked"])), is_warm_up=True)
        if self._episodes:
            is_learnable &= ~self._episodes.has_episode(rows)
        if self._quarantine:
            is_learnable &= ~_is_still_rising(rows, self._quarantine[-1])
        return rows.compress(is_learnable)

    def _find_trusted_rows(self, rows: Records, is_suspected: SuspicionPredicate) -> NDArray[np.bool_]:
        return ~(rows["blocked"] | is_suspected(convert_to_flows(rows)) | self._episodes.is_suspected(rows))

    def _assess_rows(self, rows: Records, is_suspected: SuspicionPredicate) -> Iterator[Finding]:
        self.scores = {}
        if self._observed_count < WARM_UP_WINDOWS:  # after a restart, every target looks new
            rows["sustained"][:, NEW_TARGETS] = rows["foreign_targets"] = 0
        candidates = rows.take(np.flatnonzero(rows["sustained"] >= _MIN_EXCESSIVE_COUNTS) // len(MEASURES))
        if (
            not len(candidates)
            or not _is_excessive(candidates, self._usage.get_usual_rates(candidates)).any()
        ):
            return
        usual = self._usage.get_usual_rates(rows)
        site_rates = find_site_rates(rows, rows["recent"], usual, self._find_trusted_rows(rows, is_suspected))
        usual = np.maximum(usual, scale_counts(site_rates, HEADROOM_RATIO) * (site_rates > 0))
        usual = np.maximum(usual, compute_host_allowances(rows, self._usage))
        self._changed_servers.record_changes(rows, site_rates)
        usual[:, CONNECTIONS] = usual[:, CONNECTIONS].clip(self._changed_servers.get_relayed_rates(rows))
        indices = np.flatnonzero(_is_excessive(rows, usual))[:MAX_EPISODES]
        if not len(indices) or not (detectors := self._learner.prepare_detectors()):
            return
        rows, usual = rows[indices], usual[indices]
        X = compute_features(rows, usual, self._usage)
        scores = np.column_stack([detector.current.score_rows(X) for detector in detectors.values()])
        self.scores = dict(zip(detectors, (scores / (1 + scores)).max(axis=0).tolist(), strict=True))
        rule_ratios = get_rule_ratios(rows, X, self._usage)
        for index in np.flatnonzero((scores > 1).any(axis=1)):
            row_scores = dict(zip(detectors, scores[index].tolist(), strict=True))
            row = rows[index : index + 1].copy()
            yield from self._episodes.add_verdict(row, usual[index], rule_ratios[index], row_scores)


def _select_busiest_rows(rows: Records) -> Records:
    if len(rows) <= MAX_QUARANTINE_ROWS:
        return rows
    return rows.take(
        np.argpartition(-rows["sustained"][:, PACKETS], MAX_QUARANTINE_ROWS)[:MAX_QUARANTINE_ROWS]
    )


def _is_still_rising(rows: Records, latest_rows: Records) -> NDArray[np.bool_]:
    """Mask the `rows` whose host sustains far more connections in `latest_rows`: they are part of a ramp."""
    latest_keys, keys = hash_clients(latest_rows), hash_clients(rows)
    order = latest_keys.argsort()
    indices = order[latest_keys.searchsorted(keys, sorter=order) % len(order)]
    latest_counts = latest_rows["sustained"][indices, CONNECTIONS] * (latest_keys[indices] == keys)
    return np.asarray(latest_counts > RAMP_RATIO * rows["sustained"][:, CONNECTIONS] + 1)


def _is_excessive(rows: Records, usual: Matrix) -> NDArray[np.bool_]:
    """Mask the `rows` with a sustained count far above `usual` that has not subsided in the last window."""
    is_above = compute_ratios(np.minimum(rows["sustained"], 2 * rows["counts"]), usual) >= get_min_ratios(
        rows
    )
    return np.asarray(is_above.any(axis=1))
