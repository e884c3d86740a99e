"""Resolves the host selector of an operator's block or unblock command."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from detectors.baseline.hosts import HostTable
from detectors.errors import InputError
from detectors.events import Block
from detectors.response.detection import BlockTarget
from detectors.rules import Rule, SwitchPort
from detectors.selector import HostSelector


def resolve_block_target(
    selector: str, hosts: HostTable, is_edge_port: Callable[[SwitchPort], bool]
) -> BlockTarget:
    """Return the drop rule for `selector`: an address or MAC in `hosts`, or a port that `is_edge_port`.

    Raises:
        InputError: `selector` is invalid, unknown, a network, a gateway's MAC or not an edge port.
    """
    parsed = HostSelector([selector])
    if any(network.num_addresses > 1 for network in parsed.networks):
        raise InputError(f"{selector} is a network; block one address, MAC or SWITCH:PORT at a time")
    if parsed.switch_ports:
        (switch_port,) = parsed.switch_ports
        if not is_edge_port(switch_port):
            raise InputError(f"{selector} is not an edge port of a connected switch")
        return BlockTarget(Rule("drop", *switch_port))
    host = next((host for host in hosts if parsed.matches_host(mac=host.mac, ip=host.ip)), None)
    if host is None:
        raise InputError(
            f"{selector} has not completed any exchange, so its port is unknown; block it as SWITCH:PORT"
        )
    host = hosts.find_first_binding(host.ip, host.mac if parsed.macs else None) or host
    rule = Rule("drop", *host.switch_port, mac=host.mac)
    if not hosts.is_gateway(host.switch_port, host.mac):
        return BlockTarget(rule, host.mac, host.ip)
    if parsed.macs:
        raise InputError(f"{selector} is a gateway; block an address behind it instead")
    return BlockTarget(replace(rule, src=host.ip), host.mac, host.ip)


def select_blocks(selector: str | int | None, blocks: Iterable[Block]) -> list[Block]:
    """Return the `blocks` that `selector` names: a block id, a host selector, or None for all.

    Raises:
        InputError: `selector` is not None and matches no block.
    """
    if selector is None:
        return list(blocks)
    if str(selector).isdecimal():
        selected = [block for block in blocks if block.id == int(selector)]
    else:
        parsed = HostSelector([str(selector)])
        selected = [
            block
            for block in blocks
            if parsed.matches_host(switch_port=block.rule.switch_port, mac=block.mac, ip=block.ip)
        ]
    if not selected:
        raise InputError(f"no block matches {selector}")
    return selected
