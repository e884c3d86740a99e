"""Each test shows a situation in which `ids_lab` must not let a user's test pass, or fail, wrongly."""

import subprocess
import sys
import time

import pytest

from topologies.lab import Lab
from topologies.processes import LabError, wait_until

USER_APP = """
from ryu_app.framework import App, events, handler

class Faulty(App):
    @handler.set_ev_cls(events.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def handle_features(self, event):
        raise KeyError("missing_field")
"""
USER_TESTS = """
def test_faulty_app(ids_lab):
    ids_lab.configure(topo="minimal", apps="faulty.py", detectors="hybrid")
    ids_lab.start()
"""


@pytest.fixture(scope="module")
def lab():
    with Lab("star,6", detectors="hybrid", max_blocked_share=1) as lab:
        yield lab


def test_reachable_accepts_fractional_timeout(lab):
    assert lab.reachable("h1", "h2", timeout=20.5)


def test_reachable_retries_after_errors_until_timeout(lab):
    """ping exits at once without a route, and after a failed ARP request."""
    lab.run("h3", "sysctl -qw net.ipv4.neigh.h3-eth0.retrans_time_ms=100; ip link set h3-eth0 down")
    lab.run("h4", "ip link set h4-eth0 arp off")
    start_time = time.monotonic()
    assert not lab.reachable("h3", "h4", timeout=0.5)
    assert time.monotonic() - start_time >= 0.5
    lab.spawn("h3", "ip link set h3-eth0 up")
    lab.spawn("h4", "sleep 1; ip link set h4-eth0 arp on")
    assert lab.reachable("h3", "h4", timeout=60)


@pytest.mark.parametrize("arguments", [{"timeout": 0}, {"timeout": float("nan")}, {"port": "80; true"}])
def test_reachable_rejects_invalid_argument(lab, arguments):
    with pytest.raises(LabError, match="must be"):
        lab.reachable("h1", "h2", **arguments)


def test_reachable_raises_if_ping_cannot_run(lab, tmp_path, monkeypatch):
    (tmp_path / "ping").write_text("#!/bin/sh\necho 'ping: Operation not permitted' >&2; exit 2\n")
    (tmp_path / "ping").chmod(0o755)
    environment = lab.start().environment
    monkeypatch.setitem(environment, "PATH", f"{tmp_path}:{environment['PATH']}")
    with pytest.raises(LabError, match="Operation not permitted"):
        lab.reachable("h1", "h2", timeout=20)


@pytest.mark.smoke
def test_tcp_check_distinguishes_open_dropped_and_closed_ports(lab):
    lab.spawn("h2", f"{sys.executable} -m http.server 80")
    assert lab.reachable("h1", "h2", timeout=30, port=80)
    lab.start().ovs.run_ofctl("add-flow", "s1", "priority=9999,tcp,nw_src=10.0.0.3,tp_dst=80,actions=")
    assert not lab.reachable("h3", "h2", timeout=1, port=80)
    with pytest.raises(LabError, match="no server listens"):
        lab.reachable("h1", "h2", timeout=2, port=81)


@pytest.mark.parametrize("command", ["nmpa 10.0.0.2", "echo 'unclosed"])
def test_spawn_raises_for_unknown_program_and_syntax_error(lab, command):
    with pytest.raises(LabError, match="did not start"):
        lab.spawn("h1", command)


@pytest.mark.parametrize("command", ["timeout 5 nmpa", "true; nmpa | cat", "sleep --forever"])
def test_mistyped_spawned_command_fails_next_check(lab, command):
    log_path = lab.spawn("h1", command)
    with pytest.raises(LabError, match=r"(?s)did not start.*(nmpa|forever)"):
        wait_until(lambda: log_path.read_text() and lab.check_errors(), "the error", timeout=20)


def test_spawned_command_may_exit_with_failure(lab):
    lab.spawn("h1", "X=1; for name in a; do false; done")
    lab.spawn("h1", "false")
    lab.check_errors()


@pytest.mark.smoke
def test_finished_scan_is_scored_and_its_block_satisfies_one_wait(lab):
    lab.assert_no_blocks()
    with pytest.raises(AssertionError, match="h5 was not blocked and then released"):
        lab.wait_for_release("h5", timeout=0)
    scan_command = "nmap -n -Pn -sS -p 1-300 --max-retries 0 --host-timeout 3s 10.0.0.2"
    lab.run("h5", scan_command)
    with pytest.raises(AssertionError, match=r"(?s)expected no block.*10\.0\.0\.5"):
        lab.assert_no_blocks()
    lab.assert_no_blocks("h1")
    lab.run("h6", scan_command)
    assert {block.ip for block in lab.blocks} == {"10.0.0.5", "10.0.0.6"}

    block = lab.wait_for_block("h5")
    assert lab.wait_for_block("h5").ip == block.ip and not lab.reachable("h5", "h2", 1)
    assert not lab.run("c0", "ryu-ids unblock --all").returncode
    assert lab.wait_for_release("h5").block.ip == block.ip and not lab.rules(block)
    with pytest.raises(AssertionError, match="h5 was not blocked"):
        lab.wait_for_block("h5", timeout=0.2)
    assert lab.wait_for_block("h6").ip == "10.0.0.6"  # released, but not returned before
    with pytest.raises(LabError, match="neither an address nor"):
        lab.assert_no_blocks("h9")


def test_replay_reports_only_enforced_blocks_and_raises_on_loss(ids_lab):
    ids_lab.configure(mode="alert", detectors="hybrid")
    result = ids_lab.replay("port-scan", speed=50)
    assert [block["enforced"] for block in result.as_json()["blocks"]] == [False]
    assert result.blocks == ids_lab.blocks == []

    ids_lab.run("c0", "for port in $(ovs-vsctl list-ports s1); do ip link set $port down; done")
    with pytest.raises(LabError, match=r"(\d+) of \1 frames were lost"):
        ids_lab.replay("port-scan", speed=50, until=5)


def test_file_without_app_raises(ids_lab, tmp_path):
    (tmp_path / "empty.py").write_text("class NotAnApp: pass\n")
    ids_lab.configure(topo="minimal", apps=tmp_path / "empty.py", detectors="hybrid")
    with pytest.raises(LabError, match=r"empty\.py defines no app"):
        ids_lab.start()


def test_exception_in_app_handler_fails_test_once_with_cause(tmp_path):
    (tmp_path / "faulty.py").write_text(USER_APP)
    (tmp_path / "test_user.py").write_text(USER_TESTS)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "E           KeyError: 'missing_field'" in result.stdout, result.stdout
    assert result.stdout.splitlines()[-1].startswith("1 failed in"), result.stdout
