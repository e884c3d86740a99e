"""Argus, nfdump and Suricata: each layout of the same three connections gives the same exchanges."""

import json

import pytest

from detectors.errors import InputError
from detectors.flows.records import ICMP, TCP, UNLABELLED

FIELDS = ["proto", "dport", "packets", "bytes", "reverse_packets", "request_packets", "reverse_reset"]
# A SYN from port 53 that is refused, a web request, and three pings.
EXPECTED = [(TCP, 9000, 1, 58, 1, 1, True), (TCP, 80, 5, 500, 5, 1, False), (ICMP, 0, 3, 294, 3, 3, False)]
NFDUMP_FIXED = """\
2026-03-10 10:00:00,2026-03-10 10:00:00,0.000,10.0.0.2,10.0.0.1,9000,53,TCP,...A.R..,0,0,1,40,0,0
2026-03-10 10:00:00,2026-03-10 10:00:00,0.000,10.0.0.1,10.0.0.2,53,9000,TCP,......S.,0,0,1,44,0,0
2026-03-10 10:00:02,2026-03-10 10:00:03,1.000,10.0.0.2,10.0.0.1,80,40000,TCP,0xdb,0,0,5,2930,0,0
2026-03-10 10:00:02,2026-03-10 10:00:03,1.000,10.0.0.1,10.0.0.2,40000,80,TCP,.AP.SF,0,0,5,430,0,0
2026-03-10 10:00:04,2026-03-10 10:00:06,2.000,10.0.0.2,10.0.0.1,0,0,ICMP,........,0,0,3,252,0,0
2026-03-10 10:00:04,2026-03-10 10:00:06,2.000,10.0.0.1,10.0.0.2,0,2048,ICMP,........,0,0,3,252,0,0
"""
NFDUMP_HEADER = "ts,te,td,sa,da,sp,dp,pr,flg,fwd,stos,ipkt,ibyt,opkt,obyt\n"
NFDUMP_SUMMARY = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n6,3948,18,5264,3,219\n"
CTU_HEADER = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,Label\n"
NFDUMP_LONG = """\
2026-03-10 10:00:00.000  00:00:00.000 TCP   10.0.0.2:9000  ->  10.0.0.1:53    ...A.R..  0   1     40  1
2026-03-10 10:00:00.000  00:00:00.000 TCP   10.0.0.1:53    ->  10.0.0.2:9000  ......S.  0   1     44  1
2026-03-10 10:00:02.001  00:00:00.999 TCP   10.0.0.2:80    ->  10.0.0.1:40000 ...AP.SF  0   5  2.9 K  1
2026-03-10 10:00:02.000  00:00:01.000 TCP   10.0.0.1:40000 ->  10.0.0.2:80    ...AP.SF  0   5    430  1
2026-03-10 10:00:04.000  00:00:02.000 ICMP  10.0.0.1:0     ->  10.0.0.2:8.0   ........  0   3    252  1
2026-03-10 10:00:04.001  00:00:01.999 ICMP  10.0.0.2:0     ->  10.0.0.1:0.0   ........  0   3    252  1
"""
NFDUMP_LONG_HEADER = (
    "Date first seen  Duration Proto  Src IP Addr:Port  Dst IP Addr:Port  Flags Tos  Packets  Bytes Flows\n"
)
NFDUMP_TEXT_SUMMARY = """\
Summary: total flows: 6, total bytes: 3948, total packets: 18, avg bps: 5264, avg pps: 3, avg bpp: 219
Time window: 2026-03-10 10:00:00 - 2026-03-10 10:00:06
Total flows processed: 6, passed: 6, Blocks skipped: 0, Bytes read: 524
Sys: 0.0000s User: 0.0017s Wall: 0.0087s flows/second: 228.6 Runtime: 0.0088s
"""
RA_ROWS = """\
10:00:00.000100, e        ,tcp,10.0.0.1,53,   ->,10.0.0.2,9000,2,116,S_RA
10:00:02.000100, e s      ,tcp,10.0.0.1,40000,   ->,10.0.0.2,80,10,1000,FSPA_FSPA
"""


