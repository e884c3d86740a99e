"""The conversion of each tabular format's rows to exchanges."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from detectors.errors import InputError
from detectors.flows.addresses import format_ip
from detectors.flows.records import ARP, ICMP, ICMP6, TCP, UDP, UNLABELLED

CIC_HEADER = (
    "Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,"
    "TotLen Fwd Pkts,TotLen Bwd Pkts,SYN Flag Cnt,ACK Flag Cnt,Fwd Seg Size Min,Bwd Pkt Len Min,Label\n"
)
ZEEK_HEADER = (
    "#separator \\x09\n#fields ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes "
    "resp_bytes conn_state history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes\n"
)
FLOW_STATS_HEADER = (
    "timestamp,datapath_id,ip_src,tp_src,ip_dst,tp_dst,ip_proto,icmp_type,duration_sec,packet_count,"
    "byte_count,label\n"
)


def build_cic_row(
    sport=50000, dport=80, proto=6, counters="1,1,0,0", flags="0,1", min_segment_size=20, time="1/2/2020 9:00"
):
    five_tuple = f"10.0.0.1,{sport},10.0.0.2,{dport},{proto}"
    return f"{five_tuple},{time},1500000,{counters},{flags},{min_segment_size},30,Normal\n"


def build_zeek_log(*rows):
    return (ZEEK_HEADER + "\n".join(rows)).replace(" ", "\t")


def get_source_ip(exchange):
    return format_ip(exchange["src_hi"], exchange["src_lo"])


def get_counters(exchange):
    return exchange[["packets", "bytes", "reverse_packets", "reverse_bytes", "request_packets"]].tolist()


@pytest.mark.parametrize(
    ("row", "expected_source", "expected"),
    [
        (build_cic_row(counters="3,2,100,900"), "10.0.0.1", (3, 262, 2, 1008, 0)),
        (build_cic_row(80, 50000, counters="3,2,900,100"), "10.0.0.2", (2, 208, 3, 1062, 0)),
        (
            build_cic_row(5000, 6000),
            "10.0.0.2",
            (1, 54, 1, 54, 0),
        ),  # equal ranks: the lower port is the server
        (build_cic_row(80, 50000, flags="1,0"), "10.0.0.1", (1, 54, 1, 54, 1)),  # a scan from port 80
        (
            build_cic_row(80, 50000, counters="3,5,30,30", flags="1,0"),
            "10.0.0.2",
            (5, 300, 3, 192, 0),
        ),  # reused ports
        (
            build_cic_row(111, 50000, 17, "2,0,458,0"),
            "10.0.0.1",
            (2, 542, 0, 0, 0),
        ),  # reflection stays one-way
        (build_cic_row(counters="1,1,6,6"), "10.0.0.1", (1, 60, 1, 60, 0)),  # padding
        (build_cic_row(counters="3,0,0,0", flags="1,0"), "10.0.0.1", (3, 162, 0, 0, 3)),
        (build_cic_row(counters="0,2,0,0", flags="1,0", min_segment_size=0), "10.0.0.1", (1, 54, 1, 54, 1)),
        (build_cic_row(50000, 53, 17, "1,3,30,230", min_segment_size=0), "10.0.0.1", (2, 144, 2, 284, 0)),
    ],
)
def test_cicflowmeter_row_gives_frame_counters_from_the_initiator(
    trace_reader, row, expected_source, expected
):
    _, (exchange,) = trace_reader(CIC_HEADER + row)
    assert (get_source_ip(exchange), get_counters(exchange), exchange["duration"]) == (
        expected_source,
        expected,
        1.5,
    )


def test_cicflowmeter_protocol_zero_has_no_ports(trace_reader):
    _, (exchange,) = trace_reader(CIC_HEADER + build_cic_row(7, 9, 0))
    assert exchange[["proto", "sport", "dport"]].tolist() == (ICMP, 0, 0)


@pytest.mark.parametrize(
    ("times", "expected_intervals"),
    [
        (["7/7/2017 11:59", "7/7/2017 12:30", "7/7/2017 1:05"], [31 * 60, 35 * 60]),
        (["7/7/2017 5:57", "7/7/2017 9:00", "7/7/2017 16:00"], [183 * 60, 7 * 3600]),
        (["31/12/2019 11:59:00 PM", "1/1/2020 0:09"], [600]),
        (["1/12/2020 9:00", "1/13/2020 9:00"], [86_400]),
        (["9/1/2020 9:00", "10/1/2020 9:00"], [86_400]),
        (["1/9/2020 9:00", "1/10/2020 9:00"], [86_400]),
        (["58:00.5", "59:59.9", "03:00.0"], [120, 180]),
        (["2020-01-01T09:00:00Z", "2020-01-01T11:00:00+01:00"], [3600]),
        (["43831.375", "43831.5"], [3 * 3600]),
        (["1577869200000", "1577869800000"], [600]),
    ],
)
@pytest.mark.parametrize("block_bytes", [10, 1 << 20])
def test_timestamp_notations_give_expected_intervals(
    trace_reader, monkeypatch, times, expected_intervals, block_bytes
):
    monkeypatch.setattr("detectors.traces.text.TEXT_BLOCK_BYTES", block_bytes)  # 10: one row per block
    rows = [build_cic_row(counters=f"{index + 1},0,0,0", time=time) for index, time in enumerate(times)]
    trace, exchanges = trace_reader(CIC_HEADER + "".join(rows))
    assert exchanges["packets"].tolist() == list(range(1, trace.rows_read + 1))
    assert np.diff(exchanges["start"]) == pytest.approx(expected_intervals, abs=60 if "PM" in times[0] else 1)


def test_minute_timestamps_get_uniform_offsets_independent_of_row_order(trace_reader):
    rows = [build_cic_row(sport) for sport in range(40000, 40600)]
    _, exchanges = trace_reader(CIC_HEADER + "".join(rows))
    assert np.histogram(exchanges["start"], 6, (0, 60))[0].min() > 70
    assert exchanges["start"].max() < 60
    assert trace_reader(CIC_HEADER + "".join(reversed(rows)))[1].tolist() == exchanges.tolist()


@pytest.mark.parametrize(
    "times", [["1577869200", "15778:69260", "1577869320"], ["2020-01-01 09:00", "6:07.8", "2020-01-01 09:02"]]
)
def test_one_timestamp_in_another_notation_skips_only_its_row(trace_reader, times):
    trace, _ = trace_reader(CIC_HEADER + "".join(build_cic_row(time=time) for time in times))
    assert (trace.exchange_count, trace.skipped) == (2, {"unreadable timestamp": 1})


def test_timestamps_in_rounded_scientific_notation_are_rejected(trace_reader):
    with pytest.raises(InputError, match=r"'1.64E\+09' as its timestamp"):
        trace_reader(CIC_HEADER + build_cic_row(time="1.64E+09"))


@pytest.mark.parametrize(
    ("row", "expected_source", "expected"),
    [
        ("tcp 1 100 900 SF ShADadFf 5 368 4 1116", "10.0.0.1", (5, 438, 4, 1172, 1)),
        ("tcp 1 0 0 S0 S 3 192 0 0", "10.0.0.1", (3, 222, 0, 0, 3)),
        ("tcp - - - REJ Sr 1 44 1 40", "10.0.0.1", (1, 58, 1, 54, 1)),
        ("tcp - - - OTH Ar 1 40 1 40", "10.0.0.1", (1, 54, 1, 54, 0)),  # low port; the peer resets
        ("tcp - - - RSTRH hR 1 40 1 44", "10.0.0.2", (1, 58, 1, 54, 0)),
        ("udp - - - SHR ^d 0 0 2 200", "10.0.0.2", (2, 228, 0, 0, 0)),
        ("icmp 1 112 112 OTH - 2 168 2 168", "10.0.0.1", (2, 196, 2, 196, 2)),
    ],
)
def test_zeek_row_gives_frame_counters_from_the_initiator(trace_reader, row, expected_source, expected):
    _, (exchange,) = trace_reader(build_zeek_log(f"5.5 10.0.0.1 8 10.0.0.2 80 {row}"))
    assert (get_source_ip(exchange), get_counters(exchange)) == (expected_source, expected)


def test_zeek_json_tolerates_missing_keys_and_truncation(trace_reader):
    row = {
        "ts": 9.5,
        "id.orig_h": "2001:DB8::1",
        "id.orig_p": 128,
        "id.resp_h": "2001:db8::2",
        "id.resp_p": 129,
    }
    row |= {"proto": "icmp", "conn_state": "OTH", "orig_pkts": 1, "orig_ip_bytes": 104}
    trace, (exchange,) = trace_reader(f"{json.dumps(row)}\n{json.dumps(row)}\n{json.dumps(row)[:30]}")
    assert (exchange["proto"], exchange["sport"], get_counters(exchange)) == (ICMP6, 0, (1, 118, 0, 0, 1))
    assert trace.skipped == {"repeated": 1, "unreadable timestamp": 1}
    assert trace.format_address(get_source_ip(exchange)) == "2001:DB8::1"


def test_zeek_space_separated_labels_are_parsed(trace_reader):
    row = "1.5 10.0.0.1 8 10.0.0.2 80 tcp 1 0 0 S0 S 1 40 0 0"
    header, *rows = build_zeek_log(row, "2" + row, "3" + row).splitlines()[1:]
    labels = ["Background", "Benign", "Malicious"]
    lines = [f"{header}   label", *(f"{row}   {label}" for row, label in zip(rows, labels, strict=True))]
    trace, exchanges = trace_reader("\n".join(lines))
    assert (trace.classes, exchanges["label"].tolist()) == (("benign", "Malicious"), [UNLABELLED, 0, 1])


def test_kyoto_infers_date_from_file_name_and_packets_from_state(trace_reader, tmp_path):
    days = {"20061102.txt": ("0 0", "REJ", -2), "20061101.txt": ("10 3000", "SF", 1)}
    for name, (sizes, state, label) in days.items():
        row = f"0.5 other {sizes}{' 0' * 9} {state} 0 0 0 {label} fda2::01 1670 fda2::02 80 17:33:20 tcp\n"
        (tmp_path / name).write_text(row.replace(" ", "\t"))
    trace, (earlier, later) = trace_reader(tmp_path)
    assert (get_counters(earlier), get_counters(later)) == ((5, 380, 6, 3444, 1), (1, 74, 1, 74, 1))
    assert (later["start"], trace.classes[later["label"]]) == (pytest.approx(86_400), "unknown attack")


def test_apt_sdn_infers_transport_of_application_protocols(trace_reader):
    rows = [("DNS", "0"), ("HTTP", "0x0018"), ("TCP", "0x0002"), ("TCP", "0x0012"), ("ARP", "0")]
    text = "time,src_ip,dst_ip,dst_mac,protocol,src_port,dst_port,flag,frame_len\n" + "".join(
        f'"May  3, 2022 22:08:3{second}.220931000 GMT Summer Time",10.0.0.4,10.0.0.2,ff:ff:ff:ff:ff:ff,'
        f"{protocol},5,6,{flag},60\n"
        for second, (protocol, flag) in enumerate(rows)
    )
    expected = [(UDP, 5, 0), (TCP, 5, 0), (TCP, 5, 1), (TCP, 5, 0), (ARP, 0, 1)]
    assert trace_reader(text)[1][["proto", "sport", "request_packets"]].tolist() == expected


def test_flow_statistics_count_each_entry_once_from_installation(trace_reader):
    polls = [(100.5, 2, 0), (105.5, 7, 10), (110.5, 12, 10), (115.5, 1, 3)]  # the last is a new entry
    rows = [
        f"{time + switch / 100},{switch},10.0.0.1,40000,10.0.0.2,80,6,8,{age},{packets},{packets * 100},0\n"
        for time, age, packets in polls
        for switch in (1, 2)
    ]
    _, exchanges = trace_reader(FLOW_STATS_HEADER + "".join(rows))
    assert exchanges[["packets", "bytes", "request_packets"]].tolist() == [
        (1, 74, 0),
        (10, 1000, 0),
        (4, 374, 0),
    ]
    assert exchanges["start"] == pytest.approx([0, 2.25, 16])


def test_flow_statistics_clear_response_labels_and_icmp_ports(trace_reader):
    rows = "9.5,1,10.0.0.1,5,10.0.0.2,6,1,8,2,0,0,1\n9.5,1,10.0.0.2,5,10.0.0.1,6,1,0,1,0,0,1\n"
    assert trace_reader(FLOW_STATS_HEADER + rows)[1][["dport", "request_packets", "label"]].tolist() == [
        (0, 1, 1),
        (0, 0, UNLABELLED),
    ]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("tcp 1 0 0 RSTO ShR 2 84 1 44", (2, 1, 1, True, False)),
        ("tcp 1 0 0 REJ - 1 44 1 40", (1, 1, 1, False, True)),
        ("tcp 1 0 0 RSTO ShAR 3 124 1 44", (3, 1, 1, False, False)),
        ("udp 1 0 133 SHR Cd 0 0 1 161", (1, 1, 0, False, False)),
        ("tcp 1 0 900 SHR ^hCadf 0 0 5 1160", (5, 5, 1, False, False)),
        ("tcp - - - OTH C 0 0 0 0", (1, 0, 1, False, False)),
        ("tcp - - - OTH CCC 0 0 0 0", (100, 0, 0, False, False)),
    ],
)
def test_zeek_history_gives_resets_and_discarded_packets(trace_reader, row, expected):
    _, (exchange,) = trace_reader(build_zeek_log(f"5.5 10.0.0.1 50000 10.0.0.2 80 {row}"))
    fields = ["packets", "reverse_packets", "request_packets", "reset", "reverse_reset"]
    assert (get_source_ip(exchange), exchange[fields].tolist()) == ("10.0.0.1", expected)


def test_zeek_ip_proto_names_an_unknown_transport(trace_reader):
    log = build_zeek_log("5.5 10.0.0.1 0 10.0.0.2 0 unknown_transport 1 0 0 OTH - 1 64 0 0 47")
    assert trace_reader(log.replace("resp_ip_bytes", "resp_ip_bytes\tip_proto"))[1]["proto"].tolist() == [47]


@pytest.mark.parametrize("duration", [timedelta(seconds=0.05), "0 days 00:00:00.050000", "5e-2"])
def test_duration_column_of_any_type_is_read_as_seconds(trace_reader, tmp_path, duration):
    log = build_zeek_log("5.5 10.0.0.1 8 10.0.0.2 80 tcp 1 0 0 S0 S 1 40 0 0").partition("#fields\t")[2]
    frame = pl.read_csv(log.encode(), separator="\t").with_columns(duration=pl.lit(duration))
    frame.write_parquet(tmp_path / "conn.parquet")
    assert trace_reader(tmp_path)[1]["duration"] == pytest.approx([0.05])


def test_kyoto_ping_between_ipv6_pseudonyms_stays_icmp(trace_reader):
    row = f"0.5 other 56 56{' 0' * 9} OTH 0 0 0 1 fda2::01 8 fda2::02 0 17:33:20 icmp\n"
    assert trace_reader(row.replace(" ", "\t"))[1][["proto", "request_packets"]].tolist() == [(ICMP, 1)]


@pytest.mark.parametrize(
    ("morning", "afternoon", "encoding"),
    [
        ("上午", "下午", "utf-8"),
        ("上午", "下午", "gbk"),
        ("오전", "오후", "euc_kr"),
        ("a. m.", "p.\N{NO-BREAK SPACE}m.", "utf-8"),
        ("ÖÖ", "ÖS", "cp1254"),
        ("SA", "CH", "utf-8"),
    ],
)
def test_cicflowmeter_meridiem_follows_the_locale(trace_reader, morning, afternoon, encoding):
    times = [f"15/03/2026 11:30:00 {morning}", f"15/03/2026 09:30:00 {afternoon}"]
    _, exchanges = trace_reader((CIC_HEADER + "".join(build_cic_row(time=t) for t in times)).encode(encoding))
    assert exchanges["start"] == pytest.approx([0, 10 * 3600])


def test_unknown_meridiem_is_rejected(trace_reader):
    with pytest.raises(InputError, match="as its timestamp"):
        trace_reader(CIC_HEADER + build_cic_row(time="15/03/2026 09:30:00 ??"))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,1,0,0,20,20,1,1,1", ("10.0.0.1", 1, False, True)),  # SYN, RST
        ("1,1,0,0,20,24,1,1,1", ("10.0.0.2", 1, False, True)),  # the same, written from the server's side
        ("2,1,0,0,44,24,2,1,1", ("10.0.0.1", 1, True, False)),  # SYN, SYN-ACK, RST
        ("3,0,0,0,72,0,3,3,0", ("10.0.0.1", 0, False, False)),  # retransmitted SYN-ACKs
    ],
)
def test_java_cicflowmeter_flags_are_sums_over_both_directions(trace_reader, row, expected):
    header = (
        CIC_HEADER.partition("SYN")[0]
        + "Fwd Header Len,Bwd Header Len,SYN Flag Cnt,ACK Flag Cnt,RST Flag Cnt"
    )
    _, (exchange,) = trace_reader(f"{header}\n10.0.0.1,50000,10.0.0.2,55001,6,1/2/2020 9:00,200,{row}\n")
    assert (
        get_source_ip(exchange),
        *exchange[["request_packets", "reset", "reverse_reset"]].tolist(),
    ) == expected


@pytest.mark.parametrize(
    "row",
    ["200.0,10000,1,1,58,54,58,0,0,0", "200.0,10000,1,1,58,54,58,1,1,1", "0.0002,15000,2,1,116,54,58,2,1,1"],
    ids=["0.1", "0.2", "0.3"],
)
def test_each_version_of_python_cicflowmeter_gives_the_same_probe(trace_reader, row):
    header = (
        "src_ip,dst_ip,src_port,dst_port,protocol,timestamp,flow_duration,flow_pkts_s,tot_fwd_pkts,tot_bwd_pkts,"
        "totlen_fwd_pkts,totlen_bwd_pkts,fwd_pkt_len_min,syn_flag_cnt,ack_flag_cnt,rst_flag_cnt"
    )
    _, (exchange,) = trace_reader(f"{header}\n10.0.0.1,10.0.0.2,50000,55001,6,2026-03-05 10:00:10,{row}\n")
    assert (get_source_ip(exchange), get_counters(exchange)) == ("10.0.0.1", (1, 58, 1, 54, 1))
    assert (exchange["duration"], exchange["reverse_reset"]) == (pytest.approx(0.0002), True)
