"""The lock and the API token of a state directory."""

import os

import pytest

from detectors.errors import InputError
from ryu_app.store.directory import StateDirectory


def test_locked_directory_cannot_be_locked_again(tmp_path):
    directory = StateDirectory.from_path(tmp_path / "state")
    assert not directory.is_locked()
    descriptor = directory.acquire_lock()
    with pytest.raises(InputError, match="its own"):
        directory.acquire_lock()
    assert directory.is_locked()
    os.close(descriptor)


def test_token_is_reused_only_while_its_file_is_private(tmp_path):
    directory = StateDirectory.from_path(tmp_path)
    directory.write_api_files(token := directory.load_or_generate_token(), [])
    assert directory.token_file.stat().st_mode & 0o777 == 0o600
    assert directory.load_or_generate_token() == token
    directory.token_file.chmod(0o644)
    assert directory.load_or_generate_token() != token
