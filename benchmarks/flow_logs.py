"""A generated working day on an office network, written in each format that the readers take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from detectors.traces.columns import CICFLOWMETER_COLUMNS

START_TIME = 1_709_629_200  # 5 March 2024, 09:00 UTC
DAY_SECONDS = 8 * 3600
ATTACKERS = {"PortScan": "203.0.113.5", "DoS": "203.0.113.6", "SSH-Patator": "203.0.113.7"}

_CLIENTS, _SITES = 250, 5000
_col = pl.col


def generate_working_day(row_count: int, seed: int = 0, seconds: float = DAY_SECONDS) -> pl.DataFrame:
    """Return `row_count` connections over `seconds`, in time order.

    They are web, DNS and file sharing, of which 1% fail, and three attacks that make up 8%.
    """
    rng = np.random.default_rng(seed)
    scan_count, flood_count, login_count = row_count // 40, row_count // 20, row_count // 200
    count = row_count - scan_count - flood_count - login_count
    service = rng.choice([443, 53, 80, 445, 123], count, p=[0.48, 0.35, 0.1, 0.06, 0.01])
    tcp = ~np.isin(service, (53, 123))
    failed = tcp & (rng.random(count) < 0.01)
    has_payload = tcp & ~failed
    packets = np.where(has_payload, 5 + rng.lognormal(1.5, 1.2, count), 1 + failed).astype(int)
    back = np.where(has_payload, packets * rng.uniform(0.8, 1.6, count), ~failed).astype(int)
    site = pl.Series(rng.zipf(1.2, count) % _SITES)
    benign = pl.DataFrame(
        {
            "start": rng.beta(1.3, 1.3, count) * seconds,
            "src": "192.168.1." + pl.Series(1 + _CLIENTS * rng.random(count) ** 2).cast(int).cast(str),
            "dst": ("198.18." + (site // 250).cast(str) + "." + (1 + site % 250).cast(str)).zip_with(
                pl.Series(np.isin(service, (80, 443))), "192.168.2." + pl.Series(service % 250).cast(str)
            ),
            "sport": rng.integers(32768, 61000, count),
            "dport": service,
            "proto": np.where(tcp, 6, 17),
            "duration": np.where(
                tcp, rng.lognormal(0, 1.8, count).clip(0, 120), rng.exponential(0.02, count)
            ),
            "packets": packets,
            "back_packets": back,
            "payload": (packets * rng.uniform(35, np.where(tcp, 200, 60)) * ~failed).astype(int),
            "back_payload": (back * rng.uniform(60, np.where(tcp, 1200, 250))).astype(int),
            "label": "BENIGN",
        }
    )

    def generate_attack(
        label: str, count: int, start_fraction: float, duration_fraction: float, **values: Any
    ) -> pl.DataFrame:
        defaults = {
            "src": ATTACKERS[label],
            "dst": "192.168.2.80",
            "proto": 6,
            "label": label,
            "duration": 1e-4,
        }
        defaults |= {"packets": 1, "back_packets": 1, "payload": 0, "back_payload": 0}
        starts = (start_fraction + duration_fraction * rng.random(count)) * seconds
        random_columns = {"start": starts, "sport": rng.integers(32768, 61000, count)}
        return pl.DataFrame(random_columns | defaults | values).select(benign.columns).cast(benign.schema)

    login = {"packets": 22, "back_packets": 30, "payload": 2008, "back_payload": 2745, "duration": 6.0}
    attacks = [
        generate_attack("PortScan", scan_count, 0.2, 0.02, dport=rng.integers(1, 30000, scan_count)),
        generate_attack("DoS", flood_count, 0.5, 0.02, dport=80, back_packets=0),
        generate_attack("SSH-Patator", login_count, 0.7, 0.1, dport=22, **login),
    ]
    return pl.concat([benign, *attacks]).sort("start").with_columns(_col("start") + START_TIME)


def _format_start_time(time_format: str) -> pl.Expr:
    return (_col("start") * 1e6).cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime(time_format)


_TCP = _col("proto") == 6
_HEADER = pl.when(_TCP).then(32).otherwise(8)
_PROTOCOL = pl.when(_TCP).then(pl.lit("tcp")).otherwise(pl.lit("udp"))
_STATE = (
    pl.when(_col("back_packets") == 0)
    .then(pl.lit("S0"))
    .when(_col("back_payload") == 0)
    .then(pl.lit("REJ"))
    .otherwise(pl.lit("SF"))
)
_FRAME = 34 + _HEADER + _col("payload") // _col("packets")
_BYTES, _BACK_BYTES = (
    _col(f"{side}payload") + (34 + _HEADER) * _col(f"{side}packets") for side in ("", "back_")
)


def write_cicflowmeter(day: pl.DataFrame, path: Path, clock: str = "%d/%m/%Y %I:%M:%S %p") -> None:
    """Write `day` to `path` with all 84 columns, about 450 bytes a row as in real files."""
    micros, total_packets = (_col("duration") * 1e6).cast(pl.Int64), _col("packets") + _col("back_packets")
    known_columns = {
        "flow_id": pl.concat_str("src", "dst", "sport", "dport", "proto", separator="-"),
        **{
            "src_ip": _col("src"),
            "src_port": _col("sport"),
            "dst_ip": _col("dst"),
            "dst_port": _col("dport"),
        },
        **{"protocol": _col("proto"), "timestamp": _format_start_time(clock), "flow_duration": micros},
        **dict.fromkeys(("syn_flag_count", "fwd_act_data_packets"), _TCP.cast(int)),
        "fwd_segment_size_min": _HEADER,
    }
    for direction, back in (("fwd", ""), ("bwd", "back_")):
        known_columns[f"total_{direction}_packets"] = _col(f"{back}packets")
        known_columns[f"total_{direction}_packet_length"] = _col(f"{back}payload").cast(float)
        known_columns[f"{direction}_header_length"] = _HEADER * _col(f"{back}packets")

    def build_filler_column(index: int, name: str) -> pl.Expr:
        if any(word in name for word in ("flag", "bulk", "active", "idle")):
            return pl.lit(0)
        value = (micros if "iat" in name else _col("payload")) * (1 + index % 7) / total_packets
        return value.round(6) if name.endswith(("mean", "std", "avg", "_s", "variance")) else value.floor()

    columns = [
        known_columns.get(name, build_filler_column(index, name))
        for index, name in enumerate(CICFLOWMETER_COLUMNS)
    ]
    titles = [name.replace("_per_", "/").replace("_", " ").title() for name in CICFLOWMETER_COLUMNS]
    day.lazy().select(**dict(zip(titles, columns, strict=True)), Label="label").sink_csv(path)


def _build_conn_log(day: pl.DataFrame) -> pl.DataFrame:
    history = _STATE.replace_strict({"S0": "S", "REJ": "Sr", "SF": "ShADadFf"})
    return day.select(
        ts=_col("start").round(6),
        uid="C" + pl.int_range(pl.len()).cast(str),
        **{"id.orig_h": "src", "id.orig_p": "sport", "id.resp_h": "dst", "id.resp_p": "dport"},
        proto=_PROTOCOL,
        duration=_col("duration").round(6),
        orig_bytes="payload",
        resp_bytes="back_payload",
        conn_state=_STATE,
        history=pl.when(_TCP).then(history).otherwise(pl.lit("Dd")),
        orig_pkts="packets",
        orig_ip_bytes=_col("payload") + (20 + _HEADER) * _col("packets"),
        resp_pkts="back_packets",
        resp_ip_bytes=_col("back_payload") + (20 + _HEADER) * _col("back_packets"),
        label="label",
    )


def write_zeek(day: pl.DataFrame, path: Path) -> None:
    """Write the connections of `day` to `path` as Zeek's conn.log."""
    path.write_text(
        "#separator \\x09\n#fields\t" + _build_conn_log(day).write_csv(separator="\t") + "#close\t-\n"
    )


