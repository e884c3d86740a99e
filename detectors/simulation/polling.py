"""The poll schedule on the virtual clock."""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np

from detectors.flows.connections import ConnectionTracker
from detectors.flows.jit import jit_kernel
from detectors.flows.records import Records
from detectors.simulation.parameters import MIN_POLL_INTERVAL_SECONDS, POLLS_PER_QUIET_TIME
from detectors.simulation.virtual_switch import VirtualSwitch


def iter_poll_times(switch: VirtualSwitch, tracker: ConnectionTracker, interval: float) -> Iterator[float]:
    """Yield each multiple of `interval` seconds at which `switch` has packets or `tracker` has due flows.

    The caller must poll at each yielded time.
    """
    now = 0.0
    while True:
        now = get_poll_time(now, float(interval), switch.arrays.states, tracker.next_score_time, inf)
        if now == inf:
            return
        yield now


@jit_kernel
def get_poll_time(
    now: float, interval: float, switch_states: Records, next_score_time: float, wakeup_time: float
) -> Any:
    """Return the time of the poll after that at `now`, or infinity if there is none.

    That is the next multiple of `interval` at which the switch with `switch_states` has packets or
    `next_score_time` has passed, unless `wakeup_time` is earlier. While only long-lived exchanges are active,
    polls are skipped in proportion to the time since the last one started, so that the cost of an exchange is
    logarithmic in its duration.
    """
    switch = switch_states[0]
    due_time = min(next_score_time, switch.next_send_time, switch.next_start_time)
    gap = (now - switch.last_start_time) / POLLS_PER_QUIET_TIME
    if gap > interval:
        due_time = max(due_time, min(now + gap, switch.next_start_time))
    poll_time = max(np.floor(now / interval + 1e-6) + 1, np.ceil(due_time / interval)) * interval
    return min(poll_time, max(wakeup_time, now + MIN_POLL_INTERVAL_SECONDS))
