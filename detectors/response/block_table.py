"""The active blocks: their durations, their exemptions, and the limits on their number."""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from detectors.baseline.hosts import Host, HostTable
from detectors.events import Block, Release, Renewal
from detectors.flows.records import VERIFIED_BY_HANDSHAKE
from detectors.response import parameters
from detectors.response.allowlist import Allowlist
from detectors.response.detection import OPERATOR, BlockTarget, FlowHeaders, Offender
from detectors.response.rule_index import RuleIndex
from detectors.rules import Rule, RuleScope, SwitchPort, contains_network, match_rule
from detectors.settings import Settings


@dataclass(slots=True)
class _ActiveBlock:
    block: Block
    hold_seconds: float  # how long the block outlasts its last evidence
    offender: Offender
    is_known_host: bool  # it drops traffic of a verified host
    can_escalate: bool  # the offender's next attack, outside this rule, gets a wider one


class BlockTable:
    """The active blocks. `settings` gives their limits, and `hosts` tells which hosts a rule affects."""

    def __init__(self, settings: Settings, hosts: HostTable) -> None:
        self._settings, self._hosts = settings, hosts
        self._active: dict[int, _ActiveBlock] = {}
        self._active_by_offender: dict[Offender, dict[int, _ActiveBlock]] = {}
        self._blocked_hosts: Counter[Offender] = Counter()
        self._offences: dict[str, tuple[int, float]] = {}  # (offence count, time of the last offence)
        self._index: RuleIndex | None = None
        self.allowlist = Allowlist(settings.allow, hosts)
        self.next_expiry = inf

    def __len__(self) -> int:
        return len(self._active)

    @property
    def blocks(self) -> dict[int, Block]:
        """A copy of the active blocks, by id."""
        return {block_id: active.block for block_id, active in self._active.items()}

    @property
    def index(self) -> RuleIndex:
        """The active rules, compiled on first use after a change."""
        self._index = self._index or RuleIndex(self.blocks.values())
        return self._index

    def find_block(self, block_id: int) -> Block | None:
        """Return the block `block_id` if it is active."""
        return active.block if (active := self._active.get(block_id)) else None

    def list_offender_blocks(self, offender: Offender) -> list[Block]:
        """Return the active blocks of `offender`."""
        return [active.block for active in self._active_by_offender.get(offender, {}).values()]

    def list_mac_blocks(self, mac: str | None) -> list[Block]:
        """Return the active blocks that match `mac` under any source address."""
        blocks = (active.block for active in self._active.values())
        return [block for block in blocks if mac and block.rule.mac == mac and block.rule.src is None]

    def list_victim_rules(self, switch_port: SwitchPort) -> list[Rule]:
        """Return the rate limits at `switch_port` that apply to all senders."""
        blocks = self.list_offender_blocks((switch_port, None))
        return [block.rule for block in blocks if block.rule.scope == RuleScope.VICTIM]

    def count_escalating_rules(self, offender: Offender) -> int:
        """Return the number of narrow rules that known attacks have drawn against `offender`."""
        return sum(active.can_escalate for active in self._active_by_offender.get(offender, {}).values())

    def list_matching_blocks(self, flow: FlowHeaders, row: Any) -> list[Block]:
        """Return the blocks that match the FLOW record `row`, with headers `flow`, ignoring exemptions."""
        # A gateway's port can have hundreds of rules for other hosts: exclude them before the matcher runs.
        return [
            active.block
            for active in self._active.values()
            if ((rule := active.block.rule).src in (None, flow.src) or "/" in (rule.src or ""))
            and rule.switch_port == flow.switch_port
            and contains_network(rule.dst, flow.dst)
            and (row["is_request"] or not rule.new_connections_only)
            and match_rule(replace(rule, exempt_networks=(), exemptions=()), row)
        ]

    def has_host_moved(self, block: Block, host: Host) -> bool:
        """Return whether the newly verified `host` is the offender of `block`, at another port.

        While the old port is up, the MAC may have been spoofed there, and `host` may be its innocent owner.
        """
        old_port = block.rule.switch_port
        if block.rule.mac != host.mac or block.rule.src not in (None, host.ip):
            return False
        if old_port == host.switch_port or old_port not in self._hosts.down_ports:
            return False
        was_only_mac = all(other.mac == host.mac for other in self._hosts.list_port_hosts(old_port))
        return was_only_mac and all(
            other.switch_port == old_port or other.first_seen >= block.at
            for other in self._hosts.list_bindings(host.mac)
        )

    def configure_rule(self, now: float, target: BlockTarget) -> Rule:
        """Return the rule of `target` with its rate and exemptions, for an attack detected at `now`.

        A rate limit exempts the clients that were verified before the flood.
        """
        rule = target.rule
        if rule.action == "limit":
            flood_start = now - parameters.FLOOD_ONSET_SECONDS - self._settings.poll_interval
            clients = [
                host
                for host in self._hosts.list_port_hosts(rule.switch_port)
                if host.verification == VERIFIED_BY_HANDSHAKE or host.first_seen < flood_start
            ]
            clients.sort(key=lambda host: host.first_seen - host.last_seen)  # the longest active first
            exempt = dict.fromkeys(host.ip for host in clients[: parameters.MAX_EXEMPT_CLIENTS])
            rule = replace(rule, rate=self._settings.limit_rate, exempt_networks=tuple(exempt))
        return self.allowlist.apply_exemptions(replace(target, rule=rule))

    def record_offence(self, now: float, target: BlockTarget, min_hold_seconds: float) -> tuple[int, float]:
        """Count an offence by `target` at `now`, unless its rule only adds to or widens an active one.

        Returns:
            The offence count, and the seconds for which the block outlasts the attack: `min_hold_seconds` or
            more, up to MAX_HOLD_SECONDS.
        """
        key = _format_offence_key(target.rule)
        previous_count, previous_time = self._offences.pop(key, (0, now))
        offence_count = previous_count if now - previous_time < parameters.OFFENCE_TTL_SECONDS else 0
        offence_count = max(offence_count + (target.offender not in self._active_by_offender), 1)
        self._offences[key] = offence_count, now
        if len(self._offences) > parameters.MAX_OFFENDERS:
            del self._offences[next(iter(self._offences))]
        min_seconds = self._settings.block_seconds
        hold_seconds = max(min_seconds * 2 ** min(offence_count - 1, 12), min_hold_seconds)
        return offence_count, max(min_seconds, min(hold_seconds, parameters.MAX_HOLD_SECONDS))

    def reset_offence_count(self, block: Block) -> None:
        """Delete the offence count of the offender of `block`."""
        self._offences.pop(_format_offence_key(block.rule), None)

    def export_offences(self) -> dict[str, tuple[int, float]]:
        """Return each offender's offence count and the time of its last offence."""
        return dict(self._offences)

    def import_offences(self, offences: dict[str, Any], time_offset: float) -> None:
        """Add `offences`, a result of `export_offences`, with `time_offset` added to their times."""
        imported = {key: (count, timestamp + time_offset) for key, (count, timestamp) in offences.items()}
        self._offences = imported | self._offences

    def add_block(self, now: float, block: Block, *, can_escalate: bool | None = None) -> Block:
        """Activate `block` at `now`, and return it. By default, `can_escalate` if it is a target rule."""
        if previous := self.find_block(block.id):
            self.release_block(now, previous, "")
        rule, offender = block.rule, BlockTarget.from_block(block).offender
        hold_seconds = max(block.until - now, self._settings.block_seconds)
        can_escalate = rule.scope == RuleScope.TARGET if can_escalate is None else can_escalate
        active = _ActiveBlock(block, hold_seconds, offender, self._is_known_host(rule), can_escalate)
        self._active[block.id] = self._active_by_offender.setdefault(offender, {})[block.id] = active
        if active.is_known_host:
            self._blocked_hosts[offender] += 1
        self._index, self.next_expiry = None, min(self.next_expiry, block.until)
        return block

    def renew_block(self, now: float, block: Block) -> list[Renewal]:
        """Record new evidence for `block` at `now`. To limit switch updates, extend it only periodically."""
        active = self._active[block.id]
        is_fresh = block.until - now > parameters.RENEWAL_REMAINING_FRACTION * active.hold_seconds
        if is_fresh or block.detector == OPERATOR:
            return []
        active.block = replace(block, until=now + active.hold_seconds)
        return [Renewal(now, active.block)]

    def release_block(self, now: float, block: Block, reason: str) -> Release:
        """Deactivate `block` at `now`, for `reason`."""
        active, self._index = self._active.pop(block.id), None
        del self._active_by_offender[active.offender][block.id]
        if not self._active_by_offender[active.offender]:
            del self._active_by_offender[active.offender]
        if active.is_known_host:
            self._blocked_hosts -= Counter([active.offender])
        return Release(now, active.block, reason)

    def expire_blocks(self, now: float) -> list[Release]:
        """Release the blocks whose `until` is not after `now`."""
        if now < self.next_expiry:
            return []
        releases = []
        for block in self.blocks.values():
            if block.until <= now:
                reason = "it has expired" if block.detector == OPERATOR else "the attack has stopped"
                releases.append(self.release_block(block.until, block, reason))
        self.next_expiry = min((active.block.until for active in self._active.values()), default=inf)
        return releases

    def find_rejection_reason(
        self, target: BlockTarget, *, check_blocked_fraction: bool = True
    ) -> str | None:
        """Return why `target` must not be blocked, or None.

        `check_blocked_fraction` selects whether the option `max_blocked_share` applies.
        """
        if self.allowlist.matches_offender(target):
            return "it is on the allowlist"
        if len(self._active) >= self._settings.max_rules:
            return f"the rule limit is reached (max_rules={self._settings.max_rules})"
        is_new_host = target.offender not in self._blocked_hosts and self._is_known_host(target.rule)
        blocked_count, host_count = len(self._blocked_hosts), len(self._hosts)
        max_fraction = self._settings.max_blocked_share
        max_count = max(parameters.MIN_BLOCKABLE_HOSTS, max_fraction * host_count)
        if check_blocked_fraction and is_new_host and blocked_count + 1 > max_count:
            return (
                f"{blocked_count} of {host_count} known hosts are already blocked "
                f"(max_blocked_share={max_fraction:g})"
            )
        return None

    def _is_known_host(self, rule: Rule) -> bool:
        if rule.action != "drop":
            return False
        if rule.src:
            return self._hosts.find_host(rule.switch_port, rule.mac, rule.src) is not None
        return any(rule.mac in (None, host.mac) for host in self._hosts.list_port_hosts(rule.switch_port))


def _format_offence_key(rule: Rule) -> str:
    address = rule.dst if rule.scope == RuleScope.VICTIM else rule.src
    return f"{rule.switch}:{rule.port} {address or ''}"
