"""An isolated lab whose controller the tests can kill and restart with the same state directory."""

import json
import socket
import subprocess
import sys

import httpx
import pytest

from ryu_app.openflow.tables import OVS_TABLES
from ryu_app.options import format_config
from topologies.network.namespaces import Network
from topologies.processes import spawn_process, wait_until


class LabTestbed:
    """The network `topology` in its own namespaces, with a controller and a client of its API."""

    def __init__(self, topology):
        self.network = Network(topology)
        self.hosts, self.state_directory = self.network.hosts, self.network.state_directory
        self.config_file = self.network.directory / "ids.conf"
        self.log_path = self.network.directory / "controller.log"
        self.pid_file = self.network.directory / "controller.pid"
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = "http://{}:{}".format(*self.listener.getsockname())
        self.http_client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.processes = []
        self.write_config()

    def close(self):
        """Destroy the network, and wait for the processes that ran in it."""
        self.http_client.close()
        self.listener.close()
        self.network.close()
        for process in self.processes:
            process.wait()

    def write_config(self, **options):
        """Write the controller's configuration file with `options`."""
        self.config_file.write_text(format_config({"state_dir": self.state_directory} | options))

    def run_shell(self, command, host_name=None):
        """Run the shell `command` on `host_name`, or beside the controller, and return the result."""
        argv = self.network.wrap_command(["sh", "-c", command], self.hosts.get(host_name))
        return subprocess.run(argv, env=self.network.environment, capture_output=True, text=True, timeout=60)

    def spawn_shell(self, command, host_name=None, log_name="other.log", environment=None, **popen_options):
        """Start the shell `command` like `run_shell`, in the background, with its output in `log_name`."""
        argv = self.network.wrap_command(["sh", "-c", command], self.hosts.get(host_name))
        environment = self.network.environment | (environment or {})
        process = spawn_process(argv, self.network.directory / log_name, env=environment, **popen_options)
        self.processes.append(process)
        return process

    def start_controller(self):
        """Start the controller, and wait until the engine is ready and every switch is connected."""
        descriptor = self.listener.fileno()
        self.log_path.write_text("")
        self.controller = self.spawn_shell(
            f"echo $$ > {self.pid_file}; exec {sys.executable} -m ryu_app ryu_app.ids"
            f" --ofp-listen-host 127.0.0.1 --config-file {self.config_file}",
            log_name=self.log_path.name,
            environment={"RYU_IDS_API_FD": str(descriptor)},
            pass_fds=[descriptor],
        )
        self.wait_for_log_text("ryu-ids is ready")
        for datapath_id in self.network.switches.values():
            self.wait_for_log_text(f"switch {datapath_id} is ready")

    def kill_controller(self, signal_name="KILL"):
        """Send the signal `signal_name` to the controller, and wait for it to exit."""
        self.run_shell(f"kill -{signal_name} $(cat {self.pid_file})").check_returncode()
        self.controller.wait(60)

    def start(self):
        """Start the controller, and make it discover each host by a ping to h2, the victim of all attacks."""
        self.start_controller()
        self.wait_for_log_text("the API is at")
        self.token = self.run_shell(f"cat {self.state_directory}/token").stdout.strip()
        self.http_client.headers["Authorization"] = f"Bearer {self.token}"
        for host_name in self.hosts.keys() - {"h2"}:
            assert self.can_ping_victim(host_name, timeout=20)
        wait_until(
            lambda: self.get_json("status")["hosts"] >= len(self.hosts), "host discovery", interval=0.2
        )

    def wait_for_log_text(self, text):
        """Wait until the controller has logged `text`. Fail if it exits first."""
        wait_until(
            lambda: text in self.log_path.read_text() or self.controller.poll(), f"{text!r} in the log", 180
        )
        assert text in self.log_path.read_text()

    def get_json(self, path):
        """Return the decoded response of `/api/{path}`."""
        return self.http_client.get(f"/api/{path}").raise_for_status().json()

    def run_cli(self, arguments):
        """Run `ryu-ids {arguments} --json`, and return its decoded output."""
        result = self.run_shell(f"ryu-ids {arguments} --json")
        assert not result.returncode, result.stderr
        return json.loads(result.stdout)

    def start_syn_flood(self, host_name, seconds=60):
        """Send 100 SYNs per second from `host_name` to h2 for `seconds`, in the background."""
        victim_ip = self.hosts["h2"].ip
        return self.spawn_shell(
            f"exec timeout {seconds} hping3 -q -n -S -p 80 -i u10000 {victim_ip}", host_name
        )

    def can_ping_victim(self, host_name, timeout=1):
        """Return whether `host_name` gets two echo replies from h2 within `timeout` seconds."""
        return not self.run_shell(
            f"ping -c 2 -i 0.05 -w {timeout} {self.hosts['h2'].ip}", host_name
        ).returncode

    def get_dropped_hosts(self):
        """Return the names of the hosts that have a drop rule in their switch."""
        table_match = f"table={OVS_TABLES.enforce}"
        entries_by_switch = {
            datapath_id: self.network.ovs.run_ofctl(
                "--no-names", "dump-flows", name, table_match
            ).splitlines()
            for name, datapath_id in self.network.switches.items()
        }
        return {
            host.name
            for host in self.hosts.values()
            for entry in entries_by_switch[host.switch]
            if "actions=drop" in entry and f"in_port={host.port}," in entry.replace(" ", ",")
        }

    def wait_for_drop_rules(self, *host_names):
        """Wait until exactly the hosts `host_names` have drop rules."""
        wait_until(
            lambda: self.get_dropped_hosts() == set(host_names),
            f"drop rules for exactly {host_names}",
            interval=0.1,
        )


@pytest.fixture
def testbed(request):
    """A `LabTestbed` whose controller has not started. An indirect parameter selects the topology."""
    testbed = LabTestbed(getattr(request, "param", "star,4"))
    yield testbed
    print(testbed.log_path.read_text() if testbed.log_path.exists() else "")  # shown if the test fails
    testbed.close()
