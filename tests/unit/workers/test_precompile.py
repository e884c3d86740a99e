"""Ready means able to block: no kernel is compiled after `compile_kernels`."""

import subprocess
import sys

PROGRAM = """
import gc
from numba.core.dispatcher import Dispatcher
from detectors.adaptation import Panel
from detectors.analysis import analyze
from detectors.model import Model
from detectors.settings import Settings
from ryu_app.workers.precompile import compile_kernels
from topologies.scenarios import scenario

def list_signatures():
    return {
        (kernel.py_func.__module__, kernel.py_func.__name__, index)
        for kernel in gc.get_objects() if issubclass(type(kernel), Dispatcher)
        for index in range(len(kernel.signatures))
    }

compile_kernels(Model.load(), Settings())
compiled = list_signatures()
panel = Panel(Model.load(), Settings(), frozen=True)  # a controller trains in other processes
assert analyze(scenario("web+port-scan+syn-flood"), Model.load(), Settings(), panel=panel).blocks
print(sorted(name for name in list_signatures() - compiled if name[0].startswith("detectors")
    and not name[0].startswith(("detectors.simulation", "detectors.traces"))))
"""


def test_attack_needs_no_further_kernel():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stdout + result.stderr
