"""Request and response models, from which FastAPI generates the OpenAPI document."""

import json
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model

from detectors import events
from detectors.incidents import IncidentState, describe_rule, get_host_name
from detectors.rules import RuleScope
from ryu_app.api.parameters import DEFAULT_MANUAL_BLOCK_SECONDS, MAX_MANUAL_BLOCK_SECONDS
from ryu_app.store.incident_queries import MAX_ROW_ID
from ryu_app.workers.requests import ActiveBlock, CommandResult, Verdict

Identifier = Annotated[int, Field(ge=0, le=MAX_ROW_ID)]
Selector = Annotated[
    str, Field(min_length=1, max_length=64, description="an IP address, a MAC, `SWITCH:PORT` or a block's id")
]


class RequestModel(BaseModel):
    """Base class of request bodies. Unknown fields are rejected."""

    model_config = ConfigDict(extra="forbid")


class BlockRequest(RequestModel):
    """Block the host or switch port `who` for `seconds`."""

    who: Selector
    seconds: float = Field(default=DEFAULT_MANUAL_BLOCK_SECONDS, ge=1, le=MAX_MANUAL_BLOCK_SECONDS)


class UnblockRequest(RequestModel):
    """Release the blocks that match `who`, or `all` blocks."""

    who: Selector | None = None
    all: bool = False


class FeedbackRequest(RequestModel):
    """Label the event `id` with `verdict`."""

    id: Identifier = Field(description="of an alert, a question or a block")
    verdict: Literal["attack", "benign"]


class RollbackRequest(RequestModel):
    """Activate an earlier `version` of `detector`."""

    version: Identifier | None = None
    detector: str | None = None


class IdRequest(RequestModel):
    """Act on the verdict or block `id`."""

    id: Identifier


class UndoUpdateRequest(RequestModel):
    """Undo the model update that created `version`."""

    version: Identifier


@dataclass(frozen=True, slots=True, kw_only=True)
class DescribedBlock(ActiveBlock):
    """An active block, its offender (`host`), and the `scope`, `service` and `description` of its rule."""

    host: str
    scope: RuleScope
    service: str | None
    description: str

    @classmethod
    def from_block(cls, block: ActiveBlock) -> Self:
        """Return `block` with the derived fields."""
        return cls(
            **{field.name: getattr(block, field.name) for field in fields(ActiveBlock)},
            host=get_host_name(block),
            scope=block.rule.scope,
            service=block.rule.service,
            description=describe_rule(block),
        )


class RuleRecord(BaseModel):
    """The rule of the block `id`, and how it ended. `released_at` is null while it is active."""

    id: int
    incident: int
    host: str
    at: float
    until: float
    action: Literal["drop", "limit"]
    scope: RuleScope
    dst: str | None
    service: str | None
    description: str
    enforced: bool
    detector: str
    reason: str
    released_at: float | None
    release_reason: str | None


class TimeSeries(BaseModel):
    """The maximum of each series per time bucket, up to the Unix time `now`."""

    now: float
    width: int = Field(description="seconds per bucket")
    series: dict[str, list[tuple[int, float]]] = Field(description="each bucket's start time and maximum")


def _build_event_model(schema_name: str, event_class: type, **extra_fields: Any) -> Any:
    """Return the model of an `event_class` event as `EventReader.list_events` returns it."""
    event_fields: dict[str, Any] = {
        field.name: field.type for field in fields(event_class) if field.name != "features"
    }
    return create_model(
        schema_name, __doc__=event_class.__doc__, row=int, type=str, **event_fields, **extra_fields
    )


def _build_list_model(
    schema_name: str, scalar_fields: dict[str, Any] | None = None, **item_types: Any
) -> Any:
    """Return a model with a list field for each of `item_types`. Unlike a bare list, it can gain fields."""
    list_fields: dict[str, Any] = {name: list[item] for name, item in item_types.items()}  # type: ignore[valid-type]
    return create_model(schema_name, **(scalar_fields or {}) | list_fields)


_FeedbackLabel = Literal["attack", "benign"] | None
_StoredAlert = _build_event_model("StoredAlert", events.Alert, feedback=_FeedbackLabel)
_StoredLabelQuery = _build_event_model("StoredQuestion", events.LabelQuery, feedback=_FeedbackLabel)
_StoredDecision = (
    _build_event_model("StoredBlock", events.Block)
    | _build_event_model("StoredRelease", events.Release)
    | _build_event_model("StoredRenewal", events.Renewal)
    | _build_event_model("StoredWithheld", events.BlockRejected)
)
_INCIDENT_SUMMARY_FIELDS = {
    "id": int,
    "host": (str, Field(description="the offender's IP address, else its MAC, else `SWITCH:PORT`")),
    "title": (str, Field(description="the kind of attack and its target")),
    "kind": events.AttackKind | None,
    "state": IncidentState,
    "at": float,
    "reason": str,
    "detectors": list[str],
    "verdict": _FeedbackLabel,
    "rules_left_out": (int, Field(description="older rules, which `/api/rules` lists")),
}
_Incident = _build_list_model(
    "Incident", _INCIDENT_SUMMARY_FIELDS, alerts=_StoredAlert, decisions=_StoredDecision, rules=RuleRecord
)
_CURSOR_FIELD = {"next": (int | None, Field(description="`before` of the next page; null at the end"))}

AlertList = _build_list_model("Alerts", alerts=_StoredAlert)
LabelQueryList = _build_list_model("Questions", questions=_StoredLabelQuery)
DriftList = _build_list_model("Drifts", drift=_build_event_model("StoredDrift", events.Drift))
IncidentList = _build_list_model("Incidents", _CURSOR_FIELD, incidents=_Incident)
RuleList = _build_list_model("Rules", _CURSOR_FIELD, rules=RuleRecord)
VerdictList = _build_list_model("Verdicts", verdicts=Verdict)
BlockList = _build_list_model("Blocks", blocks=DescribedBlock)
ModelList = _build_list_model("Models", models=dict[str, Any])

# Generated clients depend on the schema names in /openapi.json, so they do not follow the class names.
PUBLIC_SCHEMA_NAMES: frozendict[type, str] = frozendict(
    {
        DescribedBlock: "BlockInForce",
        BlockRequest: "BlockOrder",
        CommandResult: "Changes",
        FeedbackRequest: "FeedbackOrder",
        RollbackRequest: "RollbackOrder",
        TimeSeries: "Peaks",
        UnblockRequest: "UnblockOrder",
    }
)


def apply_public_schema_names(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the OpenAPI `document` with `PUBLIC_SCHEMA_NAMES` in keys, titles and references."""
    text = json.dumps(document)
    for model_class, public_name in PUBLIC_SCHEMA_NAMES.items():
        for template in ('"{}"', '"#/components/schemas/{}"'):
            text = text.replace(template.format(model_class.__name__), template.format(public_name))
    return json.loads(text)
