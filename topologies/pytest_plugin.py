"""The `ids_lab` fixture.

Every pytest run imports this module, so the fixture imports the lab in its body. A module-level `lazy import`
would not defer the cost: pytest reads every attribute of a plugin, which resolves lazy names.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import pluggy

    from topologies.lab import Lab

_LAB_KEY = pytest.StashKey["tuple[Lab, Path]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--ids-config` and `--ids-skip` to `parser`."""
    group = parser.getgroup("ryu-ids")
    group.addoption(
        "--ids-config", metavar="FILE", help="a file with options in section [ids], for every lab"
    )
    group.addoption("--ids-skip", action="store_true", help="skip the tests that need a lab if none can run")


@pytest.fixture
def ids_lab(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator["Lab"]:  # noqa: UP037
    """A sealed Mininet lab with the real controller. It starts on first use: see topologies.lab.Lab."""
    from topologies.lab import Lab  # noqa: PLC0415
    from topologies.network.namespaces import detect_unshare_flags  # noqa: PLC0415
    from topologies.processes import LabError  # noqa: PLC0415

    try:
        detect_unshare_flags()
    except LabError as error:
        if request.config.getoption("ids_skip"):
            pytest.skip(str(error))
        pytest.fail(f"{error} (--ids-skip skips such tests)", pytrace=False)
    with closing(Lab(config_file=request.config.getoption("ids_config"))) as lab:
        request.node.stash[_LAB_KEY] = lab, tmp_path / "ids-lab"
        yield lab


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Fail the test `item` if its lab has an unreported error, which may be why the test failed."""
    try:
        yield
    except Exception:
        _check_lab_errors(item)
        raise
    _check_lab_errors(item)


def _check_lab_errors(item: pytest.Item) -> None:
    if _LAB_KEY in item.stash:
        lab, _ = item.stash[_LAB_KEY]
        lab.check_errors()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, "pluggy.Result[pytest.TestReport]"]:  # noqa: UP037
    """If the test `item` failed, save its lab's diagnostics and add the controller's log to the report."""
    report = (yield).get_result()
    if report.failed and report.when != "teardown" and _LAB_KEY in item.stash:
        lab, output_directory = item.stash[_LAB_KEY]
        if saved_paths := lab.save_diagnostics(output_directory):
            log_path = output_directory / "controller.log"
            lines = log_path.read_text(errors="replace").splitlines()[-20:] if log_path in saved_paths else []
            lines.append(f"Logs and flow tables are in {output_directory}")
            report.sections.append(("ids_lab", "\n".join(lines)))
