"""The spanning tree and the LLDP probes."""

from hypothesis import given
from hypothesis import strategies as st

from ryu_app.openflow.lldp import LldpSigner
from ryu_app.openflow.parameters import PROBE_INTERVAL_SECONDS
from ryu_app.openflow.topology import PortRole, Topology


def build_topology(switches, ports):
    """Return a topology of `switches`, each with the edge ports `ports`."""
    topology = Topology()
    for switch in switches:
        topology.add_switch(0, switch, set(ports), dict.fromkeys(ports, PortRole.EDGE))
    return topology


def add_link(topology, first, second):
    """Record probes in both directions between the ports `first` and `second` of `topology`."""
    topology.record_probe(first, second)
    topology.record_probe(second, first)


def count_components(pairs):
    """Return the number of connected components of six switches that are linked by `pairs`."""
    groups = [{switch} for switch in range(6)]
    for pair in pairs:
        merged = [group for group in groups if group & set(pair)]
        groups = [group for group in groups if group not in merged] + [set().union(*merged)]
    return len(groups)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=12))
def test_spanning_tree_is_connected_loop_free_and_stable(pairs):
    topology, previous_tree = build_topology(range(6), range(24)), set()
    for link_index, (first, second) in enumerate(pairs):
        add_link(topology, (first, 2 * link_index), (second, 2 * link_index + 1))
        roles = topology.compute_roles(0)
        tree_links = {
            index for index in range(link_index + 1) if roles[pairs[index][0]][2 * index] is PortRole.TRUNK
        }
        assert previous_tree <= tree_links
        assert (
            len(tree_links)
            == 6 - count_components(pairs[: link_index + 1])
            == 6 - count_components(pairs[index] for index in tree_links)
        )
        previous_tree = tree_links


def test_backup_link_replaces_link_that_misses_probes():
    topology = build_topology([1, 2], [1, 2])
    add_link(topology, (1, 1), (2, 1))
    add_link(topology, (1, 2), (2, 2))
    assert topology.compute_roles(0)[1] == {1: PortRole.TRUNK, 2: PortRole.BACKUP}
    for round_index in range(4):
        topology.schedule_probes(round_index * PROBE_INTERVAL_SECONDS)
        topology.record_probe((1, 2), (2, 2))
    assert topology.has_changed
    assert topology.compute_roles(20)[1] == {1: PortRole.BACKUP, 2: PortRole.TRUNK}


def test_probe_is_rejected_if_modified_expired_or_signed_with_other_key():
    signer = LldpSigner()
    frame = signer.build_probe(10, (7, 3))
    assert signer.verify_probe(11, frame) == (7, 3)
    assert signer.verify_probe(20, frame) is LldpSigner().verify_probe(11, frame) is None
    for index in range(len(frame)):
        assert signer.verify_probe(11, frame[:index]) is None
        assert signer.verify_probe(11, frame[:index] + bytes([frame[index] ^ 1]) + frame[index + 1 :]) is None
