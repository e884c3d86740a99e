"""Which hosts get blocked in a scenario."""

from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network

import numpy as np

from detectors.analysis import analyze
from detectors.events import Alert, AttackKind, Block
from detectors.flows.addresses import format_ip
from detectors.flows.records import ATTACK, TCP, Records
from detectors.model import Model
from detectors.rules import RuleScope
from detectors.settings import Settings
from detectors.traces.trace import Trace
from topologies.scenarios import BENIGN, scenario
from topologies.scenarios.capture_simulation import remap_ports

POLL_INTERVALS = (1, 1, 0.5, 5, 10)  # taken in turn, by seed
LOCAL_ATTACKER = "10.0.0.1"  # in every scenario


@dataclass(frozen=True, slots=True)
class ScenarioResult:
    """The rules of one run of a scenario, judged against its labels."""

    name: str
    seed: int
    stopped: bool  # a rule against the attacker was in force during the attack
    false_blocks: tuple[str, ...]  # the targets of rules against anybody else
    hours: float
    dropped_hosts: tuple[str, ...] = ()  # those of `false_blocks` that were dropped whole
    anomaly_rules: tuple[Block, ...] = ()  # the anomaly path's rules on benign traffic; not in `false_blocks`


def evaluate_scenario(
    name: str, seed: int, model: Model, settings: Settings, seconds: float = 900
) -> ScenarioResult:
    """Analyse `seconds` of scenario `name` with `seed`, under `model` and `settings`."""
    trace = scenario(name, seed, seconds)
    (exchanges,) = trace.iter_chunks()
    settings = settings.model_copy(update={"poll_interval": POLL_INTERVALS[seed % len(POLL_INTERVALS)]})
    result, attack = analyze(trace, model, settings), _select_attack(trace)
    anomalies = {
        event.incident
        for event in result.events
        if isinstance(event, Alert) and event.kind is AttackKind.ANOMALY
    }
    blocks = result.blocks
    wrong_blocks = [block for block in blocks if not _targets_attack(block, attack)]
    anomaly_rules = tuple(block for block in wrong_blocks if block.incident in anomalies)
    false_blocks = dict.fromkeys(
        block.ip or f"traffic to {block.rule.dst}" for block in wrong_blocks if block not in anomaly_rules
    )
    dropped_hosts = dict.fromkeys(
        block.ip or str(block.mac)
        for block in wrong_blocks
        if block.rule.scope in (RuleScope.HOST, RuleScope.PORT)
    )
    hours, is_stopped = exchanges["start"].max() / 3600, is_attack_stopped(trace, blocks)
    return ScenarioResult(
        name, seed, is_stopped, tuple(false_blocks), hours, tuple(dropped_hosts), anomaly_rules
    )


def vary_trace(trace: Trace, rng: np.random.Generator) -> Trace:
    """Return `trace` with other well-known ports, TCP options and start time, drawn from `rng`."""
    (exchanges,) = trace.iter_chunks()
    exchanges = remap_ports(exchanges.copy(), rng)
    exchanges["start"] += rng.uniform(0, 1000)
    is_tcp = exchanges["proto"] == TCP
    is_connected = is_tcp & (exchanges["request_packets"] == 1) & (exchanges["packets"] > 3)
    # The timestamp option takes 12 bytes. A scenario uses it on all of its connections, or on none.
    sizes = (exchanges["bytes"] / exchanges["packets"])[is_connected]
    change = -12 if (sizes >= 66).all() and rng.random() < 0.7 else 12 * (sizes < 66).any()
    for prefix in ("", "reverse_"):
        packets, byte_counts = exchanges[f"{prefix}packets"], exchanges[f"{prefix}bytes"]
        byte_counts[is_connected] += change * packets[is_connected]
        is_probe = (
            is_tcp & (exchanges["request_packets"] == exchanges["packets"]) & (byte_counts <= 74 * packets)
        )
        byte_counts[is_probe] = rng.choice([54, 58, 66, 74]) * packets[is_probe]
    return replace(trace, iter_chunks=lambda: iter([exchanges]))


def is_attack_stopped(trace: Trace, blocks: list[Block]) -> bool:
    """Return whether one of `blocks` was in force against the attacker of `trace` during the attack."""
    attack = _select_attack(trace)
    return any(
        _targets_attack(block, attack)
        and np.any((attack["start"] + attack["duration"] >= block.at) & (attack["start"] < block.until))
        for block in blocks
    )


def _select_attack(trace: Trace) -> Records:
    (exchanges,) = trace.iter_chunks()
    return exchanges[exchanges["label"] >= ATTACK]


def _targets_attack(block: Block, attack: Records) -> bool:
    senders, targets = (
        {format_ip(0, low) for low in np.unique(attack[field])} for field in ("src_lo", "dst_lo")
    )
    if block.ip is None:
        network = ip_network(block.rule.dst or "0.0.0.0/32")
        return any(ip_address(target) in network for target in targets)
    is_local_attack = LOCAL_ATTACKER in senders or (block.rule.src is None and bool(senders))
    return senders == {block.ip} or (block.ip == LOCAL_ATTACKER and is_local_attack)


def add_benign_scenario(name: str, seed: int) -> str:
    """Return the attack `name` joined with a benign scenario that `seed` selects."""
    return f"{name}+{list(BENIGN)[(seed + len(name)) % len(BENIGN)]}"
