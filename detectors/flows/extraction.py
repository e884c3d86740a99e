"""The compiled loop that turns due uniflows into FLOW records and feature vectors."""

from typing import Any

import numpy as np

from detectors.flows.context import (
    ROWS_PER_FLOW,
    is_answered_keepalive,
    is_reset_flood,
    record_unmatched_response,
    record_verified_source,
)
from detectors.flows.context_features import prefetch_context_rows, update_context_features
from detectors.flows.features import COLUMN_INDEX, FEATURES, UNSCALED_UNITS
from detectors.flows.flow_features import (
    count_connections,
    get_mean_frame_size,
    is_established,
    write_flow_features,
)
from detectors.flows.hash_table import Table, count_rows, find_row
from detectors.flows.jit import jit_inline
from detectors.flows.keys import copy_headers
from detectors.flows.packet_timing import MAX_EMPTY_TCP_BYTES
from detectors.flows.parameters import HIGH_PACKET_RATE, MAX_EVIDENCE_SCORES_PER_FLOW
from detectors.flows.records import (
    ARP,
    NO_LABEL_SOURCE,
    TCP,
    UDP,
    UNLABELLED,
    VERIFIED_BY_ARP,
    VERIFIED_BY_HANDSHAKE,
    VERIFIED_BY_RESPONSE,
    Matrix,
    Records,
)
from detectors.flows.special_cases import match_special_case
from detectors.flows.uniflows import find_reverse_uniflow

_PREFETCH_FLOWS = 2  # one flow takes longer than a load from main memory
_RATE_COLUMN = COLUMN_INDEX["rate"]
_LOG_COLUMNS = tuple(column for column, feature in enumerate(FEATURES) if feature.unit not in UNSCALED_UNITS)


@jit_inline
def extract_features(
    now: float, uniflows: Table, due_keys: Records, context: Table, rows: Records, X: Matrix,
    verified_sources: Records, state: Any,
) -> None:  # fmt: skip
    """Append a FLOW record to `rows` and a feature vector to `X` for the `uniflows` with `due_keys`.

    Response traffic and special cases are skipped. The `context` table is updated to `now`, and newly
    verified addresses go to `verified_sources`. `state` is the tracker's. Stop if `context` is full.
    """
    for index in range(state.extracted_count, state.due_count):
        if count_rows(context) + ROWS_PER_FLOW > state.context_capacity:
            return
        upcoming_key = due_keys[min(index + _PREFETCH_FLOWS, state.due_count - 1)]
        prefetch_context_rows(context, find_row(uniflows, upcoming_key))
        flow_count, state.extracted_count = state.flow_count, index + 1
        uniflow, flow = find_row(uniflows, due_keys[index]), rows[flow_count]
        reverse = find_reverse_uniflow(uniflows, uniflow)
        if not (uniflow.is_initiator or _should_score_response(now, uniflow, reverse, context)):
            continue
        copy_headers(flow, uniflow, False)
        flow.switch, flow.port, flow.blocked = uniflow.switch, uniflow.port, uniflow.blocked
        flow.label, flow.source = uniflow.label, NO_LABEL_SOURCE
        flow.timestamp, flow.is_first_score = now, not uniflow.score_count
        connection_count = count_connections(uniflow, reverse)
        flow.new_connections = max(connection_count - uniflow.scored_connections, 0)
        uniflow.scored_connections += flow.new_connections
        no_payload = write_flow_features(now, uniflow, reverse, connection_count, flow, X, flow_count)
        timestamp, rate = now if uniflow.score_count else uniflow.start_time, X[flow_count, _RATE_COLUMN]
        is_repeated = uniflow.score_count >= MAX_EVIDENCE_SCORES_PER_FLOW and not flow.new_connections
        flow.is_stale = is_repeated and rate < HIGH_PACKET_RATE
        _record_score(now, uniflow, reverse, flow)
        if match_special_case(context, uniflow, flow, rate, timestamp):
            record_unmatched_response(context, uniflow, timestamp)
            continue
        if flow.served and reverse.dst_mac == uniflow.mac:  # the response was addressed to this sender
            for side in (uniflow, reverse):
                # Of spoofed queries and their reflected responses, either can seem to be the initiator.
                if uniflow.proto == UDP and side.key == reverse.key and uniflow.dst_mac != reverse.mac:
                    continue
                # Without MACs, verified sources are only used to exempt known clients from a rate limit.
                if (side.mac or side.key == uniflow.key) and record_verified_source(context, side, timestamp):
                    _write_verified_source(verified_sources[state.verified_count], side)
                    state.verified_count += 1
        failed = not is_established(uniflow, reverse, connection_count, no_payload)
        if is_answered_keepalive(context, uniflow, reverse, timestamp):
            failed = no_payload = False
        if update_context_features(context, flow, uniflow, no_payload, failed, timestamp, X, flow_count):
            for column in _LOG_COLUMNS:
                if X[flow_count, column]:
                    X[flow_count, column] = np.log2(X[flow_count, column] + np.float32(1))
            state.flow_count += 1


@jit_inline
def _record_score(now: float, uniflow: Any, reverse: Any, flow: Any) -> None:
    """Write to `flow` the traffic since the previous score of `uniflow`, and mark that traffic as scored."""
    flow.start_time, flow.previous_score_time = uniflow.start_time, uniflow.scored_at
    flow.is_request, flow.reply_mac = uniflow.sent_request, reverse.dst_mac
    flow.new_packets = uniflow.packets - uniflow.scored_packets
    flow.new_bytes = uniflow.bytes - uniflow.scored_bytes
    flow.new_reverse_bytes = max(reverse.bytes - uniflow.scored_reverse_bytes, 0)
    uniflow.score_count += 1
    uniflow.scored_at, uniflow.scored_packets, uniflow.label = now, uniflow.packets, UNLABELLED
    uniflow.scored_bytes, uniflow.scored_reverse_bytes = uniflow.bytes, reverse.bytes


@jit_inline
def _write_verified_source(output: Any, uniflow: Any) -> None:
    output.switch, output.port, output.mac = uniflow.switch, uniflow.port, uniflow.mac
    output.src_hi, output.src_lo = uniflow.src_hi, uniflow.src_lo
    if uniflow.proto == TCP:
        output.method = VERIFIED_BY_HANDSHAKE
    else:
        output.method = VERIFIED_BY_ARP if uniflow.proto == ARP else VERIFIED_BY_RESPONSE


@jit_inline
def _should_score_response(now: float, uniflow: Any, reverse: Any, context: Table) -> bool:
    """Empty responses from many new sources are a reflection attack, so each source's first is scored."""
    is_new_source = record_unmatched_response(context, uniflow, uniflow.start_time)
    is_empty_tcp = uniflow.proto == TCP and get_mean_frame_size(uniflow) <= MAX_EMPTY_TCP_BYTES
    return (is_new_source and is_empty_tcp) or is_reset_flood(context, uniflow, reverse, now)
