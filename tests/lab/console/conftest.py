"""The one browser that all tests of the dashboard and the reports share."""

import shutil

import pytest

from tests.lab.console.browser import DESKTOP_WIDTH, Browser


@pytest.fixture(scope="package")
def shared_browser(tmp_path_factory):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium or chromedriver is not installed")
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    """The browser at desktop width. A script error or a violation of the security policy fails the test."""
    shared_browser.set_viewport(DESKTOP_WIDTH)
    yield shared_browser
    script_errors = shared_browser.list_script_errors()
    shared_browser.get("about:blank")
    assert script_errors == []
