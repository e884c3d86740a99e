"""A report in the browser: its charts render offline, and it fits a phone and an A4 page."""

import shutil
import subprocess
from base64 import b64decode

import pytest
from selenium.webdriver.common.print_page_options import PrintOptions

from detectors.report import write_report
from tests.lab.console.browser import DESKTOP_WIDTH, PHONE_WIDTH
from tests.unit.report.samples import make_result


@pytest.fixture
def report_url(tmp_path):
    write_report(tmp_path / "report.html", make_result(incident_count=3, rules_per_incident=3))
    return (tmp_path / "report.html").as_uri()


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_report_fits_the_window_with_legible_charts(browser, report_url, width):
    browser.set_viewport(width)
    browser.get(report_url)
    assert len(browser.find_all("figure svg")) == 3
    assert {"delivered", "dropped by rules", "block threshold"} <= set(browser.list_texts(".chart-legend li"))
    assert browser.list_layout_defects() == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_printed_report_has_chart_labels_and_last_table_column(browser, report_url):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not installed")
    browser.get(report_url)
    options = PrintOptions()
    options.set_page_size(PrintOptions.A4)
    pdf = b64decode(browser.print_page(options))
    text = subprocess.run(["pdftotext", "-raw", "-", "-"], input=pdf, capture_output=True, check=True).stdout
    words = " ".join(text.decode().split())
    assert (words.count("trace time, UTC"), words.count("the attack has stopped")) == (3, 6)
    assert words.count("22:17:30") == 3, "the last tick label of a chart is cut off"
