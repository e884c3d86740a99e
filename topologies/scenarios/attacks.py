"""The table of all attacks, and the campaign that combines several.

Each `generate_*` function adds one attack to `builder`, from `start_time` on. Its docstring is shown by
`ryu-ids scenarios`.
"""

import re
from collections.abc import Callable
from functools import partial

from detectors.flows.records import ICMP, TCP, UDP
from topologies.scenarios.builder import TrafficBuilder
from topologies.scenarios.connection_attacks import (
    generate_brute_force,
    generate_http_brute_force,
    generate_http_exhaustion,
    generate_parallel_brute_force,
    generate_slow_read,
)
from topologies.scenarios.floods import (
    generate_broadcast_flood,
    generate_carpet_flood,
    generate_http_flood,
    generate_query_flood,
    generate_reflection,
    generate_single_flood,
    generate_slow_syn_flood,
    generate_spoofed_icmp_flood,
    generate_syn_flood,
    generate_udp_flood,
)
from topologies.scenarios.probes import (
    generate_arp_scan,
    generate_fragment_scan,
    generate_host_scan,
    generate_port_scan,
    generate_rule_probing,
    generate_spoofed_port_scan,
)


def generate_campaign(builder: TrafficBuilder, start_time: float) -> None:
    """A port scan, a brute-force login, lateral movement, and then exfiltration."""
    for step in (
        partial(generate_port_scan, slow=builder.sample_bernoulli(0.5)),
        generate_brute_force,
        generate_host_scan,
    ):
        step(builder, start_time)
        start_time = builder.last_packet_time + builder.sample_log_uniform(20, 300)
    # Exfiltration uses a DNS tunnel, because counters cannot distinguish a plain upload from a benign one.
    times, is_remote = (
        builder.sample_burst_times(start_time, builder.sample_log_uniform(5, 50), 600),
        builder.attacker["mac"] == builder.gateway["mac"],
    )
    sink = builder.local_hosts[-1] if is_remote else builder.sample_remote_hosts(1)
    builder.add_udp(
        times,
        builder.attacker,
        sink,
        53,
        builder.rng.integers(200, 290, len(times)),
        builder.rng.integers(220, 330, len(times)),
    )


type AttackGenerator = Callable[[TrafficBuilder, float], None]
# Do not change the names or their order: names seed the scenarios, and indices are the model's labels.
ATTACKS: frozendict[str, AttackGenerator] = frozendict(
    {
        "syn-flood": generate_syn_flood,
        "single-syn-flood": partial(generate_single_flood, proto=TCP),
        "forged-syn-flood": partial(generate_syn_flood, spoofed=True),
        "udp-flood": generate_udp_flood,
        "single-udp-flood": partial(generate_single_flood, proto=UDP),
        "forged-udp-flood": partial(generate_udp_flood, spoofed=True),
        "icmp-flood": partial(generate_single_flood, proto=ICMP),
        "forged-icmp-flood": generate_spoofed_icmp_flood,
        "reflection": generate_reflection,
        "port-scan": generate_port_scan,
        "slow-port-scan": partial(generate_port_scan, slow=True),
        "host-scan": generate_host_scan,
        "slow-host-scan": partial(generate_host_scan, slow=True),
        "arp-scan": generate_arp_scan,
        "slow-arp-scan": partial(generate_arp_scan, slow=True),
        "rule-probing": generate_rule_probing,
        "brute-force": generate_brute_force,
        "http-flood": generate_http_flood,
        "bare-http-flood": partial(generate_http_flood, request_line_only=True),
        "http-exhaustion": generate_http_exhaustion,
        "campaign": generate_campaign,
        "query-flood": generate_query_flood,
        "broadcast-flood": generate_broadcast_flood,
        "carpet-flood": generate_carpet_flood,
        "forged-port-scan": generate_spoofed_port_scan,
        "fragment-port-scan": generate_fragment_scan,
        "parallel-brute-force": generate_parallel_brute_force,
        "slow-read": generate_slow_read,
        "slow-syn-flood": generate_slow_syn_flood,
        "http-brute-force": generate_http_brute_force,
    }
)


def get_attack_family(name: str) -> str:
    """Return the attack `name` without its variant prefix, such as `slow-`."""
    return re.sub("^(bare|forged|fragment|parallel|single|slow(?!-read))-", "", name)
