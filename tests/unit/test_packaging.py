"""What installing the package costs other programs."""

import subprocess
import sys

PLUGIN_PROBE = """
import sys

def test_imports(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("ids_lab")
    assert not sys.modules.keys() & {"detectors", "mininet", "numpy", "ryu_app", "topologies.lab"}
"""


def test_pytest_plugin_adds_no_heavy_import_or_warning(tmp_path):
    (tmp_path / "test_probe.py").write_text(PLUGIN_PROBE)
    command = [sys.executable, "-W", "error", "-m", "pytest", "-W", "error", "-p", "no:hypothesispytest"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_help_imports_no_numerical_library():
    script = "import sys; from ryu_app.cli.app import app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in modules and not {"numba", "numpy", "polars", "torch"} & set(modules)
