"""The hosts of the network as the API lists them."""

from collections import defaultdict
from collections.abc import Iterator

from detectors.baseline import hosts as baseline_hosts
from detectors.engine import Engine
from detectors.events import Block
from detectors.rules import SwitchPort
from ryu_app.workers.requests import Host


def list_hosts(engine: Engine, limit: int) -> tuple[list[Host], int]:
    """Return up to `limit` hosts of `engine`, blocked ones first, and the number of all hosts.

    There is one host per MAC at a switch port, and one per block that matches none of those.
    """
    table = engine.baseline.hosts
    blocks_by_port = defaultdict(list)
    for block in engine.blocks.values():
        blocks_by_port[block.rule.switch_port].append(block)
    hosts: list[Host] = []
    host_count = 0
    for switch_port in (*blocks_by_port, *sorted(table.switch_ports - blocks_by_port.keys())):
        bindings = [] if switch_port in table.down_ports else table.list_port_hosts(switch_port)
        if len(hosts) < limit or switch_port in blocks_by_port:
            hosts += _iter_port_hosts(switch_port, bindings, blocks_by_port.get(switch_port, []))
        else:
            host_count += len({binding.mac for binding in bindings})
    return sorted(hosts, key=lambda host: host.block is None)[:limit], host_count + len(hosts)


def _iter_port_hosts(
    switch_port: SwitchPort, bindings: list[baseline_hosts.Host], blocks: list[Block]
) -> Iterator[Host]:
    ips_by_mac = defaultdict(list)
    for binding in bindings:
        ips_by_mac[binding.mac].append(binding.ip)
    blocks_by_match = {(block.rule.mac, block.rule.src): block for block in blocks}
    matched_block_ids = set()
    for mac, ips in ips_by_mac.items():
        preferred_ips = [ip for ip in ips if ":" not in ip] or ips[:1]
        ip = preferred_ips[0] if len(preferred_ips) == 1 else None
        own_ips = ips if ip else []  # several IPv4 addresses at one MAC are other hosts, behind a router
        matches = [(mac, None), *((mac, own_ip) for own_ip in own_ips), (None, None)]
        block_id = next((blocks_by_match[match].id for match in matches if match in blocks_by_match), None)
        matched_block_ids.add(block_id)
        yield Host(*switch_port, mac, ip, block_id)
    for block in blocks_by_match.values():
        if block.id not in matched_block_ids:
            yield Host(*switch_port, block.mac, block.ip, block.id)
