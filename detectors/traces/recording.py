"""The recording format: a controller's polls as Parquet, with a row for each flow entry of each poll."""

import numpy as np
import polars as pl

from detectors.errors import InputError
from detectors.flows.records import ENTRY, OVERFLOW, Records
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.columns import canonicalize_column
from detectors.traces.counters import COUNTER_SAMPLE, compute_counter_deltas, set_entry_hashes
from detectors.traces.format_spec import FormatSpec

RECORDING_VERSION = 1

# The fields of ENTRY that are stored, each as a Parquet column of the same name.
_STORED_FIELDS = (
    *("mac", "dst_mac", "src_hi", "src_lo", "dst_hi", "dst_lo", "vlan", "proto", "sport", "dport"),
    *("switch", "port", "opener", "reset", "blocked", "packets", "bytes", "age"),
)


def build_recording_table(polls: list[tuple[float, Records]]) -> pl.DataFrame:
    """Return the table of one recording file for `polls`, each a Unix time and its `ENTRY` records."""
    times = np.repeat([now for now, _ in polls], [len(entries) for _, entries in polls])
    columns = {name: np.concatenate([entries[name] for _, entries in polls]) for name in _STORED_FIELDS}
    return pl.DataFrame({"time": (times * 1e6).astype("datetime64[us]"), **columns}).with_columns(
        recording_version=pl.lit(RECORDING_VERSION, pl.UInt16)
    )


def _parse_counter_samples(parser: ColumnParser) -> Records:
    if (version := parser.parse_optional_floats("recording_version").max()) > RECORDING_VERSION:
        raise InputError(
            f"the recording has version {version:.0f}, but this release reads version {RECORDING_VERSION}; "
            "upgrade ryu-ids"
        )
    samples = np.zeros(len(parser), COUNTER_SAMPLE)
    for name in _STORED_FIELDS:
        cells = parser.block.get(canonicalize_column(name))
        if cells is None or cells.values.has_nulls() or cells.values.to_numpy().dtype != ENTRY[name]:
            raise InputError(
                f"the recording is corrupt: column {name} is missing, has nulls or is not {ENTRY[name]}"
            )
        samples["is_request" if name == "opener" else name] = cells.values.to_numpy()
    parser.skip_unreadable(~(samples["age"] >= 0), "age")
    parser.skip_rows(samples["proto"] == OVERFLOW, "a port's total")
    # Only edge ports are recorded, so no two switches have counted the same packet, and `reporter` stays 0.
    set_entry_hashes(samples)
    return samples


RECORDING_FORMAT = FormatSpec(
    "recording",
    signature_columns=("recording_version",),
    required_columns=("timestamp", "recording_version"),
    optional_columns=tuple(map(canonicalize_column, _STORED_FIELDS)),
    convert_rows=_parse_counter_samples,
    postprocess=compute_counter_deltas,
    group_key="entry_hash",
)
