"""IPC messages between the process manager, the engine process and the API process.

The field names of the result types, from `Totals` on, are JSON keys of the API.
"""

from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal

from detectors.events import EVENT_TYPES, Block
from detectors.rules import SwitchPort
from ryu_app.messages import TopologyUpdate
from ryu_app.workers.supervisor import Health


@dataclass(frozen=True, slots=True)
class EngineInitialState:
    """The controller's state for a starting engine. It is current even if the last engine could not save."""

    topology: TopologyUpdate
    blocks: tuple[Block, ...]
    has_saved_blocks: bool  # an earlier engine has read the database, so `blocks` replaces those in it
    installed_block_ids: frozenset[int]
    next_id: int


@dataclass(frozen=True, slots=True)
class OptionsUpdate:
    """The configuration was reloaded, and has this `mode` and allowlist."""

    mode: Literal["block", "alert"]
    allow: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class EngineRequest:
    """A call of the `CommandHandler` method named `command`, with the keyword `arguments`."""

    id: str
    command: str
    arguments: dict[str, Any]
    deadline: float  # on the monotonic clock; after it the caller has timed out, so the command is skipped


@dataclass(frozen=True, slots=True)
class EngineReply:
    """The reply to the request with the same `id`."""

    id: str
    value: Any  # the result if `status` is OK, otherwise the error message
    status: HTTPStatus = HTTPStatus.OK


@dataclass(slots=True)
class Totals:
    """Counters since the engine process last started."""

    polls: int = 0
    entries: int = 0
    poll_seconds: float = 0  # spent on scoring and saving
    flows_not_sampled: int = 0  # scored by the hybrid detector only
    updates_refused: int = 0  # model updates that validation rejected
    packets_dropped: int = 0  # by all rules
    notifications_sent: int = 0
    notifications_failed: int = 0  # discarded after the last retry, or from a full queue
    events: dict[str, int] = field(default_factory=lambda: dict.fromkeys(EVENT_TYPES, 0))  # by event type


@dataclass(frozen=True, slots=True)
class EngineReport:
    """The engine's part of `Status`, which it sends regularly. The defaults apply until it has started."""

    children: tuple[Health, ...] = ()
    faults: tuple[str, ...] = ()
    hosts: int = 0
    totals: Totals = field(default_factory=Totals)
    activity: dict[str, float] = field(default_factory=dict)
    warmup: dict[str, Any] | None = None
    is_state_loaded: bool = False  # it has read the blocks in the database


@dataclass(frozen=True, slots=True)
class Status:
    """The controller's status. While the engine process is down, its fields keep their last values."""

    ready: bool  # the engine is scoring
    mode: str
    detectors: tuple[str, ...]
    allow: tuple[str, ...]
    uptime: float
    state_dir: str
    switches: int
    blocks: int
    children: tuple[Health, ...]
    faults: tuple[str, ...]
    hosts: int = 0
    totals: Totals = field(default_factory=Totals)
    activity: dict[str, float] = field(default_factory=dict)  # the last value of each plotted series
    model: str = ""  # the path of the loaded model file, or "default"
    warmup: dict[str, Any] | None = None  # the progress of the anomaly detectors' warm-up
    missing_switches: tuple[int, ...] = ()  # the datapath ids that were connected, and are not now
    standby_switches: int = 0  # connected, but another controller enforces on them
    unenforced_blocks: int = 0  # enforced blocks whose rule is not installed


@dataclass(frozen=True, slots=True, kw_only=True)
class ActiveBlock(Block):
    """A block that has not expired or been released, with its current counters."""

    seconds_left: float
    packets_dropped: int
    confirmed: bool  # the rule is installed in the switch


@dataclass(frozen=True, slots=True)
class CommandResult:
    """The blocks that a command created (`blocked`) and `released`."""

    blocked: list[Block]
    released: list[Block]
    message: str = ""  # what else the command did, such as the scope of a suppression


@dataclass(frozen=True, slots=True)
class Verdict:
    """The operator's label on the alert or label query `id`, given at the Unix time `at`."""

    id: int
    at: float | None  # None if its alert is no longer stored
    verdict: Literal["attack", "benign"]
    ip: str | None
    target: str
    service: str
    reach: str | None  # the description of the traffic that it suppresses


@dataclass(frozen=True, slots=True)
class Host:
    """A host at an edge port."""

    switch: int
    port: int
    mac: str | None
    ip: str | None  # None if it sends from several addresses
    block: int | None  # the id of the block that matches it


@dataclass(frozen=True, slots=True)
class Topology:
    """The switches, links and hosts of the network."""

    switches: dict[int, str]  # counting mode by datapath id: "learn" or "packet-in"
    links: list[tuple[SwitchPort, SwitchPort]]
    hosts: list[Host]
    hosts_left_out: int  # omitted from `hosts` by the size limit


def format_warmup(warmup: dict[str, Any]) -> str:
    """Describe `warmup`, the field of `Status`, for the log and the command line."""
    if warmup["ready"]:
        return "the warm-up is complete"
    return f"warm-up at {warmup['progress']:.0%}, {warmup['remaining_seconds']:.0f} s of traffic left"
