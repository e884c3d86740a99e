"""Synchronises one switch's drop entries and meters with the engine's blocks."""

import itertools
import math
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from detectors.events import Block
from detectors.rules import Rule
from detectors.simulation.parameters import SAMPLE_PACKETS_PER_SECOND, SAMPLE_WINDOW_PACKETS
from ryu_app.clock import Clock
from ryu_app.framework import ofp, parser
from ryu_app.messages import InheritedBlock
from ryu_app.openflow.block_entries import build_block_entries, build_block_meters, count_meters
from ryu_app.openflow.capabilities import Capabilities
from ryu_app.openflow.channel import Channel, RequestResult
from ryu_app.openflow.cookies import ID_MASK, CookieKind, build_cookie
from ryu_app.openflow.counters import Reading
from ryu_app.openflow.decode import FlowStatsBuffer, iter_records
from ryu_app.openflow.inherited_blocks import read_inherited_blocks
from ryu_app.openflow.packet_in import PacketIn
from ryu_app.openflow.parameters import BLOCK_GRACE_SECONDS, BLOCK_RETRY_SECONDS
from ryu_app.openflow.pipeline import PROBE_METER_ID, Pipeline
from ryu_app.openflow.retransmissions import RetransmissionFilter
from ryu_app.openflow.sampling import DropSample
from ryu_app.openflow.tables import MAX_TIMEOUT_SECONDS, build_flow_delete, build_meter_mods

_METER_STATS = struct.Struct("!I36xQ8x")  # meter_id, and packet_band_count of the only band
BLOCK_KINDS = (CookieKind.BLOCK, CookieKind.MARK, CookieKind.SAMPLE, CookieKind.CONNECTION)


@dataclass(slots=True)
class _InstalledBlock:
    block: Block
    meter_ids: tuple[int, ...]  # empty for a drop that is not sampled
    sample: DropSample | None = None
    renewal_time: float = 0.0
    is_confirmed: bool = False
    entry_counts: Counter[int] = field(default_factory=Counter)  # by cookie
    dropped_count: int = 0


