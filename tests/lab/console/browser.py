"""A headless Chromium that can reach only 127.0.0.1 and local files."""

import os
import shutil

from selenium import webdriver
from selenium.common import StaleElementReferenceException, TimeoutException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

DESKTOP_WIDTH, PHONE_WIDTH = 1400, 390
WAIT_TIMEOUT_SECONDS = 30
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# Lists the elements that extend past the right edge of the window, and the text that is smaller than 11 px.
FIND_LAYOUT_DEFECTS_SCRIPT = """
    return [...document.body.querySelectorAll("*")].filter((element) => {
      const box = element.getBoundingClientRect();
      const isSmallText = element.matches("svg text") && box.height > 0 && box.height < 11;
      return box.right > document.documentElement.clientWidth + 1 || isSmallText;
    }).map((element) => element.outerHTML.slice(0, 100))"""


class Browser(webdriver.Chrome):
    """Chromium with the new profile `profile_directory`."""

    def __init__(self, profile_directory):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        sandbox_flags = ["--no-sandbox"] if os.geteuid() == 0 else []
        for flag in (*CHROMIUM_FLAGS, *sandbox_flags, f"--user-data-dir={profile_directory}"):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        super().__init__(options, webdriver.ChromeService(shutil.which("chromedriver")))
        self.set_viewport(DESKTOP_WIDTH)

    def set_viewport(self, width, height=1400):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def find_all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def list_texts(self, selector):
        """Return the text of each element that matches `selector`, read atomically."""
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.execute_script(script, selector)

    def wait_until(self, condition, description):
        try:
            return WebDriverWait(self, WAIT_TIMEOUT_SECONDS, 0.1, [StaleElementReferenceException]).until(
                lambda _: condition()
            )
        except TimeoutException:
            page_text = self.find_all("body")[0].text
            raise AssertionError(f"timed out waiting for {description}; the page has:\n{page_text}") from None

    def wait_for_element(self, selector, text=""):
        """Return the first element that matches `selector` and contains `text`, once there is one."""
        script = """const [selector, text] = arguments;
            return [...document.querySelectorAll(selector)].find((node) => node.textContent.includes(text))"""
        return self.wait_until(
            lambda: self.execute_script(script, selector, text), f"{selector} with {text!r}"
        )

    def wait_for_button(self, name_prefix):
        """Return the enabled button whose accessible name starts with `name_prefix`."""
        return self.wait_for_element(f'button[aria-label^="{name_prefix}"]:not([aria-disabled="true"])')

    def list_layout_defects(self):
        return self.execute_script(FIND_LAYOUT_DEFECTS_SCRIPT)

    def list_script_errors(self):
        """Return the console messages since the last call, except those about failed HTTP requests."""
        return [entry["message"] for entry in self.get_log("browser") if entry["source"] != "network"]
