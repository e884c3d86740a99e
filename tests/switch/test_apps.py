"""ryu-ids loaded together with other apps."""

import httpx

from benchmarks.manager import find_free_port
from topologies.processes import wait_until


def test_simple_switch_and_ofctl_rest_work_with_ids_loaded(testbed):
    client, server = testbed.add_hosts(1, 2)
    links, port = testbed.add_links((1, 2)), find_free_port()
    rest_arguments = ["--wsapi-host=127.0.0.1", f"--wsapi-port={port}"]
    controller = testbed.start_controller(
        "ryu.app.simple_switch_13", "ryu.app.ofctl_rest", arguments=rest_arguments
    )
    assert "leaves forwarding to SimpleSwitch13" in controller.log
    assert controller.topology.links == links
    assert client.can_reach(server)
    assert server.can_reach(client)
    wait_until(
        lambda: any("output:" in flow for flow in testbed.dump_flows(1, 0)), "simple_switch's own entry"
    )
    assert not testbed.dump_flows(1, 107)
    client.send_frames(*[frame := client.build_frame(server, dport=5)] * 10)
    server.assert_received(frame, 10)
    controller.wait_for_poll(
        lambda poll: poll.entries[poll.entries["dport"] == 5]["packets"].tolist() == [10]
    )
    controller.install_block(1, client, mac=client.mac)
    assert not client.can_reach(server, timeout=0.3)

    response = httpx.get(f"http://127.0.0.1:{port}/stats/flow/1", trust_env=False, timeout=20)
    assert response.status_code == 200
    assert {flow["table_id"] for flow in response.json()["1"]} == {0}


def test_standard_switch_with_other_forwarding_app_is_not_monitored(testbed):
    client, server = testbed.add_hosts(1, 1)
    testbed.set_counting_mode("packet-in")
    controller = testbed.spawn_controller("ryu.app.simple_switch_13")
    testbed.connect_switches()
    controller.wait_for_log("switch 1 is not monitored")
    assert client.can_reach(server)
