"""State derived from a stream of events: active blocks, used ids, and times on another clock."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from detectors.events import Block, Event, Release, Renewal


def convert_event_times[E: Event](event: E, convert_time: Callable[[float], float]) -> E:
    """Return a copy of `event` with `convert_time` applied to each of its times."""
    changes: dict[str, Any] = {"at": convert_time(event.at)}
    if isinstance(event, Block):
        changes["until"] = convert_time(event.until)
    elif isinstance(event, Renewal | Release):
        changes["block"] = convert_event_times(event.block, convert_time)
    return replace(event, **changes)


def update_active_blocks(blocks: dict[int, Block], event: object) -> None:
    """Apply `event` to `blocks`, the active blocks by id. Only a block, renewal or release has an effect."""
    match event:
        case (Block() as block) | Renewal(block=block):
            blocks[block.id] = block
        case Release(block=block):
            blocks.pop(block.id, None)


def get_max_id(event: object) -> int:
    """Return the larger of the id and the incident id of `event`, or 0 if it has neither."""
    return max(getattr(event, "id", 0), getattr(event, "incident", 0))
