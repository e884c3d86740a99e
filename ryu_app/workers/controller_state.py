"""What the controller process knows of the switches and the engine.

It initializes a restarted engine, and answers status requests without a call to the engine.
"""

import time
from collections import deque
from collections.abc import Iterator

from detectors.events import Block
from ryu_app.messages import BlockInstalled, EngineReady, SwitchFault, TopologyUpdate
from ryu_app.store.event_state import get_max_id, update_active_blocks
from ryu_app.workers.parameters import MAX_SWITCH_FAULTS, SWITCH_FAULT_TTL_SECONDS
from ryu_app.workers.requests import EngineInitialState, EngineReport


class ControllerState:
    """Follows the messages to and from the engine. `report` is the engine's last `EngineReport`."""

    def __init__(self) -> None:
        self.topology = TopologyUpdate({}, frozenset(), frozenset())
        self.blocks: dict[int, Block] = {}
        self.report = EngineReport()
        self._installed_block_ids: set[int] = set()
        self._known_switches: set[int] = set()
        self._switch_faults: deque[tuple[float, SwitchFault]] = deque(maxlen=MAX_SWITCH_FAULTS)
        self._next_id = 1

    def record_controller_message(self, message: object) -> None:
        """Apply `message`, which is on its way to the engine."""
        if isinstance(message, TopologyUpdate):
            self.topology = message
            self._known_switches |= message.switches.keys() | message.standby
        elif isinstance(message, BlockInstalled) and message.block_id in self.blocks:
            self._installed_block_ids.add(message.block_id)
        elif isinstance(message, SwitchFault):
            self._switch_faults.append((time.monotonic(), message))
            self._installed_block_ids.discard(message.block_id)

    def record_engine_message(self, message: object) -> None:
        """Apply `message`, which the engine has sent."""
        if isinstance(message, EngineReady):
            self.blocks = {block.id: block for block in message.blocks}
        update_active_blocks(self.blocks, message)
        self._installed_block_ids.intersection_update(self.blocks)
        self._next_id = max(self._next_id, get_max_id(message) + 1)

    def build_initial_state(self) -> EngineInitialState:
        """Return the state from which the next engine process starts."""
        return EngineInitialState(
            self.topology,
            tuple(self.blocks.values()),
            self.report.is_state_loaded,
            frozenset(self._installed_block_ids),
            self._next_id,
        )

    def list_missing_switches(self) -> tuple[int, ...]:
        """Return the datapath ids of the switches that have disconnected."""
        return tuple(sorted(self._known_switches - self.topology.switches.keys() - self.topology.standby))

    def count_unenforced_blocks(self) -> int:
        """Return the number of enforced blocks whose rule is not installed in a connected switch."""
        return sum(
            block.enforced
            and not (block.id in self._installed_block_ids and block.rule.switch in self.topology.switches)
            for block in list(self.blocks.values())
        )

    def iter_switch_faults(self) -> Iterator[str]:
        """Yield the standing faults of the switches, and their recent errors."""
        for datapath_id, conditions in sorted(self.topology.conditions.items()):
            yield from (f"switch {datapath_id} {condition}" for condition in conditions)
        cutoff_time = time.monotonic() - SWITCH_FAULT_TTL_SECONDS
        yield from dict.fromkeys(
            f"switch {fault.switch}: {fault.message}"
            for receive_time, fault in list(self._switch_faults)
            if receive_time > cutoff_time
        )
