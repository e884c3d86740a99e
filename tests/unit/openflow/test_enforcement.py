"""Samples of dropped traffic, spike detection, leases and the statistics filter, without a switch."""

import struct

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fake_switch import build_message, generate_flow_stats, iter_multipart_reply, iter_replies
from detectors.events import Block
from detectors.flows.records import TCP
from detectors.rules import Rule
from ryu_app.clock import Clock
from ryu_app.framework import ofp
from ryu_app.messages import BlockInstalled, EngineReady, SwitchFault, TopologyUpdate
from ryu_app.openflow.controller import Controller
from ryu_app.openflow.cookies import CookieKind, build_cookie, is_kind
from ryu_app.openflow.counters import SpikeDetector
from ryu_app.openflow.decode import MalformedMessageError
from ryu_app.openflow.packet_in import PacketIn
from ryu_app.openflow.sampling import DropSample
from ryu_app.openflow.stats_filter import StatsFilter
from ryu_app.options import Options
from tests.switch.testbed import build_frame


def make_syn(source_port):
    fields = {"proto": TCP, "is_request": True, "size": 60, "sport": source_port, "dport": 80}
    return PacketIn(
        0, 3, 60, build_frame("02:00:00:00:00:01", "02:00:00:00:00:02", "10.0.0.1", "10.0.0.2", **fields)
    )


def test_counter_scales_only_repeatedly_sampled_flows():
    sample = DropSample((1, 3), idle_timeout=15, window_period=10, speed=1)
    for source_port in (1, 1, 2, 3):
        sample.add_packet(0.5, make_syn(source_port))
    sample.update_counter(1, 400)
    entries, _ = sample.pop_reading(1)
    assert np.sort(entries[["sport", "packets", "bytes"]]).tolist() == [
        (1, 200, 12_000),
        (2, 1, 60),
        (3, 1, 60),
    ]
    assert set(entries[["port", "dport", "blocked", "opener", "age"]].tolist()) == {(3, 80, True, True, 0.5)}


def test_window_opens_only_while_packets_are_unsampled():
    sample = DropSample((1, 3), idle_timeout=15, window_period=10, speed=1)
    window_times = [now for now in range(1, 60) if sample.update_counter(now, 1000 * min(now, 25))]
    assert window_times == [11, 21]


def test_blocked_attack_does_not_mask_next_spike():
    def detect_spikes(is_blocked):
        detector = SpikeDetector()
        for entry_count in (0, 100, 200):
            detector.detect_spike(struct.pack("!Q8xI", 0, entry_count))
        if is_blocked:
            detector.reset_peak()
        return [detector.detect_spike(struct.pack("!Q8xI", 0, count)) for count in (250, 250, 250, 350)]

    assert detect_spikes(is_blocked=False) == [False] * 4
    assert detect_spikes(is_blocked=True) == [False] * 3 + [True]


def test_aggregate_reply_sums_only_other_apps_entries():
    stats_filter, own_entries = StatsFilter(), generate_flow_stats(1000, 0)
    entry = bytearray(own_entries[: int.from_bytes(own_entries[:2])])
    entry[24:48] = struct.pack("!QQQ", 5, 7, 700)  # the cookie, the packets and the bytes
    request = build_message(ofp.OFPT_MULTIPART_REQUEST, 9, struct.pack("!HH4x", ofp.OFPMP_AGGREGATE, 0))
    assert stats_filter.rewrite_request(request)[8:10] == ofp.OFPMP_FLOW.to_bytes(2)
    parts = iter_multipart_reply(9, ofp.OFPMP_FLOW, bytes(entry + own_entries + entry))
    replies = [reply for part in parts if (reply := stats_filter.rewrite_reply(part, (), {}))]
    assert replies == [*iter_multipart_reply(9, ofp.OFPMP_AGGREGATE, struct.pack("!QQI4x", 14, 1400, 2))]


@settings(derandomize=True)
@given(st.integers(0, 13), st.binary(max_size=80))
def test_stats_filter_returns_valid_length_or_rejects_reply(multipart_type, body):
    data = build_message(ofp.OFPT_MULTIPART_REPLY, 1, struct.pack("!HH4x", multipart_type, 0) + body)
    try:
        reply = StatsFilter().rewrite_reply(data, {200}, {0: 2})
    except MalformedMessageError:
        return
    assert int.from_bytes(reply[2:4]) == len(reply) <= len(data)


