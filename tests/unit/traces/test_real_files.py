"""The readers on public data sets and captures."""

import json

import dpkt
import numpy as np
import pytest

from detectors.flows.addresses import parse_ip
from detectors.flows.records import ATTACK, TCP, UDP
from detectors.traces.dataset import read_dataset


def test_public_traces_skip_at_most_3_percent_of_rows(trace_reader, data):
    for case in json.loads((data / "cases.json").read_text()):
        trace, exchanges = trace_reader(data / case["file"])
        assert trace.rows_skipped <= 0.03 * trace.rows_read, case["file"]
        assert (np.diff(exchanges["start"]) >= 0).all() and exchanges["packets"].min() >= 1
        assert {parse_ip(ip)[1] for ip in case["block"]} <= set(exchanges["src_lo"].tolist())


def test_insdn_probes_have_the_attacker_as_source(trace_reader, data):
    trace, exchanges = trace_reader(data / "insdn/insdn_subset_84col.csv")
    probes = exchanges[exchanges["label"] == trace.classes.index("Probe")]
    assert (probes["src_lo"] == parse_ip("200.175.2.130")[1]).mean() > 0.99


def test_portmap_truncated_timestamps_wrap_once(trace_reader, data):
    _, exchanges = trace_reader(data / "cicddos2019/Portmap.zip")
    assert exchanges["start"][-1] == pytest.approx(2612, abs=1)
    assert np.median(exchanges["start"][exchanges["label"] >= ATTACK]) > 2580


@pytest.mark.parametrize(
    "name", ["zeek/wikipedia.pcap", "nfstream/synscan.pcap", "zeek/vlan-collisions.pcap"]
)
def test_capture_ports_match_dpkt(trace_reader, data, name):
    with (data / "pcap" / name).open("rb") as file:
        segments = [
            getattr(dpkt.ethernet.Ethernet(frame).data, "data", None) for _, frame in dpkt.pcap.Reader(file)
        ]
    expected = [
        (segment.sport, segment.dport)
        for segment in segments
        if isinstance(segment, dpkt.tcp.TCP | dpkt.udp.UDP)
    ]
    _, exchanges = trace_reader(data / "pcap" / name)
    assert sorted(exchanges[np.isin(exchanges["proto"], (TCP, UDP))][["sport", "dport"]].tolist()) == sorted(
        expected
    )


def test_cicflowmeter_header_variants_have_the_same_columns(data):
    names = [
        "insdn",
        "dapt2020",
        "cicids2017/labelled_85col_ddos.csv",
        "cicddos2019/multiclass_83col_no_ip.csv",
    ]
    assert len({tuple(read_dataset(data / name).columns) for name in names}) == 1


@pytest.mark.parametrize(
    ("name", "row_count", "leaky_column"), [("kyoto2006", 3661, "ids_detection"), ("apt-sdn", 29_381, "flag")]
)
def test_leaky_columns_are_excluded_unless_keep_leaky(data, name, row_count, leaky_column):
    dataset = read_dataset(data / name)
    assert len(dataset) == row_count and leaky_column not in dataset.columns
    assert leaky_column in read_dataset(data / name, keep_leaky=True).columns