def write_kyoto(day: pl.DataFrame, path: Path) -> None:
    """Write the connections of `day` to `path` in the layout of Kyoto 2006+."""
    label = pl.when(_col("label") == "BENIGN").then(1).otherwise(-1)
    cells = [
        _col("duration").round(6),
        pl.lit("other"),
        _col("payload"),
        _col("back_payload"),
        *[pl.lit(0)] * 9,
    ]
    cells += [_STATE, *[pl.lit(0)] * 3, label, *map(_col, ("src", "sport", "dst", "dport"))]
    cells += [_format_start_time("%T"), _PROTOCOL]
    table = day.select(cell.alias(str(index)) for index, cell in enumerate(cells))
    table.write_csv(path, separator="\t", include_header=False)


def write_apt_sdn(day: pl.DataFrame, path: Path) -> None:
    """Write the first packet of each connection of `day` to `path` as APT-SDN's CSV."""
    day.select(
        time=_format_start_time("%b %e, %Y %T%.9f GMT Summer Time"),
        **{"src_ip": "src", "dst_ip": "dst", "src_port": "sport", "dst_port": "dport"},
        protocol=pl.when(_TCP).then(pl.lit("TCP")).otherwise(pl.lit("DNS")),
        flag=pl.when(_TCP).then(pl.lit("0x0002")).otherwise(pl.lit("0")),
        frame_len=_FRAME,
        label=(_col("label") != "BENIGN").cast(int),
    ).write_csv(path)


def write_openflow(day: pl.DataFrame, path: Path) -> None:
    """Write each connection's forward entry in `day` to `path`, at the first poll after its end."""
    poll = ((_col("start") + _col("duration")) / 5).ceil() * 5
    age = poll - _col("start")
    day.select(
        timestamp=poll + 0.001,
        datapath_id=1,
        **{"ip_src": "src", "tp_src": "sport", "ip_dst": "dst", "tp_dst": "dport", "ip_proto": "proto"},
        flow_duration_sec=age.cast(int),
        flow_duration_nsec=(age % 1 * 1e9).cast(int),
        packet_count=_col("packets") - 1,
        byte_count=(_col("packets") - 1) * _FRAME,
        label=(_col("label") != "BENIGN").cast(int),
    ).sort("timestamp").write_csv(path)


