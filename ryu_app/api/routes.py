"""The routes of the REST API. Current state comes from the engine process, and history from the database.

Each route has an explicit `name`, because FastAPI derives the public OpenAPI operation id from it.
"""

from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

import detectors
from detectors.errors import InputError
from ryu_app.api import metrics, schemas
from ryu_app.api.auth import AuthMiddleware
from ryu_app.api.history_routes import HostQuery, build_history_router
from ryu_app.api.parameters import MAX_CONCURRENT_STATUS_REQUESTS
from ryu_app.clock import Clock
from ryu_app.store.directory import compute_identity_proof
from ryu_app.store.reader import DatabaseReadError, EventReader
from ryu_app.workers.requests import CommandResult, Status, Topology

DASHBOARD_DIRECTORY = Path(__file__).with_name("dashboard")
# By URL prefix. The dashboard shares its theme and its charts with the reports.
STATIC_DIRECTORIES = frozendict(
    {"/shared/": Path(detectors.__file__).with_name("report") / "static", "/": DASHBOARD_DIRECTORY}
)
IDENTITY_PATH = "/api/identity"

EngineCall = Callable[..., Any]  # takes the name of a `CommandHandler` method and its keyword arguments


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return schemas.apply_public_schema_names(super().openapi())


def build_app(call_engine: EngineCall, reader: EventReader, clock: Clock, token: str) -> FastAPI:
    """Return the ASGI application of the API and the dashboard.

    Args:
        call_engine: Executes a command in the engine process.
        reader: Queries the stored history.
        clock: The engine clock, which gives the end of the time series.
        token: The bearer token that clients must send.
    """
    # FastAPI's documentation pages are disabled, because they load their scripts from a CDN.
    app = _Application(title="ryu-ids", version=version("ryu-ids"), docs_url=None, redoc_url=None)
    app.middleware("http")(AuthMiddleware(token, {"/", IDENTITY_PATH, *list_static_paths()}))
    query_check = Depends(_build_query_check(app))
    for router in (
        _build_state_router(call_engine),
        _build_command_router(call_engine, reader),
        build_history_router(reader, clock),
    ):
        # HTTPBearer only declares the token in the OpenAPI document.
        app.include_router(router, dependencies=[Depends(HTTPBearer()), query_check])

    @app.get(IDENTITY_PATH, name="identity", tags=["present"], dependencies=[query_check])
    async def prove_identity(
        request: Request, nonce: Annotated[str, Query(max_length=128)]
    ) -> dict[str, str]:
        """Prove that this server has the token, so that a client need not send it to an unknown listener."""
        return {"proof": compute_identity_proof(token, nonce, request.scope["server"][1])}

    for prefix, directory in STATIC_DIRECTORIES.items():
        app.mount(prefix, StaticFiles(directory=directory, html=True))

    @app.exception_handler(InputError)
    def handle_input_error(request: Request, error: InputError) -> Response:
        is_database_error = isinstance(error, DatabaseReadError)
        status = HTTPStatus.SERVICE_UNAVAILABLE if is_database_error else HTTPStatus.BAD_REQUEST
        return JSONResponse({"detail": str(error)}, status)

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        messages = (f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
        return JSONResponse({"detail": "; ".join(messages)}, HTTPStatus.UNPROCESSABLE_ENTITY)

    return app


def list_static_paths() -> list[str]:
    """Return the URL path of each of the dashboard's files. They need no token."""
    return [
        f"{prefix}{file.relative_to(directory)}"
        for prefix, directory in STATIC_DIRECTORIES.items()
        for file in directory.rglob("*")
        if file.is_file()
    ]


def _build_query_check(app: FastAPI) -> Callable[[Request], Any]:
    """Return a dependency that rejects a query parameter which is repeated, or unknown to its route."""

    @cache
    def list_parameter_names(path: str, method: str) -> list[str]:
        operation = app.openapi()["paths"][path][method]
        return [parameter["name"] for parameter in operation.get("parameters", ())]

    async def check_query_parameters(request: Request) -> None:
        for name in request.query_params:
            expected_names = list_parameter_names(request.scope["path"], request.method.lower())
            if name not in expected_names:
                message = f"unknown query parameter {name!r}; expected {', '.join(expected_names) or 'none'}"
                raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, message)
            if len(request.query_params.getlist(name)) > 1:
                raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"query parameter {name!r} is repeated")

    return check_query_parameters


