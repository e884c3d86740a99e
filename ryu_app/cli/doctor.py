"""The checks of `ryu-ids doctor`. They change nothing, and each says how to fix what it finds."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from oslo_config.cfg import ConfigParser
from oslo_config.iniparser import ParseError

from detectors.errors import InputError
from detectors.model import Model
from ryu_app.api.client import ApiClient
from ryu_app.config_file import has_section
from ryu_app.options import Options, load_options
from ryu_app.store.directory import StateDirectory
from ryu_app.store.reader import EventReader
from topologies.network.namespaces import OPENFLOW_PORT, detect_unshare_flags
from topologies.network.ovs import SEARCH_PATH

MIN_FREE_BYTES = 100 << 20


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The result of one check. The field names are keys of `doctor --json`."""

    check: str
    level: Literal["ok", "warning", "fault"]  # a fault keeps the controller from working as it should
    found: str
    fix: str | None = None


def run_checks(
    config_file: Path | None, state_dir: Path | None, openflow_port: int = OPENFLOW_PORT
) -> Iterator[CheckResult]:
    """Check the installation, `config_file`, `state_dir` and `openflow_port`."""
    yield from (_check_framework(), _check_launcher(), _check_open_vswitch(), _check_lab())
    try:
        options = load_options([config_file] if config_file else [])
        yield _check_config(config_file, options)
    except InputError as error:
        options = load_options()
        yield CheckResult(
            "config", "fault", str(error), "Correct the file; the checks below use the defaults"
        )
    directory = StateDirectory.from_path(state_dir or options.state_dir)
    yield _check_model(options.model)
    yield from _check_outputs(options)
    if (state := _check_state(directory)).level != "fault" and directory.is_locked():
        yield from _check_controller(directory)
    else:
        yield _check_port(
            "OpenFlow port", openflow_port, "Stop what has it, or give ryu-manager --ofp-tcp-listen-port"
        )
        yield _check_port(
            "API port", options.api_port, "The API will take a free one; set `api_port` to choose"
        )
    yield state


def _check_config(config_file: Path | None, options: Options) -> CheckResult:
    if not config_file:
        return CheckResult("config", "ok", "no file was named, so the defaults apply")
    try:
        ConfigParser(str(config_file.expanduser()), {}).parse()
    except (ParseError, UnicodeError) as error:
        fix = "Save it as UTF-8 without a byte-order mark, and keep comments off the lines of section headers"
        return CheckResult("config", "fault", f"ryu-manager cannot parse {config_file}: {error}", fix)
    if not has_section([config_file]):
        found = f"{config_file} has no section [ids], so the defaults apply"
        return CheckResult("config", "warning", found, "Put the options of ryu-ids under [ids]")
    allowlist = ", ".join(options.allow) or "nothing"
    return CheckResult("config", "ok", f"{config_file}: {options.mode} mode, allowing {allowlist}")


def _check_framework() -> CheckResult:
    """Imported in another process, because eventlet patches the one that imports it."""
    probe = subprocess.run([sys.executable, "-Pm", "ryu_app", "--version"], capture_output=True, text=True)
    if probe.returncode:
        cause = (probe.stderr.strip().splitlines() or ["the launcher failed"])[-1]
        return CheckResult("framework", "fault", cause, "Run `pip install --force-reinstall os-ken`")
    return CheckResult("framework", "ok", f"{probe.stdout.strip()} on Python {sys.version.split()[0]}")


def _check_launcher() -> CheckResult:
    if not (script := shutil.which("ryu-manager")):
        fix = f"Add {Path(sys.executable).parent} to PATH, or run `python -m ryu_app`"
        return CheckResult("ryu-manager", "warning", "it is not on PATH", fix)
    if b"ryu_app.launcher" not in Path(script).read_bytes():
        found = f"{script} is Ryu's own, which fails with a current eventlet; the last one installed wins"
        return CheckResult(
            "ryu-manager", "warning", found, "Install ryu-ids again, or run `python -m ryu_app`"
        )
    return CheckResult("ryu-manager", "ok", f"{script}, from ryu-ids {metadata.version('ryu-ids')}")


