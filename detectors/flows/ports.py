"""Transport port classes, which indicate the server side of a connection and the type of service."""

from typing import Any

from numba import vectorize

from detectors.flows.records import ARP, ICMP, ICMP6, SCTP, TCP, UDP

WEB_PORTS = (80, 443, 8000, 8080, 8443)
LOGIN_PORTS = (21, 22, 23, 110, 143, 3389, 5900)
FIRST_TRACEROUTE_PORT = 33434  # each probe increments the port
DHCP_SERVER_PORT, DHCP_CLIENT_PORT = 67, 68
DHCP6_SERVER_PORT, DHCP6_CLIENT_PORT = 547, 546

_PROTOCOL_NAMES = frozendict(
    {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmpv6", SCTP: "sctp", ARP: "arp"}
)


@vectorize(cache=True)
def get_port_rank(port: int) -> int:
    """Return 0 for a well-known `port`, 1 for a registered and 2 for an ephemeral one. Servers rank lower."""
    return (port >= 1024) + (port >= 32768)


def format_service(row: Any) -> str:
    """Return the protocol of the record `row`, with its destination port if it has one.

    >>> format_service({"proto": TCP, "dport": 445}), format_service({"proto": 47, "dport": 0})
    ('tcp/445', 'ip/47')
    """
    name = _PROTOCOL_NAMES.get(int(row["proto"]), f"ip/{row['proto']}")
    return f"{name}/{row['dport']}" if row["proto"] in (TCP, UDP, SCTP) else name
