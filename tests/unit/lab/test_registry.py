import pytest

from detectors.errors import InputError
from topologies.registry import build_topology


@pytest.mark.parametrize(
    ("spec", "expected_counts"),
    [
        ("apt-sdn,16", (16, 1)),
        ("insdn", (9, 4)),
        ("routed,3", (8, 2)),
        ("campus,3,2", (7, 4)),
        ("ring,5", (5, 5)),
        ("tree,depth=2,fanout=2", (4, 3)),
    ],
)
def test_built_in_topology_has_expected_host_and_switch_counts(spec, expected_counts):
    assert (len(build_topology(spec).hosts()), len(build_topology(spec).switches())) == expected_counts


def test_topology_file_is_loaded_from_class_or_topos_table(tmp_path):
    file = tmp_path / "mine, v2.py"
    file.write_text("from mininet.topo import LinearTopo\nclass Mine(LinearTopo): pass\n")
    assert len(build_topology(f"{file},3").hosts()) == 3
    file.write_text(
        "from mininet.topo import LinearTopo\ntopos = {'a': LinearTopo, 'b': lambda: LinearTopo(4)}\n"
    )
    assert len(build_topology(f"{file}:b").hosts()) == 4
    with pytest.raises(InputError, match="NAME from a, b"):
        build_topology(str(file))


@pytest.mark.parametrize("spec", ["", "nonsense", "ring,x", "single,1", "single,300", "absent.py"])
def test_invalid_topology_raises_input_error(spec):
    with pytest.raises(InputError, match="topology"):
        build_topology(spec)
