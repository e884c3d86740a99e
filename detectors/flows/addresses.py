"""Conversion between address text and record fields: two 64-bit words for an IP address, one for a MAC.

IPv4 is stored in its IPv6-mapped form, so both families share every table.

>>> format_ip(*parse_ip("10.0.0.1")), format_mac(parse_mac("00:00:00:00:00:0A"))
('10.0.0.1', '00:00:00:00:00:0a')
"""

from functools import lru_cache
from ipaddress import IPv6Address, ip_address

BROADCAST_MAC = (1 << 48) - 1
IPV4_PREFIX = 0xFFFF << 32  # in the low word; the high word is 0


def parse_ip(text: str) -> tuple[int, int]:
    """Return the high and low 64-bit words of the IPv4 or IPv6 address in `text`."""
    address = ip_address(text)
    return (0, IPV4_PREFIX | int(address)) if address.version == 4 else divmod(int(address), 1 << 64)


@lru_cache(1 << 16)
def format_ip(high: int, low: int) -> str:
    """Return the text form of the IP address whose 64-bit words are `high` and `low`."""
    address = IPv6Address(int(high) << 64 | int(low))
    return str(address.ipv4_mapped or address)


def parse_mac(text: str) -> int:
    """Return the MAC address in `text`, separated by colons or hyphens, as an integer."""
    return int(text.replace(":", "").replace("-", ""), 16)


def format_mac(mac: int) -> str:
    """Return the integer `mac` as colon-separated lower-case hexadecimal."""
    return int(mac).to_bytes(6).hex(":")
