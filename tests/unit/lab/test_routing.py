import numpy as np

from topologies.network.namespaces import Host
from topologies.replay.host_mapping import ANY_HOST
from topologies.replay.routing import RoutingTable


def test_paths_cross_each_router_between_two_segments():
    locations = [("h1", 0), ("h2", 0), ("h3", 2), ("h4", 3), ("r1", 0), ("r1", 1), ("r2", 1), ("r2", 2)]
    table = RoutingTable(
        [Host(name, None, "", 1, 1, "", 0, segment, name[0] == "r") for name, segment in locations]
    )
    assert table.find_hops(0, 2) == ((4, 5), (6, 7)) and table.find_hops(2, 1) == ((7, 6), (5, 4))
    assert table.find_hops(5, 2) == ((6, 7),)
    assert table.find_hops(0, 1) == table.find_hops(0, 3) == table.find_hops(2, ANY_HOST) == ()
    assert table.match_egress(7, np.array([0, 2, 0]), np.array([2, 0, 1])).tolist() == [True, False, False]
