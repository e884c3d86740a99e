"""Formats each event as one log line."""

from collections.abc import Callable

from detectors.events import Alert, Block, BlockRejected, Drift, Event, LabelQuery, Release, Renewal
from detectors.rules import Rule


def format_event(event: Event, format_address: Callable[[str], str] = str) -> str:
    """Return the log line for `event`. `format_address` converts each IP address for display.

    >>> format_event(BlockRejected(0.0, 1, "10.0.0.1", "it is on the allowlist"))
    'no block on 10.0.0.1: it is on the allowlist'
    """
    match event:
        case Alert():
            source = format_address(event.ip) if event.ip else "multiple or spoofed sources"
            return (
                f"alert {event.id}: {event.kind.description} by {source} at port {event.switch}:{event.port} "
                f"against {format_address(event.target)} {event.service}, detected by {event.detector}; "
                f"{event.reason}"
            )
        case Block():
            action = event.rule.action if event.enforced else f"would {event.rule.action}"
            target = _format_block_target(event, format_address)
            return f"block {event.id}: {action} {target} for {event.until - event.at:.0f} s; {event.reason}"
        case Renewal(timestamp, block):
            target = _format_block_target(block, format_address)
            return f"renewal of block {block.id} on {target}, for {block.until - timestamp:.0f} s"
        case Release(_, block, reason):
            return f"release of block {block.id} on {_format_block_target(block, format_address)}: {reason}"
        case BlockRejected():
            source = format_address(event.ip) if event.ip else "spoofed sources"
            return f"no block on {source}: {event.reason}"
        case Drift():
            return f"drift seen by {event.detector}: {event.moved}; {event.outcome}"
        case LabelQuery():
            flow = f"{format_address(event.ip)} to {format_address(event.target)} {event.service}"
            return f"question {event.id}: is {flow} an attack?"


def format_rule_match(rule: Rule, format_address: Callable[[str], str] = str) -> str:
    """Return the target and the service to which `rule` is confined, or "" if there are none.

    >>> format_rule_match(Rule("drop", 1, 1, src="10.0.0.1", dst="10.0.0.2", protocol=6, dst_port=22))
    'to 10.0.0.2 on tcp/22'
    """
    parts = [
        rule.dst and f"to {_format_network(rule.dst, format_address)}",
        rule.service and f"on {rule.service}",
        rule.src_port is not None and f"from port {rule.src_port}",
    ]
    return " ".join(part for part in parts if part)


def _format_network(network: str, format_address: Callable[[str], str]) -> str:
    return network if "/" in network else format_address(network)


def _format_block_target(block: Block, format_address: Callable[[str], str]) -> str:
    rule = block.rule
    if block.ip:
        sender = f"{format_address(block.ip)}{f' ({block.mac})' if block.mac else ''}"
    elif rule.src:
        sender = rule.src if "/" in rule.src else f"packets spoofed as {format_address(rule.src)}"
    elif rule.action == "limit":
        sender = "new connections" if rule.new_connections_only else "new traffic"
    else:
        sender = rule.mac or "everything"
    parts = [
        sender,
        format_rule_match(rule, format_address),
        f"at port {rule.switch}:{rule.port}",
        f"({rule.rate} packets/s)" if rule.action == "limit" else "",
    ]
    return " ".join(filter(None, parts))
