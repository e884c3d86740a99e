"""Decides which of several controllers enforces on a switch.

OpenFlow roles come first: a SLAVE stands by, and a MASTER enforces. ryu-ids never changes its role, because
other apps share the connection and MASTER would demote other controllers. Among EQUAL controllers, the holder
of a lease enforces. The lease is a flow entry with a hard timeout, whose cookie has the holder's id.
"""

from collections.abc import Callable
from functools import partial

from ryu_app.framework import ofp, parser
from ryu_app.openflow.channel import Channel, RequestResult
from ryu_app.openflow.cookies import ID_MASK, KIND_MASK, CookieKind, build_cookie
from ryu_app.openflow.decode import FLOW_STATS, FlowStatsBuffer
from ryu_app.openflow.parameters import (
    LEASE_CHECK_INTERVAL_SECONDS,
    LEASE_RENEWAL_INTERVAL_SECONDS,
    LEASE_TIMEOUT_SECONDS,
    MAX_DEFERRED_LEASE_CHECKS,
    TAKEOVER_LEASE_CHECKS,
)
from ryu_app.openflow.tables import build_flow_add, build_flow_delete, build_flow_stats_request

_PRIORITY = 0x1D5
_MATCH = frozendict(in_port=ofp.OFPP_CONTROLLER, eth_type=0x88B5)  # no packet has these


class Lease:
    """The lease of the controller `controller_id` on the switch of `channel`.

    `on_change` is called with the time and the new `is_held`.

    Attributes:
        role: the connection's OpenFlow role, which the caller updates from each role reply.
        is_held: whether this controller enforces; None before the first reply.
        rival_id: the id of the other controller that holds the lease, or None.
    """

    def __init__(
        self, channel: Channel, controller_id: int, on_change: Callable[[float, bool], None]
    ) -> None:
        self._channel, self._controller_id, self._on_change = channel, controller_id, on_change
        self.role: int = ofp.OFPCR_ROLE_EQUAL
        self.is_held: bool | None = None
        self.rival_id: int | None = None
        self._next_check_time = self._next_renewal_time = 0.0
        self._vacant_count = 0  # consecutive checks that found no lease
        self._is_pending = self._has_overlapped = self._is_sole_controller = False

    def check_lease(self, now: float, should_defer: bool = False) -> None:
        """Read the role and the lease if that is due at `now`, then claim, renew or give up the lease.

        `should_defer` leaves the switch to the controller that enforces on other switches, if it claims it:
        link discovery requires one controller for all of them.
        """
        if now < self._next_check_time or self._is_pending:
            return
        self._next_check_time, self._is_pending = now + LEASE_CHECK_INTERVAL_SECONDS, True
        role_request = parser.OFPRoleRequest(None, ofp.OFPCR_ROLE_NOCHANGE, 0)
        # A switch that rejects the request has no roles, which is equivalent to EQUAL.
        self._channel.send_request(now, "a role request", [role_request], lambda _: None)
        request = build_flow_stats_request(build_cookie(CookieKind.LEASE), KIND_MASK, table_id=0)
        self._channel.send_request(
            now, "reading the lease", [request], partial(self._handle_lease, should_defer)
        )

    def release_lease(self) -> None:
        """Delete the lease if this controller holds it, so that a standby need not wait for its timeout."""
        if self.is_held:
            self._channel.send_messages([build_flow_delete(CookieKind.LEASE, self._controller_id)])

    def _handle_lease(self, should_defer: bool, result: RequestResult) -> None:
        self._is_pending, now = False, result.request_time
        if result.error:  # an unreadable lease must not leave the switch without enforcement
            self._set_held(now, self.is_held is not False)
            return
        entries = FlowStatsBuffer.from_bytes(result.body, FLOW_STATS).select_kind(CookieKind.LEASE)
        holder_id = next((cookie & ID_MASK for cookie in entries.headers["cookie"].tolist()), None)
        self.rival_id = None if holder_id == self._controller_id else holder_id
        self._vacant_count = self._vacant_count + 1 if holder_id is None else 0
        self._has_overlapped &= holder_id is None
        self._is_sole_controller |= self._vacant_count > MAX_DEFERRED_LEASE_CHECKS
        self._is_sole_controller &= self.rival_id is None
        if self.role == ofp.OFPCR_ROLE_MASTER:
            self._write_lease(now, is_exclusive=False)
        elif self.role == ofp.OFPCR_ROLE_SLAVE or self.rival_id is not None:
            self._set_held(now, False)
        elif should_defer and not self._is_sole_controller:
            self.release_lease()
            self._set_held(now, False)
        elif holder_id is not None:
            self._write_lease(now, is_exclusive=False)
        elif self.is_held is not False or self._vacant_count >= TAKEOVER_LEASE_CHECKS:
            # An overlap without a lease is one with another app's entry.
            self._write_lease(now, is_exclusive=not self._has_overlapped)

    def _write_lease(self, now: float, is_exclusive: bool) -> None:
        """Add the lease entry. If `is_exclusive`, the switch accepts only the first of concurrent claims."""
        if self.is_held and not (self._vacant_count or self.rival_id) and now < self._next_renewal_time:
            return
        self._next_renewal_time, self._is_pending = now + LEASE_RENEWAL_INTERVAL_SECONDS, True
        cookie = build_cookie(CookieKind.LEASE, self._controller_id)
        flags = ofp.OFPFF_CHECK_OVERLAP * is_exclusive
        # dump-flows would show an entry without instructions as "drop".
        entry = build_flow_add(
            0, _PRIORITY, dict(_MATCH), cookie, goto_table=1, hard_timeout=LEASE_TIMEOUT_SECONDS, flags=flags
        )
        self._channel.send_request(now, "writing the lease", [entry], self._handle_write_result)

    def _handle_write_result(self, result: RequestResult) -> None:
        error_name, self._is_pending = (result.error or "").partition(",")[0], False
        self._has_overlapped |= error_name == "OFPFMFC_OVERLAP"
        if error_name in ("OFPFMFC_OVERLAP", "OFPBRC_IS_SLAVE"):
            self._next_check_time = 0.0
        else:
            self.rival_id = None
            self._set_held(result.request_time, True)

    def _set_held(self, now: float, is_held: bool) -> None:
        if is_held != self.is_held:
            self.is_held = is_held
            self._on_change(now, is_held)
