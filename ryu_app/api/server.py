"""Entry point of the API process."""

import asyncio
import logging
import socket
import threading
import time
import uuid
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import uvicorn
from fastapi import HTTPException

from ryu_app.api.parameters import ENGINE_TIMEOUT_SECONDS, FILE_WRITE_RETRY_SECONDS, STATUS_TIMEOUT_SECONDS
from ryu_app.api.routes import build_app
from ryu_app.clock import Clock
from ryu_app.store.directory import StateDirectory
from ryu_app.store.reader import EventReader
from ryu_app.workers.ipc import IpcChannel
from ryu_app.workers.parameters import HEARTBEAT_INTERVAL_SECONDS
from ryu_app.workers.requests import EngineReply, EngineRequest

log = logging.getLogger(__name__)


class EngineClient:
    """Sends requests to the engine process through `channel`, which leads to the controller process."""

    def __init__(self, channel: IpcChannel) -> None:
        self._channel = channel
        self._pending_replies: dict[str, Future[EngineReply]] = {}
        threading.Thread(target=self._dispatch_replies, daemon=True).start()

    def call_command(self, command: str, **arguments: Any) -> Any:
        """Return the result of the `CommandHandler` method `command` with `arguments`.

        Raises HTTPException if the command fails or times out.
        """
        is_status = command == "get_status"
        timeout = STATUS_TIMEOUT_SECONDS if is_status else ENGINE_TIMEOUT_SECONDS
        request = EngineRequest(uuid.uuid4().hex, command, arguments, time.monotonic() + timeout)
        future = self._pending_replies[request.id] = Future()
        try:
            self._channel.send_message(request)
            reply = future.result(timeout)
        except TimeoutError:
            message = (
                f"timed out waiting for the {'controller' if is_status else 'engine'} (timeout={timeout} s)"
            )
            raise HTTPException(HTTPStatus.GATEWAY_TIMEOUT, message) from None
        finally:
            del self._pending_replies[request.id]
        if reply.status != HTTPStatus.OK:
            raise HTTPException(reply.status, reply.value)
        return reply.value

    def _dispatch_replies(self) -> None:
        with suppress(EOFError, ConnectionError):
            while reply := self._channel.receive_message():
                if future := self._pending_replies.get(reply.id):
                    future.set_result(reply)


def run_api_server(
    channel: IpcChannel, directory: StateDirectory, clock: Clock, descriptors: list[int]
) -> None:
    """Serve the API until the process is killed.

    Args:
        channel: The connection to the controller process.
        directory: Contains the database, and receives the token and address files.
        clock: The engine clock, shared with the controller.
        descriptors: The inherited listening sockets.
    """
    listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    urls = ["http://{}:{}".format(*listener.getsockname()) for listener in listeners]
    token = directory.load_or_generate_token()
    app = build_app(EngineClient(channel).call_command, EventReader(directory.path), clock, token)
    threading.Thread(target=_write_api_files_with_retry, args=(directory, token, urls), daemon=True).start()
    config = uvicorn.Config(app, log_config=None, log_level="error", lifespan="off", ws="none")
    asyncio.run(_serve_with_heartbeats(uvicorn.Server(config), listeners, channel))


async def _serve_with_heartbeats(
    server: uvicorn.Server, listeners: list[socket.socket], channel: IpcChannel
) -> None:
    """Run `server`, and send heartbeats from its event loop, so that they stop when the loop is blocked."""
    server_task = asyncio.create_task(server.serve(listeners))
    while not server_task.done():
        channel.send_heartbeat()
        await asyncio.wait([server_task], timeout=HEARTBEAT_INTERVAL_SECONDS)
    await server_task


def _write_api_files_with_retry(directory: StateDirectory, token: str, urls: list[str]) -> None:
    has_logged_error = False
    while True:
        try:
            directory.write_api_files(token, urls)
        except OSError as error:
            if not has_logged_error:
                log.error("commands cannot find the API until %s is writable: %s", directory.path, error)
            has_logged_error = True
            time.sleep(FILE_WRITE_RETRY_SECONDS)
        else:
            log.info("the API is at %s; `ryu-ids dashboard` prints the dashboard's URL", urls[0])
            return
