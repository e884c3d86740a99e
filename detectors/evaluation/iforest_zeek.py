"""The paper's cleaning and binning of Zeek's connection records (section 3.2, Tables 3 to 9)."""

from collections.abc import Callable, Sequence
from functools import partial
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from detectors.flows.records import Matrix
from detectors.traces.dataset import Dataset

# A value's bin is its index in the list. All unlisted values map to one further bin.
TACTICS = [
    "benign",
    "Resource Development",
    "Reconnaissance",
    "Discovery",
    "Privilege Escalation",
    "Defense Evasion",
]
PROTOCOLS = ["udp", "tcp", "icmp"]
SERVICES = [
    *("dns", None, "dhcp", "http", "ntp", "ssl", "radius", "gssapi", "smb,gssapi", "dce_rpc,smb,gssapi,ntlm"),
    *("ftp", "gssapi,smb,dce_rpc,ntlm", "ntlm,smb,gssapi", "smb,ntlm,gssapi", "snmp", "gssapi,smb"),
    *("gssapi,smb,ntlm", "ntlm,gssapi,dce_rpc,smb", ""),
]  # Table 5 has no bin 1
STATES = ["S0", "SF", "SHR", "OTH", "SH", "RSTRH", "REJ", "RSTR", "RSTO", "S1", "S2"]
PORT_EDGES = [1, 1024, 49_152]  # invalid, well known, registered, dynamic
BYTE_EDGES = [1, 51, 101, 501, 1001, 10_001]  # no data, tiny, small, medium, large, very large, huge
INVALID, PRIVATE, PUBLIC, SPECIAL = range(4)

_CATEGORIES: frozendict[str, Sequence[object]] = frozendict(
    protocol=PROTOCOLS, service=SERVICES, conn_state=STATES
)
_PRIVATE_NETWORKS = [
    ip_network(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
]


def bin_features(data: Dataset) -> tuple[Matrix, list[str]]:
    """Return the binned features of `data`, and their names. The reader drops times, ids and duplicates."""
    frame = data.frame
    columns: dict[str, ArrayLike] = dict(zip(data.columns, data.X.T, strict=True))
    for name in frame.columns:
        values = frame[name]
        match name:
            case "protocol" | "service" | "conn_state":
                columns[name] = _map_to_bins(values, partial(_find_category, _CATEGORIES[name]))
            case "src_ip" | "dst_ip":
                columns[name] = _map_to_bins(values, classify_address)
            case "src_port" | "dst_port":
                ports = _parse_numbers(values)
                columns[name] = np.digitize(ports, PORT_EDGES) * (ports <= 65_535)
            case "orig_bytes" | "resp_bytes":
                columns[name] = np.digitize(_parse_numbers(values), BYTE_EDGES)
            case "duration":
                columns[name] = _parse_numbers(values.fill_nan(None).fill_null(strategy="mean"))
    return np.column_stack(list(columns.values())).astype(np.float32), list(columns)


def group_tactics(data: Dataset) -> NDArray[np.str_]:
    """Return the classes of `data`, with rare MITRE tactics merged. Other kinds of class are unchanged."""
    if "label_tactic" not in data.frame.columns:
        return data.classes
    return np.where(np.isin(data.classes, TACTICS), data.classes, "Other")


def classify_address(text: str) -> int:
    """Return the bin of the IP address `text`: INVALID, PRIVATE, PUBLIC or SPECIAL."""
    try:
        address = ip_address(text)
    except ValueError:
        return INVALID
    if any(address in network for network in _PRIVATE_NETWORKS):
        return PRIVATE
    return PUBLIC if address.is_global and not address.is_multicast else SPECIAL


def _find_category(categories: Sequence[object], text: str) -> int:
    return categories.index(text) if text in categories else len(categories)


def _map_to_bins(values: pl.Series, get_bin: Callable[[str], int]) -> NDArray[np.int64]:
    texts = values.cast(pl.String).fill_null("")
    return texts.replace_strict({text: get_bin(text) for text in texts.unique()}).to_numpy()


def _parse_numbers(values: pl.Series) -> NDArray[np.float64]:
    return np.nan_to_num(values.cast(pl.Float64, strict=False).to_numpy(), posinf=0, neginf=0).clip(0, 1e30)
