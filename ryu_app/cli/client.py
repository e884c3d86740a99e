"""How commands find the running controller."""

from pathlib import Path
from typing import Annotated

import typer

lazy from ryu_app.api.client import ApiClient
lazy from ryu_app.options import load_options

StateDir = Annotated[
    Path | None,
    typer.Option(envvar="RYU_IDS_STATE_DIR", help="The controller's `state_dir`, if it is not the default."),
]


def find_state_directory(state_dir: Path | None, config_file: Path | None) -> Path:
    """Return `state_dir` if it is given, and otherwise the one that `config_file` or the default selects."""
    return state_dir or load_options([config_file] if config_file else []).state_dir


def connect_to_controller(state_dir: Path | None, config_file: Path | None) -> ApiClient:
    """Return a client for the controller of `state_dir`, or else for that of `config_file`."""
    return ApiClient(find_state_directory(state_dir, config_file))
