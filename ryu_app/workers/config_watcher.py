"""Reloading of the configuration files while the controller runs."""

import logging
from collections.abc import Sequence
from pathlib import Path

from detectors.errors import InputError
from ryu_app.config_file import expand_config_paths, has_section
from ryu_app.options import RELOADABLE_OPTIONS, Options, load_options

log = logging.getLogger(__name__)


class ConfigWatcher:
    """Watches `config_paths`, the files and directories from which `options` was loaded, for changes.

    Only `RELOADABLE_OPTIONS` are reloaded. An invalid file, or another change, sets `error_message`.
    """

    def __init__(self, options: Options, config_paths: Sequence[str | Path]) -> None:
        self.options = options
        self.error_message: str | None = None
        self.is_reload_requested = False  # reload at the next check, even if no file has changed
        self._config_paths = [Path(path).expanduser().absolute() for path in config_paths]
        self._last_file_stats = self._loaded_file_stats = self._read_file_stats()

    def reload_if_modified(self) -> bool:
        """Reload the files if they were modified, and return whether `options` changed."""
        file_stats, previous_file_stats = self._read_file_stats(), self._last_file_stats
        self._last_file_stats = file_stats
        # Require equal stats in two consecutive calls, so that a partially written file is not loaded.
        if file_stats != previous_file_stats:
            return False
        if self.is_reload_requested:
            log.info("reloading the configuration")
        elif file_stats == self._loaded_file_stats:
            return False
        self._loaded_file_stats, self.is_reload_requested = file_stats, False
        try:
            new_options = self._load_options()
        except InputError as error:
            self._report_error(f"{error}; the active options are unchanged")
            return False
        old_options, self.error_message = self.options, None
        self.options = old_options.model_copy(
            update={name: getattr(new_options, name) for name in RELOADABLE_OPTIONS}
        )
        if new_options.allow != old_options.allow:
            log.info("the allowlist is now: %s", ", ".join(new_options.allow) or "empty")
        if new_options.mode != old_options.mode:
            log.info("the mode is now: %s", new_options.mode)
        if ignored_names := [name for name, value in new_options if value != getattr(self.options, name)]:
            self._report_error(f"restart the controller to change {', '.join(ignored_names)}")
        return self.options != old_options

    def _load_options(self) -> Options:
        files = expand_config_paths(self._config_paths)
        options = load_options(files)
        # A truncated file or a damaged header must not empty the allowlist, or end alert mode.
        if options != self.options and not has_section(files):
            raise InputError("the configuration has no section [ids]")
        return options

    def _report_error(self, message: str) -> None:
        log.warning("%s", message)
        self.error_message = message

    def _read_file_stats(self) -> list[object]:
        try:
            return [
                (file_stat.st_ino, file_stat.st_ctime_ns, file_stat.st_size)
                for file_stat in map(Path.stat, expand_config_paths(self._config_paths))
            ]
        except OSError as error:
            return [str(error)]