class BlockInstaller:
    """Installs, renews and removes the blocks of one switch.

    Args:
        channel: the channel to the switch.
        pipeline: the switch's pipeline.
        capabilities: the switch's capabilities.
        clock: the engine clock, on which blocks expire.
        sample_period: engine seconds between two sample windows of a drop rule.
        report_result: called with a block id and None when the switch confirms that block, or with the id
            and an error message when the switch rejects it.
        is_takeover: another controller has enforced on the switch. Its blocks become `inherited_blocks`.
    """

    def __init__(
        self,
        channel: Channel,
        pipeline: Pipeline,
        capabilities: Capabilities,
        clock: Clock,
        sample_period: float,
        report_result: Callable[[int, str | None], None],
        is_takeover: bool,
    ) -> None:
        self._channel, self._pipeline, self._clock = channel, pipeline, clock
        self._sample_period, self._report_result = sample_period, report_result
        self._max_meter_id, self._is_takeover = capabilities.max_meter_id, is_takeover
        self.meter_ids = {  # those that blocks use
            meter_id for meter_id in capabilities.meter_ids if is_takeover and meter_id > PROBE_METER_ID
        }
        self._installed: dict[int, _InstalledBlock] = {}
        self.inherited_blocks: tuple[InheritedBlock, ...] = ()
        self._own_ids: set[int] = set()  # the blocks that this controller has installed during a takeover
        self._polled_ids: set[int] = set()  # the blocks that the last poll found in the switch
        self._retransmission_filter = RetransmissionFilter(pipeline.idle_timeout)

    @property
    def dropped_packets(self) -> dict[int, int]:
        """The cumulative count of dropped packets, by block id."""
        return {block_id: state.dropped_count for block_id, state in self._installed.items()}

    def sync_blocks(self, now: float, active_blocks: dict[int, Block]) -> None:
        """Install or renew `active_blocks`, which are keyed by id, as needed at `now`; remove all others."""
        known_ids = self._installed.keys() | (set() if self._is_takeover else self._polled_ids)
        for block_id in known_ids - active_blocks.keys():
            self.remove_block(now, block_id)
        engine_time = self._clock.from_monotonic(now)
        for block_id, block in active_blocks.items():
            state = self._installed.get(block_id)
            if state and state.block is block and now < state.renewal_time:
                continue
            if block.until > engine_time:
                self._install_block(now, block, (block.until - engine_time) / self._clock.speed)

    def update_counters(self, now: float, buffer: FlowStatsBuffer, datapath_id: int) -> None:
        """Read the blocks' counters from `buffer`, a poll of `datapath_id` at `now`, and from the meters.

        The entry of a rate limit also counts the packets that pass, so only its meter has the drop count.
        """
        block_entries = buffer.select_kind(CookieKind.BLOCK)
        if self._is_takeover:
            self.inherited_blocks = read_inherited_blocks(datapath_id, block_entries, self._own_ids)
            self._is_takeover = bool(self.inherited_blocks)
        enforced_counts = block_entries.sum_packets_by_id()
        sample_counts = buffer.select_kind(CookieKind.SAMPLE).sum_packets_by_id()
        self._polled_ids, has_limit = set(enforced_counts), False
        for block_id, state in self._installed.items():
            if state.block.rule.action == "limit":
                has_limit |= state.is_confirmed
                continue
            state.dropped_count = (sample_counts if state.sample else enforced_counts).get(block_id, 0)
            if state.sample and state.sample.update_counter(now, state.dropped_count):
                rate = SAMPLE_PACKETS_PER_SECOND * self._clock.speed  # modifying a meter refills its bucket
                meter_mods = build_meter_mods(state.meter_ids[0], rate, SAMPLE_WINDOW_PACKETS)
                self._channel.send_request(now, f"sampling block {block_id}", meter_mods)
        if has_limit:
            request = parser.OFPMeterStatsRequest(None, 0, ofp.OFPM_ALL)
            self._channel.send_request(now, "a meter statistics request", [request], self._handle_meter_stats)

    def handle_packet_in(self, now: float, packet: PacketIn) -> None:
        """Process `packet`, which a SAMPLE entry has sent."""
        if not (state := self._installed.get(packet.cookie & ID_MASK)):
            return
        if state.sample:
            state.sample.add_packet(now, packet)
        elif state.block.rule.new_connections_only and not self._pipeline.has_learn:
            messages = self._retransmission_filter.handle_packet(now, packet, state.block)
            self._channel.send_messages(messages)

    def iter_readings(self, now: float) -> Iterator[Reading]:
        """Yield the sampled flows that changed since the last call, with their ages at `now`."""
        for state in self._installed.values():
            if state.sample and state.sample.has_changed:
                yield state.sample.pop_reading(now)

    def count_expected_entries(self) -> Counter[int]:
        """Return the number of entries that the confirmed blocks have in the switch, by cookie."""
        states = (state for state in self._installed.values() if state.is_confirmed)
        return Counter(dict(item for state in states for item in state.entry_counts.items()))

    def map_meter_cookies(self) -> dict[int, int]:
        """Return the cookie of the entries that use each meter of the confirmed blocks, by meter id."""
        return {
            meter_id: build_cookie(CookieKind.SAMPLE if state.sample else CookieKind.BLOCK, block_id)
            for block_id, state in self._installed.items()
            if state.is_confirmed
            for meter_id in state.meter_ids
        }

    def schedule_reinstall(self, block_id: int) -> None:
        """Reinstall `block_id` and its meters at the next synchronisation, because one is damaged."""
        if (state := self._installed.get(block_id)) and state.is_confirmed:
            state.renewal_time, state.is_confirmed = 0, False

    def _install_block(self, now: float, block: Block, remaining_seconds: float) -> None:
        if (previous := self._installed.get(block.id)) and previous.block.rule != block.rule:
            self.remove_block(now, block.id)
        state, speed = self._installed.get(block.id) or self._create_state(block), self._clock.speed
        hard_timeout = math.ceil(min(remaining_seconds + BLOCK_GRACE_SECONDS, MAX_TIMEOUT_SECONDS))
        state.block, state.renewal_time = block, now + hard_timeout - BLOCK_GRACE_SECONDS / 2
        self._installed[block.id] = state
        if self._is_takeover:
            self._own_ids.add(block.id)
        if block.rule.action == "limit" and not state.meter_ids:
            state.meter_ids = self._allocate_meter_ids(block.rule)
            if not state.meter_ids:
                state.renewal_time = now + BLOCK_RETRY_SECONDS
                self._report_result(block.id, f"cannot enforce block {block.id}: no meter is available")
                return
        messages = build_block_entries(self._pipeline, block, state.meter_ids, hard_timeout, speed)
        state.entry_counts = Counter(message.cookie for message in messages)
        if not state.is_confirmed:
            messages = [*build_block_meters(block.rule, state.meter_ids, speed), *messages]
        callback = partial(self._handle_install_result, state)
        self._channel.send_request(now, f"installing block {block.id}", messages, callback)

    def _create_state(self, block: Block) -> _InstalledBlock:
        state, speed = _InstalledBlock(block, self._allocate_meter_ids(block.rule)), self._clock.speed
        if block.rule.action == "drop" and state.meter_ids:
            idle_timeout, period = self._pipeline.idle_timeout, self._sample_period / speed
            state.sample = DropSample(block.rule.switch_port, idle_timeout, period, speed)
        return state

    def _handle_install_result(self, state: _InstalledBlock, result: RequestResult) -> None:
        block_id = state.block.id
        if self._installed.get(block_id) is not state:
            return
        if result.error:
            state.is_confirmed, state.renewal_time = False, result.request_time + BLOCK_RETRY_SECONDS
            # Delete the marking entries, or forwarded traffic would be counted as blocked.
            kinds = (CookieKind.MARK, CookieKind.SAMPLE)
            self._channel.send_messages([build_flow_delete(kind, block_id) for kind in kinds])
            if state.sample and result.error.startswith("OFPMMFC"):  # a drop also works without its meter
                self.meter_ids.difference_update(state.meter_ids)
                state.meter_ids, state.sample, state.renewal_time = (), None, 0
            else:
                self._report_result(block_id, result.format_error())
        elif not state.is_confirmed:
            state.is_confirmed = True
            self._report_result(block_id, None)

    def remove_block(self, now: float, block_id: int) -> None:
        """Delete the entries and meters of `block_id` at `now`."""
        messages = [build_flow_delete(kind, block_id) for kind in reversed(BLOCK_KINDS)]
        self._polled_ids.discard(block_id)
        if state := self._installed.pop(block_id, None):
            messages += [
                parser.OFPMeterMod(None, ofp.OFPMC_DELETE, meter_id=meter_id) for meter_id in state.meter_ids
            ]
            self.meter_ids.difference_update(state.meter_ids)
        self._channel.send_request(now, f"removing block {block_id}", messages)

    def _allocate_meter_ids(self, rule: Rule) -> tuple[int, ...]:
        """Return as many unused meter ids as `rule` needs, or none if the switch has too few."""
        meter_count = count_meters(self._pipeline, rule)
        all_ids = range(PROBE_METER_ID + 1, self._max_meter_id + 1)
        unused_ids = (meter_id for meter_id in all_ids if meter_id not in self.meter_ids)
        meter_ids = tuple(itertools.islice(unused_ids, meter_count))
        if len(meter_ids) < meter_count:
            return ()
        self.meter_ids.update(meter_ids)
        return meter_ids

    def _handle_meter_stats(self, result: RequestResult) -> None:
        records = (record for record in iter_records(result.body, 4) if len(record) >= _METER_STATS.size)
        drop_counts = dict(map(_METER_STATS.unpack_from, records))
        for state in self._installed.values():
            if state.block.rule.action == "limit" and drop_counts.keys() >= set(state.meter_ids):
                state.dropped_count = sum(drop_counts[meter_id] for meter_id in state.meter_ids)
