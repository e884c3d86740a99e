"""Entry point and message loop of the engine process."""

import signal
import threading
from contextlib import suppress

from ryu_app.clock import Clock
from ryu_app.messages import BlockInstalled, Poll, SwitchFault, TopologyUpdate
from ryu_app.options import Options
from ryu_app.store.directory import StateDirectory
from ryu_app.workers.commands import CommandHandler
from ryu_app.workers.engine_service import EngineService
from ryu_app.workers.ipc import IpcChannel
from ryu_app.workers.parameters import IDLE_TIMEOUT_SECONDS
from ryu_app.workers.requests import EngineInitialState, EngineRequest, OptionsUpdate


def run_engine(
    channel: IpcChannel,
    options: Options,
    directory: StateDirectory,
    clock: Clock,
    initial_state: EngineInitialState,
) -> None:
    """Score polls and execute operator commands until the controller closes the channel.

    Args:
        channel: The connection to the controller process.
        options: The controller's configuration.
        directory: Where the state is saved.
        clock: The engine clock, shared with the controller.
        initial_state: The controller's copy of the state, which takes precedence over the database.
    """
    service = EngineService(channel, options, directory, clock)
    command_handler = CommandHandler(service)
    service.restore_state(initial_state)
    stop_event = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())  # a service manager signals every process
    with suppress(EOFError):
        while not stop_event.is_set():
            match channel.receive_message(timeout=IDLE_TIMEOUT_SECONDS):
                case Poll() as poll:
                    service.process_poll(poll)
                    service.send_report()
                case TopologyUpdate() as topology:
                    service.update_topology(topology)
                case BlockInstalled(block_id):
                    service.confirm_block(block_id)
                case SwitchFault() as fault:
                    service.installed_block_ids.discard(fault.block_id)
                case OptionsUpdate() as update:
                    service.update_options(update)
                case EngineRequest() as request:
                    reply = command_handler.handle_request(request)
                    service.send_report()  # so that the caller's next status includes the command's effects
                    channel.send_message(reply)
            service.run_maintenance()
    service.close()