class LeaseSwitch:
    """A simulated switch that stores the lease, and rejects all meters unless it `has_meters`."""

    def __init__(self, has_meters=True):
        self.lease_cookie, self.has_meters = None, has_meters

    def iter_replies(self, message_type, xid, body):
        error = None
        if message_type == ofp.OFPT_METER_MOD and not self.has_meters:
            error = (ofp.OFPET_METER_MOD_FAILED, ofp.OFPMMFC_OUT_OF_METERS)
        elif message_type == ofp.OFPT_FLOW_MOD and is_kind(
            cookie := int.from_bytes(body[:8]), CookieKind.LEASE
        ):
            if body[17] == ofp.OFPFC_DELETE:
                self.lease_cookie = None
            elif self.lease_cookie and body[37] & ofp.OFPFF_CHECK_OVERLAP:
                error = (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_OVERLAP)
            else:
                self.lease_cookie = cookie
        elif message_type == ofp.OFPT_MULTIPART_REQUEST and body[24:32] == build_cookie(
            CookieKind.LEASE
        ).to_bytes(8):
            entry = self.lease_cookie and struct.pack("!H22xQ16xHH4x", 56, self.lease_cookie, 1, 4)
            return iter_multipart_reply(xid, ofp.OFPMP_FLOW, entry or b"")
        if error:
            return [build_message(ofp.OFPT_ERROR, xid, struct.pack("!HH", *error))]
        return iter_replies(1, message_type, xid, body, bytes)


def run_controllers(controllers, switches, start_time, end_time):
    """Run `controllers` against `switches`, which are keyed by datapath id. Return their last updates."""
    for now in np.arange(start_time, end_time, 0.1).tolist():
        for controller in controllers:
            controller.run_timers(now)
            for datapath_id, send_buffer in controller.get_send_buffers():
                data, send_buffer[:] = bytes(send_buffer), b""
                while data:
                    _, message_type, length, xid = struct.unpack_from("!BBHI", data)
                    for reply in switches[datapath_id].iter_replies(message_type, xid, data[8:length]):
                        controller.handle_switch_message(now, datapath_id, reply)
                    data = data[length:]
    return [
        [message for message in controller.engine_outbox if isinstance(message, TopologyUpdate)][-1]
        for controller in controllers
    ]


def test_one_controller_gets_all_shared_switches_and_other_keeps_its_own(tmp_path):
    controllers = [Controller(Options(state_dir=tmp_path / name), Clock(), True) for name in "ab"]
    switches = {datapath_id: LeaseSwitch() for datapath_id in range(1, 6)}
    for index, controller in enumerate(controllers):  # each is first at one shared switch
        for datapath_id in (1 + index, 3, 4 + index):
            controller.add_switch(0, datapath_id, {1}, 0)
    run_controllers(controllers, switches, 0, 1)
    for index, controller in enumerate(controllers):
        controller.add_switch(1, 2 - index, {1}, 0)
    updates = run_controllers(controllers, switches, 1, 15)
    assert sorted(sorted(update.standby) for update in updates) == [[], [1, 2, 3]]
    assert 4 in updates[0].switches
    assert 5 in updates[1].switches


def test_switch_without_meters_enforces_drops_and_reports_limits():
    controller = Controller(Options(), Clock(), True)
    controller.add_switch(0, 1, {1, 2}, 0)
    rules = {1: Rule("drop", 1, 1), 2: Rule("limit", 1, 2, dst="10.0.0.1", rate=5)}
    blocks = tuple(
        Block(key, key, 0, 1e12, rule, None, None, "hybrid", "a test") for key, rule in rules.items()
    )
    controller.handle_engine_messages(0, [EngineReady(blocks)])
    (update,) = run_controllers([controller], {1: LeaseSwitch(has_meters=False)}, 0, 3)
    assert "has no meters" in update.conditions[1][0]
    messages = controller.engine_outbox
    assert [message for message in messages if isinstance(message, BlockInstalled)] == [BlockInstalled(1)]
    assert [message.block_id for message in messages if isinstance(message, SwitchFault)] == [2]
