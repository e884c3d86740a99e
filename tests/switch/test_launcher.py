"""The `ryu-manager` command, from the checkout and from the wheel."""

import shutil
import socket
import sys
import sysconfig
from pathlib import Path
from zipfile import ZipFile

import pytest

from ryu_app.messages import EngineReady
from tests.switch.testbed import PROJECT_ROOT
from topologies.processes import run_command


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_startup_error_exits_with_one_line_message(testbed, framework):
    with socket.create_server(("127.0.0.1", testbed.port)):
        cases = {
            "did you mean mode": testbed.spawn_controller(real_engine=True, mod="alert"),
            "No module named 'nonexistent'": testbed.spawn_controller("nonexistent"),
            "nonexistent.conf": testbed.spawn_controller(arguments=["--config-file=nonexistent.conf"]),
            "see --ofp-tcp-listen-port": testbed.spawn_controller(real_engine=True),
        }
        for expected_text, controller in cases.items():
            assert controller.process.wait(60) == 1
            assert expected_text in controller.log.splitlines()[-1]


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_app_is_loaded_from_file(testbed, framework, tmp_path):
    (path := tmp_path / "user_app.py").write_text(
        "from ryu_app import framework\nclass UserApp(framework.App): pass\n"
    )
    testbed.spawn_controller(path).wait_for_log("instantiating app .*user_app.py of UserApp")


def test_config_files_and_directories_are_read_in_command_line_order(testbed, tmp_path):
    (directory := tmp_path / "conf.d").mkdir()
    (directory / "first.conf").write_text("[ids]\nmode = block\n")
    (file := tmp_path / "second.conf").write_text("[ids]\nmode = alert\n")
    controller = testbed.spawn_controller(arguments=["--config-dir", directory, f"--config-file={file}"])
    controller.send_message(EngineReady(()))
    controller.wait_for_log("ryu-ids is ready.* in alert mode")


def test_app_loads_under_ryu_manager_without_ml_libraries(testbed):
    ryu_manager_script = (
        "import eventlet.wsgi; eventlet.wsgi.ALREADY_HANDLED = 0; from ryu.cmd.manager import main; main()"
    )
    testbed.launcher = [sys.executable, "-c", ryu_manager_script]
    client, server = testbed.add_hosts(1, 1)
    controller = testbed.start_controller(real_engine=True, detectors="hybrid")
    assert client.can_reach(server)
    libraries = Path(f"/proc/{controller.process.pid}/maps").read_text()
    assert "numpy" in libraries
    assert not [name for name in ("numba", "torch", "polars", "sklearn") if name in libraries]


def test_wheel_runs_on_os_ken_outside_checkout(testbed, tmp_path):
    """The venv links to the packages of this environment, except Ryu, eventlet and the checkout."""
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        PROJECT_ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "tests"),
    )
    run_command(
        sys.executable, "-m", "build", "--wheel", "--no-isolation", f"--outdir={tmp_path}", str(source)
    )
    (wheel,) = tmp_path.glob("*.whl")
    packages = (source / name for name in ("detectors", "ryu_app", "topologies"))
    paths = {str(path.relative_to(source)) for package in packages for path in package.rglob("*.*")}
    with ZipFile(wheel) as archive:  # the dashboard's and the reports' static files are among these
        assert paths <= set(archive.namelist())
    shutil.rmtree(source)
    run_command(sys.executable, "-m", "venv", "--without-pip", str(venv))
    (site_packages,) = venv.glob("lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("ryu", "eventlet", "__")):
            (site_packages / package.name).symlink_to(package)
    run_command(
        f"{venv}/bin/python", "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", str(wheel)
    )

    testbed.launcher, testbed.working_directory, testbed.framework = [venv / "bin/ryu-manager"], tmp_path, ""
    client, server = testbed.add_hosts(1, 1)
    controller = testbed.start_controller(real_engine=True, detectors="hybrid")
    assert "os_ken.controller.ofp_handler" in controller.log
    assert client.can_reach(server)
    controller.wait_for_log("ryu-ids is ready", timeout=200)
