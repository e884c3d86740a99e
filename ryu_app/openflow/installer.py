"""Installs the permanent entries of one switch: the pipeline, the built-in forwarding and the ports."""

from collections import Counter
from collections.abc import Callable

from ryu_app.framework import ofp
from ryu_app.openflow import forwarding
from ryu_app.openflow.channel import Channel, RequestResult
from ryu_app.openflow.cookies import CookieKind, is_kind
from ryu_app.openflow.parameters import MAX_PACKET_INS_PER_SECOND
from ryu_app.openflow.pipeline import Pipeline, Quota
from ryu_app.openflow.tables import Message, build_flow_delete, build_meter_mods
from ryu_app.openflow.topology import PortRole

_PER_PORT_KINDS = (CookieKind.PORT, CookieKind.OVERFLOW, CookieKind.FORWARD, CookieKind.LEARNED_MAC)
_FORWARDING_ROLES = (PortRole.EDGE, PortRole.TRUNK)


class PipelineInstaller:
    """Installs `pipeline` through `channel`.

    Args:
        channel: the channel to the switch.
        pipeline: the switch's pipeline.
        roles: the port roles that are already in the switch's tables.
        table_size: the maximum number of counting entries.
        is_forwarding: whether to install the built-in forwarding.
        report_error: called with the message of each failed request.
        on_change: called whenever entries are sent.
    """

    def __init__(
        self,
        channel: Channel,
        pipeline: Pipeline,
        roles: dict[int, PortRole],
        table_size: int,
        is_forwarding: bool,
        report_error: Callable[[str], None],
        on_change: Callable[[], None],
    ) -> None:
        self._channel, self._pipeline, self._report_error = channel, pipeline, report_error
        self._table_size, self._is_forwarding, self._on_change = table_size, is_forwarding, on_change
        self.roles = roles
        self.quota: Quota | None = None
        self._entry_counts: dict[int | str, Counter[int]] = {}  # by port or part, then by cookie
        self._has_error = self._is_ready = False

    def count_expected_entries(self) -> Counter[int]:
        """Return the number of installed entries by cookie, or none if the switch has rejected any."""
        totals: Counter[int] = Counter()
        for entry_counts in () if self._has_error else self._entry_counts.values():
            totals.update(entry_counts)
        return totals

    def install_base_entries(self, now: float, has_chained_miss: bool) -> None:
        """Send the port-independent entries at `now`. `has_chained_miss` is that of `Capabilities`."""
        if self._pipeline.has_meters and not self._pipeline.has_learn:
            meter_mods = build_meter_mods(ofp.OFPM_CONTROLLER, *[MAX_PACKET_INS_PER_SECOND] * 2)
            description = "setting the packet-in meter (the controller's own rate limit still applies)"
            self._channel.send_request(now, description, meter_mods)
        if self._is_forwarding:
            entries = forwarding.build_base_entries(self._pipeline, has_chained_miss)
            messages = self._record_entries("forwarding", entries)
        else:
            messages = [build_flow_delete(kind) for kind in (CookieKind.FORWARD, CookieKind.FALLBACK)]
        messages += self._record_entries("pipeline", self._pipeline.build_base_entries())
        self._channel.send_request(now, "installing the pipeline", messages, self._handle_result)

    def set_roles(self, now: float, roles: dict[int, PortRole], on_ready: Callable[[], None]) -> None:
        """Apply `roles`, which are keyed by port, sending only the entries that change.

        `on_ready` is called once, when the switch first confirms roles of which none is PROBING.
        """
        pipeline, quota = self._pipeline, Quota.from_table_size(self._table_size, len(roles))
        if (roles, quota) == (self.roles, self.quota):
            return
        has_new_quota, messages = quota != self.quota, []
        if has_new_quota:
            messages += self._record_entries("pool", pipeline.build_pool_entries(quota))
        if self._is_forwarding:
            flood_ports = (port for port, role in roles.items() if role in _FORWARDING_ROLES)
            messages += self._record_entries("flood", [forwarding.build_flood_entry(pipeline, flood_ports)])
        for port in sorted(self.roles.keys() | roles.keys()):
            old_role, new_role = self.roles.get(port, PortRole.PROBING), roles.get(port, PortRole.PROBING)
            if old_role not in (new_role, PortRole.PROBING):
                messages += [build_flow_delete(kind, port) for kind in _PER_PORT_KINDS]
            if old_role != new_role or has_new_quota:
                entries = pipeline.build_port_entries(port, new_role, quota)
                if new_role in _FORWARDING_ROLES and self._is_forwarding:
                    entries.append(forwarding.build_port_entry(pipeline, port))
                messages += self._record_entries(port, entries)
        self.roles, self.quota = roles, quota
        becomes_ready = PortRole.PROBING not in roles.values() and not self._is_ready
        self._is_ready |= becomes_ready

        def handle_result(result: RequestResult) -> None:
            self._handle_result(result)
            if becomes_ready:
                on_ready()

        self._channel.send_request(now, "installing port entries", messages, handle_result)

    def _record_entries(self, owner: int | str, entries: list[Message]) -> list[Message]:
        """Replace the expected entries of `owner` with `entries`, and return them."""
        self._entry_counts[owner] = Counter(
            entry.cookie for entry in entries if not is_kind(entry.cookie, CookieKind.FALLBACK)
        )
        if not entries:
            del self._entry_counts[owner]
        self._on_change()
        return entries

    def _handle_result(self, result: RequestResult) -> None:
        if result.error:
            self._has_error |= not result.timed_out
            self._report_error(result.format_error())
