"""Operator commands against a running controller."""

import json
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from topologies.processes import wait_until


def test_false_positive_feedback_suppresses_block_across_restart_but_not_other_attacks(testbed):
    testbed.start()
    testbed.start_syn_flood("h1", seconds=200)
    testbed.wait_for_drop_rules("h1")
    (alert,) = testbed.run_cli("alerts --ip 10.0.0.1")["alerts"]
    assert [block["ip"] for block in testbed.run_cli(f"feedback {alert['id']} false")["released"]] == [
        "10.0.0.1"
    ]
    testbed.wait_for_drop_rules()

    def assert_flood_passes():
        initial_poll_count = testbed.get_json("status")["totals"]["polls"]
        wait_until(
            lambda: testbed.get_json("status")["totals"]["polls"] >= initial_poll_count + 5,
            "five polls",
            interval=0.2,
        )
        wait_until(
            lambda: testbed.get_json("status")["activity"].get("packets", 0) > 20,
            "the flood's rate",
            interval=0.2,
        )
        assert testbed.get_json("blocks")["blocks"] == []

    assert_flood_passes()
    testbed.kill_controller()
    testbed.start_controller()
    assert_flood_passes()
    assert testbed.get_json("alerts")["alerts"][-1]["feedback"] == "benign"

    testbed.spawn_shell("exec timeout 60 hping3 -q -n --udp -p ++1 -i u10000 10.0.0.4", "h3")
    testbed.wait_for_drop_rules("h3")


def test_cli_eve_and_metrics_report_blocks_and_commands_change_them(testbed):
    testbed.start()
    testbed.start_syn_flood("h1")
    testbed.wait_for_drop_rules("h1")
    wait_until(
        lambda: testbed.get_json("blocks")["blocks"][0]["packets_dropped"],
        "drops to be counted",
        interval=0.2,
    )
    (block,) = testbed.run_cli("blocks")["blocks"]
    assert (block["ip"], block["confirmed"], block["seconds_left"] > 0) == ("10.0.0.1", True, True)
    cli_output = testbed.run_shell("ryu-ids status && ryu-ids alerts && ryu-ids blocks").stdout
    assert all(
        text in cli_output
        for text in ("scoring", "10.0.0.2 tcp/80", "drop at 1:1", *block["reason"].split("; "))
    )
    assert testbed.run_cli(f"feedback {block['id']} true") == {"blocked": [], "released": [], "message": ""}

    eve_log = (testbed.state_directory / "eve.json").read_text()
    assert testbed.run_shell("ryu-ids alerts --eve").stdout == eve_log
    assert {json.loads(line)["flow_id"] for line in eve_log.splitlines()} == {block["incident"]}

    families = text_string_to_metric_families(testbed.http_client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert (
        values["ryu_ids_blocks",] == values["ryu_ids_events_total", "block"] == values["ryu_ids_ready",] == 1
    )
    documentation = (Path(__file__).parents[3] / "docs/monitoring.md").read_text()
    assert set(re.findall(r"ryu_ids_\w+", documentation)) == {sample.name for sample in samples}

    testbed.write_config(allow="10.0.0.0/31")
    testbed.wait_for_drop_rules()
    assert "allowlist" in testbed.run_shell("ryu-ids block 10.0.0.1").stderr
    assert "no alert or question 999" in testbed.run_shell("ryu-ids feedback 999 false").stderr

    testbed.run_cli("block 1:4")
    testbed.wait_for_drop_rules("h4")
    assert len(testbed.run_cli("unblock --all")["released"]) == 1
    testbed.wait_for_drop_rules()

    testbed.kill_controller("TERM")
    assert testbed.can_ping_victim("h3", timeout=10)
    assert "no controller is running" in testbed.run_shell("ryu-ids status").stderr
    assert "Traceback" not in testbed.log_path.read_text()
