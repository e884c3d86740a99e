"""The whole controller, with its real engine and default model."""

import pytest

from detectors.flows.records import TCP
from topologies.processes import wait_until


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_port_scan_is_blocked_and_block_survives_switch_restart(testbed, framework):
    scanner, victim, benign_host = testbed.add_hosts(1, 2, 1)
    testbed.add_links((1, 2))
    controller = testbed.start_controller(real_engine=True, detectors="hybrid")
    controller.wait_for_log("ryu-ids is ready", timeout=120)
    assert victim.can_reach(benign_host)
    scanner.send_frames(
        *(
            scanner.build_frame(victim, proto=TCP, sport=50_000, dport=port, is_request=True, size=60)
            for port in range(1, 200)
        )
    )
    controller.wait_for_log(rf"alert \d+: .* by {scanner.ip}")
    controller.wait_for_log(rf"block \d+: drop {scanner.ip}")
    wait_until(lambda: not scanner.can_reach(victim, timeout=0.3), "the drop rule")

    testbed.ovs.kill_switch()
    testbed.ovs.start_switch()
    controller.wait_for_log("switch . is ready", 4)
    for host in testbed.hosts:
        host.connect_socket()
    assert benign_host.can_reach(victim)
    assert not scanner.can_reach(victim, timeout=1)
    assert len(controller.wait_for_log(r"block \d+: ")) == 1
