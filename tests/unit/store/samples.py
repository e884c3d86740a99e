"""Factories of events for the tests of the store, the workers and the API."""

import time

from detectors.events import Alert, AttackKind, Block, LabelQuery
from detectors.rules import Rule

MAC = "00:00:00:00:00:01"
FEATURES = ((0.5, 2.0, 0.0), (1.0, 0.25, 7.0))


def make_alert(alert_id, incident=1, *, timestamp=None, ip="10.0.0.1", reason="failed ports: 9"):
    """Return a port scan alert against `ip`, by default at the current time."""
    return Alert(
        id=alert_id,
        incident=incident,
        at=timestamp or round(time.time()),
        switch=1,
        port=1,
        mac=MAC,
        ip=ip,
        target="10.0.0.2",
        service="tcp/80",
        detector="hybrid",
        kind=AttackKind.PORT_SCAN,
        evidence=7.5,
        reason=reason,
        features=FEATURES,
    )


def make_block(block_id, incident=1, *, ip="10.0.0.1"):
    """Return a drop block of `ip` that starts now and lasts 60 s."""
    now = round(time.time())
    return Block(block_id, incident, now, now + 60, Rule("drop", 1, 1, MAC), MAC, ip, "hybrid", "port scan")


def make_label_query(query_id):
    """Return a label query with the id `query_id`."""
    return LabelQuery(query_id, round(time.time()), "netsight", "10.0.0.3", "10.0.0.2", "udp/53", FEATURES)
