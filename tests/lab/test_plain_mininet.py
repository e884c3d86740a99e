import os
import subprocess
import sys
from pathlib import Path

import pytest

# `mn` tunes the kernel when it starts, and on a failure it kills by name and deletes files in /tmp.
# These namespaces and mounts isolate all three from the machine.
UNSHARE_COMMAND = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-ec"]
SETUP_SCRIPT = """
mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /tmp; mount --bind -o ro /proc/sys /proc/sys
ip link set lo up
export HOME=/tmp OVS_RUNDIR=/tmp OVS_DBDIR=/tmp OVS_LOGDIR=/tmp
ovsdb-tool create; ovsdb-server --remote=punix:db.sock --detach
ovs-vsctl --no-wait init; ovs-vswitchd --detach
ryu-manager ryu_app.ids 2> /tmp/controller &
until grep -qs 'ryu-ids is ready' /tmp/controller; do kill -0 $!; sleep 0.1; done
/usr/bin/mn --custom "$(ryu-ids lab --custom-file)" --topo apt-sdn,8 --controller remote \\
    --switch ovs,datapath=user --test pingall
cat /tmp/controller
"""


@pytest.mark.skipif(
    os.geteuid() or not Path("/usr/bin/mn").exists(), reason="needs root and the system's `mn`"
)
@pytest.mark.skipif(Path(sys.executable).is_relative_to("/tmp"), reason="the test hides /tmp")
def test_custom_topology_passes_pingall_in_system_mininet():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [*UNSHARE_COMMAND, SETUP_SCRIPT],
        env={"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "0% dropped (56/56 received)" in result.stdout, result.stdout
    assert "switch 1 is ready" in result.stdout and "\nblock " not in result.stdout
