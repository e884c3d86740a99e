"""The checks of `ryu-ids doctor`."""

import inspect
import socket

from ryu_app.cli import doctor
from topologies.network import namespaces


def run_doctor(directory, config_lines="", openflow_port=0):
    """Run all checks with `config_lines` and a state directory in `directory`. Return the results by name."""
    config_file = directory / "ids.conf"
    config_file.write_text(f"[ids]\napi_port = 0\n{config_lines}")
    results = doctor.run_checks(config_file, directory / "state", openflow_port)
    return {result.check: result for result in results}


def test_valid_setup_has_no_fault_and_is_not_modified(tmp_path):
    assert [result for result in run_doctor(tmp_path).values() if result.level == "fault"] == []
    assert not (tmp_path / "state").exists()


def test_openflow_port_check_warns_only_while_port_is_bound(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        bound_result = run_doctor(tmp_path, openflow_port=port)["OpenFlow port"]
    free_result = run_doctor(tmp_path, openflow_port=port)["OpenFlow port"]
    assert (bound_result.level, free_result.level) == ("warning", "ok")
    assert str(port) in bound_result.found
    assert "--ofp-tcp-listen-port" in bound_result.fix


def test_openflow_port_defaults_to_iana_port():
    assert inspect.signature(doctor.run_checks).parameters["openflow_port"].default == 6653


def test_each_failed_check_has_a_fix(tmp_path, monkeypatch):
    (tmp_path / "ryu-manager").write_text("from ryu.cmd.manager import main")
    (tmp_path / "ryu-manager").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for module in (doctor, namespaces):
        monkeypatch.setattr(module, "SEARCH_PATH", str(tmp_path))
    (tmp_path / "state").mkdir()
    (tmp_path / "state/state.db").write_text("corrupt" * 100)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config_lines = f"model = {tmp_path}/ryu-manager\napi_port = {listener.getsockname()[1]}"
        results = run_doctor(tmp_path, config_lines)
    assert {check: result.level for check, result in results.items() if result.fix} == {
        "ryu-manager": "warning",
        "Open vSwitch": "warning",
        "lab": "warning",
        "model": "fault",
        "API port": "warning",
        "state": "fault",
    }


def test_unknown_option_is_a_fault(tmp_path):
    result = run_doctor(tmp_path, "mod = alert")["config"]
    assert (result.level, "no option mod" in result.found) == ("fault", True)


def test_unusable_event_targets_are_faults(tmp_path):
    names = ("notify_command", "notify_syslog", "eve_file")
    results = run_doctor(tmp_path, "".join(f"{name} = {tmp_path}/absent/target\n" for name in names))
    assert [results[name].level for name in names] == ["fault"] * 3


def test_file_that_only_ryu_manager_refuses_is_a_fault(tmp_path):
    result = run_doctor(tmp_path, "[ids]  # a comment on a header")["config"]
    assert (result.level, "ryu-manager cannot parse" in result.found) == ("fault", True)
