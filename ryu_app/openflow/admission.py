"""Access control for switch connections. A rogue switch could report fake traffic and get hosts blocked."""

import logging
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any

from ryu_app.framework import ofp
from ryu_app.openflow.log_limiter import LogRateLimiter
from ryu_app.openflow.parameters import MAX_REFUSAL_LOG_MESSAGES

log = logging.getLogger(__name__)


class SwitchAcl:
    """Allows switches that connect from loopback, from `networks`, or with a verified certificate."""

    def __init__(self, networks: Sequence[IPv4Network | IPv6Network]) -> None:
        self._networks = networks
        self._log_limiter = LogRateLimiter(MAX_REFUSAL_LOG_MESSAGES)

    def is_allowed(self, now: float, host: str, has_certificate: bool) -> bool:
        """Return whether `host` may connect, and log a refusal. `has_certificate` means a verified one."""
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        if has_certificate or address.is_loopback or any(address in network for network in self._networks):
            return True
        self._log_warning(
            now,
            f"refused the switch at {address}: to allow it, add it to switch_networks in [ids], "
            "or use TLS with --ctl-privkey, --ctl-cert and --ca-certs",
        )
        return False

    def check_version(self, now: float, host: str, hello: Any) -> None:
        """Log the fix if the `hello` message from `host` does not offer OpenFlow 1.3.

        The framework closes such a connection itself, but its error message does not name the fix.
        """
        bitmap_versions = {
            version for element in getattr(hello, "elements", None) or () for version in element.versions
        }
        if ofp.OFP_VERSION not in (versions := bitmap_versions or set(range(1, hello.version + 1))):
            self._log_warning(
                now,
                f"refused the switch at {host}: it supports OpenFlow 1.{max(versions) - 1}, and ryu-ids "
                "requires 1.3; on Open vSwitch, run: ovs-vsctl set bridge NAME protocols=OpenFlow13",
            )

    def _log_warning(self, now: float, message: str) -> None:
        if self._log_limiter.should_log(now, message):
            log.warning("%s", message)
