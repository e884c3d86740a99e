"""Describes the baseline as JSON, for `ryu-ids baseline` and the API."""

from ipaddress import ip_address
from typing import Any

import numpy as np

from detectors.baseline.services import USUAL
from detectors.baseline.site import SiteBaseline
from detectors.flows.addresses import format_ip
from detectors.flows.records import HEADERS, Records
from detectors.rules import Rule, format_service_name, match_rule
from detectors.selector import HostSelector

_MAX_HOST_ADDRESSES = 64  # addresses of one selected MAC or port whose uses are listed


def describe_baseline(baseline: SiteBaseline, host: str | None, limit: int) -> dict[str, Any]:
    """Return what `baseline` holds of the whole site, or of the host selector `host`.

    Each list has at most `limit` rows. An invalid `host` raises InputError.
    """
    table, uses = baseline.hosts, baseline.services.list_uses()
    hosts, served_uses, addresses = list(table), uses, []
    if host is not None:
        selector = HostSelector([host])
        hosts = [
            item
            for item in hosts
            if selector.matches_host(switch_port=item.switch_port, mac=item.mac, ip=item.ip)
        ]
        addresses = [str(network) for network in selector.networks] or [item.ip for item in hosts]
        is_client, is_server = _match_addresses(uses, addresses[:_MAX_HOST_ADDRESSES])
        uses, served_uses = uses[is_client | is_server], uses[is_server]
    routers = dict.fromkeys(table.list_gateways())
    if host is not None:
        senders = {(item.switch_port, item.mac) for item in hosts}
        routers = dict.fromkeys(sender for sender in routers if sender in senders)
    services = _group_services(served_uses)
    listed_uses = uses[np.argsort(-uses["rates"].max(axis=1), kind="stable")] if host else uses[:0]
    if host is None:
        usage = baseline.usage.list_usual_rates(None, limit)
    else:
        usage_ips = [item.ip for item in hosts] or [address.partition("/")[0] for address in addresses]
        usage = baseline.usage.list_usual_rates(str(ip_address(usage_ips[0])), limit) if usage_ips else []
    return {
        "host_count": len(hosts),
        "truncated": max(len(hosts), len(routers), len(services), len(listed_uses)) > limit,
        "hosts": [
            {
                field: getattr(item, field)
                for field in ("ip", "mac", "switch", "port", "first_seen", "last_seen")
            }
            # An address that a router only forwards is not the router's own.
            | {"is_router": item.is_on_link and (item.switch_port, item.mac) in routers}
            for item in hosts[:limit]
        ],
        "routers": [{"mac": mac, "switch": switch, "port": port} for (switch, port), mac in routers][:limit],
        "services": [
            _describe_service(row) | {"client_count": client_count, "rate": round(rate, 3)}
            for row, client_count, rate in services[:limit]
        ],
        "uses": [
            {"client": format_ip(row["src_hi"], row["src_lo"])}
            | _describe_service(row)
            | {
                "rate": round(float(row["rates"].max()), 3),
                "is_quarantined": not row["rates"][USUAL],
                "last_seen": float(row["last_seen"]),
            }
            for row in listed_uses[:limit]
        ],
        "usage": usage,
    }


def _match_addresses(uses: Records, networks: list[str]) -> tuple[Records, Records]:
    """Return masks of the `uses` whose client is in one of `networks`, and of those whose server is."""
    headers = np.zeros(len(uses), HEADERS)
    for field in ("src_hi", "src_lo", "dst_hi", "dst_lo"):
        headers[field] = uses[field]
    is_client, is_server = np.zeros((2, len(uses)), np.bool_)
    for network in networks:
        is_client |= match_rule(Rule("drop", 0, 0, src=network), headers)
        is_server |= match_rule(Rule("drop", 0, 0, dst=network), headers)
    return is_client, is_server


def _group_services(uses: Records) -> list[tuple[Any, int, float]]:
    """Return one of the `uses` of each service, its client count and its total rate; most clients first."""
    fields = ("dport", "proto", "dst_lo", "dst_hi")
    order = np.lexsort([uses[field] for field in fields])
    is_first = np.arange(len(uses)) == 0
    for field in fields:
        is_first[1:] |= np.diff(uses[field][order]) != 0
    first_indices, groups = order[is_first], np.cumsum(is_first) - 1
    client_counts = np.bincount(groups)
    rates = np.bincount(groups, uses["rates"].max(axis=1)[order])
    return [
        (uses[first_indices[group]], int(client_counts[group]), float(rates[group]))
        for group in np.lexsort((-rates, -client_counts))
    ]


def _describe_service(row: Any) -> dict[str, str]:
    return {
        "server": format_ip(row["dst_hi"], row["dst_lo"]),
        "service": format_service_name(int(row["proto"]), int(row["dport"])),
    }
