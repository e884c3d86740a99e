"""The routers between two hosts of a lab."""

from collections import deque
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from detectors.flows.records import Records
from topologies.network.namespaces import Host
from topologies.replay.host_mapping import ANY_HOST

type Hop = tuple[int, int]  # the indices of one router's ingress and egress interfaces


class RoutingTable:
    """The shortest paths between the segments of `interfaces`, which methods identify by index."""

    def __init__(self, interfaces: Sequence[Host]) -> None:
        self._segments = [host.segment for host in interfaces]
        router_indices = [index for index, host in enumerate(interfaces) if host.is_router]
        hops = [
            (ingress, egress)
            for ingress, egress in permutations(router_indices, 2)
            if interfaces[ingress].name == interfaces[egress].name
        ]
        self._paths: dict[tuple[int, int], tuple[Hop, ...]] = {
            (segment, segment): () for segment in self._segments
        }
        queue = deque(self._paths)
        while queue:
            source, last = queue.popleft()
            for ingress, egress in hops:
                key = source, self._segments[egress]
                if self._segments[ingress] == last and key not in self._paths:
                    self._paths[key] = *self._paths[source, last], (ingress, egress)
                    queue.append(key)

    def find_hops(self, sender_index: int, receiver_index: int) -> tuple[Hop, ...]:
        """Return the hops from `sender_index` to `receiver_index`; none for a broadcast or without a path."""
        if receiver_index == ANY_HOST:
            return ()
        return self._paths.get((self._segments[sender_index], self._segments[receiver_index]), ())

    def match_egress(self, egress_index: int, sender_indices: Records, receiver_indices: Records) -> Records:
        """Return which pairs of `sender_indices` and `receiver_indices` are routed out of `egress_index`."""
        pairs = zip(sender_indices.tolist(), receiver_indices.tolist(), strict=True)
        return np.array(
            [any(egress == egress_index for _, egress in self.find_hops(*pair)) for pair in pairs], bool
        )