def build_nfdump_json(addresses=("10.0.0.1", "10.0.0.2"), version=4):
    records = []
    for line in NFDUMP_FIXED.splitlines():
        first, last, _, source, _, sport, dport, proto, flags, _, _, packets, size, _, _ = line.split(",")
        source, destination = addresses if source == "10.0.0.1" else addresses[::-1]
        record = {"type": "FLOW", "export_sysid": 0, "in_packets": int(packets), "in_bytes": int(size)}
        record |= {"first": first.replace(" ", "T") + ".000", "last": last.replace(" ", "T") + ".000"}
        if proto == "ICMP":
            record |= {"proto": 1, "icmp_type": int(dport) >> 8}
        else:
            record |= {"proto": 6, "tcp_flags": flags, "src_port": int(sport), "dst_port": int(dport)}
        records.append(record | {f"src{version}_addr": source, f"dst{version}_addr": destination})
    return json.dumps([record | {"label": "<none>"} for record in records], indent="\t")


def build_eve_log(event_type):
    lines = [{"timestamp": "2026-03-10T09:00:00.000000+0100", "event_type": "stats", "stats": {"uptime": 8}}]
    for second, duration, proto, ports, counters, flags in [
        (0, 0, "TCP", (53, 9000), (1, 58, 1, 54), ("02", "14")),
        (2, 1, "TCP", (40000, 80), (5, 500, 5, 3000), ("1b", "1b")),
        (4, 2, "ICMP", (None, None), (3, 294, 3, 294), (None, None)),
    ]:
        times = {
            key: f"2026-03-10T10:00:0{s}.000100+0100"
            for key, s in (("start", second), ("end", second + duration))
        }
        for side in (0, 1) if event_type == "netflow" else (0,):
            event = {"timestamp": "2026-03-10T11:00:00.000000+0100", "event_type": event_type, "proto": proto}
            event |= {
                "src_ip": f"10.0.0.{1 + side}",
                "dest_ip": f"10.0.0.{2 - side}",
                "icmp_type": 8 - 8 * side,
            }
            event |= {"src_port": ports[side], "dest_port": ports[1 - side]}
            event["tcp"] = {"tcp_flags": flags[side], "tcp_flags_ts": flags[0], "tcp_flags_tc": flags[1]}
            names = ("pkts_toserver", "bytes_toserver", "pkts_toclient", "bytes_toclient")
            event[event_type] = times | dict(zip(names, counters, strict=True))
            event[event_type] |= {"pkts": counters[2 * side], "bytes": counters[2 * side + 1]}
            lines += [event, event | {"event_type": "alert"}]
    return "".join(json.dumps(line) + "\n" for line in lines)