def _check_open_vswitch() -> CheckResult:
    if not (program := shutil.which("ovs-vswitchd", path=SEARCH_PATH)):
        fix = "For a lab on this machine, run `apt install openvswitch-switch`"
        return CheckResult("Open vSwitch", "warning", "it is not installed", fix)
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]
    datapath = "kernel" if Path("/sys/module/openvswitch").exists() else "userspace"
    return CheckResult("Open vSwitch", "ok", f"{version}, with the {datapath} datapath")


def _check_lab() -> CheckResult:
    try:
        privileges = "in a user namespace" if detect_unshare_flags() else "as root"
    except InputError as error:
        return CheckResult(
            "lab", "warning", str(error), "Only `replay`, `lab` and the `ids_lab` fixture need it"
        )
    return CheckResult("lab", "ok", f"one can run {privileges}")


def _check_model(path: Path | None) -> CheckResult:
    try:
        model = Model.load(path)
    except (InputError, OSError) as error:
        fix = "Make a new one with `ryu-ids train`, or remove `model`" if path else "Install ryu-ids again"
        return CheckResult("model", "fault", str(error), fix)
    return CheckResult("model", "ok", f"{path or 'the default'}, with {', '.join(model.build_detectors())}")


def _check_outputs(options: Options) -> Iterator[CheckResult]:
    """Check the local targets of events, without sending anything to them."""
    if options.notify_command:
        program = shlex.split(options.notify_command)[0]
        if not shutil.which(os.path.expanduser(program)):  # noqa: PTH111 (a Path would drop a leading "./")
            yield CheckResult("notify_command", "fault", f"cannot run {program}", "Name an executable file")
    if (address := options.notify_syslog) and address.startswith("/") and not Path(address).is_socket():
        yield CheckResult("notify_syslog", "fault", f"{address} is not a socket", "Start the syslog daemon")
    if (path := options.eve_file) and (
        path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        yield CheckResult("eve_file", "fault", f"cannot write {path}", "Name a file in a directory of yours")


def _check_port(check: str, port: int, fix: str) -> CheckResult:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        return CheckResult(check, "warning", f"{port}: {os.strerror(error.errno or 0)}", fix)
    return CheckResult(check, "ok", f"{port} is free")


def _check_controller(directory: StateDirectory) -> Iterator[CheckResult]:
    try:
        status = ApiClient(directory.path).get_json("/api/status")
    except InputError as error:
        yield CheckResult("controller", "fault", str(error), "Read the controller's log")
        return
    for fault in status["faults"]:
        yield CheckResult("controller", "fault", fault, "The controller's log has more")
    if not status["ready"]:
        yield CheckResult("controller", "fault", "the engine is not scoring", "If this lasts, read the log")
    elif status["missing_switches"]:
        found = f"disconnected switches: {', '.join(map(str, status['missing_switches']))}"
        yield CheckResult("controller", "warning", found, "Check `ovs-vsctl show` on their machines")
    elif status["standby_switches"]:
        found = f"scoring; switches: {status['switches']}; on standby for {status['standby_switches']}"
        yield CheckResult("controller", "ok", found)
    elif not status["switches"]:
        fix = f"Run `ovs-vsctl set-controller BRIDGE tcp:127.0.0.1:{OPENFLOW_PORT}`, with OpenFlow 1.3 on"
        yield CheckResult("controller", "warning", "it is running, but no switch is connected", fix)
    else:
        yield CheckResult("controller", "ok", f"scoring; switches: {status['switches']}")


def _check_state(directory: StateDirectory) -> CheckResult:
    nearest = next(path for path in (directory.path, *directory.path.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return CheckResult(
            "state", "fault", f"cannot write in {nearest}", "Set `state_dir` to a directory of yours"
        )
    if (free := shutil.disk_usage(nearest).free) < MIN_FREE_BYTES:
        found = f"{free >> 20} MB are free in {nearest}"
        return CheckResult(
            "state", "warning" if free >> 20 else "fault", found, "Make room, or move `state_dir`"
        )
    try:
        if directory.database_file.exists():
            EventReader(directory.path).check_integrity(timeout=10)
    except InputError as error:
        return CheckResult("state", "fault", str(error), "Move it away, and the controller begins a new one")
    if damaged := sorted(file.name for file in directory.path.glob("damaged-*.db")):
        fix = "`sqlite3 FILE .recover` may read its history; delete it to end this warning"
        return CheckResult("state", "warning", f"set aside in {directory.path}: {', '.join(damaged)}", fix)
    return CheckResult("state", "ok", str(directory.path))
