"""The engine's outputs besides the database: the EVE log, the recording and the notifications."""

import logging
from pathlib import Path

from detectors.errors import InputError
from detectors.events import Event, get_event_type, to_dict
from detectors.flows.records import Records
from ryu_app.options import Options
from ryu_app.store import eve
from ryu_app.store.database import describe_storage_error
from ryu_app.store.directory import StateDirectory
from ryu_app.workers.notifications.notifier import Notifier
lazy from detectors.traces.recorder import Recorder  # imports polars

log = logging.getLogger(__name__)


class EventOutputs:
    """The outputs that `options` configures, by default in `directory`. A failure never stops the engine."""

    def __init__(self, options: Options, directory: StateDirectory) -> None:
        self.notifier = Notifier(options)
        self._file_errors: dict[Path, str] = {}
        self._eve_file = options.eve_file or directory.eve_file
        if options.eve_file:
            self._append_eve_lines("")  # reports an unusable path before the first event is lost
        self._recorder = self._open_recorder(options.record_dir) if options.record_dir else None

    def write_events(self, events: list[Event]) -> None:
        """Log and send `events`, whose times are Unix times."""
        event_dicts = ({"type": get_event_type(event), **to_dict(event)} for event in events)
        if lines := "".join(map(eve.format_eve_line, event_dicts)):
            self._append_eve_lines(lines)
        self.notifier.send_events(events)

    def record_poll(self, now: float, entries: Records) -> None:
        """Record the `entries` of the poll at `now`, if a recording is configured."""
        if self._recorder:
            self._recorder.record_poll(now, entries)

    def flush_recording(self) -> None:
        """Write the buffered polls of the recording."""
        if self._recorder:
            self._recorder.flush()

    def report_file_error(self, path: Path, message: str) -> None:
        """Log `message` about `path` once, and list it in the faults."""
        if message != self._file_errors.get(path):
            log.error("%s", message)
        self._file_errors[path] = message

    def list_faults(self) -> list[str]:
        """Return the current errors of the files, the recording and the notification targets."""
        recorder_error = self._recorder.write_error if self._recorder else None
        return [*self._file_errors.values(), *filter(None, [recorder_error]), *self.notifier.list_faults()]

    def _append_eve_lines(self, lines: str) -> None:
        path = self._eve_file
        try:
            eve.append_lines(path, lines)
            self._file_errors.pop(path, None)
        except OSError as error:
            self.report_file_error(path, f"cannot write {path}: {describe_storage_error(error, path)}")

    def _open_recorder(self, output_directory: Path) -> Recorder | None:
        try:
            return Recorder(output_directory)
        except InputError as error:
            self.report_file_error(output_directory, f"{error}; polls are not recorded")
            return None
