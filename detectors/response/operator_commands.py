"""The operator's commands: manual blocks, releases, the allowlist, the mode and false positives."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any

from detectors.baseline.hosts import HostTable
from detectors.errors import InputError
from detectors.events import Alert, Block, Event
from detectors.response import parameters
from detectors.response.allowlist import Allowlist
from detectors.response.detection import OPERATOR, BlockTarget
from detectors.response.responder import Responder
from detectors.response.selection import resolve_block_target, select_blocks
from detectors.response.suppressions import Suppression
from detectors.rules import SwitchPort


class OperatorCommands:
    """Applies commands to the state of `responder`, for the site `hosts`.

    Args:
        responder: Owns the blocks, incidents and suppressions.
        hosts: The verified hosts.
        is_edge_port: Tells whether a port may have a block.
        reset_evidence: Called with the time, a switch port and an address there, or None for all of them.
    """

    def __init__(
        self,
        responder: Responder,
        hosts: HostTable,
        is_edge_port: Callable[[SwitchPort], bool],
        reset_evidence: Callable[[float, SwitchPort, str | None], None],
    ) -> None:
        self._responder, self._table, self._hosts = responder, responder.block_table, hosts
        self._is_edge_port, self._reset_evidence = is_edge_port, reset_evidence

    def block_host(self, now: float, selector: str, seconds: float) -> list[Event]:
        """Block the address, MAC or `SWITCH:PORT` `selector` for `seconds` from `now`, in alert mode too."""
        if not 0 < seconds <= parameters.MAX_BLOCK_SECONDS:
            raise InputError(f"a block lasts from 1 to {parameters.MAX_BLOCK_SECONDS} seconds, not {seconds}")
        self._hosts.expire_hosts(now)
        target = resolve_block_target(selector, self._hosts, self._is_edge_port)
        self._check_target(target, selector)
        rule = self._table.configure_rule(now, target)
        # An automatic block stays, so that it goes on protecting once the manual one has ended.
        releases = [
            self._table.release_block(now, previous, "the operator replaced it")
            for previous in self._table.blocks.values()
            if previous.rule == rule and previous.detector == OPERATOR
        ]
        block = Block(
            id=next(self._responder.ids),
            incident=next(self._responder.ids),
            at=now,
            until=now + seconds,
            rule=rule,
            mac=target.mac,
            ip=target.ip,
            detector=OPERATOR,
            reason="blocked by the operator",
        )
        return [*releases, self._table.add_block(now, block)]

    def restore_block(self, now: float, block: Block) -> list[Event]:
        """Activate the released `block` again at `now`, under a new id and until its original end."""
        target, name = BlockTarget.from_block(block), f"block {block.id}"
        if block.until <= now:
            raise InputError(f"{name} is not restored: it would have ended by now")
        if not self._is_edge_port(block.rule.switch_port):
            raise InputError(f"{name} is not restored: its port is not an edge port of a connected switch")
        self._check_target(target, name)
        rule = self._table.allowlist.apply_exemptions(target)
        if any(active.rule == rule for active in self._table.list_offender_blocks(target.offender)):
            raise InputError(f"{name} is not restored: the same rule is active")
        enforced = self._responder.is_enforcing or block.detector == OPERATOR
        restored = replace(block, id=next(self._responder.ids), at=now, rule=rule, enforced=enforced)
        return [self._table.add_block(now, restored)]

    def _check_target(self, target: BlockTarget, name: str) -> None:
        if rejection_reason := self._table.find_rejection_reason(target, check_blocked_fraction=False):
            raise InputError(f"{name} is not blocked: {rejection_reason}")

    def unblock_host(self, now: float, selector: str | int | None) -> list[Event]:
        """Release at `now` the blocks that `selector` names: a block id, a host, or None for all."""
        blocks = select_blocks(selector, self._table.blocks.values())
        return self._release_blocks(now, blocks, "the operator released it")

    def set_allowlist(self, now: float, entries: Iterable[str]) -> list[Event]:
        """Set the allowlist to `entries` at `now`: release its hosts, and amend the other rules."""
        allowlist = self._table.allowlist = Allowlist(entries, self._hosts)
        blocks = self._table.blocks.values()
        allowlisted = [block for block in blocks if allowlist.matches_offender(BlockTarget.from_block(block))]
        events = self._release_blocks(now, allowlisted, "it is on the allowlist")
        for block in self._table.blocks.values():
            if (rule := allowlist.apply_exemptions(BlockTarget.from_block(block))) != block.rule:
                events += self._responder.replace_block(now, block, "the allowlist changed", rule=rule)
        return events

    def set_mode(self, now: float, mode: str) -> list[Event]:
        """Enforce the automatic blocks from `now` if `mode` is "block", and otherwise only report them."""
        enforced = self._responder.is_enforcing = mode == "block"
        return [
            event
            for block in self._table.blocks.values()
            if block.detector != OPERATOR and block.enforced != enforced
            for event in self._responder.replace_block(now, block, "the mode has changed", enforced=enforced)
        ]

    def suppress_alert(self, now: float, alert: Alert) -> list[Event]:
        """Suppress the traffic of the false positive `alert`, and release its incident's blocks at `now`."""
        self._responder.suppressions.append(Suppression.from_alert(alert))
        self._responder.incidents.remove_incidents({alert.incident})
        self._reset_offender(now, (alert.switch, alert.port), alert.mac, alert.ip)
        blocks = [block for block in self._table.blocks.values() if block.incident == alert.incident]
        return self._release_blocks(now, blocks, "the operator marked its alert as a false positive")

    def remove_suppression(self, alert: Alert) -> bool:
        """Remove every suppression of the same traffic as that of `alert`; return whether there was one."""
        suppressions, expected = self._responder.suppressions, Suppression.from_alert(alert)
        removed = [
            suppression for suppression in suppressions if replace(suppression, id=alert.id) == expected
        ]
        for suppression in removed:
            suppressions.remove(suppression)
        return bool(removed)

    def withdraw_suppression(self, alert_id: int) -> None:
        """Remove the suppression of the alert `alert_id`. Raise InputError if there is none."""
        suppressions = self._responder.suppressions
        if not (suppression := next((item for item in suppressions if item.id == alert_id), None)):
            raise InputError(f"alert {alert_id} has no suppression")
        suppressions.remove(suppression)

    def list_suppressions(self) -> list[dict[str, Any]]:
        """Return each suppression's fields, and its `reach` as text."""
        return [asdict(item) | {"reach": item.describe_reach()} for item in self._responder.suppressions]

    def _release_blocks(self, now: float, blocks: list[Block], reason: str) -> list[Event]:
        """Release `blocks`, end their incidents, and reset their evidence and offence counts."""
        self._responder.incidents.remove_incidents({block.incident for block in blocks})
        for block in blocks:
            self._reset_offender(now, block.rule.switch_port, block.mac, block.ip)
            self._table.reset_offence_count(block)
        return [self._table.release_block(now, block, reason) for block in blocks]

    def _reset_offender(self, now: float, switch_port: SwitchPort, mac: str | None, ip: str | None) -> None:
        self._reset_evidence(now, switch_port, ip if self._hosts.is_gateway(switch_port, mac) else None)
