"""Conversion between events and database rows.

`detectors.events` defines the stored type names (`EVENT_TYPES`) and the stored field names (`to_dict`).
"""

import json
import zlib
from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from detectors.events import EVENT_TYPES, Event, get_event_type, to_dict
from detectors.rules import Rule

_FEATURE_DTYPE = "<f4"
_FEATURE_COUNT_KEY = "width"  # in the JSON body: the number of columns of the `features` blob


def to_json(value: object) -> str:
    """Return `value`, which may contain NumPy scalars and arrays, as compact JSON."""
    return json.dumps(value, separators=(",", ":"), default=lambda numpy_value: numpy_value.tolist())


def serialize_event(event: Event) -> tuple[Any, ...]:
    """Return `event` as the columns of table `events`, except `row`."""
    body = to_dict(event)
    features = np.array(body.pop("features", ()), _FEATURE_DTYPE)
    if features.size:
        body[_FEATURE_COUNT_KEY] = features.shape[1]
    subject = body.get("block", body)
    indexed_values = (subject.get("id"), subject.get("incident"), subject.get("ip"))
    return (event.at, get_event_type(event), *indexed_values, to_json(body), features.tobytes() or None)


def deserialize_event(event_type: str, body: str, features: bytes | None = None) -> Any:
    """Return the event of `event_type` from its JSON `body` and its `features` blob.

    Raises ValueError if the row is corrupt.
    """
    fields = json.loads(body)
    X = np.frombuffer(features or b"", _FEATURE_DTYPE).reshape(-1, fields.get(_FEATURE_COUNT_KEY, 1))
    return _get_type_adapter(EVENT_TYPES[event_type]).validate_python(fields | {"features": X.tolist()})


def parse_rule(stored_rule: dict[str, Any]) -> Rule:
    """Return the rule whose fields, as the database and the API give them, are `stored_rule`."""
    return _get_type_adapter(Rule).validate_python(stored_rule)


def add_checksum(body: str) -> tuple[str, int]:
    """Return `body` and its CRC-32."""
    return body, zlib.crc32(body.encode())


def verify_checksum(body: str, checksum: int) -> str:
    """Return `body`, or raise ValueError if its CRC-32 differs from `checksum`."""
    if add_checksum(body) != (body, checksum):
        raise ValueError(f"a row does not match its checksum {checksum}")
    return body


@cache
def _get_type_adapter(dataclass_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(dataclass_type)
