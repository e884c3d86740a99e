"""Maps the variants of a column name to one canonical name.

>>> variants = (" Total Length of Fwd Packets", "TotLen Fwd Pkts", "totlen_fwd_pkts")
>>> {canonicalize_column(name) for name in variants}
{'total_fwd_packet_length'}
"""

import re
from functools import lru_cache


def _expand_template(template: str, *values: str) -> list[str]:
    return [template.format(value) for value in values]


_DIRECTIONS = ("fwd", "bwd")
_BULK_SUFFIXES = ("bytes_bulk_avg", "packet_bulk_avg", "bulk_rate_avg")

# In the column order of a file without a header.
CICFLOWMETER_COLUMNS = (
    *("flow_id", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "timestamp", "flow_duration"),
    *_expand_template("total_{}_packets", *_DIRECTIONS),
    *_expand_template("total_{}_packet_length", *_DIRECTIONS),
    *_expand_template("fwd_packet_length_{}", "max", "min", "mean", "std"),
    *_expand_template("bwd_packet_length_{}", "max", "min", "mean", "std"),
    *_expand_template("flow_{}_per_s", "bytes", "packets"),
    *_expand_template("flow_iat_{}", "mean", "std", "max", "min"),
    *_expand_template("fwd_iat_{}", "total", "mean", "std", "max", "min"),
    *_expand_template("bwd_iat_{}", "total", "mean", "std", "max", "min"),
    *_expand_template("{}_psh_flags", *_DIRECTIONS),
    *_expand_template("{}_urg_flags", *_DIRECTIONS),
    *_expand_template("{}_header_length", *_DIRECTIONS),
    *_expand_template("{}_packets_per_s", *_DIRECTIONS),
    *_expand_template("packet_length_{}", "min", "max", "mean", "std", "variance"),
    *_expand_template("{}_flag_count", "fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece"),
    *("down_up_ratio", "packet_size_avg"),
    *_expand_template("{}_segment_size_avg", *_DIRECTIONS),
    *_expand_template("fwd_{}", *_BULK_SUFFIXES),
    *_expand_template("bwd_{}", *_BULK_SUFFIXES),
    *_expand_template("subflow_{}", "fwd_packets", "fwd_bytes", "bwd_packets", "bwd_bytes"),
    *_expand_template("{}_init_win_bytes", *_DIRECTIONS),
    *("fwd_act_data_packets", "fwd_segment_size_min"),
    *_expand_template("active_{}", "mean", "std", "max", "min"),
    *_expand_template("idle_{}", "mean", "std", "max", "min"),
)

# Columns whose values are names, even if they are written as numbers.
TEXT_COLUMNS = frozenset(
    {"protocol", "ip_proto", "datapath_id", "flag", "flags", "src_ip", "dst_ip", "service", "history", "uid"}
    | {
        "tcp_tcp_flags",
        "tcp_tcp_flags_ts",
        "tcp_tcp_flags_tc",
        "ids_detection",
        "malware_detection",
        "ashula_detection",
    }
)

_TOKEN_SYNONYMS = frozendict(
    {
        **dict.fromkeys(("of", "per", "zeek"), ""),
        **dict.fromkeys(("pkt", "pkts", "packets"), "packet"),
        **dict.fromkeys(("dest", "destination"), "dst"),
        **dict.fromkeys(("b", "blk"), "bulk"),
        **{"source": "src", "forward": "fwd", "backward": "bwd", "tot": "total", "totlen": "total length"},
        **{"len": "length", "byts": "bytes", "cnt": "count", "var": "variance", "average": "avg"},
        **{"seg": "segment", "cwe": "cwr"},
    }
)

_COLUMN_ALIASES = frozendict(
    {
        "timestamp": ("time", "ts"),
        "protocol": ("proto",),
        "src_ip": ("id.orig_h",),
        "dst_ip": ("id.resp_h",),
        "src_port": ("id.orig_p", "tp_src"),
        "dst_port": ("id.resp_p", "tp_dst"),
        "duration_sec": ("flow_duration_sec",),
        "duration_nsec": ("flow_duration_nsec",),
        "label_tactic": ("mitre_attack_tactics",),
        "detailed_label": ("detailedlabel",),
        "total_fwd_packet_length": ("fwd_packets_length_total",),
    }
)


def _tokenize_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower().removesuffix(".1"))  # pandas suffixes a duplicate column


def _build_lookup_key(name: str) -> str:
    """Return a key for `name` that is independent of case, punctuation, abbreviations and token order."""
    return " ".join(
        sorted(" ".join(_TOKEN_SYNONYMS.get(token, token) for token in _tokenize_name(name)).split())
    )


_CANONICAL_NAMES = frozendict(
    {_build_lookup_key(name): name for name in CICFLOWMETER_COLUMNS}
    | {_build_lookup_key(alias): name for name, aliases in _COLUMN_ALIASES.items() for alias in aliases}
)


@lru_cache(4096)
def canonicalize_column(name: str) -> str:
    """Return the canonical name of the column `name`. An unknown name is converted to snake case."""
    return _CANONICAL_NAMES.get(_build_lookup_key(name)) or "_".join(_tokenize_name(name))
