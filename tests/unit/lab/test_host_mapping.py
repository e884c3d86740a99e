from ipaddress import ip_address, ip_network

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.events import AttackKind, Block, Release
from detectors.flows.addresses import format_ip, format_mac, parse_ip
from detectors.flows.records import ATTACK, EXCHANGE, UDP
from detectors.result import PacketCounts
from detectors.rules import Rule
from topologies.network.namespaces import Host
from topologies.replay.addressing import AddressMap, AddressPools, ReverseAddressMapper
from topologies.replay.host_mapping import ANY_HOST, HostMapping, find_endpoints
from topologies.replay.packet_schedule import schedule_packets
from topologies.replay.replay_stats import ReplayStats
from topologies.replay.sender import DELIVERED, SENT, PacketBatch

LAB_RANGES = [ip_network(text) for text in ("10.0.0.0/8", "239.0.0.0/8", "fd00::/32", "ff12::/96")]
SPECIAL_ADDRESSES = [
    "224.0.0.251",
    "192.168.1.255",
    "127.0.0.1",
    "169.254.169.254",
    "10.0.0.2",
    "10.128.0.1",
    "ff02::1",
    "::1",
]
addresses = st.one_of(
    st.ip_addresses().map(lambda ip: format_ip(*parse_ip(str(ip)))), st.sampled_from(SPECIAL_ADDRESSES)
)


def make_hosts(*names):
    return [
        Host(name, f"10.0.0.{n}", format_mac(n), 1, n, f"{name}-eth0", 0) for n, name in enumerate(names, 1)
    ]


def make_exchanges(rows):
    """Return one UDP exchange per (mac, src, dst_mac, dst) tuple in `rows`."""
    exchanges = np.zeros(len(rows), EXCHANGE)
    exchanges["proto"], exchanges["packets"], exchanges["reverse_packets"] = UDP, 1, 1
    for row, (mac, src, dst_mac, dst) in zip(exchanges, rows, strict=True):
        row["mac"], row["dst_mac"] = mac, dst_mac
        (row["src_hi"], row["src_lo"]), (row["dst_hi"], row["dst_lo"]) = parse_ip(src), parse_ip(dst)
    return exchanges


def map_exchanges(exchanges, hosts):
    host_mapping = HostMapping(find_endpoints([exchanges]), hosts, AddressPools(host.ip for host in hosts))
    [packets] = schedule_packets([exchanges])
    return host_mapping, packets, *host_mapping.map_packets(packets)


