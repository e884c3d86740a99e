"""Probes a switch for `learn` and meters, and reads the state that a previous connection left in it."""

from collections.abc import Callable
from dataclasses import dataclass

from ryu_app.framework import ofp, parser
from ryu_app.openflow.channel import Channel, RequestResult
from ryu_app.openflow.cookies import ID_MASK, KIND_MASK, CookieKind, build_cookie, get_detail
from ryu_app.openflow.decode import FLOW_STATS, FlowStatsBuffer, iter_records
from ryu_app.openflow.ovs_pipeline import build_learn_probe
from ryu_app.openflow.parameters import MAX_PACKET_INS_PER_SECOND
from ryu_app.openflow.pipeline import PROBE_METER_ID
from ryu_app.openflow.tables import build_flow_stats_request, build_meter_mods
from ryu_app.openflow.topology import PortRole

# An empty match, and a Goto-Table instruction for table 1.
_CHAINED_MISS_BODY = bytes.fromhex("0001 0004 00000000  0001 0008 01 000000")


@dataclass(frozen=True, slots=True)
class Capabilities:
    """The result of `query_capabilities`, which was called at `request_time`."""

    request_time: float
    learn_error: str | None  # None if the switch supports `learn`
    max_meter_id: int  # 0 without meters that count packets and have a burst size
    meter_ids: frozenset[int]  # the meters in the switch
    port_roles: dict[int, PortRole]  # as installed in the switch
    has_chained_miss: bool  # another app's table-miss entry in table 0 passes packets to table 1


def _is_chained_miss(flow_stats: bytes) -> bool:
    return int.from_bytes(flow_stats[12:14]) == 0 and flow_stats[48:] == _CHAINED_MISS_BODY  # the priority


def query_capabilities(now: float, channel: Channel, callback: Callable[[Capabilities | None], None]) -> None:
    """Query the switch of `channel` at `now`. Call `callback` with the result, or with None on a timeout."""
    results: list[RequestResult] = []

    def handle_last_result(port_result: RequestResult) -> None:
        if len(results) < len(requests) or any(result.timed_out for result in results):
            callback(None)
            return
        learn_result, meter_result, features_result, config_result, table_result = results
        # Some switches have meters and do not report their features, so the probe decides.
        max_meter_id = 0 if meter_result.error else int.from_bytes(features_result.body[:4]) or ofp.OFPM_MAX
        meter_ids = frozenset(int.from_bytes(record[4:8]) for record in iter_records(config_result.body, 0))
        port_entries = FlowStatsBuffer.from_bytes(port_result.body, FLOW_STATS).select_kind(CookieKind.PORT)
        has_chained_miss = any(map(_is_chained_miss, iter_records(table_result.body, 0)))
        port_roles = {
            cookie & ID_MASK: PortRole(get_detail(cookie))
            for cookie in port_entries.headers["cookie"].tolist()
            if 0 < get_detail(cookie) < len(PortRole)
        }
        callback(
            Capabilities(
                now,
                learn_result.error,
                min(max_meter_id, ofp.OFPM_MAX),
                meter_ids,
                port_roles,
                has_chained_miss,
            )
        )

    requests = {
        "probing for learn": build_learn_probe(),
        "probing for meters": build_meter_mods(PROBE_METER_ID, *[MAX_PACKET_INS_PER_SECOND] * 2),
        "a request for meter features": [parser.OFPMeterFeaturesStatsRequest(None, 0)],
        "a request for meters": [parser.OFPMeterConfigStatsRequest(None, 0, ofp.OFPM_ALL)],
        "a request for table 0": [build_flow_stats_request(0, 0, table_id=0)],
    }
    for description, messages in requests.items():
        channel.send_request(now, description, messages, results.append)
    request = build_flow_stats_request(build_cookie(CookieKind.PORT), KIND_MASK)
    channel.send_request(now, "a request for port entries", [request], handle_last_result)
