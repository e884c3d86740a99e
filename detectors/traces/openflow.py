"""Flow statistics from Ryu monitors: each entry's cumulative counters, at every poll of every switch."""

from zlib import crc32

import numpy as np
import polars as pl

from detectors.flows.ports import get_port_rank
from detectors.flows.records import ICMP, TCP, Records
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.counters import COUNTER_SAMPLE, compute_counter_deltas, set_entry_hashes
from detectors.traces.exchanges import CONNECTION_COLUMNS, is_echo_request, parse_headers
from detectors.traces.format_spec import FormatSpec
from detectors.traces.parameters import MAX_EXCHANGE_BYTES, MAX_EXCHANGE_SECONDS


def _parse_counter_samples(parser: ColumnParser) -> Records:
    samples = parse_headers(parser, parser.parse_protocols(), COUNTER_SAMPLE)
    samples["packets"] = parser.parse_counts("packet_count", MAX_EXCHANGE_BYTES)
    samples["bytes"] = parser.parse_counts("byte_count", MAX_EXCHANGE_BYTES)
    age_seconds = parser.parse_bounded_floats("duration_sec", MAX_EXCHANGE_SECONDS)
    samples["age"] = age_seconds + parser.parse_optional_floats("duration_nsec").clip(0, 1e9) / 1e9
    samples["reporter"] = parser.map_cells("datapath_id", lambda text: crc32(text.encode()), np.uint32)
    samples["has_uncounted_packet"] = True
    icmp_types = parser.parse_optional_floats("icmp_type", -1)
    samples["is_request"] = is_echo_request(samples, icmp_types)
    # A label applies to a whole run, including the victim's responses, so those have to be identified.
    source_rank, destination_rank = (get_port_rank(samples[f].astype(np.int64)) for f in ("sport", "dport"))
    is_tcp_response = (samples["proto"] == TCP) & (source_rank < destination_rank)
    samples["is_response"] = is_tcp_response | ((samples["proto"] == ICMP) & (icmp_types == 0))
    if "target_host" in parser:
        sources, targets = (parser.block[name].to_series() for name in ("src_ip", "target_host"))
        samples["is_response"] |= sources.eq_missing(targets.cast(pl.String)).to_numpy()
    set_entry_hashes(samples)
    return samples


OPENFLOW_FORMAT = FormatSpec(
    "openflow",
    signature_columns=("packet_count", "byte_count"),
    required_columns=(*CONNECTION_COLUMNS, "packet_count", "byte_count", "duration_sec"),
    optional_columns=("datapath_id", "duration_nsec", "icmp_type", "target_host"),
    convert_rows=_parse_counter_samples,
    postprocess=compute_counter_deltas,
    group_key="entry_hash",
    identifier_columns=(
        *("datapath_id", "is_synthetic", "source", "run_id", "scenario_id", "capture_session_id"),
        *("topology_id", "traffic_tool", "attack_protocol", "attack_rate", "attacker_count", "target_host"),
        "collection_timestamp",
    ),
)

# Ahuja's table has no ports and no real timestamps, so it is usable only as a data set.
AHUJA_FORMAT = FormatSpec(
    "ahuja",
    signature_columns=("pktcount", "bytecount", "packetins"),
    required_columns=("timestamp", "src_port", "dst_port", *OPENFLOW_FORMAT.required_columns),
    convert_rows=_parse_counter_samples,
    identifier_columns=("dt", "switch", "src", "dst", "port_no"),
)
