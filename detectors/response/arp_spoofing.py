"""Detects a host that claims, in ARP, an address that is another's.

| Sender of the claim | Why it is not spoofing |
|---|---|
| a standby after a failover | it announces the address to all, and the old owner stops using it |
| the next DHCP client | it has no other address, and the old owner is gone |
| a proxy ARP router | it only answers requests that the owner does not |
| a second interface of the owner | it also answers, but the traffic that it attracts is served |
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from detectors.baseline.hosts import Host, HostTable
from detectors.events import AttackKind
from detectors.flows.addresses import BROADCAST_MAC, parse_mac
from detectors.flows.records import ARP, Records
from detectors.response import parameters
from detectors.response.detection import BASELINE_DETECTOR, BlockTarget, Detection, FlowHeaders
from detectors.response.recent import RecentTimes, store_bounded
from detectors.rules import Rule
from detectors.settings import Settings

_KEY_FIELDS = ("switch", "port", "mac", "src_lo", "dst_lo", "dst_mac", "opener", "blocked")


@dataclass(slots=True)
class _Claim:
    first_seen: float
    last_seen: float
    unsolicited_count: int = 0  # unicast replies that no request preceded
    broadcast_count: int = 0  # the same as broadcasts, other than announcements
    race_count: int = 0  # replies that competed with the owner's, and diverted the recipient's traffic
    owner_seen_at: float = inf  # when the owner was first found using the address in spite of the claim


class ArpMonitor:
    """Follows the ARP entries of each poll. `hosts` is the site, and `settings` has the timing."""

    def __init__(self, hosts: HostTable, settings: Settings) -> None:
        self._hosts, self._settings = hosts, settings
        self._packet_counts: dict[tuple[Any, ...], tuple[int, float]] = {}  # with each entry's creation time
        self._request_seconds = parameters.ARP_REQUEST_SECONDS + settings.poll_interval + settings.counter_lag
        self._requests = RecentTimes(self._request_seconds)  # by sender and requested address
        self._claims: dict[tuple[Any, ...], _Claim] = {}  # by switch, port, MAC, address and recipient

    def reset_claims(self) -> None:
        """Discard every claim, so that only new packets lead to a detection."""
        self._claims.clear()

    def find_checked_entries(self, entries: Records) -> Any:
        """Return a mask of the ENTRY records `entries` that `check_entries` reads."""
        return entries["proto"] == ARP

    def check_entries(self, now: float, entries: Records) -> Iterator[tuple[Detection, Any]]:
        """Read the ENTRY records `entries` of the poll at `now`, and yield each detection with its record."""
        indices = np.flatnonzero(self.find_checked_entries(entries))[: parameters.MAX_CHECKED_SENDERS]
        if not len(indices):
            return
        changes = list(self._iter_changes(now, entries, indices))
        repliers: dict[tuple[int, int], set[int]] = {}
        for _, _, (_, _, mac, src, dst, _, is_request, _) in changes:
            if is_request:
                self._requests.record_time(now, (src, dst))
            else:
                repliers.setdefault((src, dst), set()).add(mac)
        for index, packet_count, (switch, port, mac, src, dst, dst_mac, is_request, _) in changes:
            key = switch, port, mac, src, dst
            claim = self._claims.get(key)
            if not claim or now - claim.last_seen > parameters.ARP_CLAIM_TTL_SECONDS:
                claim = _Claim(now, now)
            is_reply = not is_request and src != dst
            is_solicited = is_reply and self._requests.is_recent(now, (dst, src))
            # A request at another switch may be polled after its reply.
            if 0 < self._requests.get_time((dst, src)) - claim.last_seen < self._request_seconds:
                claim.unsolicited_count = max(claim.unsolicited_count - 1, 0)
            if is_reply and not is_solicited:
                claim.unsolicited_count += packet_count * (dst_mac != BROADCAST_MAC)
                claim.broadcast_count += packet_count * (dst_mac == BROADCAST_MAC)
            is_race = is_solicited and len(repliers[src, dst]) > 1 and _has_diverted_traffic(entries, index)
            claim.race_count += is_race
            claim.last_seen = now
            store_bounded(self._claims, key, claim)
            reverse_claim = self._claims.get((switch, port, mac, dst, src)) if src != dst else None
            is_lasting = now - claim.first_seen >= parameters.ARP_TAKEOVER_SECONDS
            # No failover tells each of two hosts that it is the other.
            is_suspicious = is_lasting or (reverse_claim and reverse_claim.unsolicited_count)
            if mac and (is_race or (is_suspicious and not is_solicited)):
                yield from self._check_claim(entries, index, claim, reverse_claim)

    def _iter_changes(self, now: float, entries: Records, indices: Any) -> Iterator[tuple[int, int, Any]]:
        """Yield the index, the new packet count and the key of the `entries` at `indices` that grew."""
        columns = (entries[field][indices].tolist() for field in ("packets", "age", *_KEY_FIELDS))
        for index, packet_count, age, *fields in zip(indices.tolist(), *columns, strict=True):
            key, created_at = tuple(fields), now - age
            previous_count, previous_created_at = self._packet_counts.get(key, (0, -inf))
            if abs(created_at - previous_created_at) > self._settings.idle_timeout / 2:
                new_count = max(packet_count, 1)  # a switch may not count the packet that created the entry
            elif (new_count := packet_count - previous_count) <= 0:
                continue
            store_bounded(self._packet_counts, key, (packet_count, created_at))
            yield index, new_count, key

    def _check_claim(
        self, entries: Records, index: int, claim: _Claim, reverse_claim: _Claim | None
    ) -> Iterator[tuple[Detection, Any]]:
        flow = FlowHeaders.from_row(entries[index])
        owner = self._hosts.find_first_binding(flow.src)
        if owner and owner.mac == flow.mac:
            return
        counts = claim.unsolicited_count, reverse_claim.unsolicited_count if reverse_claim else 0
        is_mutual = min(counts) >= parameters.MIN_MUTUAL_ARP_CLAIMS
        if not (owner or is_mutual):
            return
        own_ip = self._hosts.find_current_address(flow.switch_port, flow.mac, flow.src)
        is_gateway = self._hosts.is_gateway(flow.switch_port, flow.mac)
        if is_mutual:
            reason = f"it tells each of {flow.src} and {flow.dst}, unasked, that it is the other"
        elif owner and claim.broadcast_count >= parameters.MIN_BROADCAST_ARP_CLAIMS and not is_gateway:
            reason = f"it tells all hosts, unasked, that it is {flow.src}, which is at {owner.mac}"
        elif owner and claim.race_count >= parameters.MIN_ARP_RACES and not is_gateway:
            reason = f"it answers for {flow.src} beside {owner.mac}, and diverts the traffic of {flow.dst}"
        elif not (owner and own_ip and ":" not in own_ip):
            return
        elif counts[0] and sum(counts) >= parameters.MIN_ARP_CLAIMS and not is_gateway:
            reason = f"it tells {flow.dst}, unasked, that it is {flow.src}, which is at {owner.mac}"
        elif not is_gateway and self._is_address_shared(entries, index, owner, claim):
            reason = f"it claims {flow.src}, which {owner.mac} is still using"
        else:
            return
        rule = Rule("drop", *flow.switch_port, mac=flow.mac, protocol=ARP)
        target = BlockTarget(replace(rule, src=flow.src) if is_gateway else rule, flow.mac, own_ip)
        evidence = self._settings.block_evidence
        yield (
            Detection(flow, target, AttackKind.ARP_SPOOFING, BASELINE_DETECTOR, evidence, reason),
            entries[index],
        )

    def _is_address_shared(self, entries: Records, index: int, owner: Host, claim: _Claim) -> bool:
        """Return whether `owner` keeps starting flows from the address of `entries[index]` during `claim`."""
        takeover_seconds = parameters.ARP_TAKEOVER_SECONDS + self._settings.poll_interval
        is_owner = entries["mac"] == parse_mac(owner.mac or "0")
        ages = entries["age"][is_owner & (entries["src_lo"] == entries["src_lo"][index])]
        started_at = claim.last_seen - ages.min(initial=inf)
        if started_at < claim.first_seen + takeover_seconds:
            return False
        # One such flow may be a failback. After that, the standby claims the address no more.
        claim.owner_seen_at = min(claim.owner_seen_at, started_at)
        return bool(started_at - claim.owner_seen_at >= takeover_seconds)


def _has_diverted_traffic(entries: Records, index: int) -> bool:
    """Return whether the sender of the ARP reply `entries[index]` relays or discards what it attracts."""
    reply, is_ip = entries[index], entries["proto"] != ARP
    is_outbound = is_ip & (entries["src_lo"] == reply["dst_lo"])
    is_diverted = is_outbound & (entries["dst_mac"] == reply["mac"]) & (entries["dst_lo"] == reply["src_lo"])
    is_response = is_ip & (entries["src_lo"] == reply["src_lo"]) & (entries["dst_lo"] == reply["dst_lo"])
    is_answered = np.isin(entries["sport"][is_diverted], entries["dport"][is_response])
    return bool((is_outbound & (entries["mac"] == reply["mac"])).any() or not is_answered.all())
