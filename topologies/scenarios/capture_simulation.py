"""Simulates how captures distort traffic, and how a controller polls it."""

from dataclasses import replace

import numpy as np

from detectors.flows.addresses import format_ip
from detectors.flows.connections import ConnectionTracker
from detectors.flows.ports import LOGIN_PORTS
from detectors.flows.records import ARP, ATTACK, TCP, Flows, Records
from detectors.rules import Rule
from detectors.settings import Settings
from detectors.simulation.polling import iter_poll_times
from detectors.simulation.virtual_switch import DATAPATH_ID, VirtualSwitch


def add_capture_artifacts(exchanges: Records, rng: np.random.Generator) -> Records:
    """Return `exchanges`, modified in place, with artifacts of real captures drawn with `rng`."""
    if rng.random() < 0.4:  # a flow log has no MACs, and usually no ARP
        exchanges = exchanges[(exchanges["proto"] != ARP) | (rng.random() < 0.3)]
        exchanges["mac"] = exchanges["dst_mac"] = 0
    if rng.random() < 0.2:  # a flow log may lack TCP flags
        exchanges["request_packets"][exchanges["proto"] == TCP] = exchanges["reverse_reset"] = 0
    if rng.random() < 0.35:  # offloading merges full frames before they are counted
        for prefix in ("", "reverse_"):
            packets, merge_factor = exchanges[f"{prefix}packets"], rng.uniform(2, 10)
            has_full_frames = (
                (exchanges["proto"] == TCP) & (exchanges[f"{prefix}bytes"] > 600 * packets) & (packets > 3)
            )
            packets[has_full_frames] = 3 + (packets[has_full_frames] - 3) / merge_factor
    if rng.random() < 0.15:  # a mirror port that sees each packet more than once
        # Only their sizes identify logins and served attacks: a doubled banner check is a password guess.
        is_served_attack = (exchanges["label"] >= ATTACK) & (exchanges["reverse_packets"] > 1)
        has_exact_size = is_served_attack | np.isin(exchanges["dport"], LOGIN_PORTS)
        has_exact_size &= exchanges["proto"] == TCP
        copies = np.where(has_exact_size, 1, rng.choice([2, 2, 4])).astype(np.int32)
        has_only_requests = exchanges["request_packets"] == exchanges["packets"]
        exchanges["request_packets"][has_only_requests] *= copies[has_only_requests]
        for field in ("packets", "bytes", "reverse_packets", "reverse_bytes"):
            exchanges[field] *= copies
    return exchanges


def remap_ports(exchanges: Records, rng: np.random.Generator) -> Records:
    """Return `exchanges`, modified in place, with each port from 1 to 1023 replaced by one from `rng`."""
    ports = np.arange(1 << 16)
    ports[1:1024] = rng.choice(np.arange(1024, 32_768), 1023, replace=False)
    for field in ("sport", "dport"):
        exchanges[field] = ports[exchanges[field]]
    return exchanges


def simulate_polling(exchanges: Records, rng: np.random.Generator) -> Flows:
    """Return the flows that a controller would score for `exchanges`.

    The poll interval and some temporary blocks are drawn with `rng`.
    """
    min_poll_interval = min(exchanges["start"][-1] / 1500, 2)  # bounds the number of polls
    settings = Settings(
        poll_interval=max(float(rng.choice([0.1, 0.25, 0.5, 1, 1, 2, 5, 10])), min_poll_interval),
        counter_lag=float(rng.choice([0.1, 0.5])),
    )
    switch, tracker = VirtualSwitch([exchanges], settings.idle_timeout), ConnectionTracker(settings)
    omits_first_packet = rng.random() < 0.15
    block_intervals, flow_batches = _sample_block_intervals(exchanges, switch, rng), []
    enforced: list[Rule] = []
    for now in iter_poll_times(switch, tracker, settings.poll_interval):
        entries = switch.poll_entries(now)
        if omits_first_packet:
            entries["bytes"] -= entries["bytes"] // entries["packets"]
            entries["packets"] -= 1
        flow_batches.append(tracker.process_poll(now, entries))
        rules = [rule for start_time, end_time, rule in block_intervals if start_time <= now < end_time]
        if rules != enforced:
            switch.set_rules(enforced := rules)
    return Flows.concatenate(flow_batches)


def _sample_block_intervals(
    exchanges: Records, switch: VirtualSwitch, rng: np.random.Generator
) -> list[tuple[float, float, Rule]]:
    """Return blocks of attackers and benign hosts, so that the model learns to classify blocked flows."""
    block_intervals = []
    for is_attacker, probability in ((True, 0.6), (False, 0.35)):
        sent = exchanges[(exchanges["label"] >= ATTACK) == is_attacker]
        if len(sent) and rng.random() < probability:
            first_exchange = sent[int(len(sent) * rng.uniform(0.15, 0.7) ** 2)]
            rule = Rule("drop", DATAPATH_ID, switch.get_port(first_exchange["mac"]))
            if not first_exchange["mac"] or not is_attacker:
                spoofed = is_attacker and np.mean(sent["src_lo"] == first_exchange["src_lo"]) < 0.1
                src, dst = format_ip(0, first_exchange["src_lo"]), format_ip(0, first_exchange["dst_lo"])
                rule = replace(rule, dst=dst) if spoofed else replace(rule, src=src)
            start_time = first_exchange["start"] + rng.uniform(0, 0.6) * first_exchange["duration"]
            duration = np.inf if is_attacker else rng.uniform(60, 600)
            block_intervals.append((start_time, start_time + duration, rule))
    return block_intervals
