"""The table of benign scenarios, and the lookup of a scenario by name."""

from collections.abc import Callable
from difflib import get_close_matches
from zlib import crc32

import numpy as np

from detectors.errors import InputError
from detectors.flows.records import BENIGN as BENIGN_LABEL
from detectors.flows.records import ICMP
from detectors.traces.trace import Trace
from topologies.scenarios import browsing, network_tools, operations, services, users
from topologies.scenarios.anomalies import ANOMALY_ATTACKS, ANOMALY_SCENARIOS
from topologies.scenarios.attacks import ATTACKS
from topologies.scenarios.builder import TrafficBuilder

# Do not change the names or their order: both determine the random draws of the training set.
BENIGN: frozendict[str, Callable[[TrafficBuilder], None]] = frozendict(
    {
        "office": users.generate_office,
        "web": browsing.generate_web,
        "bulk": users.generate_bulk,
        "flash-crowd": users.generate_flash_crowd,
        "backup": users.generate_backup,
        "streams": users.generate_streams,
        "gateway": browsing.generate_gateway,
        "api": users.generate_api,
        "sessions": users.generate_sessions,
        "peers": users.generate_peers,
        "dns": operations.generate_dns,
        "iperf": network_tools.generate_iperf,
        "pingall": network_tools.generate_pingall,
        "monitoring": operations.generate_monitoring,
        "multicast": operations.generate_multicast,
        "outage": operations.generate_outage,
        "one-way": operations.generate_one_way,
        "generators": network_tools.generate_crafted_packets,
        "telemetry": services.generate_telemetry,
        "offline": services.generate_offline,
        "mesh": services.generate_mesh,
        "pools": services.generate_pools,
        "path-trace": services.generate_path_trace,
        "background-scans": services.generate_background_scans,
        "proxy": browsing.generate_proxy,
        "server-list": services.generate_server_list,
        "health-checks": services.generate_health_checks,
        "diagnostics": network_tools.generate_diagnostics,
        "discovery": services.generate_discovery,
    }
)
_STANDALONE_NAMES = ("demo", *ANOMALY_SCENARIOS)  # these include their own benign traffic


def is_scenario(name: str) -> bool:
    """Return whether `name` is a standalone scenario, or scenario names joined by `+`."""
    return name in _STANDALONE_NAMES or all(part in ATTACKS or part in BENIGN for part in name.split("+"))


def scenario(name: str, seed: int = 0, seconds: float = 900) -> Trace:
    """Generate the scenario `name` as a labelled trace.

    The attacker is 10.0.0.1, or for every third seed a host behind the gateway. The victim is 10.0.0.2.

    Args:
        name: Names from ATTACKS and BENIGN, joined by `+`. The default benign traffic is `office`.
            Or one name alone: `demo`, or one from ANOMALY_SCENARIOS.
        seed: Together with `name`, determines all random draws.
        seconds: The duration if there is no attack. Otherwise the scenario ends 30 s after its attacks.

    >>> scenario("web+port-scan", seed=1).classes
    ('benign', 'port-scan')
    """
    if not is_scenario(name):
        unknown_name = next(part for part in name.split("+") if part not in ATTACKS and part not in BENIGN)
        if unknown_name in _STANDALONE_NAMES:
            raise InputError(f"the scenario {unknown_name!r} cannot be joined with another")
        names = [*_STANDALONE_NAMES, *BENIGN, *ATTACKS]
        suggestions = get_close_matches(unknown_name, names) or names
        raise InputError(f"no scenario is named {unknown_name!r}; try {', '.join(suggestions)}")
    is_remote = seed % 3 == 2 and name not in _STANDALONE_NAMES
    builder = TrafficBuilder([seed, crc32(name.encode())], remote_attacker=is_remote)
    if name in ANOMALY_SCENARIOS:
        ANOMALY_SCENARIOS[name](builder)
        attacks = [name] if name in ANOMALY_ATTACKS else []
    elif name == "demo":
        attacks = _generate_demo(builder)
    else:
        attacks = _generate_scenarios(builder, name.split("+"), seconds)
    exchanges = builder.build_exchanges()
    return Trace(
        name, lambda: iter([exchanges]), len(exchanges), len(exchanges), classes=("benign", *attacks)
    )


def _generate_scenarios(builder: TrafficBuilder, names: list[str], seconds: float) -> list[str]:
    attacks = [name for name in names if name in ATTACKS]
    for builder.label, name in enumerate(attacks, 1):
        ATTACKS[name](builder, builder.sample_log_uniform(5, 200 if len(names) > len(attacks) else 15))
    builder.label = BENIGN_LABEL
    builder.end_time = builder.last_packet_time + 30 if attacks else seconds
    for name in [name for name in names if name in BENIGN] or ["office"]:
        BENIGN[name](builder)
    return attacks


def _generate_demo(builder: TrafficBuilder) -> list[str]:
    """Add 20 s in which two hosts use a web server, and a third floods it from 5 s on."""
    for client in builder.local_hosts[2:4]:
        builder.add_tcp(np.arange(0.2, 20, 0.25), client, builder.victim, 80, 300, 4000)
    builder.add_echo_or_arp(ICMP, 0.5, builder.attacker, builder.victim, packets=2)
    builder.label = 1
    builder.add_failed_syn(np.arange(5, 17, 1 / 500), builder.attacker, builder.victim, 80, False, size=54)
    return ["syn-flood"]
