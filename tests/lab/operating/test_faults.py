"""Fault injection during an attack: the attacker must stay blocked, and the other hosts connected."""

import pytest

from topologies.processes import wait_until


def get_child_processes(testbed):
    """Return the health of each child process of the controller, by name."""
    return {child["name"]: child for child in testbed.get_json("status")["children"]}


def kill_child_process(testbed, name):
    """Kill the child process `name`, and wait until it has restarted."""
    pid = get_child_processes(testbed)[name]["pid"]
    testbed.run_shell(f"kill -KILL {pid}").check_returncode()

    def has_restarted():
        # A request that the killed process accepted gets no response, so wait for its exit first.
        if testbed.run_shell(f"kill -0 {pid}").returncode:
            return testbed.get_json("status")["ready"] and get_child_processes(testbed)[name]["pid"] not in (
                pid,
                None,
            )
        return False

    wait_until(has_restarted, f"the {name} process to restart", interval=0.2)


def test_blocks_survive_kill_of_any_process(testbed):
    testbed.start()
    testbed.start_syn_flood("h1", seconds=200)
    testbed.wait_for_drop_rules("h1")
    (manual_block,) = testbed.run_cli("block 10.0.0.4 --seconds 900")["blocked"]
    block_ids = {block["id"] for block in testbed.get_json("blocks")["blocks"]}

    def assert_blocks_and_forwarding_unchanged():
        testbed.wait_for_drop_rules("h1", "h4")
        blocks = {block["id"]: block for block in testbed.get_json("blocks")["blocks"]}
        assert blocks.keys() == block_ids
        assert blocks[manual_block["id"]]["until"] == pytest.approx(manual_block["until"], abs=0.01)
        assert testbed.can_ping_victim("h3", timeout=10)

    names = list(get_child_processes(testbed))
    assert {"engine", "api", "iforest", "netsight"} <= set(names)
    for name in names:
        kill_child_process(testbed, name)
        assert_blocks_and_forwarding_unchanged()

    pids = [str(child["pid"]) for child in get_child_processes(testbed).values()]
    testbed.kill_controller()
    assert testbed.get_dropped_hosts() == {"h1", "h4"}
    assert testbed.can_ping_victim("h3", timeout=10)
    list_running_command = f"ps -o stat= -p {','.join(pids)} | grep -v Z"
    wait_until(
        lambda: not testbed.run_shell(list_running_command).stdout,
        "the child processes to exit with their parent",
    )
    testbed.start_controller()
    assert_blocks_and_forwarding_unchanged()

    testbed.run_shell('kill -KILL $(cat "$OVS_RUNDIR/ovs-vswitchd.pid")').check_returncode()
    datapath_flags = "--enable-dummy --disable-system" * (testbed.network.datapath == "userspace")
    testbed.spawn_shell(f"exec ovs-vswitchd {datapath_flags} -vsyslog:off")
    wait_until(
        lambda: testbed.log_path.read_text().count("switch 1 is ready") == 2, "the switch to reconnect"
    )
    assert_blocks_and_forwarding_unchanged()
    assert not testbed.can_ping_victim("h4")

    (new_block,) = testbed.run_cli("block 10.0.0.3")["blocked"]
    assert new_block["id"] > max(block_ids)


def test_full_disk_does_not_stop_forwarding_or_blocking(testbed):
    state_directory = testbed.state_directory
    testbed.run_shell(
        f"mkdir {state_directory} && mount -t tmpfs -o size=16m,mode=700 tmpfs {state_directory}"
    ).check_returncode()
    testbed.start()
    testbed.run_cli("block 10.0.0.4")
    # Truncate the write-ahead log first, because SQLite would otherwise reuse its allocated pages.
    truncate_wal_script = (
        f"import sqlite3; sqlite3.connect('{state_directory}/state.db')"
        ".execute('PRAGMA wal_checkpoint(TRUNCATE)')"
    )
    testbed.run_shell(f'python -c "{truncate_wal_script}"; head -c 17M /dev/zero > {state_directory}/filler')
    testbed.start_syn_flood("h1")
    testbed.wait_for_drop_rules("h1", "h4")
    assert testbed.can_ping_victim("h3", timeout=10)
    assert any("state.db: the disk is full" in fault for fault in testbed.get_json("status")["faults"])

    unblock_result = testbed.run_shell("ryu-ids unblock 10.0.0.4")
    assert unblock_result.returncode == 1
    assert "a restart would undo it" in unblock_result.stderr
    kill_child_process(testbed, "engine")
    assert [block["ip"] for block in testbed.get_json("blocks")["blocks"]] == ["10.0.0.1"]

    testbed.run_shell(f"rm {state_directory}/filler")
    wait_until(lambda: not testbed.get_json("status")["faults"], "the fault to clear", interval=0.2)
    testbed.kill_controller()
    testbed.run_shell(f"head -c 17M /dev/zero > {state_directory}/filler")
    testbed.start_controller()
    assert [block["ip"] for block in testbed.get_json("blocks")["blocks"]] == ["10.0.0.1"]
    assert testbed.get_dropped_hosts() == {"h1"}


def test_corrupt_database_and_bound_api_port_do_not_stop_forwarding_or_blocking(testbed):
    testbed.state_directory.mkdir()
    (testbed.state_directory / "state.db").write_bytes(corrupt_bytes := bytes(range(256)) * 64)
    testbed.spawn_shell("exec python -m http.server --bind 127.0.0.1 8642 --directory /nonexistent")
    wait_until(lambda: "8642" in testbed.run_shell("ss -ltn").stdout, "the port to be bound")
    testbed.start()
    testbed.start_syn_flood("h1")
    testbed.wait_for_drop_rules("h1")
    assert testbed.can_ping_victim("h3", timeout=10)
    assert "the API cannot listen on port 8642" in testbed.log_path.read_text()

    (backup_path,) = testbed.state_directory.glob("damaged-*.db")
    assert backup_path.read_bytes() == corrupt_bytes
    (fault,) = testbed.run_cli("status")["faults"]
    assert "not a database" in fault
    assert backup_path.name in fault
    assert testbed.run_cli("alerts")["alerts"][0]["ip"] == "10.0.0.1"
    doctor_result = testbed.run_shell("ryu-ids doctor --json")
    assert (doctor_result.returncode, backup_path.name in doctor_result.stdout) == (1, True)
