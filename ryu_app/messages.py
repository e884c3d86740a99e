"""IPC messages between the controller process and the engine process.

The engine also sends the events of `detectors.events`, and the controller applies each `Block`, `Renewal`
and `Release`. All timestamps and ages are on the engine clock.
"""

from dataclasses import dataclass, field

from detectors.events import Block
from detectors.flows.records import Records
from detectors.rules import SwitchPort


@dataclass(frozen=True, slots=True)
class Poll:
    """To the engine: the result of one polling round over all switches, started at `now`.

    `entries` holds the ENTRY records of the edge ports, including those removed since the previous round.
    `dropped_packets` maps each block id to its cumulative count of dropped packets.
    """

    now: float
    entries: Records
    dropped_packets: dict[int, int]


@dataclass(frozen=True, slots=True)
class InheritedBlock:
    """The block `id` of a previous controller. Its rule matches `mac` and `ip`, unless they are None."""

    id: int
    switch_port: SwitchPort
    mac: str | None
    ip: str | None

    def __str__(self) -> str:
        return self.ip or self.mac or "{}:{}".format(*self.switch_port)


@dataclass(frozen=True, slots=True)
class TopologyUpdate:
    """To the engine: the complete topology, sent after every change.

    `switches` maps each datapath id to its counting mode, "learn" or "packet-in". `ports` holds the ports
    that are up, and `links` the links between switches. `existing_ports` also holds the ports that are down.
    `conditions` maps a datapath id to its lasting faults, each a phrase that follows "switch N". `standby`
    holds the connected switches on which another controller enforces; they are not in `switches`.
    `inherited_blocks` holds the blocks that such a controller had installed when this one took over.
    """

    switches: dict[int, str]
    ports: frozenset[SwitchPort]
    links: frozenset[tuple[SwitchPort, SwitchPort]]
    conditions: dict[int, tuple[str, ...]] = field(default_factory=dict)
    standby: frozenset[int] = frozenset()
    existing_ports: frozenset[SwitchPort] = frozenset()
    inherited_blocks: tuple[InheritedBlock, ...] = ()


@dataclass(frozen=True, slots=True)
class BlockInstalled:
    """To the engine: a barrier reply has confirmed that the rule of `block_id` is installed."""

    block_id: int


@dataclass(frozen=True, slots=True)
class SwitchFault:
    """To the engine: the error `message` for the datapath `switch` at time `now`.

    `block_id` is set if the switch rejected the rule of that block.
    """

    now: float
    switch: int
    message: str
    block_id: int | None = None


@dataclass(frozen=True, slots=True)
class EngineReady:
    """From the engine, after each start: it is scoring, and `blocks` is the complete set of active blocks."""

    blocks: tuple[Block, ...]


@dataclass(frozen=True, slots=True)
class InheritedRelease:
    """From the engine: the operator has released `block`."""

    block: InheritedBlock


@dataclass(frozen=True, slots=True)
class ArpAnnouncement:
    """From the engine: tell `recipient_mac`, at `switch_port` and in `vlan`, that `ip` is at `mac`."""

    switch_port: SwitchPort
    vlan: int  # 0 if untagged
    recipient_mac: str
    ip: str
    mac: str


@dataclass(frozen=True, slots=True)
class EarlyPollRequest:
    """From the engine: evidence is increasing, so an early poll would shorten the time to block."""
