"""Repair of a switch's tables, lasting faults, SIGHUP, and several controllers on one switch."""

import signal

from benchmarks.manager import find_free_port
from ryu_app.messages import EngineReady, InheritedRelease, TopologyUpdate
from ryu_app.openflow.parameters import MAINTENANCE_INTERVAL_SECONDS
from tests.switch.test_blocks import get_drop_timeouts
from topologies.processes import wait_until

ROLE_APP = """
from pathlib import Path
from ryu_app.framework import App, events, handler, hub, ofp, parser

class RoleApp(App):
    @handler.set_ev_cls(events.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def handle_features(self, event):
        datapath = event.msg.datapath
        datapath.send_msg(parser.OFPRoleRequest(datapath, ofp.OFPCR_ROLE_SLAVE, 1))
        hub.spawn(self.promote, datapath)

    def promote(self, datapath):
        while not Path(__file__).with_name("promote").exists():
            hub.sleep(0.05)
        datapath.send_msg(parser.OFPRoleRequest(datapath, ofp.OFPCR_ROLE_MASTER, 2))
"""


def wait_for_topology(controller, predicate):
    def is_satisfied():
        return controller.list_messages(TopologyUpdate) and predicate(controller.topology)

    wait_until(is_satisfied, "a topology update", 30)


def wait_for_audit(controller):
    """Wait for the audit that records new entries. The loop that starts it also starts the polls."""
    start_time = controller.wait_for_poll().now
    controller.wait_for_poll(lambda poll: poll.now > start_time + MAINTENANCE_INTERVAL_SECONDS)


def test_silent_deletions_and_modifications_are_repaired_and_in_band_control_is_reported(testbed):
    client, server, other_host = testbed.add_hosts(1, 1, 1)
    controller = testbed.start_controller()
    controller.install_block(1, other_host, action="limit", dst=server.ip, rate=5)

    def has_limit():
        return any("meter:201" in flow for flow in testbed.dump_flows(1))

    wait_for_audit(controller)
    testbed.ovs.run_ofctl("mod-meter", "s1", "meter=201,pktps,band=type=drop,rate=99999")
    wait_until(lambda: "rate=5 " in testbed.ovs.run_ofctl("dump-meters", "s1"), "the limit's rate", 15)
    wait_for_audit(controller)
    testbed.ovs.run_ofctl("mod-flows", "s1", f"table=106,in_port={other_host.port},actions=normal")
    wait_until(has_limit, "reinstallation of the modified limit", 15)
    testbed.ovs.run_ofctl("del-meter", "s1", "meter=201")
    wait_until(has_limit, "reinstallation of the limit", 15)
    assert "reinstalling" not in controller.log
    testbed.ovs.run_ofctl("del-meters", "s1")
    controller.wait_for_log("switch 1 is ready", 2)
    wait_until(has_limit, "reinstallation of the limit", 15)
    testbed.ovs.run_ofctl("del-flows", "s1", f"in_port={client.port}")
    controller.wait_for_log("switch 1 is ready", 3)
    assert client.can_reach(server)
    controller.wait_for_poll(lambda poll: client.port in poll.entries["port"])
    wait_for_audit(controller)
    testbed.ovs.run_ofctl("mod-flows", "s1", "table=100,actions=drop")
    controller.wait_for_log("switch 1 is ready", 4)
    assert client.can_reach(server)

    assert not any(update.conditions for update in controller.list_messages(TopologyUpdate))
    testbed.ovs.run_vsctl("set", "controller", "s1", "connection_mode=in-band")
    wait_for_topology(controller, lambda update: "out-of-band" in "".join(update.conditions.get(1, ())))
    assert len(set(server.received_frames)) == 1, "the probes reach no host"

    testbed.ovs.run_ofctl("mod-port", "s1", str(client.port), "down")
    testbed.ovs.run_vsctl("del-port", f"s1p{server.port}")
    wait_for_topology(
        controller,
        lambda update: (1, server.port) not in update.existing_ports and (1, client.port) not in update.ports,
    )
    assert (1, client.port) in controller.topology.existing_ports

    controller.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload" in controller.messages, "the reload request")


def test_standby_keeps_blocks_and_takes_over(testbed):
    attacker, victim, benign_host = testbed.add_hosts(1, 1, 1)
    active = testbed.start_controller()
    active.install_block(1, attacker, seconds=300)
    testbed.port = find_free_port()
    standby = testbed.spawn_controller(state_dir=testbed.ovs.directory / "standby")
    standby.send_message(EngineReady(()))
    testbed.connect_switches()
    wait_for_topology(standby, lambda update: update.standby == {1} and not update.switches)
    assert active.wait_for_poll().dropped_packets.keys() == {1}

    active.process.kill()
    standby.wait_for_log("switch 1 is ready")
    wait_for_topology(standby, lambda update: "previous controller" in "".join(update.conditions.get(1, ())))
    standby.install_block(2, victim)
    assert get_drop_timeouts(testbed).keys() == {1, 2}
    assert not attacker.can_reach(benign_host, timeout=0.3)

    (inherited_block,) = standby.topology.inherited_blocks
    assert (inherited_block.id, inherited_block.switch_port) == (1, (1, attacker.port))
    standby.send_message(InheritedRelease(inherited_block))
    assert attacker.can_reach(benign_host)
    wait_for_topology(standby, lambda update: not update.conditions and not update.inherited_blocks)
    assert get_drop_timeouts(testbed).keys() == {2}


def test_slave_sets_up_switch_after_promotion(testbed, tmp_path):
    client, server = testbed.add_hosts(1, 1)
    (tmp_path / "role_app.py").write_text(ROLE_APP)
    controller = testbed.spawn_controller(tmp_path / "role_app.py")
    controller.send_message(EngineReady(()))
    testbed.connect_switches()
    controller.wait_for_log("switch 1 is on standby")
    (tmp_path / "promote").touch()
    controller.wait_for_log("switch 1 is ready")
    assert client.can_reach(server)
    controller.install_block(1, client)