@given(
    st.lists(st.tuples(st.integers(0, 6), addresses, st.integers(0, 6), addresses), min_size=1),
    st.integers(2, 5),
)
def test_mapping_is_one_to_one_into_lab_ranges_and_preserves_address_type(rows, size):
    _, packets, mapped_packets, senders, receivers = map_exchanges(
        make_exchanges(rows), make_hosts(*"abcde"[:size])
    )
    pairs = {
        (format_ip(*original), format_ip(*mapped))
        for fields in (["src_hi", "src_lo"], ["dst_hi", "dst_lo"])
        for original, mapped in zip(packets[fields].tolist(), mapped_packets[fields].tolist(), strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len({mapped for _, mapped in pairs})
    for original, mapped in ((ip_address(original), ip_address(mapped)) for original, mapped in pairs):
        assert any(mapped in network for network in LAB_RANGES) or str(mapped) in (
            "0.0.0.0",
            "255.255.255.255",
            "::",
        )
        assert (original.version, original.is_multicast) == (mapped.version, mapped.is_multicast)
        assert (
            original.version == 6
            or original.is_multicast
            or (original.packed[-1] == 255) == (mapped.packed[-1] == 255)
        )
    assert (senders >= 0).all() and (senders != receivers).all()


def test_spoofing_host_keeps_its_port_and_address():
    rows = [(0xA, "10.0.0.2", 0xB, "10.0.0.1")] * 2 + [(0xA, f"8.8.8.{n}", 0xB, "10.0.0.1") for n in range(9)]
    host_mapping, packets, mapped_packets, senders, _ = map_exchanges(
        make_exchanges(rows), make_hosts("h1", "h2")
    )
    assert set(senders[~packets["reverse"]]) == {1} and set(mapped_packets["mac"][~packets["reverse"]]) == {2}
    assert host_mapping.find_host("10.0.0.2").name == "h2" and host_mapping.gateway is None


def test_rare_senders_share_gateway_in_trace_without_macs():
    rows = [(0, "1.1.1.1", 0, "2.2.2.2")] * 100 + [(0, f"9.9.9.{n}", 0, "2.2.2.2") for n in range(1, 100)]
    exchanges = make_exchanges([*rows, (0, "1.1.1.1", 0, "224.0.0.1")])
    host_mapping, packets, _, senders, receivers = map_exchanges(
        exchanges, make_hosts("h1", "h2", "h3", "h4")
    )
    assert host_mapping.gateway.name == "h4" and find_endpoints([exchanges]).default_topology == "star,2"
    assert senders[~packets["reverse"]].tolist() == [1] * 100 + [3] * 99 + [1]
    assert receivers[~packets["reverse"]].tolist() == [0] * 199 + [ANY_HOST]


def test_address_map_restores_events_and_maps_allowlist():
    address_map = AddressMap(AddressPools())
    first, second, ipv6 = (
        format_ip(*address_map.map_ip(parse_ip(ip))) for ip in ("10.128.0.2", "8.8.8.8", "2001:db8::1")
    )
    mac = format_mac(address_map.map_mac(0xAB))
    block = Block(
        1,
        1,
        0,
        1,
        Rule("drop", 1, 1, mac, first, exempt_networks=(second,)),
        mac,
        first,
        "hybrid",
        f"on {ipv6}; {second}.",
    )
    restored = ReverseAddressMapper(address_map, has_macs=True).restore_addresses(block)
    assert (restored.ip, restored.mac, restored.rule.exempt_networks) == (
        "10.128.0.2",
        "00:00:00:00:00:ab",
        ("8.8.8.8",),
    )
    assert restored.reason == "on 2001:db8::1; 8.8.8.8."
    assert ReverseAddressMapper(address_map, has_macs=False).restore_addresses(block).mac is None
    entries = ("8.0.0.0/8", "00-00-00-00-00-AB", "1:4", "7.7.7.7")
    assert [address_map.map_selector(entry) for entry in entries] == [[second], [mac], ["1:4"], []]
    allowlist = address_map.map_allowlist(
        ["8.8.8.8 -> 10.128.0.0/24 tcp/22", "1:4 udp/161", "1:5 -> 7.7.7.7"]
    )
    assert allowlist == [f"{second} -> {first} tcp/22", "1:4 udp/161"]


@pytest.mark.parametrize(
    ("ips", "prefix_length"),
    [
        (("192.0.2.9", "198.51.100.9", "192.0.2.200"), 24),
        (("2001:db8::a", "2001:db8:1::a", "2001:db8::f:1"), 64),
    ],
)
def test_mapping_preserves_subnets_and_restores_them(ips, prefix_length):
    address_map = AddressMap(AddressPools())
    first, other, neighbour = (
        ip_network((format_ip(*address_map.map_ip(parse_ip(ip))), prefix_length), strict=False) for ip in ips
    )
    assert first == neighbour != other
    restored = ReverseAddressMapper(address_map, has_macs=True).restore_addresses(f"to {first}: stopped")
    assert restored == f"to {ip_network((ips[0], prefix_length), strict=False)}: stopped"


def test_subnet_of_dedicated_host_maps_to_subnet_of_lab_host():
    address_map = AddressMap(AddressPools(["10.0.0.1"]))
    address_map.pin_ip(parse_ip("192.0.2.7"), parse_ip("10.0.0.1"))
    assert format_ip(*address_map.map_ip(parse_ip("192.0.2.99"))) == "10.0.0.2"


def test_mapping_stays_one_to_one_beyond_last_subnet():
    address_map, first = AddressMap(AddressPools()), parse_ip("11.0.0.1")[1]
    mapped = {address_map.map_ip((0, first + (index << 8))) for index in range(20_000)}
    assert len(mapped) == 20_000 and all(format_ip(*ip).startswith("10.") for ip in mapped)


def test_reverse_mapper_preserves_enum_members():
    mapper = ReverseAddressMapper(AddressMap(AddressPools()), has_macs=True)
    assert mapper.restore_addresses(AttackKind.PORT_SCAN) is AttackKind.PORT_SCAN


def test_replay_stats_count_undelivered_frame_of_exempt_source_as_lost():
    hosts = make_hosts("h1", "h2")
    exchanges = make_exchanges([(1, source, 2, "10.0.0.2") for source in ("10.0.0.1", "8.8.8.8", "9.9.9.9")])
    exchanges["reverse_packets"] = 0
    host_mapping, packets, *_ = map_exchanges(exchanges, hosts)
    batch = PacketBatch(packets, host_mapping)
    batch.delivery_states[:] = [SENT] * 3
    stats = ReplayStats([exchanges], hosts, margin_seconds=1)
    rule = Rule("drop", 1, 1, dst="10.0.0.2", exempt_networks=("10.0.0.0/24",))
    stats.track_blocks([Block(1, 1, 0, 1, rule, None, None, "hybrid", "")])
    stats.add_batch(batch)
    assert (stats.frame_counts["blocked"], stats.frame_counts["lost"]) == (2, 1)


def test_replay_stats_count_offender_benign_packets_only_while_rule_is_in_force():
    hosts = make_hosts("h1", "h2", "h3")
    exchanges = make_exchanges([(1, "10.0.0.1", target, f"10.0.0.{target}") for target in (2, 2, 3, 2, 3, 3)])
    exchanges["reverse_packets"], exchanges["start"] = 0, range(6)
    exchanges["label"][3] = ATTACK
    host_mapping, packets, *_ = map_exchanges(exchanges, hosts)
    batch = PacketBatch(packets, host_mapping)
    batch.delivery_states[:] = [DELIVERED, SENT, DELIVERED, SENT, SENT, DELIVERED]
    stats = ReplayStats([exchanges], hosts, margin_seconds=0)
    block = Block(1, 1, 0.5, 60, Rule("drop", 1, 1, hosts[0].mac, dst="10.0.0.2"), None, None, "hybrid", "")
    stats.track_blocks([block, Release(4.5, block, "")])
    stats.add_batch(batch)
    assert stats.offender_benign_packets == PacketCounts(total=3, passed=1)
    assert (stats.frame_counts["blocked"], stats.frame_counts["lost"]) == (2, 1)
    assert [totals.dropped_packets for totals in stats.timeline] == [0, 1, 0, 1, 0, 0]
