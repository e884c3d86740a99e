"""The methods of `Lab` that read and wait for the controller's decisions."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from ipaddress import ip_address

from detectors.events import Block, Event, Release
from detectors.formatting import format_event
from ryu_app.options import format_block_cookie_match
from topologies.lab.block_history import BlockFilter, BlockHistory, list_enforced_blocks
from topologies.lab.parameters import BLOCK_POLL_INTERVAL_SECONDS
from topologies.network.controller import ControllerProcess
from topologies.network.namespaces import Network
from topologies.processes import LabError, WaitTimeoutError, wait_until
from topologies.replay.parameters import ENGINE_STALL_TIMEOUT_SECONDS, SCORING_DELAY_TRACE_SECONDS


class BlockQueries(ABC):
    """Queries on blocks and flow entries. `who` is an address, or a host's name, which selects its ports."""

    _block_history: BlockHistory

    @abstractmethod
    def start(self) -> Network:
        """Return the running network."""

    @property
    @abstractmethod
    def controller(self) -> ControllerProcess:
        """The running controller."""

    @property
    @abstractmethod
    def events(self) -> list[Event]:
        """All events of the controller."""

    @abstractmethod
    def _get_traffic_end_time(self) -> float:
        """Return the monotonic time at which a command or a scenario last finished."""

    @property
    def blocks(self) -> list[Block]:
        """Every block that was enforced, once the traffic of finished commands and scenarios is scored."""
        self._wait_for_scoring(self._get_traffic_end_time())
        return list_enforced_blocks(self.events)

    def wait_until_scored(self) -> None:
        """Wait until the controller has scored all packets that were sent before this call."""
        ovs = self.start().ovs
        for _ in range(2):  # the first update of the counters may have begun before this call
            ovs.run_appctl("revalidator/wait")
        self._wait_for_scoring(time.monotonic())

    def assert_no_blocks(self, who: str | None = None) -> None:
        """Wait until all traffic so far is scored, and fail if `who`, or any host, has been blocked."""
        is_selected = self._build_block_filter(who)
        self.wait_until_scored()
        if blocks := list(filter(is_selected, list_enforced_blocks(self.events))):
            expectation = f"expected no block of {who}" if who else "expected no block"
            raise AssertionError("\n".join([f"{expectation}; got:", *map(format_event, blocks)]))

    def wait_for_block(self, who: str | None = None, timeout: float = 30) -> Block:
        """Return a block of `who`, or of any host, or fail after `timeout` seconds.

        The block's rule is installed, or else the block is released and no earlier wait has covered it.
        """
        is_selected = self._build_block_filter(who)
        problem = f"{who} was not blocked" if who else "no host was blocked"
        return self._wait_for_event(
            lambda: self._block_history.take_block(self.events, is_selected), problem, timeout
        )

    def wait_for_release(self, who: str | Block | None = None, timeout: float = 120) -> Release:
        """Return the last release once all blocks of `who`, or of all hosts, have left the switches.

        `who` may also be one block. Fail after `timeout` seconds, also if there has been no such block.
        """
        is_selected = self._build_block_filter(who)
        subject = f"block {who.id}" if isinstance(who, Block) else who or "a host"
        problem = f"{subject} was not blocked and then released"
        return self._wait_for_event(
            lambda: self._block_history.take_release(self.events, is_selected), problem, timeout
        )

    def flows(self, switch: str | None = None, match: str = "") -> list[str]:
        """Return the output lines of `ovs-ofctl dump-flows` for `switch`, or all, filtered by `match`."""
        network = self.start()
        dumps = [
            network.ovs.run_ofctl("--no-names", "dump-flows", name, match)
            for name in ([switch] if switch else network.switches)
        ]
        return [line.strip() for dump in dumps for line in dump.splitlines() if "actions=" in line]

    def rules(self, block: Block | None = None) -> list[str]:
        """Return the installed drop and meter entries of `block`, or of all blocks."""
        return self.flows(match=format_block_cookie_match(block.id if block else None))

    def _build_block_filter(self, who: str | Block | None) -> BlockFilter:
        if isinstance(who, Block):
            return lambda block: block.id == who.id
        network = self.start()
        if who is None:
            return lambda block: True
        if switch_ports := {(host.switch, host.port) for host in network.interfaces if host.name == who}:
            return lambda block: block.rule.switch_port in switch_ports
        try:
            address = str(ip_address(who))
        except ValueError:
            names = ", ".join(network.hosts)
            raise LabError(f"{who!r} is neither an address nor one of the hosts {names}") from None
        return lambda block: block.ip in (who, address)

    def _wait_for_event[T](self, find_event: Callable[[], T | None], problem: str, timeout: float) -> T:
        try:
            return wait_until(find_event, "an event", timeout, BLOCK_POLL_INTERVAL_SECONDS)
        except WaitTimeoutError:
            events = [event for event in self.events if isinstance(event, Block | Release)]
            lines = [f"{problem} in {timeout:g} s", *map(format_event, events)]
            raise AssertionError("\n".join(lines)) from None

    def _wait_for_scoring(self, send_time: float) -> None:
        """Wait until the engine has scored the packets that were sent by the monotonic `send_time`."""
        controller = self.controller
        delay = controller.options.counter_lag + SCORING_DELAY_TRACE_SECONDS
        timeout = delay + controller.options.poll_interval + ENGINE_STALL_TIMEOUT_SECONDS
        wait_until(
            lambda: controller.has_scored(send_time + delay),
            "the controller to score the traffic",
            timeout,
            BLOCK_POLL_INTERVAL_SECONDS,
        )
