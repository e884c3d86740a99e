"""Builds a topology from a `--topo` value: `NAME[,ARGUMENT...]` or `FILE.py[:NAME][,ARGUMENT...]`."""

import re
import runpy
from collections.abc import Callable, Mapping

from mininet.topo import LinearTopo, MinimalTopo, SingleSwitchReversedTopo, SingleSwitchTopo, Topo
from mininet.topolib import TorusTopo, TreeTopo
from mininet.util import splitArgs

from detectors.errors import InputError
from topologies import custom

type TopologyFactories = Mapping[str, Callable[..., Topo]]

MAX_NODES = 250  # hosts and switches in one lab
BUILT_IN_TOPOLOGIES: TopologyFactories = frozendict(
    custom.topos,
    minimal=MinimalTopo,
    single=SingleSwitchTopo,
    reversed=SingleSwitchReversedTopo,
    linear=LinearTopo,
    tree=TreeTopo,
    torus=TorusTopo,
)
_USER_MODULE_NAME = "user_topology"


def build_topology(spec: str) -> Topo:
    """Return the topology that `spec` names. Raise InputError if it is invalid or too large for a lab.

    >>> build_topology("star,2").hosts()
    ['gw', 'h1', 'h2']
    """
    try:
        topo = _instantiate_topology(spec)
    except InputError:
        raise
    except Exception as error:  # a user's file or arguments can raise any exception
        raise InputError(f"cannot build the topology {spec}: {type(error).__name__}: {error}") from error
    if len(topo.hosts()) < 2 or not topo.switches():
        raise InputError(f"the topology {spec} needs at least one switch and two hosts")
    if len(topo.nodes()) > MAX_NODES:
        raise InputError(f"the topology {spec} has {len(topo.nodes())} nodes; the maximum is {MAX_NODES}")
    return topo


def _instantiate_topology(spec: str) -> Topo:
    factories = BUILT_IN_TOPOLOGIES
    if file_match := re.fullmatch(r"(.+?\.py)(?::|(?=,|$))(.*)", spec):
        factories, spec = _load_topology_file(file_match[1]), file_match[2]
    name, arguments, keywords = splitArgs(spec)
    if not name and len(factories) == 1:
        [name] = factories
    if name not in factories:
        hint = f"name one as {file_match[1]}:NAME from" if file_match else "give a .py file or one of"
        raise InputError(f"no topology is named {name!r}; {hint} {', '.join(factories)}")
    return factories[name](*arguments, **keywords)


def _load_topology_file(path: str) -> TopologyFactories:
    """Return the `topos` table in `path`, as `mn --custom` reads it, or else the file's Topo classes."""
    namespace = runpy.run_path(path, run_name=_USER_MODULE_NAME)
    classes: TopologyFactories = {
        name: value
        for name, value in namespace.items()
        if isinstance(value, type) and issubclass(value, Topo) and value.__module__ == _USER_MODULE_NAME
    }
    if not (factories := namespace.get("topos") or classes):
        raise InputError(f"{path} defines no Topo class and no `topos` table")
    return factories
