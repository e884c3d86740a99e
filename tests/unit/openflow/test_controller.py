"""`Controller` without I/O, against simulated switches; the switch ACL; the engine clock."""

import struct
import time
from ipaddress import ip_network

import pytest

from benchmarks.fake_switch import generate_flow_stats, iter_replies
from ryu_app.clock import Clock, ClockDriver
from ryu_app.messages import EarlyPollRequest, EngineReady, Poll, SwitchFault
from ryu_app.openflow.admission import SwitchAcl
from ryu_app.openflow.controller import Controller
from ryu_app.options import Options


class ControllerHarness:
    """A `Controller` with `options`, connected to the simulated `switches`, on simulated time."""

    def __init__(self, switches, **options):
        self.now, self.unresponsive_ids = 0.0, set()
        self.controller = Controller(Options(**options), Clock(), is_forwarding=True)
        self.controller.handle_engine_messages(0, [EngineReady(())])
        for datapath_id in switches:
            self.controller.add_switch(0, datapath_id, {1, 2}, first_xid=2**32 - 5)

    def advance_time(self, seconds, engine_messages=()):
        """Run for `seconds`, sending `engine_messages` at every step, and return the polls."""
        self.controller.engine_outbox.clear()
        for _ in range(round(seconds / 0.05)):
            self.now += 0.05
            self.controller.handle_engine_messages(self.now, list(engine_messages))
            self.controller.run_timers(self.now)
            for datapath_id, data in self.controller.get_send_buffers():
                while data and datapath_id not in self.unresponsive_ids:
                    _, message_type, length, xid = struct.unpack_from("!BBHI", data)
                    body, data[:length] = bytes(data[8:length]), b""
                    for reply in iter_replies(
                        datapath_id, message_type, xid, body, lambda: generate_flow_stats(400, 0)
                    ):
                        assert not self.controller.handle_switch_message(self.now, datapath_id, reply)
        return [message for message in self.controller.engine_outbox if isinstance(message, Poll)]


def test_unresponsive_switch_delays_one_round_and_is_reported():
    harness = ControllerHarness([1, 2])
    assert len(harness.advance_time(2.5)[-1].entries) == 800
    harness.unresponsive_ids.add(2)
    polls = harness.advance_time(17)
    assert len(polls) >= 14
    assert {len(poll.entries) for poll in polls} == {400}
    faults = [fault.message for fault in harness.controller.engine_outbox if isinstance(fault, SwitchFault)]
    assert "failed at a poll: no reply (timeout=15 s)" in faults
    harness.unresponsive_ids.clear()
    assert len(harness.advance_time(3)[-1].entries) == 800


def test_continuous_early_poll_requests_are_rate_limited_after_burst():
    harness = ControllerHarness([1])
    harness.advance_time(1)
    assert len(harness.advance_time(1, [EarlyPollRequest()])) >= 4
    harness.advance_time(5, [EarlyPollRequest()])
    assert len(harness.advance_time(10, [EarlyPollRequest()])) <= 20


@pytest.mark.parametrize(
    ("host", "has_certificate", "expected"),
    [
        ("127.0.0.1", False, True),
        ("::1", False, True),
        ("::ffff:192.0.2.9", False, True),
        ("198.51.100.1", True, True),
        ("198.51.100.1", False, False),
        ("fe80::1%eth0", False, False),
    ],
)
def test_acl_allows_loopback_listed_networks_and_certificates(host, has_certificate, expected, caplog):
    acl = SwitchAcl([ip_network("192.0.2.0/24")])
    assert acl.is_allowed(0, host, has_certificate) is acl.is_allowed(1, host, has_certificate) is expected
    assert caplog.text.count("add it to switch_networks") == (not expected)


def test_driven_clock_interpolates_sync_points_and_stops_at_last(tmp_path):
    driver = ClockDriver(tmp_path)
    clock = Clock(100, tmp_path)
    assert clock.get_time() == 0
    driver.append_sync_point(5)
    intermediate_time = time.monotonic()
    driver.append_sync_point(9)
    assert 5 < clock.from_monotonic(intermediate_time) < clock.get_time() == 9
    clock.write_progress(7)
    assert (driver.read_progress(), clock.get_time()) == (7, 9)
