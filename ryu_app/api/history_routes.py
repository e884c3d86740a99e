"""The routes that read the stored history. They work without the engine process."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import PlainTextResponse

from detectors.events import AttackKind
from ryu_app.api import schemas
from ryu_app.api.parameters import (
    DEFAULT_EVENT_PAGE_SIZE,
    DEFAULT_INCIDENT_PAGE_SIZE,
    MAX_PAGE_SIZE,
    MAX_SEARCH_CHARACTERS,
    SEARCH_TIMEOUT_SECONDS,
)
from ryu_app.clock import Clock
from ryu_app.store.eve import format_eve_line
from ryu_app.store.incident_queries import MAX_ROW_ID, IncidentFilter
from ryu_app.store.reader import EventReader

PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
RowCursor = Annotated[int, Query(ge=0, le=MAX_ROW_ID, description="the last `row` of the previous page")]
PageCursor = Annotated[int, Query(ge=0, le=MAX_ROW_ID, description="`next` of the previous page")]
HostQuery = Annotated[
    str | None, Query(max_length=MAX_SEARCH_CHARACTERS, description="an IP address, a MAC or `SWITCH:PORT`")
]
TextQuery = Annotated[str | None, Query(max_length=MAX_SEARCH_CHARACTERS)]
TimeQuery = Annotated[float | None, Query(allow_inf_nan=False, description="a Unix time")]


def _parse_incident_filter(
    host: HostQuery = None,
    search: TextQuery = None,
    kind: AttackKind | None = None,
    detector: TextQuery = None,
    state: Literal["active", "ended", "no-rule"] | None = None,
    verdict: Literal["attack", "benign"] | None = None,
    since: TimeQuery = None,
    until: TimeQuery = None,
) -> IncidentFilter:
    return IncidentFilter(host, search, kind, detector, state, verdict, since, until)


FilterQuery = Annotated[IncidentFilter, Depends(_parse_incident_filter)]


def build_history_router(reader: EventReader, clock: Clock) -> APIRouter:
    """Return the routes that query `reader`. `clock` gives the end of the time series."""
    router = APIRouter(tags=["past"])

    @router.get("/api/alerts", name="alerts", response_model=schemas.AlertList)
    def list_alerts(
        limit: PageSize = DEFAULT_EVENT_PAGE_SIZE, before: RowCursor = MAX_ROW_ID, ip: str | None = None
    ) -> Any:
        """List alerts, newest first. `ip` filters by the offender's address."""
        return {"alerts": reader.list_events("alert", limit, before, ip)}

    @router.get("/api/questions", name="questions", response_model=schemas.LabelQueryList)
    def list_label_queries(limit: PageSize = DEFAULT_EVENT_PAGE_SIZE, before: RowCursor = MAX_ROW_ID) -> Any:
        """List the flows for which a detector requests a label, newest first."""
        return {"questions": reader.list_events("question", limit, before)}

    @router.get("/api/drift", name="drift", response_model=schemas.DriftList)
    def list_drift_events(limit: PageSize = DEFAULT_EVENT_PAGE_SIZE, before: RowCursor = MAX_ROW_ID) -> Any:
        """List drift events, newest first."""
        return {"drift": reader.list_events("drift", limit, before)}

    @router.get("/api/incidents", name="incidents", response_model=schemas.IncidentList)
    def list_incidents(
        incident_filter: FilterQuery,
        limit: PageSize = DEFAULT_INCIDENT_PAGE_SIZE,
        before: PageCursor = MAX_ROW_ID,
    ) -> Any:
        """List incidents with their alerts and rules, newest first.

        A filtered page can be short or empty: the history is complete only when `next` is null.
        """
        return reader.search_incidents(incident_filter, limit, before, SEARCH_TIMEOUT_SECONDS)

    @router.get("/api/rules", name="rules", response_model=schemas.RuleList)
    def list_rules(
        host: HostQuery = None, limit: PageSize = DEFAULT_EVENT_PAGE_SIZE, before: PageCursor = MAX_ROW_ID
    ) -> Any:
        """List the active and the released rules, newest first, in pages like those of `/api/incidents`."""
        return reader.search_rules(host, limit, before, SEARCH_TIMEOUT_SECONDS)

    @router.get("/api/eve", name="eve_json", response_class=PlainTextResponse)
    def export_eve_json(
        incident_filter: FilterQuery,
        limit: PageSize = DEFAULT_INCIDENT_PAGE_SIZE,
        before: PageCursor = MAX_ROW_ID,
    ) -> Response:
        """Return the incidents of `/api/incidents` as lines of Suricata's EVE JSON, oldest first.

        Unless the page is the last one, the header `X-Next-Before` has the next page's `before`.
        """
        page = list_incidents(incident_filter, limit, before)
        lines = (
            format_eve_line(event)
            for incident in reversed(page["incidents"])
            for event in sorted(incident["alerts"] + incident["decisions"], key=lambda event: event["row"])
        )
        headers = None if page["next"] is None else {"X-Next-Before": str(page["next"])}
        return Response("".join(lines), headers=headers, media_type="application/x-ndjson")

    @router.get("/api/timeline", name="timeline", response_model=schemas.TimeSeries)
    def get_time_series(seconds: Annotated[float, Query(ge=10, le=300_000)] = 300) -> Any:
        """Return the traffic rates and detector scores of the last `seconds`."""
        return reader.read_time_series(clock.to_unix(clock.get_time()), seconds)

    return router
