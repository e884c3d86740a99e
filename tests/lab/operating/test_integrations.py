"""Exceptions by service, notifications, reloading and the history, in one lab."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from ryu_app.options import format_config
from tests.unit.workers import notification_targets
from topologies.processes import wait_until

MONITOR_IP, SERVER_IP = "10.0.0.1", "10.0.0.2"


def can_connect(testbed, port, timeout):
    """Return whether the monitor h1 connects to `port` of h2 within `timeout` seconds."""
    program = f"import socket; socket.create_connection(('{SERVER_IP}', {port}), {timeout})"
    return not testbed.run_shell(shlex.join([sys.executable, "-Sc", program]), "h1").returncode


def gets_udp_response(testbed, port, timeout):
    """Return whether h1 gets a port unreachable from `port` of h2 within `timeout` seconds."""
    program = (
        f"import socket; client = socket.socket(type=socket.SOCK_DGRAM); client.settimeout({timeout});"
        f"client.connect(('{SERVER_IP}', {port})); client.send(b'poll'); client.recv(1)"
    )
    result = testbed.run_shell(shlex.join([sys.executable, "-Sc", program]), "h1")
    return "ConnectionRefusedError" in result.stderr


def wait_for_blocks(testbed, predicate, description):
    """Wait until `predicate` accepts the list of active blocks."""
    wait_until(lambda: predicate(testbed.get_json("blocks")["blocks"]), description, interval=0.2)


def are_installed(blocks):
    """Return whether there are `blocks`, and the switch has confirmed them all."""
    return blocks and all(block["confirmed"] for block in blocks)


def test_monitor_polls_pass_its_scan_is_blocked_and_operators_are_notified(testbed):
    directory = testbed.network.directory
    rsyslog_command, syslog_file = notification_targets.configure_rsyslog(directory, 5514)
    testbed.spawn_shell(f"exec {shlex.join(rsyslog_command)}")
    testbed.spawn_shell(f"exec {sys.executable} {notification_targets.__file__} 8080", log_name="webhook.log")
    for port in (9100, 8000):
        testbed.spawn_shell(f"exec timeout 280 {sys.executable} -m http.server {port} -d /nonexistent", "h2")
    options = {
        "allow": f"{MONITOR_IP} -> 10.0.0.0/24 tcp/9100, {MONITOR_IP} udp/161",
        "notify_webhook": "http://127.0.0.1:8080/",
        "notify_syslog": "udp://127.0.0.1:5514",
        "eve_file": directory / "custom-eve.json",
        "record_dir": directory / "polls",
    }
    testbed.run_shell("sysctl -qw net.ipv4.icmp_ratelimit=0", "h2").check_returncode()
    testbed.write_config(**options)
    testbed.start()
    testbed.wait_for_log_text("anomaly detection: warm-up at 0%")

    # The same polls get h3 and h4, which have no exception, blocked.
    pollers = [
        testbed.spawn_shell(f"exec timeout 8 hping3 -q -n {flags} -i u10000 {SERVER_IP}", host_name)
        for flags, other_host in (("-S -p 9100", "h3"), ("--udp -p 161", "h4"))
        for host_name in ("h1", other_host)
    ]
    for poller in pollers:
        poller.wait()
    testbed.wait_for_drop_rules("h3", "h4")
    assert {block["ip"] for block in testbed.get_json("blocks")["blocks"]} == {"10.0.0.3", "10.0.0.4"}
    testbed.run_cli("unblock --all")

    testbed.run_shell(f"timeout 3 hping3 -q -n -S -p ++1 -i u10000 {SERVER_IP}", "h1")
    wait_for_blocks(testbed, are_installed, "the block of the scan")
    assert can_connect(testbed, 9100, timeout=20) and gets_udp_response(testbed, 161, timeout=20)
    assert not gets_udp_response(testbed, 162, timeout=1)
    assert not can_connect(testbed, 8000, timeout=1)

    testbed.write_config(**options, mode="alert")
    testbed.run_shell(f"kill -HUP $(cat {testbed.pid_file})").check_returncode()
    wait_for_blocks(testbed, lambda blocks: not any(block["enforced"] for block in blocks), "alert mode")
    assert can_connect(testbed, 8000, timeout=20)
    testbed.write_config(**options)
    wait_for_blocks(testbed, are_installed, "block mode")
    assert not can_connect(testbed, 8000, timeout=1)

    block_id = testbed.get_json("blocks")["blocks"][0]["id"]
    assert MONITOR_IP in testbed.run_cli(f"feedback {block_id} false")["message"]
    (verdict,) = testbed.run_cli("verdicts")["verdicts"]
    assert (verdict["verdict"], verdict["ip"], bool(verdict["reach"])) == ("benign", MONITOR_IP, True)

    def list_webhook_types():
        lines = (directory / "webhook.log").read_text().splitlines()
        bodies = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return [body["type"] for body in bodies if body["id"] == block_id]

    wait_until(lambda: list_webhook_types() == ["block", "release"], "the webhook's block and release")
    wait_until(lambda: f"release of block {block_id} " in syslog_file.read_text(), "the release in syslog")
    assert f"block {block_id}: drop" in syslog_file.read_text()
    assert '"ryu-ids release"' in options["eve_file"].read_text()
    status = testbed.get_json("status")
    assert (status["faults"], status["model"], status["totals"]["notifications_failed"]) == ([], "default", 0)

    testbed.kill_controller("TERM")
    assert list(options["record_dir"].glob("*.parquet"))
    history = testbed.run_shell(f"ryu-ids history {MONITOR_IP}").stdout
    assert all(text in history for text in ("port scan", f"release of block {block_id}:", "verdict: benign"))

    testbed.start_controller()
    assert testbed.get_json("status")["warmup"]["progress"] >= status["warmup"]["progress"]
    assert MONITOR_IP in testbed.run_shell(f"ryu-ids baseline {MONITOR_IP}").stdout
    testbed.run_cli(f"withdraw {verdict['id']}")
    assert testbed.get_json("verdicts")["verdicts"] == []
    testbed.run_shell(f"timeout 3 hping3 -q -n -S -p ++1 -i u10000 {SERVER_IP}", "h1")
    wait_for_blocks(testbed, are_installed, "the block of the second scan")
    assert "Traceback" not in testbed.log_path.read_text()


def test_replay_writes_to_no_output_of_its_configuration_file(tmp_path):
    outputs = {name: tmp_path / name for name in ("state_dir", "record_dir", "eve_file")}
    config_file, report_file = tmp_path / "ids.conf", tmp_path / "report.html"
    notify_command = f"touch {tmp_path}/notified"
    config_file.write_text(format_config(outputs | {"notify_command": notify_command, "detectors": "hybrid"}))
    command = [
        Path(sys.executable).with_name("ryu-ids"),
        "replay",
        "port-scan",
        "--speed=10",
        "--until=25",
        "--json",
    ]
    command += ["--config-file", config_file, "--report", report_file]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["blocks"]
    assert set(tmp_path.iterdir()) == {config_file, report_file}
