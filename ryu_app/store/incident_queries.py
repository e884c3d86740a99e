"""The queries of `EventReader` for incidents and rules. The results are the JSON objects of the API."""

import json
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from detectors.errors import InputError
from detectors.events import AttackKind
from detectors.incidents import RuleHistory, describe_rule, get_host_name, group_incidents
from detectors.selector import HostSelector
from ryu_app.store.parameters import MAX_EVENTS_PER_INCIDENT, MAX_INDEXED_HOST_EVENTS
from ryu_app.store.serialization import deserialize_event

type JsonObject = dict[str, Any]
type Condition = tuple[str, tuple[Any, ...]]  # an SQL expression on table `events`, and its parameters

MAX_ROW_ID = 2**63 - 1  # SQLite's largest integer
_FEEDBACK_LABELS = frozendict({None: None, 0: "benign", 1: "attack"})  # by column `is_attack`
_SEARCHED_FIELDS = "json_extract(body, '$.ip', '$.mac', '$.target', '$.service', '$.detector', '$.reason')"
# `key` is the id of the incident, so SQLite evaluates these once, and not for each of its events.
_IS_ACTIVE = "key IN (SELECT json_extract(body, '$.incident') FROM blocks)"
_HAS_RULE = "EXISTS (SELECT 1 FROM events AS other WHERE incident = key AND type = 'block')"
_STATE_CONDITIONS = frozendict(
    {"active": _IS_ACTIVE, "ended": f"NOT {_IS_ACTIVE} AND {_HAS_RULE}", "no-rule": f"NOT {_HAS_RULE}"}
)


@dataclass(frozen=True)
class IncidentFilter:
    """Selects the incidents that have an event which satisfies every field that is not None.

    Args:
        host: The offender's IP address, MAC or `SWITCH:PORT`.
        search: Words that must each occur in an address, the service, kind, detector or reason.
        kind: The kind of attack.
        detector: The name of a detector, or "operator".
        state: Whether a rule is active, all rules have ended, or there never was one.
        verdict: The operator's label.
        since: The earliest Unix time.
        until: The latest Unix time.
    """

    host: str | None = None
    search: str | None = None
    kind: AttackKind | None = None
    detector: str | None = None
    state: Literal["active", "ended", "no-rule"] | None = None
    verdict: Literal["attack", "benign"] | None = None
    since: float | None = None
    until: float | None = None

    def iter_conditions(self) -> Iterator[Condition]:
        """Yield the SQL conditions. Raises InputError if `host` is invalid."""
        if self.host:
            yield _build_host_condition(self.host)
        if self.state:
            yield _STATE_CONDITIONS[self.state], ()
        comparisons = (
            ("at >= ?", self.since),
            ("at <= ?", self.until),
            ("id IN (SELECT id FROM feedback WHERE is_attack = (? = 'attack'))", self.verdict),
            ("json_extract(body, '$.kind') = ?", self.kind),
            ("json_extract(body, '$.detector') = ?", self.detector),
        )
        yield from ((expression, (value,)) for expression, value in comparisons if value is not None)
        for word in (self.search or "").lower().split():
            kinds = [kind.value for kind in AttackKind if word in kind.description.lower()]
            # The first `instr` rejects most rows without parsing their JSON.
            expression = f"instr(lower(body), ?) AND instr(lower({_SEARCHED_FIELDS}), ?)"
            if kinds:
                expression += f" OR json_extract(body, '$.kind') IN ({', '.join('?' * len(kinds))})"
            yield f"({expression})", (word, word, *kinds)


def _build_host_condition(host: str) -> Condition:
    selector = HostSelector([host])
    for mac in selector.macs:
        return "instr(body, ?)", (f'"mac":"{mac}"',)
    for switch, port in selector.switch_ports:  # as text, because a datapath id can exceed SQLite's integers
        return "instr(body, ?)", (f'"switch":{switch},"port":{port},',)
    if selector.networks[0].num_addresses > 1:
        raise InputError(f"{host} is a network; expected one IP address, MAC or SWITCH:PORT")
    return "ip = ?", (str(selector.networks[0][0]),)


def search_keys(
    connection: sqlite3.Connection,
    key_column: Literal["incident", "row"],
    conditions: list[Condition],
    limit: int,
    before_key: int,
    timeout: float,
) -> tuple[list[int], int | None]:
    """Find the `limit` highest `key_column` values below `before_key` among events that meet `conditions`.

    The rows are those of blocks. After `timeout` seconds the search stops at the next key, so its duration
    does not grow with the stored history.

    Returns:
        The keys in descending order, and the `before_key` that continues the search, or None at the end.
    """
    deadline = time.monotonic() + timeout
    index, candidate_clause = ("incident", "") if key_column == "incident" else ("type", "AND type = 'block'")
    values = [value for _, parameters in conditions for value in parameters]
    for expression, parameters in conditions:
        if expression == "ip = ?" and _is_rare_address(connection, *parameters):
            index, candidate_clause = "ip", f"{candidate_clause} AND ip = ?"
            values += parameters
    index_clause = "INDEXED BY events_by_incident" if key_column == "incident" else "NOT INDEXED"
    where_clause = "".join(f" AND {expression}" for expression, _ in conditions)
    match_query = f"SELECT 1 FROM events {index_clause} WHERE {key_column} = key{where_clause}"
    # Without a LIMIT, SQLite may ignore the order of a subquery.
    query = f"""SELECT key, EXISTS ({match_query})
                FROM (SELECT DISTINCT {key_column} AS key FROM events INDEXED BY events_by_{index}
                      WHERE true {candidate_clause} AND {key_column} < ? ORDER BY key DESC LIMIT -1)"""
    keys: list[int] = []
    for key, is_match in connection.execute(query, (*values, before_key)):
        if is_match:
            if len(keys) == limit:
                return keys, keys[-1]
            keys.append(key)
        if time.monotonic() > deadline:
            return keys, key
    return keys, None


