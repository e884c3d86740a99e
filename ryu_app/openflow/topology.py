"""Classifies ports as edge or trunk ports, and computes a spanning tree over the links between switches."""

from collections import defaultdict
from collections.abc import Set
from enum import IntEnum

from detectors.rules import SwitchPort
from ryu_app.openflow.parameters import (
    INHERITED_TRUNK_SECONDS,
    INITIAL_PROBE_COUNT,
    INITIAL_PROBE_INTERVAL_SECONDS,
    MAX_MISSED_PROBES,
    PROBE_INTERVAL_SECONDS,
)

type Link = tuple[SwitchPort, SwitchPort]


class PortRole(IntEnum):
    """The role of a port. The values are stored in cookies, and so outlive a controller."""

    PROBING = 0  # not yet classified, so it is neither counted nor forwarded
    EDGE = 1
    TRUNK = 2
    BACKUP = 3  # a trunk outside the spanning tree


class Topology:
    """The ports and links of all switches.

    A link is kept until one of its ports goes down, because a disconnected switch continues to forward.
    """

    def __init__(self) -> None:
        self.ports: dict[int, Set[int]] = {}  # the ports that are up, for each connected switch
        self.links: dict[Link, int] = {}  # link -> consecutive missed probes
        self.has_changed = False  # since the last `compute_roles`
        self._probing: dict[SwitchPort, int] = {}  # new port -> initial probes still to send
        self._last_probe_source: dict[SwitchPort, SwitchPort] = {}  # by receiving port
        self._tree_ports: set[SwitchPort] = set()
        # Trunks that a previous controller installed, retained while their peers reconnect.
        self._inherited: dict[SwitchPort, PortRole] = {}
        self._inherited_deadline = self._next_initial_probe_time = self._next_probe_time = 0.0

    def add_switch(
        self, now: float, datapath_id: int, up_ports: Set[int], installed_roles: dict[int, PortRole]
    ) -> None:
        """Add `datapath_id` with `up_ports`. `installed_roles` holds the roles already in its tables."""
        self.set_ports(datapath_id, up_ports)
        for port in up_ports & installed_roles.keys():
            switch_port = (datapath_id, port)
            if installed_roles[port] is not PortRole.EDGE and not self._has_link(switch_port):
                self._inherited[switch_port] = installed_roles[port]
                self._inherited_deadline = now + INHERITED_TRUNK_SECONDS
            self._probing.pop(switch_port, None)
        self._next_probe_time = min(self._next_probe_time, now + INITIAL_PROBE_INTERVAL_SECONDS)

    def remove_switch(self, datapath_id: int) -> None:
        """Remove the ports of `datapath_id`, but keep its links."""
        self._probing = {port: count for port, count in self._probing.items() if port[0] != datapath_id}
        self.ports.pop(datapath_id, None)
        self.has_changed = True

    def set_ports(self, datapath_id: int, up_ports: Set[int]) -> None:
        """Set the `up_ports` of `datapath_id`: probe the new ports, and delete the links of the others."""

        def is_up(switch_port: SwitchPort) -> bool:
            return switch_port[0] != datapath_id or switch_port[1] in up_ports

        new_ports = up_ports - self.ports.get(datapath_id, set())
        self._probing |= {(datapath_id, port): INITIAL_PROBE_COUNT for port in new_ports}
        self._probing = {port: count for port, count in self._probing.items() if is_up(port)}
        self._last_probe_source = {
            port: source for port, source in self._last_probe_source.items() if is_up(port) and is_up(source)
        }
        self._inherited = {port: role for port, role in self._inherited.items() if is_up(port)}
        self.links = {link: missed for link, missed in self.links.items() if all(map(is_up, link))}
        self.ports[datapath_id], self.has_changed = up_ports, True

    def record_probe(self, receiver: SwitchPort, source: SwitchPort) -> bool:
        """Record a probe from `source` at `receiver`. Return whether a reverse probe should be sent."""
        if receiver == source or not all(
            port in self.ports.get(datapath_id, ()) for datapath_id, port in (receiver, source)
        ):
            return False
        link = (min(receiver, source), max(receiver, source))
        self._last_probe_source[receiver] = source
        if link not in self.links:
            if self._last_probe_source.get(source) != receiver:
                return True
            self.links = {other: missed for other, missed in self.links.items() if not set(other) & set(link)}
        self.has_changed |= self.links.get(link, MAX_MISSED_PROBES + 1) > MAX_MISSED_PROBES
        self.links[link] = 0
        return False

    def schedule_probes(self, now: float) -> list[SwitchPort]:
        """Advance the probe timers to `now`, and return the ports on which a probe is due."""
        due_ports = []
        if self._probing and now >= self._next_initial_probe_time:
            self._next_initial_probe_time = now + INITIAL_PROBE_INTERVAL_SECONDS
            self.has_changed |= 0 in self._probing.values()
            self._probing = {port: count - 1 for port, count in self._probing.items() if count}
            due_ports = list(self._probing)
        if now >= self._next_probe_time:
            self._next_probe_time = now + PROBE_INTERVAL_SECONDS
            self.links = {link: missed + 1 for link, missed in self.links.items()}
            self.has_changed |= MAX_MISSED_PROBES + 1 in self.links.values() or bool(self._inherited)
            self._last_probe_source.clear()
            due_ports = [(datapath_id, port) for datapath_id, ports in self.ports.items() for port in ports]
        return due_ports

    def compute_roles(self, now: float) -> dict[int, dict[int, PortRole]]:
        """Update the spanning tree, and return the roles at `now` by datapath id and port."""
        self.has_changed = False
        self._tree_ports |= {port for port, role in self._inherited.items() if role is PortRole.TRUNK}
        self._tree_ports = self._compute_spanning_tree()
        trunk_roles = {
            port: PortRole.TRUNK if port in self._tree_ports else PortRole.BACKUP
            for link in self.links
            for port in link
        }
        if now >= self._inherited_deadline or self._inherited.keys() <= trunk_roles.keys():
            self._inherited = {}
        roles = dict.fromkeys(self._probing, PortRole.PROBING) | trunk_roles | self._inherited
        return {
            datapath_id: {port: roles.get((datapath_id, port), PortRole.EDGE) for port in ports}
            for datapath_id, ports in self.ports.items()
        }

    def _compute_spanning_tree(self) -> set[SwitchPort]:
        """Run Kruskal's algorithm, taking the links already in the tree first and unreliable links last."""

        def get_link_cost(link: Link) -> tuple[bool, bool, Link]:
            is_disconnected = any(datapath_id not in self.ports for datapath_id, _ in link)
            is_unreliable = self.links[link] > MAX_MISSED_PROBES or is_disconnected
            return is_unreliable, not self._tree_ports.issuperset(link), link

        components: dict[int, set[int]] = defaultdict(set)
        tree_ports: set[SwitchPort] = set()
        for link in sorted(self.links, key=get_link_cost):
            (first_id, _), (second_id, _) = link
            if first_id != second_id and second_id not in components[first_id]:
                merged = components[first_id] | components[second_id] | {first_id, second_id}
                components |= dict.fromkeys(merged, merged)
                tree_ports.update(link)
        return tree_ports

    def _has_link(self, switch_port: SwitchPort) -> bool:
        return any(switch_port in link for link in self.links)
