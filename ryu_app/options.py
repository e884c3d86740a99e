"""Section `[ids]` of the configuration file, and the cookie by which other tools can select block entries."""

import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, IPvAnyNetwork, ValidationError

from detectors.errors import InputError
from detectors.settings import Settings, SplitList
from ryu_app.config_file import read_section

RELOADABLE_OPTIONS = ("mode", "allow")  # a running controller applies changes to these
# These send a controller's data outside `state_dir`. A lab must not inherit them from a production file.
EXTERNAL_OUTPUT_OPTIONS = ("record_dir", "eve_file", "notify_webhook", "notify_syslog", "notify_command")
_UNSET_IF_EMPTY = ("model", "state_dir", "labels_file", *EXTERNAL_OUTPUT_OPTIONS)

# The documented cookie of a block's drop and meter entries: this prefix, with the id in the low 32 bits.
_BLOCK_COOKIE, _BLOCK_COOKIE_MASK, _BLOCK_ID_MASK = 0x1D5A << 48, 0xFFFF << 48, 0xFFFF_FFFF


def _expand_user_path(path: Path) -> Path:
    if any(part.startswith("$") for part in path.parts):
        raise ValueError("variables are not expanded; write the path in full, or start it with ~")
    try:
        return path.expanduser()
    except RuntimeError as error:
        raise ValueError("there is no such home directory") from error


def _validate_url(url: str, *schemes: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
        raise ValueError(f"expected {' or '.join(f'{scheme}://HOST[:PORT]' for scheme in schemes)}")
    return url


def _validate_command(command: str) -> str:
    if not shlex.split(command):
        raise ValueError("expected a program and its arguments")
    return command


UserPath = Annotated[Path, AfterValidator(_expand_user_path)]
WebhookUrl = Annotated[str, AfterValidator(lambda url: _validate_url(url, "https", "http"))]
SyslogAddress = Annotated[
    str, AfterValidator(lambda text: text if text.startswith("/") else _validate_url(text, "udp", "tcp"))
]
CommandLine = Annotated[str, AfterValidator(_validate_command)]


class Options(Settings):
    """The engine's `Settings` plus the controller's own options. docs/configuration.md lists all fields."""

    model: UserPath | None = Field(
        default=None, description="model file from `ryu-ids train`, used instead of the default model"
    )
    forwarding: Literal["auto", "on", "off"] = Field(
        default="auto",
        description="built-in forwarding; `auto` enables it unless another app handles packet-ins",
    )
    switch_networks: Annotated[tuple[IPvAnyNetwork, ...], SplitList] = Field(
        default=(),
        description="networks, besides loopback, from which a switch may connect without a certificate",
    )
    state_dir: UserPath = Field(
        default=Path("~/.local/state/ryu-ids"),
        description="directory for the database, checkpoints and API token",
    )
    api_port: int = Field(
        default=8642, ge=0, le=65535, description="API port on loopback; 0 selects a free port"
    )
    keep_events: int = Field(
        default=100_000, ge=100, le=10**9, description="maximum number of stored alerts and other events"
    )
    keep_days: float = Field(default=30, gt=0, le=36_500, description="days after which an event is deleted")
    record_dir: UserPath | None = Field(
        default=None, description="directory in which every poll is written to rotating Parquet files"
    )
    eve_file: UserPath | None = Field(
        default=None, description="the EVE log, instead of `eve.json` in `state_dir`"
    )
    notify_webhook: WebhookUrl | None = Field(
        default=None, description="HTTP or HTTPS URL to which each event is posted as JSON"
    )
    notify_syslog: SyslogAddress | None = Field(
        default=None, description="`/dev/log` or another socket, `udp://HOST[:PORT]` or `tcp://HOST[:PORT]`"
    )
    notify_command: CommandLine | None = Field(
        default=None, description="program and arguments, run without a shell with each event on its input"
    )
    notify_events: Annotated[tuple[Literal["alert", "block", "release"], ...], SplitList] = Field(
        default=("alert", "block", "release"), min_length=1, description="the events that are sent"
    )
    speed: float = Field(default=1, gt=0, le=1000, description="engine seconds per real second, for replays")
    labels_file: UserPath | None = Field(
        default=None, description="a replay's labelled connections, as a NumPy file"
    )
    label_share: float = Field(
        default=0, ge=0, le=1, description="fraction of those labels that the detectors train on"
    )

    @property
    def model_name(self) -> str:
        """The absolute path of the option `model`, or "default"."""
        return str(self.model.absolute()) if self.model else "default"


def load_options(files: Iterable[str | Path] = (), **overrides: Any) -> Options:
    """Read section `[ids]` of `files` in order, then apply the `overrides` that are not None.

    Raises `InputError` if a file is unreadable, or an option is unknown, invalid or misplaced.

    >>> load_options(mode="alert", api_port=None).api_port
    8642
    """
    values: dict[str, Any] = read_section(files, Options.model_fields, _is_valid_option)
    values |= {name: value for name, value in overrides.items() if value is not None}
    try:
        return Options(
            **{name: value for name, value in values.items() if value != "" or name not in _UNSET_IF_EMPTY}
        )
    except ValidationError as error:
        raise InputError("; ".join(map(_format_validation_error, error.errors()))) from error


def format_config(options: dict[str, Any]) -> str:
    """Return the text of a configuration file from which `load_options` reads `options`."""

    def format_value(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ", ".join(map(str, value))
        text = "" if value is None else str(value)
        # oslo.config removes one pair of quotes, and quotes protect the characters that start a comment.
        return f'"{text}"' if re.search(r"""\s[#;]|^["']""", text) else text

    return "".join(["[ids]\n", *(f"{name} = {format_value(value)}\n" for name, value in options.items())])


def format_block_cookie_match(block_id: int | None = None) -> str:
    """Return the `ovs-ofctl` match for the drop and meter entries of `block_id`, or of all blocks if None.

    >>> format_block_cookie_match(7)
    'cookie=0x1d5a000000000007/0xffff0000ffffffff'
    """
    if block_id is None:
        return f"cookie={_BLOCK_COOKIE:#x}/{_BLOCK_COOKIE_MASK:#x}"
    return f"cookie={_BLOCK_COOKIE | block_id & _BLOCK_ID_MASK:#x}/{_BLOCK_COOKIE_MASK | _BLOCK_ID_MASK:#x}"


def _is_valid_option(name: str, text: str) -> bool:
    try:
        Options.model_validate({name: text})
    except ValidationError:
        return False
    return True


def _format_validation_error(details: Any) -> str:
    name = str(details["loc"][0])
    if details["type"] != "extra_forbidden":
        value = "..." if name == "notify_webhook" else details["input"]  # the URL may contain a secret
        return f"[ids] {name} = {value}: {details['msg']}"
    close_matches = get_close_matches(name, Options.model_fields, n=1)
    return f"[ids] has no option {name}" + (f"; did you mean {close_matches[0]}?" if close_matches else "")
