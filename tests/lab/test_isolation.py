import os
import signal
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from topologies.network.namespaces import Network, detect_unshare_flags
from topologies.processes import LabError, wait_until

RYU_IDS = str(Path(sys.executable).parent / "ryu-ids")
CHECKOUT = Path(__file__).parents[2]


def run_in_network(network, command, host=None):
    line = network.wrap_command(["sh", "-c", command], host and network.hosts[host])
    return subprocess.run(line, env=network.environment, capture_output=True, text=True).stdout


def find_lab_processes(directory):
    """Return the processes that have the lab's `directory` in their environment."""
    processes = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            processes += [process] * (
                f"OVS_RUNDIR={directory}".encode() in (process / "environ").read_bytes()
            )
        except OSError:
            continue
    return processes


def test_concurrent_networks_are_isolated_from_each_other_and_the_machine():
    machine_interfaces = sorted(Path("/sys/class/net").iterdir())
    with closing(Network("minimal")) as first, closing(Network("minimal")) as second:
        first.ovs.run_ofctl("add-flow", "s1", "actions=normal")
        assert " 1 received" in run_in_network(first, "ping -c 1 -w 20 10.0.0.2", "h1")
        assert "actions=" not in second.ovs.run_ofctl("dump-flows", "s1")
        assert sorted(Path("/sys/class/net").iterdir()) == machine_interfaces
        links = [
            line.split()[0].partition("@")[0]
            for line in run_in_network(first, "ip -brief link show up").splitlines()
        ]
        assert [link for link in links if link != "s1"] == ["lo", "s1-eth1", "s1-eth2"]
        assert run_in_network(first, "ip route") == ""
        assert run_in_network(first, "ip route", "h1").startswith("10.0.0.0/8 dev h1-eth0")
    assert not find_lab_processes(first.directory) and not first.directory.exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "crash"])
def test_interrupted_replay_removes_its_processes_and_files(tmp_path, signal_number):
    command = [RYU_IDS, "replay", "demo", "--detectors", "hybrid"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, process_group=0) as replay:
        log = wait_until(lambda: next(tmp_path.glob("*/controller.log"), None), "the controller")
        wait_until(lambda: "switch 1 is ready" in log.read_text(), "the switch")
        assert len(find_lab_processes(tmp_path)) > 5
        os.killpg(replay.pid, signal_number) if signal_number == signal.SIGINT else replay.kill()
        assert b"Traceback" not in replay.stderr.read()
    wait_until(lambda: not find_lab_processes(tmp_path), "the lab's processes to end")
    assert not list(tmp_path.iterdir())


def test_lab_runs_unprivileged_in_user_namespace():
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode:
        pytest.skip("this machine allows no user namespaces")
    drop_capabilities = (
        [] if detect_unshare_flags() else ["setpriv", "--bounding-set=-sys_admin,-net_admin,-net_raw"]
    )
    script = textwrap.dedent("""
        from topologies.lab import Lab
        with Lab("minimal", detectors="hybrid") as lab:
            assert lab.reachable("h1", "h2", 20)
            assert lab.run("c0", "cat /proc/self/uid_map").stdout.split()[2] == "1"
    """)
    subprocess.run([*drop_capabilities, sys.executable, "-c", script], check=True)


def test_demo_falls_back_to_analysis_when_unshare_fails(tmp_path):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho 'unshare: Operation not permitted' >&2; exit 1\n")
    (tmp_path / "unshare").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = subprocess.check_output([CHECKOUT / "scripts/demo"], env=environment, text=True)
    assert "Operation not permitted" in output and "drop 10.0.0.1" in output


def test_failed_network_build_reports_cause_and_removes_directory(tmp_path, monkeypatch):
    (tmp_path / "bad.py").write_text(
        "from mininet.topo import MinimalTopo\n"
        "class Bad(MinimalTopo):\n"
        "    def build(self):\n"
        "        super().build()\n"
        "        self.addLink('s1', self.addHost('a-name-too-long-for-linux'))\n"
    )
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(LabError, match="a-name-too-long"):
        Network(str(tmp_path / "bad.py"))
    assert not list(tmp_path.glob("ryu-ids-lab-*"))
