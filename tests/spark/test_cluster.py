"""Tests against a real standalone master with two workers, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.changing_site import Site, make_attack, make_rollout
from benchmarks.flow_logs import ATTACKERS, WRITERS, generate_working_day
from detectors.adaptation import Panel
from detectors.analysis import analyze
from detectors.errors import InputError
from detectors.events import Drift
from detectors.flows.addresses import format_ip
from detectors.flows.records import TCP, Flows
from detectors.model import Model
from detectors.settings import Settings
from detectors.simulation.virtual_switch import VirtualSwitch
from detectors.spark import open_cluster_trace
from detectors.traces import read_trace
from detectors.traces.recorder import Recorder
from detectors.training import extract_flows
from ryu_app.cli.app import app
from topologies.scenarios import scenario


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    pyspark = pytest.importorskip("pyspark", reason="the extra `spark` is not installed")
    spark_home, directory = Path(pyspark.__file__).parent, tmp_path_factory.mktemp("spark")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, log = f"spark://127.0.0.1:{port}", directory / "log"
    # These JVMs are too short-lived to benefit from the optimising compiler.
    jvm_options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    roles = [["master.Master", "--port", str(port)]]
    roles += [
        ["worker.Worker", "--cores", "1", "--memory", "1g", "-d", directory / name, url] for name in "ab"
    ]
    with ExitStack() as stack:
        patch, output = stack.enter_context(pytest.MonkeyPatch.context()), stack.enter_context(log.open("w"))
        patch.setenv("JAVA_TOOL_OPTIONS", jvm_options)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        daemon_environment = {
            "SPARK_HOME": str(spark_home),
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }
        for worker_count, (role, *arguments) in enumerate(roles):
            command = [
                spark_home / "bin/spark-class",
                f"org.apache.spark.deploy.{role}",
                "--host",
                "127.0.0.1",
            ]
            process = subprocess.Popen(
                [*command, "--webui-port", "0", *arguments],
                env=os.environ | daemon_environment,
                stdout=output,
                stderr=output,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            deadline = time.monotonic() + 90
            while "ALIVE" not in (text := log.read_text()) or text.count("Registering worker") < worker_count:
                assert process.poll() is None and time.monotonic() < deadline, text
                time.sleep(0.1)
        yield url


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Three hours in three files of two formats, to cover file and partition boundaries."""
    directory, connections = tmp_path_factory.mktemp("logs"), generate_working_day(4000, seconds=3 * 3600)
    WRITERS["zeek"](connections[:1500], directory / "a.log")
    WRITERS["zeek-json"](connections[1490:3000], directory / "b.log")
    WRITERS["cicflowmeter"](connections[3000:], directory / "c.csv")
    return directory


def test_cluster_result_matches_single_process(master, logs):
    model, settings, trace = Model.load(None), Settings(), read_trace(logs)
    with open_cluster_trace(master, [logs]) as cluster:
        result, flows = (
            cluster.analyze_trace(model, settings),
            Flows.concatenate(list(cluster.iter_flows(settings))),
        )
    assert (cluster.trace.rows_read, cluster.trace.skipped) == (4010, {"repeated": 10})

    local_result = analyze(trace, model, settings, panel=Panel(model, settings, frozen=True))
    assert {block.ip for block in result.blocks} == {block.ip for block in local_result.blocks}
    assert ATTACKERS["PortScan"] in {block.ip for block in result.blocks}

    expected = extract_flows(trace, settings)
    assert (
        flows.rows[["timestamp", "src_lo", "sport"]].tolist()
        == expected.rows[["timestamp", "src_lo", "sport"]].tolist()
    )
    assert np.abs(flows.X - expected.X).mean() < 0.01


def test_cluster_names_same_anomalies_as_single_process(master, tmp_path):
    """The attack and the roll-out both straddle the boundary between two partitions."""
    site = Site(1, 8, extras=(make_attack("worm", 3540, 2), make_rollout(3400, 8125, 1, spread_seconds=60)))
    fields = ["ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "duration", "conn_state"]
    fields += ["orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"]
    with (log := tmp_path / "conn.log").open("w") as file:
        for row in np.concatenate(list(site.generate_trace(4200).iter_chunks())):
            values = [
                1.7e9 + row["start"],
                format_ip(0, row["src_lo"]),
                row["sport"],
                format_ip(0, row["dst_lo"]),
            ]
            values += [row["dport"], "tcp" if row["proto"] == TCP else "udp", row["duration"], "SF"]
            values += [row[name] for name in ("packets", "bytes", "reverse_packets", "reverse_bytes")]
            print(json.dumps(dict(zip(fields, values, strict=True)), default=np.generic.item), file=file)
    model, settings = Model.load(None), Settings()
    with open_cluster_trace(master, [log]) as cluster:
        results = [cluster.analyze_trace(model, settings), analyze(read_trace(log), model, settings)]
    for result in results:
        assert {(block.ip, block.rule.service) for block in result.blocks} == {("10.0.0.10", "tcp/445")}
        assert any(isinstance(event, Drift) and "tcp/8125" in event.moved for event in result.events)
    assert results[0].blocks[0].at == pytest.approx(results[1].blocks[0].at, abs=2)


def test_cluster_keeps_switch_ports_of_a_recording(master, tmp_path):
    recorder, switch = Recorder(tmp_path), VirtualSwitch(scenario("demo").iter_chunks(), idle_timeout=15)
    for second in range(1, 26):
        entries = switch.poll_entries(second).copy()
        entries["switch"], entries["port"] = 7, 40 + entries["mac"] % 256
        recorder.record_poll(1.8e9 + second, entries)
    recorder.flush()
    with open_cluster_trace(master, [tmp_path]) as cluster:
        blocks = cluster.analyze_trace(Model.load(None), Settings()).blocks
    assert {(block.ip, block.rule.switch_port) for block in blocks} == {("10.0.0.1", (7, 41))}


def test_train_with_spark_option_writes_model(master, logs, tmp_path):
    options = ["--spark", master, "--detectors", "hybrid", "-o", str(tmp_path / "model"), "--json"]
    result = CliRunner().invoke(app, ["train", str(logs / "c.csv"), *options], catch_exceptions=False)
    assert json.loads(result.stdout)["flows"]["attack"] > 0
    assert "hybrid" in Model.load(tmp_path / "model").weights


def test_missing_pyspark_raises_error_with_install_command(logs, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(InputError, match=r"pip install '\.\[spark\]'"), open_cluster_trace("local", [logs]):
        pass
