"""Accumulates the detectors' verdicts on one host and service into alerts and rules."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from detectors.anomaly.features import compute_ratios
from detectors.anomaly.findings import Finding, convert_to_flows, describe_excess
from detectors.anomaly.parameters import (
    ALERT_LEVEL,
    EPISODE_TTL_WINDOWS,
    LOUD_RATIO,
    MAX_EPISODES,
    MAX_WINDOW_WEIGHT,
    NORMAL_WINDOW_WEIGHT,
    REGULARITY_RANGE,
    SINGLE_TARGET_FRACTION,
    WEIGHT_EXPONENTS,
)
from detectors.baseline.usage import CONNECTIONS, USAGE, format_service_id, hash_clients
from detectors.flows.addresses import format_ip, format_mac
from detectors.flows.records import Matrix, Records, concatenate_records
from detectors.settings import Settings


@dataclass(slots=True)
class _Episode:
    """Each detector's evidence `levels` against one host on one service, and its last anomalous `row`."""

    row: Records  # an array of one USAGE record
    levels: Matrix
    has_alerted: bool = False
    has_alerted_on_volume: bool = False


class EpisodeTable:
    """The anomalies in progress. `settings` provides the window's length and the evidence scale."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._episodes: dict[Hashable, _Episode] = {}

    def __len__(self) -> int:
        return len(self._episodes)

    def expire_episodes(self, window: int) -> None:
        """Remove the episodes that are over in `window`. One that raised an alert is retained for longer."""
        for key, episode in list(self._episodes.items()):
            idle_windows = window - episode.row["window"].item()
            is_reported = episode.has_alerted or episode.has_alerted_on_volume
            has_evidence = episode.levels.max() + NORMAL_WINDOW_WEIGHT * (idle_windows - 2) > 0
            if idle_windows > EPISODE_TTL_WINDOWS or not (is_reported or has_evidence):
                del self._episodes[key]

    def add_verdict(
        self, row: Records, usual: Matrix, rule_ratios: Matrix, scores_by_name: dict[str, float]
    ) -> Iterator[Finding]:
        """Add the detectors' `scores_by_name`, anomalous above 1, of the one-record array `row`.

        A count is evidence for a rule from `rule_ratios` times `usual`. Any other anomaly is only volume.
        """
        scores = np.array(list(scores_by_name.values()))
        key = row[["switch", "port", "mac", "src_hi", "src_lo", "service"]].item()
        if not (episode := self._episodes.get(key)):
            if len(self._episodes) >= MAX_EPISODES:
                return
            episode = self._episodes[key] = _Episode(row, np.zeros(len(scores), np.float32))
        idle_windows = max(row["window"].item() - episode.row["window"].item() - 1, 0)
        episode.row = row
        ratios = compute_ratios(row["sustained"][0], usual)
        ratio = float((ratios * (ratios >= rule_ratios)).max())
        exponent = np.interp(row["regularity"].item(), REGULARITY_RANGE, WEIGHT_EXPONENTS)
        weight = MAX_WINDOW_WEIGHT * min(ratio / LOUD_RATIO, 1) ** exponent
        levels = np.maximum(episode.levels + NORMAL_WINDOW_WEIGHT * idle_windows, 0)
        episode.levels = (levels + np.where((scores > 1) & (ratio > 0), weight, NORMAL_WINDOW_WEIGHT)).clip(
            0, 1
        )
        # The strongest detector decides; the score breaks a tie.
        index = np.lexsort((scores, episode.levels, scores > 1))[-1]
        detector, level = list(scores_by_name)[index], episode.levels[index].item()
        for action in self._select_actions(episode, level, is_volume_only=not ratio):
            yield self._build_finding(action, row, usual, detector, level, is_volume_only=not ratio)

    def _select_actions(
        self, episode: _Episode, level: float, *, is_volume_only: bool
    ) -> Iterator[Literal["alert", "block", "renew"]]:
        if episode.row["blocked"].item():
            if not is_volume_only:
                yield "renew"
        elif is_volume_only:
            if not (episode.has_alerted or episode.has_alerted_on_volume):
                episode.has_alerted_on_volume = True
                yield "alert"
        else:
            if level >= ALERT_LEVEL and not episode.has_alerted:
                episode.has_alerted = True
                yield "alert"
            if level >= 1:
                yield "block"

    def _build_finding(
        self, action: Literal["alert", "block", "renew"], rows: Records, usual: Matrix, detector: str,
        level: float, *, is_volume_only: bool,
    ) -> Finding:  # fmt: skip
        row, settings = rows[0], self._settings
        min_top_connections = max(SINGLE_TARGET_FRACTION * row["counts"][CONNECTIONS], 1)
        service = format_service_id(row["service"])
        excess = describe_excess(row["sustained"], usual, settings.anomaly_window)
        return Finding(
            action=action,
            detector=detector,
            ip=format_ip(row["src_hi"], row["src_lo"]),
            mac=format_mac(row["mac"]) if row["mac"] else None,
            switch=int(row["switch"]),
            port=int(row["port"]),
            service=service,
            protocol=int(row["proto"]),
            dst_port=int(row["dport"]),
            target=format_ip(row["dst_hi"], row["dst_lo"]),
            is_single_target=bool(row["top_connections"] >= min_top_connections),
            is_volume_only=is_volume_only,
            reason=f"on {service}, at least {excess}",
            evidence=max(level, ALERT_LEVEL) * settings.block_evidence,
            flow=convert_to_flows(rows)[0],
        )

    def has_episode(self, rows: Records) -> NDArray[np.bool_]:
        """Mask the USAGE `rows` whose host has any evidence against it on their service."""
        open_rows = concatenate_records([episode.row for episode in self._episodes.values()], USAGE)
        return np.isin(hash_clients(rows), hash_clients(open_rows))

    def is_suspected(self, rows: Records) -> NDArray[np.bool_]:
        """Mask the FLOW or USAGE `rows` whose source has drawn an alert for more than volume."""
        alerted = [episode.row for episode in self._episodes.values() if episode.has_alerted]
        if not alerted:
            return np.zeros(len(rows), np.bool_)
        suspects = concatenate_records(alerted, USAGE)
        return np.isin(rows["src_hi"] ^ rows["src_lo"], suspects["src_hi"] ^ suspects["src_lo"])
