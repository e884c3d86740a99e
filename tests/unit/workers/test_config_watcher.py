"""Reloading of the configuration file."""

import pytest

from ryu_app.options import load_options
from ryu_app.workers.config_watcher import ConfigWatcher


@pytest.fixture
def config_file(tmp_path):
    """A configuration file with one allowlist entry."""
    (tmp_path / "ids.conf").write_text("[ids]\nallow = 10.0.0.1\n")
    return tmp_path / "ids.conf"


@pytest.fixture
def watcher(config_file):
    """A watcher of `config_file`."""
    return ConfigWatcher(load_options([config_file]), [config_file])


def test_allowlist_is_reloaded_once_file_is_stable(config_file, watcher):
    config_file.write_text("")
    assert not watcher.reload_if_modified()
    config_file.write_text("[ids]\nallow = 10.0.0.1, 10.0.1.0/24\n")
    assert [watcher.reload_if_modified() for _ in range(3)] == [False, True, False]
    assert (watcher.options.allow, watcher.error_message) == (("10.0.0.1", "10.0.1.0/24"), None)


@pytest.mark.parametrize(
    ("config_text", "expected_error"),
    [
        ("[ids]\nalow = 10.0.0.2", "did you mean allow"),
        ("[ids]\nallow = 10.0.0.256", "10.0.0.256"),
        ("allow = 10.0.0.2", "cannot read"),
        (None, "cannot read"),
        ("[ids]\nallow = 10.0.0.1\nseed = 1", "restart the controller to change seed"),
        ("[idss]\nallow = 10.0.0.1", "no effect in section [idss]"),
        ("", "no section [ids]"),
    ],
)
def test_unsupported_edit_keeps_options_and_sets_error(config_file, watcher, config_text, expected_error):
    original_options = watcher.options
    if config_text is None:
        config_file.unlink()
    else:
        config_file.write_text(config_text)
    assert not any(watcher.reload_if_modified() for _ in range(3))
    assert watcher.options == original_options
    assert expected_error in watcher.error_message


def test_mode_is_reloaded_from_new_file_in_config_directory(config_file):
    watcher = ConfigWatcher(load_options([config_file]), [config_file.parent])
    config_file.with_name("trial.conf").write_text("[ids]\nmode = alert\n")
    assert [watcher.reload_if_modified() for _ in range(3)] == [False, True, False]
    assert (watcher.options.mode, watcher.options.allow) == ("alert", ("10.0.0.1",))


def test_requested_reload_reads_unmodified_file(config_file):
    watcher = ConfigWatcher(load_options(), [config_file])
    watcher.is_reload_requested = True
    assert watcher.reload_if_modified()
    assert watcher.options.allow == ("10.0.0.1",)
