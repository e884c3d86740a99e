"""What the anomaly path reports to the response policy, and the text that explains it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from detectors.anomaly.features import compute_ratios
from detectors.anomaly.parameters import MIN_RATIOS, RISE_RATIO
from detectors.flows.records import FLOW, HEADERS, SWITCH_PORT_FIELDS, UNLABELLED, Matrix, Records

# In the order of `MEASURES`.
_MEASURE_NAMES = ("connections", "targets", "new targets", "connections held open", "packets", "bytes")
_MAX_DESCRIBED_MEASURES = 3


@dataclass(frozen=True, slots=True)
class Finding:
    """A host's lasting anomaly on one service.

    `action` is "alert" once for each episode. After that it is "block" in each window in which the anomaly
    justifies a rule, or "renew" if a rule already matches its flows.
    """

    action: Literal["alert", "block", "renew"]
    detector: str
    ip: str
    mac: str | None
    switch: int
    port: int
    service: str  # such as "tcp/445"
    protocol: int
    dst_port: int  # 0 if the protocol has no ports
    target: str  # the most contacted address
    is_single_target: bool  # most connections go to `target`, so a rule can be confined to it
    is_volume_only: bool  # only packets or bytes are unusual, as in a backup or a call
    reason: str
    evidence: float  # on the scale of `Settings.block_evidence`
    flow: Any = field(compare=False, repr=False)  # a FLOW record with these headers


def convert_to_flows(rows: Records) -> Records:
    """Return a FLOW record with the headers and the switch port of each of the USAGE `rows`."""
    flows = np.zeros(len(rows), FLOW)
    for name in (*(name for name, _ in (*HEADERS, *SWITCH_PORT_FIELDS)), "blocked"):
        flows[name] = rows[name]
    flows["label"] = UNLABELLED
    return flows


def describe_excess(counts: Matrix, usual: Matrix, window_seconds: float) -> str:
    """Describe the `counts` of one row that most exceed `usual`, in a window of `window_seconds`.

    >>> describe_excess(np.array([160, 1, 0, 0, 90, 0]), np.array([3, 1, 0, 0, 30, 0]), 20)
    '160 connections (usually up to 3) every 20 s'
    """
    ratios = compute_ratios(counts, usual)
    # Packets and bytes follow the connections, so they come last.
    max_ratio = float(ratios.max())
    min_ratio = min(MIN_RATIOS) if max_ratio >= min(MIN_RATIOS) else min(RISE_RATIO, max_ratio)
    measures = np.flatnonzero(ratios >= min_ratio)[:_MAX_DESCRIBED_MEASURES]
    parts = [
        f"{counts[measure]:,.0f} {_MEASURE_NAMES[measure]} (usually up to {usual[measure]:,.0f})"
        for measure in measures
    ]
    return f"{', '.join(parts)} every {window_seconds:g} s"