def _is_rare_address(connection: sqlite3.Connection, ip: str) -> bool:
    query = "SELECT 1 FROM events WHERE ip = ? LIMIT 1 OFFSET ?"
    return not connection.execute(query, (ip, MAX_INDEXED_HOST_EVENTS)).fetchone()


def query_events(
    connection: sqlite3.Connection,
    event_type: str,
    column: Literal["type", "id", "incident", "ip"],
    value: object,
    limit: int = 1,
    before_row: int = MAX_ROW_ID,
) -> list[JsonObject]:
    """Return the `limit` newest events of `event_type` before `before_row` whose `column` equals `value`."""
    query = f"""SELECT row, body, is_attack
                FROM events INDEXED BY events_by_{column} LEFT JOIN feedback USING (id)
                WHERE events.{column} = ? AND type = ? AND row < ? ORDER BY row DESC LIMIT ?"""
    events = []
    for row_id, body, is_attack in connection.execute(query, (value, event_type, before_row, limit)):
        events.append({"row": row_id, "type": event_type, **json.loads(body)})
        if event_type in ("alert", "question"):
            events[-1]["feedback"] = _FEEDBACK_LABELS[is_attack]
    return events


def query_incident(connection: sqlite3.Connection, incident_id: int) -> JsonObject:
    """Return the incident `incident_id` with its newest `MAX_EVENTS_PER_INCIDENT` alerts and rules."""
    alerts, blocks, rejections = (
        query_events(connection, event_type, "incident", incident_id, MAX_EVENTS_PER_INCIDENT)
        for event_type in ("alert", "block", "withheld")
    )
    block_ids = {block["id"] for block in blocks}
    for event_type in ("renewal", "release"):  # retention may have deleted their block event
        events = query_events(connection, event_type, "incident", incident_id)
        block_ids.update(event["block"]["id"] for event in events)
    updates = [event for block_id in block_ids for event in _query_block_updates(connection, block_id)]
    decisions = sorted(blocks + updates + rejections, key=lambda event: event["row"], reverse=True)
    (incident,) = group_incidents(map(to_event, reversed(alerts + decisions)))
    (block_count,) = connection.execute(
        "SELECT count(*) FROM events WHERE incident = ? AND type = 'block'", (incident_id,)
    ).fetchone()
    return {
        "id": incident_id,
        "host": incident.host,
        "title": incident.describe_attack(),
        "kind": incident.kind,
        "state": incident.state,
        "at": incident.started_at,
        "reason": incident.reason,
        "detectors": incident.detectors,
        "verdict": next((alert["feedback"] for alert in alerts if alert["feedback"]), None),
        "alerts": alerts,
        "decisions": decisions,
        "rules": [_serialize_rule(rule) for rule in reversed(incident.rules)],
        "rules_left_out": block_count - len(blocks),
    }


def query_rule(connection: sqlite3.Connection, row_id: int) -> JsonObject:
    """Return the rule of the block event in the row `row_id`, and how it ended."""
    (body,) = connection.execute("SELECT body FROM events WHERE row = ?", (row_id,)).fetchone()
    block = deserialize_event("block", body)
    (incident,) = group_incidents([block, *map(to_event, _query_block_updates(connection, block.id))])
    return _serialize_rule(incident.rules[0])


def to_event(stored_event: JsonObject) -> Any:
    """Convert `stored_event`, a result of `query_events`, to its event class."""
    return deserialize_event(stored_event["type"], json.dumps(stored_event))


def _query_block_updates(connection: sqlite3.Connection, block_id: int) -> list[JsonObject]:
    event_types = ("renewal", "release")
    return [event for name in event_types for event in query_events(connection, name, "id", block_id)]


def _serialize_rule(history: RuleHistory) -> JsonObject:
    block, release = history.block, history.release
    return {
        **{name: getattr(block, name) for name in ("id", "incident", "at", "until", "enforced", "detector")},
        **{name: getattr(block.rule, name) for name in ("action", "scope", "dst", "service")},
        "host": get_host_name(block),
        "description": describe_rule(block),
        "reason": block.reason,
        "released_at": release and release.at,
        "release_reason": release and release.reason,
    }
