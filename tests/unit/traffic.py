"""Record factories for the engine's tests."""

import numpy as np

from detectors.flows.addresses import parse_ip
from detectors.flows.records import ENTRY, EXCHANGE, TCP
from detectors.traces.trace import Trace


def make_record(dtype, src="10.0.0.1", dst="10.0.0.2", **fields):
    """Return one record of `dtype` with `fields`. By default, 10.0.0.N has MAC N and port N of switch 1."""
    row = np.zeros(1, dtype)
    defaults = {"proto": TCP, "sport": 40000, "dport": 80, "switch": 1, "packets": 1, "bytes": 60}
    for side, ip in (("src", src), ("dst", dst)):
        defaults[f"{side}_hi"], defaults[f"{side}_lo"] = parse_ip(ip)
    defaults |= {
        "mac": defaults["src_lo"] & 255,
        "port": defaults["src_lo"] & 255,
        "dst_mac": defaults["dst_lo"] & 255,
    }
    for name, value in defaults.items():
        if name in dtype.names:
            row[name] = value
    for name, value in fields.items():
        row[name] = value
    return row


def make_entry(src="10.0.0.1", dst="10.0.0.2", **fields):
    """Return one ENTRY record from `src` to `dst`, 2 s old unless `fields` overrides it."""
    return make_record(ENTRY, src, dst, **{"age": 2.0} | fields)


def make_exchange(src="10.0.0.1", dst="10.0.0.2", **fields):
    """Return one EXCHANGE record from `src` to `dst`, with `fields` and no recorded switch port."""
    return make_record(EXCHANGE, src, dst, **{"switch": 0, "port": 0} | fields)


def concatenate_rows(*rows):
    """Concatenate the record arrays `rows`, preserving their aligned dtype."""
    return np.concatenate(rows, dtype=rows[0].dtype)


def make_trace(*rows, classes=()):
    """Return a trace of the EXCHANGE arrays `rows`, sorted by start time, with the label names `classes`."""
    exchanges = concatenate_rows(*rows)
    exchanges = exchanges[exchanges["start"].argsort(kind="stable")]
    return Trace("made", lambda: iter([exchanges]), len(exchanges), len(exchanges), classes=classes)