EVE_EVENTS = [json.loads(line) for line in build_eve_log("flow").splitlines()]
LAYOUTS = {
    "nfdump -o long": NFDUMP_LONG_HEADER + NFDUMP_LONG + NFDUMP_TEXT_SUMMARY,
    "nfdump -q -o long": NFDUMP_LONG,
    "nfdump -o fmt:": "Date first seen Date last seen  Duration  Src IP Addr  Dst IP Addr Src Pt Dst Pt "
    + "Proto Flags Fwd STos  In Pkt  In Byte  Out Pkt Out Byte\n"
    + NFDUMP_FIXED.replace(",", ",  ")
    + NFDUMP_TEXT_SUMMARY,
    "nfdump -o json": build_nfdump_json(),
    "ra": """\
StartTime     Dur  Flgs  Proto   SrcAddr  Sport   Dir  DstAddr  Dport  TotPkts  TotBytes SrcBytes State
10:00:00.0001 0.0         man          0      0              0      0        0         0        0   STA
10:00:00.0001 0.0  e      tcp   10.0.0.1.53       ->  10.0.0.2.9000          2       112       58   RST
10:00:02.0001 1.0  e s    tcp   10.0.0.1.40000    ->  10.0.0.2.80           10      3500      500   FIN
10:00:04.0001 2.0  e     icmp   10.0.0.1.0x0008  <->  10.0.0.2.0x0f72        6       588      294   ECO
""",
    "EVE array": json.dumps(EVE_EVENTS),
    "EVE indented array": json.dumps(EVE_EVENTS, indent=2).replace("\n", "\r\n"),
    "EVE from jq": "\n".join(json.dumps(event, indent=2) for event in EVE_EVENTS),
    "nfdump 1.6": NFDUMP_HEADER + NFDUMP_FIXED + NFDUMP_SUMMARY,
    "nfdump -q": NFDUMP_FIXED,
    "nfdump -B": NFDUMP_HEADER
    + "2026-03-10 10:00:00,,0,10.0.0.2,10.0.0.1,9000,53,TCP,...A.R..,0,0,1,40,1,44\n"
    + "2026-03-10 10:00:02,,1,10.0.0.1,10.0.0.2,40000,80,TCP,...AP.SF,0,0,5,430,5,2930\n"
    + "2026-03-10 10:00:04,,2,10.0.0.1,10.0.0.2,0,2048,ICMP,........,0,0,3,252,3,252\n",
    "nfdump 1.7.5, without flags": """\
firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows
2026-03-10 10:00:00.000,0.000,6,10.0.0.2,9000,10.0.0.1,53,1,40,1
2026-03-10 10:00:00.000,0.000,6,10.0.0.1,53,10.0.0.2,9000,1,44,1
2026-03-10 10:00:02.001,0.999,6,10.0.0.2,80,10.0.0.1,40000,5,2.9 K,1
2026-03-10 10:00:02.000,1.000,6,10.0.0.1,40000,10.0.0.2,80,5,430,1
2026-03-10 10:00:04.000,2.000,1,10.0.0.1,0,10.0.0.2,8.0,3,252,1
2026-03-10 10:00:04.001,1.999,1,10.0.0.2,0,10.0.0.1,0.0,3,252,1
""",
    "CTU-13": CTU_HEADER
    + """\
2018/05/10 10:52:47.283479,0.04,man,0,0,,0,0,STA,0,0,0,
2026/03/10 10:00:00.000000,0.0,tcp,10.0.0.1,53,   ->,10.0.0.2,9000,S_RA,2,112,58,flow=From-Botnet-V42-TCP
2026/03/10 10:00:02.000000,1.0,tcp,10.0.0.1,40000,   ->,10.0.0.2,80,FSPA_FSPA,10,3500,500,flow=From-Normal-V42
2026/03/10 10:00:04.000000,2.0,icmp,10.0.0.1,0x0008,  <->,10.0.0.2,0x0f72,ECO,6,588,294,flow=Background-ICMP
""",
    "ra -nn -u, default states": """\
stime,ltime,proto,saddr,sport,daddr,dport,state,spkts,dpkts,sbytes,dbytes
1773140000.0001,1773140000.0001,6,10.0.0.1,53,10.0.0.2,9000,RST,1,1,58,54
1773140002.0001,1773140003.0001,6,10.0.0.1,40000,10.0.0.2,0x0050,FIN,5,5,500,3000
1773140004.0001,1773140006.0001,1,10.0.0.1,0x0008,10.0.0.2,0x0f72,ECO,3,3,294,294
""",
    "EVE flow": build_eve_log("flow"),
    "EVE netflow": build_eve_log("netflow"),
    "EVE with both": build_eve_log("flow") + build_eve_log("netflow"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_expected_exchanges(trace_reader, layout):
    trace, exchanges = trace_reader(LAYOUTS[layout])
    assert (exchanges[FIELDS].tolist(), trace.skipped) == (EXPECTED, {})
    assert (exchanges["src_lo"] & 0xFF).tolist() == [1, 1, 1]
    assert exchanges["duration"] == pytest.approx([0, 1, 2], abs=0.01)
    assert exchanges["start"] == pytest.approx([0, 2, 4], abs=1)


def test_nfdump_json_has_ipv6_addresses_and_no_labels(trace_reader):
    trace, exchanges = trace_reader(build_nfdump_json(("fd00::1", "fd00::2"), 6))
    assert (exchanges[["src_hi", "src_lo"]][:2].tolist(), trace.classes) == ([(0xFD << 56, 1)] * 2, ())


def test_aligned_text_has_ipv6_endpoints_and_counts_invalid_lines(trace_reader):
    rows = NFDUMP_LONG.replace("10.0.0.1:", "fd00::1.").replace("10.0.0.2:", "fd00::2.")
    trace, exchanges = trace_reader(NFDUMP_LONG_HEADER + rows + "2026-03-10 10:00:0")
    assert (exchanges[["src_lo", "dport"]].tolist(), trace.rows_skipped) == ([(1, 9000), (1, 80), (1, 0)], 1)


def test_argus_rows_without_a_header(trace_reader):
    assert trace_reader(RA_ROWS)[1][["dport", "packets"]].tolist() == [(9000, 1), (80, 5)]
    row = "2026/03/10 10:00:00.000000,0.0,tcp,10.0.0.1,53,   ->,10.0.0.2,9000,S_RA,0,0,2,112,58,flow=Botnet"
    assert trace_reader(row)[1][FIELDS].tolist() == EXPECTED[:1]


def test_argus_titles_may_be_separate_words(trace_reader):
    content = LAYOUTS["CTU-13"].replace("Addr", " Addr").replace("Tot", "Tot ").replace("Time", " Time")
    assert trace_reader(content)[1][FIELDS].tolist() == EXPECTED


def test_json_array_may_be_truncated_but_not_corrupt(trace_reader, monkeypatch):
    monkeypatch.setattr("detectors.traces.json_reader.MAX_LINE_BYTES", 600)  # objects span several reads
    trace, _ = trace_reader(LAYOUTS["EVE array"][:-30])
    assert (trace.exchange_count, trace.rows_skipped) == (3, 1)
    with pytest.raises(InputError, match="invalid JSON after 3 objects"):
        trace_reader(LAYOUTS["EVE array"].replace('"src_port": 40000', '"src_port": ', 1))


def test_ctu_labels_are_reduced_to_their_class(trace_reader):
    trace, exchanges = trace_reader(LAYOUTS["CTU-13"])
    assert (trace.classes, exchanges["label"].tolist()) == (("benign", "Botnet"), [1, 0, UNLABELLED])


def test_argus_service_names_and_link_layer_rows(trace_reader, monkeypatch):
    monkeypatch.setattr("detectors.traces.argus._read_service_ports", lambda: {"domain": "53"})
    trace, exchanges = trace_reader(
        "StartTime,Flgs,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,TotPkts,TotBytes,State\n"
        "10:53:20.057125, e ,udp,10.0.0.1,56836,  <->,10.0.0.2,domain,2,222,CON\n"
        "10:53:21.000000, e ,llc,00:00:00:00:00:01,0,   ->,00:00:00:00:00:02,0,1,60,INT\n"
    )
    assert exchanges[["dport", "packets", "reverse_packets"]].tolist() == [(53, 1, 1)]
    assert (trace.skipped, trace.start_time) == ({"neither IP nor ARP": 1}, None)


def test_unpaired_server_record_is_not_a_request(trace_reader):
    _, (exchange,) = trace_reader(NFDUMP_HEADER + NFDUMP_FIXED.splitlines()[2])
    assert exchange[["sport", "request_packets"]].tolist() == (80, 0)


def test_truncated_eve_line_is_one_skipped_row(trace_reader):
    trace, _ = trace_reader(LAYOUTS["EVE flow"] + '{"timestamp":"2026-03')
    assert (trace.exchange_count, trace.rows_skipped) == (3, 1)


def test_eve_log_without_flow_events_is_rejected(trace_reader):
    with pytest.raises(InputError, match="contains no traffic"):
        trace_reader(LAYOUTS["EVE flow"].replace('"event_type": "flow"', '"event_type": "dns"'))


def test_merged_nfdump_record_of_an_open_port_has_the_scanner_as_source(trace_reader):
    row = "2026-03-10 10:00:00,,0,10.0.0.2,10.0.0.1,9000,53,TCP,...A..S.,0,0,1,44,2,84"
    assert trace_reader(NFDUMP_HEADER + row)[1][["dport", "request_packets"]].tolist() == [(9000, 1)]
