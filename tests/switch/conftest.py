"""Fixtures for the tests against a real Open vSwitch."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.switch.testbed import SwitchTestbed
from topologies.network.ovs import SEARCH_PATH, OpenVSwitch


@pytest.fixture
def testbed(request):
    """A `SwitchTestbed` on Ryu, or on the value of the test's `framework` parameter."""
    if not shutil.which("ovs-vswitchd", path=SEARCH_PATH):
        pytest.skip("Open vSwitch is not installed")
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    other_config = {"max-revalidator": 100, "max-idle": 500}
    with (
        tempfile.TemporaryDirectory() as directory,  # pytest's own paths are too long for Unix sockets
        OpenVSwitch(Path(directory), dummy=True, other_config=other_config) as ovs,
    ):
        testbed = SwitchTestbed(ovs, parameters.get("framework", "ryu"))
        yield testbed
        testbed.close()
        assert not any("Traceback" in controller.log for controller in testbed.controllers)