def write_argus(day: pl.DataFrame, path: Path) -> None:
    """Write the connections of `day` to `path` as a binetflow file of CTU-13."""
    state = _STATE.replace_strict({"S0": "S_", "REJ": "S_RA", "SF": "FSPA_FSPA"})
    columns: dict[str, Any] = {
        **{"StartTime": _format_start_time("%Y/%m/%d %T%.6f"), "Dur": _col("duration").round(6)},
        **{"Proto": _PROTOCOL, "SrcAddr": "src", "Sport": "sport", "Dir": pl.lit("   ->")},
        **{"DstAddr": "dst", "Dport": "dport", "State": pl.when(_TCP).then(state).otherwise(pl.lit("CON"))},
        **{"sTos": 0, "dTos": 0, "TotPkts": _col("packets") + _col("back_packets")},
        **{"TotBytes": _BYTES + _BACK_BYTES, "SrcBytes": _BYTES, "Label": "label"},
    }
    day.select(**columns).write_csv(path)


def write_nfdump(day: pl.DataFrame, path: Path) -> None:
    """Write the forward records of `day` to `path` as the 48 columns of `nfdump -o csv`."""
    time = _format_start_time("%F %T")
    flags = pl.when(_col("payload") > 0).then(pl.lit("...AP.SF")).otherwise(pl.lit("......S."))
    filler_values = [*[0] * 8, *["0.0.0.0"] * 2, 0, 0, *["00:00:00:00:00:00"] * 4, *["0-0-0"] * 10, *[0] * 7]
    columns: dict[str, Any] = {
        **{"ts": time, "te": time, "td": _col("duration").round(3), "sa": "src", "da": "dst", "sp": "sport"},
        **{"dp": "dport", "pr": _PROTOCOL, "flg": flags, "fwd": 0, "stos": 0, "ipkt": "packets"},
        **{"ibyt": _BYTES - 14 * _col("packets"), "opkt": 0, "obyt": 0},
        **{f"unused{index}": pl.lit(value) for index, value in enumerate(filler_values)},
    }
    day.select(**columns).write_csv(path)


def write_suricata(day: pl.DataFrame, path: Path) -> None:
    """Write the connections of `day` to `path` as the flow events of Suricata's EVE log."""
    time = _format_start_time("%FT%T%.6f+0000")
    flags = pl.when(_col("payload") > 0).then(pl.lit("1b")).otherwise(pl.lit("02"))
    flow: dict[str, Any] = {"pkts_toserver": "packets", "pkts_toclient": "back_packets"}
    flow |= {"bytes_toserver": _BYTES, "bytes_toclient": _BACK_BYTES, "start": time, "end": time}
    columns: dict[str, Any] = {
        **{"timestamp": time, "event_type": pl.lit("flow"), "src_ip": "src", "src_port": "sport"},
        **{"dest_ip": "dst", "dest_port": "dport", "proto": _PROTOCOL, "flow": pl.struct(**flow)},
        "tcp": pl.struct(tcp_flags_ts=flags, tcp_flags_tc=flags),
    }
    day.select(**columns).write_ndjson(path)


def write_pcap(day: pl.DataFrame, path: Path) -> None:
    """Write the first packet of each connection of `day` to `path`, captured up to its TCP flags."""
    fields = {"seconds": "<u4", "micros": "<u4", "captured": "<u4", "length": "<u4", "macs": "V12"}
    fields |= {"type": ">u2", "version": "u1", "ip": "V8", "proto": "u1", "sum": "V2", "src": "4u1"}
    fields |= {"dst": "4u1", "sport": ">u2", "dport": ">u2", "tcp": "V9", "flags": "u1"}
    packets = np.zeros(len(day), list(fields.items()))
    packets["seconds"], packets["micros"] = np.divmod((day["start"] * 1e6).cast(int).to_numpy(), 10**6)
    packets["captured"], packets["length"] = packets.itemsize - 16, day.select(_FRAME).to_series()
    packets["type"], packets["version"], packets["flags"] = 0x0800, 0x45, 0x02
    for name in ("proto", "sport", "dport"):
        packets[name] = day[name]
    for name in ("src", "dst"):
        packets[name] = day[name].str.splitn(".", 4).struct.unnest().cast(pl.UInt8).to_numpy()
    path.write_bytes(np.array([0xA1B2C3D4, 0x40002, 0, 0, 65535, 1], "<u4").tobytes() + packets.tobytes())


WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    "cicflowmeter": write_cicflowmeter,
    "zeek": write_zeek,
    "zeek-json": lambda day, path: _build_conn_log(day).write_ndjson(path),
    "zeek-parquet": lambda day, path: _build_conn_log(day).write_parquet(path),
    "kyoto": write_kyoto,
    "apt-sdn": write_apt_sdn,
    "openflow": write_openflow,
    "pcap": write_pcap,
}
SENSOR_WRITERS = frozendict(argus=write_argus, nfdump=write_nfdump, suricata=write_suricata)