def _build_state_router(call_engine: EngineCall) -> APIRouter:
    router = APIRouter(tags=["present"])
    # Requests that wait for a frozen engine can occupy all of the default worker threads.
    status_threads = CapacityLimiter(MAX_CONCURRENT_STATUS_REQUESTS)

    @router.get("/api/status", name="status")
    async def get_status() -> Status:
        """Return readiness, counters, child processes and faults. This does not wait for the engine."""
        return await to_thread.run_sync(call_engine, "get_status", limiter=status_threads)

    @router.get("/api/topology", name="topology")
    def get_topology() -> Topology:
        """Return the switches, links and hosts."""
        return call_engine("get_topology")

    @router.get("/api/blocks", name="blocks", response_model=schemas.BlockList)
    def list_blocks() -> Any:
        """List the active blocks. In alert mode, this includes blocks that are not enforced."""
        return {"blocks": [schemas.DescribedBlock.from_block(block) for block in call_engine("list_blocks")]}

    @router.get("/api/baseline", name="baseline")
    def get_baseline(host: HostQuery = None) -> dict[str, Any]:
        """Return the learned hosts, routers, services and usual rates of the site, or those of `host`."""
        return call_engine("get_baseline", host=host)

    @router.get("/api/verdicts", name="verdicts", response_model=schemas.VerdictList)
    def list_verdicts() -> Any:
        """List the operator's verdicts, newest first. `reach` describes the traffic that one suppresses."""
        return {"verdicts": call_engine("list_verdicts")}

    @router.get("/api/models", name="models", response_model=schemas.ModelList)
    def list_models() -> Any:
        """List the retained model versions, newest first."""
        return {"models": call_engine("list_models")}

    @router.get("/metrics", name="prometheus", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Return the status in the Prometheus text format."""
        return Response(metrics.render_metrics(await get_status()), media_type=metrics.CONTENT_TYPE)

    return router


def _build_command_router(call_engine: EngineCall, reader: EventReader) -> APIRouter:
    unsaved_response = {"description": "The command took effect but was not saved; a restart would undo it"}
    router = APIRouter(tags=["commands"], responses={HTTPStatus.INSUFFICIENT_STORAGE.value: unsaved_response})

    @router.post("/api/blocks", name="block")
    def block_host(body: schemas.BlockRequest) -> CommandResult:
        """Block the host or switch port `who` for `seconds`."""
        return call_engine("block_host", selector=body.who, seconds=body.seconds)

    @router.post("/api/unblock", name="unblock")
    def unblock_host(body: schemas.UnblockRequest) -> CommandResult:
        """Release the blocks that match `who`, or `all` blocks."""
        if body.all == (body.who is not None):
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, "give either `who` or `all`")
        return call_engine("unblock_host", selector=body.who)

    @router.post("/api/blocks/restore", name="restore_block")
    def restore_block(body: schemas.IdRequest) -> CommandResult:
        """Undo the release of the block `id`: install its rule again, until its original end."""
        if not (block := reader.find_released_block(body.id)):
            raise InputError(f"there is no released block {body.id}")
        return call_engine("restore_block", block=block)

    @router.post("/api/verdicts/withdraw", name="withdraw_verdict")
    def withdraw_verdict(body: schemas.IdRequest) -> CommandResult:
        """Delete the verdict on the event `id`, with its suppression and its training label."""
        return call_engine("withdraw_feedback", subject_id=body.id)

    @router.post("/api/models/undo", name="undo_update", response_model=schemas.ModelList)
    def undo_model_update(body: schemas.UndoUpdateRequest) -> Any:
        """Activate the version that preceded `version`."""
        return {"models": call_engine("undo_model_update", version_number=body.version)}

    @router.post("/api/feedback", name="feedback")
    def submit_feedback(body: schemas.FeedbackRequest) -> CommandResult:
        """Label the event `id` with `verdict`, for training. Labelling an alert benign releases its block."""
        return call_engine("apply_feedback", subject_id=body.id, is_attack=body.verdict == "attack")

    @router.post("/api/models/rollback", name="rollback", response_model=schemas.ModelList)
    def roll_back_model(body: schemas.RollbackRequest) -> Any:
        """Activate an earlier `version` of `detector`. By default, undo the latest active update."""
        versions = call_engine("roll_back_model", version_number=body.version, detector_name=body.detector)
        return {"models": versions}

    return router
