"""Compares a switch's tables with the entries that were installed.

Not every deletion sends FlowRemoved, and no modification does. A switch encodes actions in its own way, so an
entry or a meter is compared with the switch's first report of it.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from ryu_app.framework import ofp, parser
from ryu_app.openflow.channel import Channel, RequestResult
from ryu_app.openflow.cookies import APP_COOKIE_MASK, CookieKind, build_cookie, is_kind
from ryu_app.openflow.decode import iter_records
from ryu_app.openflow.parameters import AUDIT_INTERVAL_SECONDS
from ryu_app.openflow.tables import build_flow_stats_request

# Each (kind, mask of the kind's bits) is one request. Together they exclude the numerous learned entries.
_KIND_PATTERNS = (
    (CookieKind.STATIC, 0b1010),  # and PORT, MARK
    (CookieKind.FORWARD, 0b0111),  # and BLOCK
    (CookieKind.OVERFLOW, 0b1101),  # and SAMPLE
)
_COOKIE, _MATCH_AND_INSTRUCTIONS = slice(24, 32), slice(48, None)  # of `ofp_flow_stats`
_METER_ID, _UP_TO_BURST_SIZE = slice(4, 8), slice(16)  # of `ofp_meter_config`


class TableAudit:
    """Audits the switch of `channel`. `report_damage` gets the cookies of missing and modified entries."""

    def __init__(self, channel: Channel, report_damage: Callable[[set[int]], None]) -> None:
        self._channel, self._report_damage = channel, report_damage
        self._is_pending = False
        self.reset_reference()

    def reset_reference(self) -> None:
        """Take the switch's next report as the reference. Call this after modifying entries."""
        self._reference_digests: dict[int, int] = {}  # by cookie
        self.request_audit()

    def request_audit(self) -> None:
        """Make an audit due, so that new entries get their reference."""
        self._next_audit_time = 0.0

    def is_due(self, now: float) -> bool:
        """Return whether an audit should start at `now`."""
        return now >= self._next_audit_time and not self._is_pending

    def start_audit(self, now: float, expected_counts: Counter[int], meters: Mapping[int, int]) -> None:
        """Request the entries at `now`, to compare their number for each cookie with `expected_counts`.

        `meters` maps each meter id to the cookie of the entries that use that meter.
        """
        requests = [
            build_flow_stats_request(build_cookie(kind), APP_COOKIE_MASK | kind_mask << 48)
            for kind, kind_mask in _KIND_PATTERNS
        ]
        if meters:
            requests.append(parser.OFPMeterConfigStatsRequest(None, 0, ofp.OFPM_ALL))
        results: list[RequestResult] = []
        reference_digests = self._reference_digests  # `reset_reference` may replace it before the replies

        def handle_result(result: RequestResult) -> None:
            results.append(result)
            self._is_pending = len(results) < len(requests)
            flow_results, meter_results = results[: len(_KIND_PATTERNS)], results[len(_KIND_PATTERNS) :]
            if self._is_pending or any(result.error for result in flow_results):
                return
            counts, digests = _summarize_entries(b"".join(result.body for result in flow_results))
            digests.update(_summarize_meters(b"".join(result.body for result in meter_results), meters))
            damaged_cookies = set(expected_counts - counts) | {
                cookie
                for cookie in expected_counts.keys() & reference_digests.keys()
                if digests[cookie] != reference_digests[cookie]
            }
            reference_digests.clear()
            reference_digests.update({key: digests[key] for key in expected_counts.keys() - damaged_cookies})
            if damaged_cookies:
                self._report_damage(damaged_cookies)

        self._next_audit_time, self._is_pending = now + AUDIT_INTERVAL_SECONDS, True
        for request in requests:
            self._channel.send_request(now, "an audit of the tables", [request], handle_result)


def _summarize_entries(flow_stats: bytes) -> tuple[Counter[int], Counter[int]]:
    """Return by cookie the number of entries in `flow_stats`, and a digest that ignores their order."""
    counts, digests = Counter[int](), Counter[int]()
    for record in iter_records(flow_stats, 0):
        cookie = int.from_bytes(record[_COOKIE])
        counts[cookie] += 1
        digests[cookie] += hash(record[_MATCH_AND_INSTRUCTIONS])
    return counts, digests


def _summarize_meters(meter_configs: bytes, meters: Mapping[int, int]) -> Counter[int]:
    """Return a digest of the `meter_configs` for each cookie in `meters`."""
    digests = Counter[int]()
    for record in iter_records(meter_configs, 0):
        if cookie := meters.get(int.from_bytes(record[_METER_ID])):
            # Each sample window changes the burst size of the sample's meter.
            is_sample = is_kind(cookie, CookieKind.SAMPLE)
            digests[cookie] += hash(record[_UP_TO_BURST_SIZE] if is_sample else record)
    return digests
