"""Each of Ryu's OpenFlow 1.3 apps gives the same answers with and without ryu-ids."""

import json
import pkgutil
import re
from contextlib import suppress

import httpx
import pytest

from benchmarks.manager import find_free_port
from ryu_app.messages import EngineReady
from topologies.processes import wait_until

# Apps that do not conflict share a controller. Each request is a method, a path and a body.
SWITCH = "0000000000000001"
APP_GROUPS = {
    "learning": (
        "simple_switch_13 example_switch_13 simple_monitor_13 simple_switch_rest_13 "
        "simple_switch_websocket_13 simple_switch_snort",
        [("PUT", f"/simpleswitch/mactable/{SWITCH}", {"mac": "02:00:00:00:00:09", "port": 1})],
    ),
    "protocols": ("simple_switch_stp_13 simple_switch_lacp_13 simple_switch_igmp_13", []),
    "firewall": (
        "rest_firewall",
        [
            ("PUT", f"/firewall/module/enable/{SWITCH}", None),
            ("GET", "/firewall/module/status", None),
            ("POST", f"/firewall/rules/{SWITCH}", {"nw_src": "10.0.0.1/32"}),
            ("POST", f"/firewall/rules/{SWITCH}", {"nw_src": "10.0.0.2/32"}),
            ("DELETE", f"/firewall/rules/{SWITCH}", {"rule_id": "2"}),
            ("GET", f"/firewall/rules/{SWITCH}", None),
        ],
    ),
    "qos": (
        "rest_qos rest_conf_switch rest_topology ws_topology gui_topology.gui_topology",
        [
            ("POST", f"/qos/rules/{SWITCH}", {"match": {"nw_dst": "10.0.0.2"}, "actions": {"mark": "26"}}),
            ("GET", f"/qos/rules/{SWITCH}", None),
            ("GET", f"/qos/meter/{SWITCH}", None),
            ("GET", "/v1.0/conf/switches", None),
            ("GET", "/v1.0/topology/links", None),
            ("GET", "/v1.0/topology/hosts", None),
        ],
    ),
    "router": (
        "rest_router rest_vtep",
        [
            ("POST", f"/router/{SWITCH}", {"address": "10.0.0.254/24"}),
            ("POST", f"/router/{SWITCH}", {"address": "10.0.1.254/24"}),
            ("DELETE", f"/router/{SWITCH}", {"address_id": "2"}),
            ("GET", f"/router/{SWITCH}", None),
        ],
    ),
}
OFCTL_REQUESTS = [
    ("GET", f"/stats/{name}/1", None)
    for name in ("flow", "aggregateflow", "meter", "meterconfig", "group", "groupdesc")
]


def test_every_stock_app_is_in_a_group():
    (app_directory,) = pytest.importorskip("ryu").__path__
    names = {module.name for module in pkgutil.iter_modules([f"{app_directory}/app"])}
    grouped_names = {name.partition(".")[0] for apps, _ in APP_GROUPS.values() for name in apps.split()}
    other_versions = {
        name for name in names if re.fullmatch(r"cbench|simple_switch(_(1[245]|igmp|lacp|stp))?", name)
    }
    libraries = {"bmpstation", "conf_switch_key", "ofctl", "wsgi"}
    assert names - other_versions - libraries == grouped_names | {"ofctl_rest"}


def send_requests(port, requests):
    """Return the status and the body of each answer. Counters and durations are omitted."""

    def normalise(value):
        if isinstance(value, dict):
            pattern = r"duration|(packet|byte)_count"
            return {key: normalise(item) for key, item in value.items() if not re.match(pattern, key)}
        return sorted(map(normalise, value), key=json.dumps) if isinstance(value, list) else value

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=20) as client:
        responses = [client.request(method, path, json=body) for method, path, body in requests]
    return [
        (response.status_code, normalise(response.json()) if response.is_success else response.text)
        for response in responses
    ]


@pytest.mark.parametrize("group", APP_GROUPS)
def test_stock_apps_answer_equally_with_and_without_ids(testbed, group, tmp_path):
    app_names, requests = APP_GROUPS[group]
    # simple_switch_snort would replace the socket of a Snort that runs on this machine.
    (snort_patch := tmp_path / "snort_patch.py").write_text(
        f"import os, ryu.lib.snortlib as lib; lib.SOCKFILE = f'{testbed.ovs.directory}/snort{{os.getpid()}}'"
    )
    apps = [f"ryu.app.{name}" for name in (*app_names.split(), "ofctl_rest")]
    client, server, blocked_host, *_ = testbed.add_hosts(1, 1, 1, 2, 2, 2)
    testbed.ovs.run_vsctl("set", "bridge", "s2", f"other_config:datapath-id={SWITCH}")
    rest_ports, controllers = [], []
    for switch, real_engine in ((1, False), (2, None)):
        testbed.port, rest_port = find_free_port(), find_free_port()
        arguments = ["--wsapi-host=127.0.0.1", f"--wsapi-port={rest_port}"]
        controllers.append(
            testbed.spawn_controller(snort_patch, *apps, arguments=arguments, real_engine=real_engine)
        )
        testbed.connect_switches(switches=[switch])
        rest_ports.append(rest_port)
    controllers[0].send_message(EngineReady(()))
    controllers[0].wait_for_log("switch 1 is ready")
    controllers[0].install_block(1, blocked_host)

    def is_connected(port):
        with suppress(httpx.TransportError):
            return send_requests(port, [("GET", "/stats/switches", None)]) == [(200, [1])]

    wait_until(lambda: all(map(is_connected, rest_ports)), "both controllers", 60)
    with_ids, without_ids = (send_requests(port, requests) for port in rest_ports)
    assert with_ids == without_ids
    assert all(status < 500 for status, _ in without_ids), without_ids

    def have_equal_tables():
        with_ids, without_ids = (send_requests(port, OFCTL_REQUESTS) for port in rest_ports)
        print(with_ids, without_ids, sep="\n")
        return with_ids == without_ids and without_ids[0][1]["1"]

    wait_until(have_equal_tables, "equal statistics", 10)
    if group in ("learning", "firewall"):
        assert client.can_reach(server)
    for controller in controllers:
        controller.process.kill()  # Ryu's stplib raises at a clean exit


def test_builtin_forwarding_takes_traffic_that_rest_qos_passes_on(testbed):
    client, server = testbed.add_hosts(1, 1)
    port = find_free_port()
    testbed.start_controller("ryu.app.rest_qos", arguments=["--wsapi-host=127.0.0.1", f"--wsapi-port={port}"])
    rule = {"match": {"nw_dst": server.ip}, "actions": {"queue": "0"}}
    assert send_requests(port, [("POST", f"/qos/rules/{SWITCH}", rule)])[0][0] == 200
    wait_until(lambda: any("set_queue" in flow for flow in testbed.dump_flows(1, 0)), "the QoS rule")
    assert client.can_reach(server)
    assert server.can_reach(client)
