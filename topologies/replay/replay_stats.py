"""Delivery statistics of a replay. Labels only split the packet counts, and never affect what is sent."""

from collections.abc import Iterable, Sequence

import numpy as np

from detectors.events import Block, Event, Release
from detectors.flows.addresses import parse_mac
from detectors.flows.jit import jit_kernel
from detectors.flows.records import BENIGN, Records
from detectors.result import PacketCounts, Timeline, TimelineBin
from detectors.rules import Rule, match_rule
from detectors.simulation.delivery_stats import add_delivery_counts, find_attacker_keys, get_offender_rule
from topologies.network.namespaces import Host
from topologies.replay.packet_schedule import PACKET
from topologies.replay.routing import RoutingTable
from topologies.replay.sender import DELIVERED, SENT, UNSENT, PacketBatch


class ReplayStats:
    """Counts the delivered, blocked and lost frames of the trace `chunks`, sent from `hosts`.

    `margin_seconds` is the trace time by which a rule may outlast its release, or precede a deferred frame.
    `timeline` has the sent and the blocked frames, in bins of at least `bin_seconds`.
    """

    def __init__(
        self, chunks: Iterable[Records], hosts: Sequence[Host], margin_seconds: float, bin_seconds: float = 1
    ) -> None:
        self._attacker_keys, self._margin_seconds = find_attacker_keys(chunks), margin_seconds
        self._hosts, self._routing_table = hosts, RoutingTable(hosts)
        self._host_indices = {(host.switch, host.port): index for index, host in enumerate(hosts)}
        self._blocks: dict[int, tuple[Block, float]] = {}  # each block and its release time, by id
        self._totals = np.zeros(4, "i8")
        self.offender_benign_packets = PacketCounts(0, 0)
        self.timeline = Timeline(bin_seconds)
        # Compile the kernel before the clock starts.
        _count_deliveries(self._totals, self._attacker_keys, np.zeros(0, PACKET), np.zeros(0, bool))
        self.complete_until = 0.0  # the counts are final up to this trace time
        self.frame_counts = dict.fromkeys(["sent", "delivered", "blocked", "lost", "late", "unprompted"], 0)

    @property
    def attack_packets(self) -> PacketCounts:
        """The total and the delivered number of attack packets."""
        return PacketCounts(*self._totals[:2].tolist())

    @property
    def bystander_packets(self) -> PacketCounts:
        """The total and the delivered number of benign packets of hosts that do not attack."""
        return PacketCounts(*self._totals[2:].tolist())

    def track_blocks(self, events: Iterable[Event]) -> None:
        """Record the blocks in `events`, which have lab addresses, to tell blocked frames from lost ones."""
        for event in events:
            if isinstance(event, Block) and event.enforced:
                self._blocks[event.id] = event, np.inf
            elif isinstance(event, Release) and event.block.id in self._blocks:
                self._blocks[event.block.id] = self._blocks[event.block.id][0], event.at

    def add_batch(self, batch: PacketBatch) -> None:
        """Count the packets of the complete `batch`."""
        states = np.array(batch.delivery_states)
        _count_deliveries(self._totals, self._attacker_keys, batch.packets, states == DELIVERED)
        blocked, is_from_offender = self._match_blocks(batch)
        blocked &= states == SENT
        masks = {"sent": states != UNSENT, "delivered": states == DELIVERED, "unprompted": states == UNSENT}
        masks |= {"blocked": blocked, "lost": (states == SENT) & ~blocked}
        for name, mask in masks.items():
            self.frame_counts[name] += int(mask.sum())
        is_from_offender &= batch.packets["label"] == BENIGN
        self.offender_benign_packets = PacketCounts(
            self.offender_benign_packets.total + int(is_from_offender.sum()),
            self.offender_benign_packets.passed + int((is_from_offender & masks["delivered"]).sum()),
        )
        self._add_to_timeline(batch.packets["timestamp"], masks["sent"], blocked)
        self.frame_counts["late"] += batch.late_count
        self.complete_until = float(batch.packets["timestamp"][-1])
        self._blocks = {
            block_id: (block, release_time)
            for block_id, (block, release_time) in self._blocks.items()
            if release_time + self._margin_seconds >= self.complete_until
        }

    def _add_to_timeline(self, timestamps: Records, sent: Records, blocked: Records) -> None:
        _, starts = np.unique(timestamps // self.timeline.bin_seconds, return_index=True)
        sent_counts, blocked_counts = (np.add.reduceat(mask, starts).tolist() for mask in (sent, blocked))
        for timestamp, sent_count, blocked_count in zip(
            timestamps[starts].tolist(), sent_counts, blocked_counts, strict=True
        ):
            self.timeline.add_step(TimelineBin(timestamp, sent_count), blocked_count)

    def _match_blocks(self, batch: PacketBatch) -> tuple[Records, Records]:
        """Return masks of the packets of `batch` that match a rule in force, and that its offender sent."""
        timestamps, margin = batch.packets["timestamp"], self._margin_seconds
        blocked, is_from_offender = np.zeros((2, len(timestamps)), bool)
        for block, release_time in self._blocks.values():
            is_match = self._match_on_path(block.rule, batch)
            if block.rule.new_connections_only:
                is_match &= batch.packets["is_request"]
            blocked |= is_match & (block.at - margin <= timestamps) & (timestamps <= release_time + margin)
            if offender_rule := get_offender_rule(block.rule):
                is_in_force = (block.at < timestamps) & (timestamps <= release_time)
                is_from_offender |= is_in_force & self._match_on_path(offender_rule, batch)
        return blocked, is_from_offender

    def _match_on_path(self, rule: Rule, batch: PacketBatch) -> Records:
        """Return which packets of `batch` enter the port of `rule` with headers that it matches."""
        headers, index = batch.mapped_packets, self._host_indices.get(rule.switch_port)
        if index is None or not self._hosts[index].is_router:
            is_at_port = batch.sender_indices == index
        else:
            is_at_port = self._routing_table.match_egress(index, batch.sender_indices, batch.receiver_indices)
            headers = headers.copy()
            headers["mac"] = parse_mac(self._hosts[index].mac)
        return is_at_port & match_rule(rule, headers) if is_at_port.any() else is_at_port


@jit_kernel
def _count_deliveries(totals: Records, attacker_keys: Records, packets: Records, delivered: Records) -> None:
    for index in range(len(packets)):
        packet = packets[index]
        add_delivery_counts(totals, attacker_keys, packet, packet.reverse, 1, int(delivered[index]))
