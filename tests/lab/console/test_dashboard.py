"""The dashboard in a browser, against one controller on Open vSwitch."""

import signal
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from selenium.webdriver import ActionChains, Keys

from detectors.adaptation.checkpoints import CheckpointStore
from detectors.adaptation.versions import Version
from detectors.events import Drift, LabelQuery, Release
from detectors.flows.features import FEATURES
from detectors.model import Model
from ryu_app.store.writer import EventStore
from tests.lab.console.browser import DESKTOP_WIDTH, PHONE_WIDTH
from tests.lab.lab_helpers import format_tool_command
from tests.lab.operating.conftest import LabTestbed
from tests.unit.store.samples import make_alert, make_block

HTML_MARKUP = "<img src=x onerror=alert(1)>"
STORED_INCIDENT_COUNT = 45
REPEAT_OFFENDER = "10.9.0.1"  # of the oldest stored incident, which has three rules
PAGE_PATHS = (
    "/",
    "/incidents",
    "/blocks",
    "/hosts",
    f"/host?host={REPEAT_OFFENDER}",
    "/verdicts",
    "/learning",
)


def store_history(state_directory):
    store, now = EventStore(state_directory / "state.db", 1000, 1), time.time()
    features = ((0.0,) * len(FEATURES),)
    store.add_events([Drift(now, "iforest", HTML_MARKUP, "refitted")])
    store.add_events([LabelQuery(1, now, "netsight", "10.0.0.3", "10.0.0.4", "udp/53", features)])
    for number in range(1, STORED_INCIDENT_COUNT + 1):
        incident, ip = 10 * number, f"10.9.0.{number}"
        store.add_events(
            [replace(make_alert(incident + 1, incident, ip=ip, reason=HTML_MARKUP), features=features)]
        )
        for block_id in range(incident + 2, incident + (5 if ip == REPEAT_OFFENDER else 3)):
            block = make_block(block_id, incident, ip=ip)
            store.add_events([block, Release(now, block, "the attack has stopped")])
    store.close()


def store_model_updates(state_directory):
    """Save the updates 1 and 2 of `iforest` and 3 of `netsight`, with the default model's weights."""
    model, detectors = Model.load(None), ("iforest", "iforest", "netsight")
    updates = [
        Version(number, name, time.time(), "refitted", model.weights[name])
        for number, name in enumerate(detectors, 1)
    ]
    current_versions = {update.detector: update for update in updates}
    CheckpointStore(state_directory / "models", model).save_state(
        updates, current_versions, model.validation_set[:0]
    )


@pytest.fixture(scope="module")
def lab():
    """A ring of four switches with one host each, and a controller with a stored history."""
    testbed = LabTestbed("ring,4")
    try:
        store_history(testbed.state_directory)
        store_model_updates(testbed.state_directory)
        testbed.start()
        yield testbed
    finally:
        testbed.close()


@pytest.fixture
def dashboard(lab, browser):
    """The signed-in browser, with no block active."""
    lab.http_client.post("/api/unblock", json={"all": True}).raise_for_status()
    browser.get(f"{lab.url}/#token={lab.token}")
    browser.wait_for_element("#protection", "blocking are active on 4 switches")
    return browser


def open_page(browser, path):
    browser.execute_script("location.hash = arguments[0]", path)
    browser.wait_until(lambda: "Loading" not in browser.list_texts("main")[0], f"the data of {path}")


def block_hosts(lab, *addresses):
    for address in addresses:
        lab.http_client.post("/api/blocks", json={"who": address}).raise_for_status()


def list_blocked_hosts(lab):
    return sorted(block["host"] for block in lab.get_json("blocks")["blocks"])


def press_button(browser, name_prefix, expected_result):
    """Activate a button by keyboard, and wait for the notification with `expected_result`."""
    browser.wait_for_button(name_prefix).send_keys(Keys.ENTER)
    return browser.wait_for_element("#notifications li:last-child p", expected_result)


def test_truncated_or_invalid_token_shows_message_and_form(lab, browser):
    for token in (lab.token[:-3], f"{lab.token[:8]}…"):
        browser.get("about:blank")
        browser.get(f"{lab.url}/#token={token}")
        browser.wait_for_element("#sign-in [role=alert]", "wrong or incomplete")
    browser.wait_for_element("#sign-in input").send_keys(lab.token, Keys.ENTER)
    browser.wait_for_element("#protection", "blocking are active")
    assert "token" not in browser.current_url


def test_manual_block_and_unblock_can_be_undone_by_keyboard(lab, dashboard):
    open_page(dashboard, "/blocks")
    dashboard.wait_for_element("#block-form input").send_keys("10.0.0.3", Keys.ENTER)
    dashboard.wait_for_element("#notifications", "Blocked 10.0.0.3 for 60")
    lab.wait_for_drop_rules("h3")
    press_button(dashboard, "Undo: Blocked 10.0.0.3", "Removed the manual block")
    lab.wait_for_drop_rules()

    block_hosts(lab, "10.0.0.4")
    (original_block,) = lab.get_json("blocks")["blocks"]
    press_button(dashboard, "Unblock 10.0.0.4", "of 10.0.0.4")
    lab.wait_for_drop_rules()
    dashboard.wait_for_element("#blocks tr", "released")
    assert dashboard.switch_to.active_element.accessible_name.startswith("Unblock 10.0.0.4")
    press_button(dashboard, "Undo: Released", "Restored")
    lab.wait_for_drop_rules("h4")
    assert lab.get_json("blocks")["blocks"][0]["until"] == pytest.approx(original_block["until"], abs=1)

    dashboard.wait_for_element("#block-form input").send_keys("000", Keys.ENTER)
    dashboard.wait_for_element("#notifications .bad", "Block 10.0.0.3000 failed")


def test_rollback_undoes_the_selected_update_and_can_be_undone(lab, dashboard):
    def get_current_versions():
        return {row["detector"]: row["version"] for row in lab.get_json("models")["models"] if row["current"]}

    open_page(dashboard, "/learning")
    versions_before = get_current_versions()
    press_button(dashboard, "Roll back version 2 of iforest", "iforest now runs version 1")
    assert get_current_versions() == versions_before | {"iforest": 1}
    press_button(dashboard, "Undo: Rolled back", "iforest runs version 2 again")
    assert get_current_versions() == versions_before


def test_double_click_releases_one_host(lab, dashboard):
    block_hosts(lab, "10.0.0.3", "10.0.0.4")
    open_page(dashboard, "/blocks")
    ActionChains(dashboard).double_click(dashboard.wait_for_button("Unblock 10.0.0.4")).perform()
    dashboard.wait_for_element("#blocks tbody tr:first-child", "released")
    ActionChains(dashboard).click().perform()  # a late third click
    assert list_blocked_hosts(lab) == ["10.0.0.3"]
    assert len(dashboard.find_all("#notifications li")) == 1


def test_new_block_does_not_move_the_row_under_the_pointer(lab, dashboard):
    block_hosts(lab, "10.0.0.3")
    open_page(dashboard, "/blocks")
    button = dashboard.wait_for_button("Unblock 10.0.0.3")
    ActionChains(dashboard).move_to_element(button).perform()
    block_hosts(lab, "10.0.0.4")
    dashboard.wait_for_button("Unblock 10.0.0.4")
    ActionChains(dashboard).click().perform()
    dashboard.wait_for_element("#notifications", "of 10.0.0.3")
    assert list_blocked_hosts(lab) == ["10.0.0.4"]


def test_tap_on_a_button_that_just_replaced_another_is_ignored(lab, dashboard):
    block_hosts(lab, "10.0.0.3")
    ActionChains(dashboard).move_to_element(dashboard.wait_for_element("h1")).perform()
    open_page(dashboard, "/blocks")
    button = dashboard.wait_for_button("Unblock 10.0.0.3")
    dashboard.execute_script(
        """const [button] = arguments, { x, y, width, height } = button.getBoundingClientRect();
        button.focus();
        new MutationObserver((_, observer) => {
          const target = document.elementFromPoint(x + width / 2, y + height / 2);
          if (target === button) return;
          observer.disconnect();
          target.dispatchEvent(new MouseEvent("click", { detail: 1, bubbles: true }));
        }).observe(button.closest("tbody"), { childList: true });""",
        button,
    )
    block_hosts(lab, "10.0.0.4")
    dashboard.wait_for_element("#notifications", "nothing was done")
    assert list_blocked_hosts(lab) == ["10.0.0.3", "10.0.0.4"]
    assert dashboard.switch_to.active_element == button


@contextmanager
def run_syn_flood(lab, port):
    """Send 100 SYNs a second from h1 to `port` of h2."""
    pid_file = lab.network.directory / f"flood-{port}.pid"
    flood = lab.spawn_shell(
        f"echo $$ > {pid_file}; exec timeout 180 hping3 -q -n -S -p {port} -i u10000 10.0.0.2", "h1"
    )
    try:
        yield
    finally:
        lab.run_shell(f"kill $(cat {pid_file})")
        flood.wait(60)


def test_false_alarm_covers_only_its_service_and_withdrawal_restores_blocking(lab, dashboard):
    with run_syn_flood(lab, 80):
        dashboard.wait_for_element(".host.bad", "10.0.0.1")
        assert [len(dashboard.find_all(selector)) for selector in (".switch", ".trunk")] == [4, 4]
        dashboard.wait_for_element("#traffic .chart-legend", "dropped by rules")
        dashboard.wait_for_element("#scores .chart-legend", "hybrid")
        dashboard.wait_for_element("#blocks tr", "scope")
        press_button(dashboard, "False alarm: SYN flood against 10.0.0.2", "as benign")
        lab.wait_for_drop_rules()
        (verdict,) = (row for row in lab.get_json("verdicts")["verdicts"] if row["ip"] == "10.0.0.1")
        assert (
            "tcp/80" in verdict["reach"] and verdict["reach"][1:] in dashboard.list_texts("#notifications")[0]
        )
        press_button(dashboard, "Undo: Marked", "Withdrew the verdict")
        lab.wait_for_drop_rules("h1")

        press_button(dashboard, "False alarm: SYN flood against 10.0.0.2", "as benign")
        lab.wait_for_drop_rules()
        with run_syn_flood(lab, 22):
            lab.wait_for_drop_rules("h1")
            dashboard.wait_for_element(".incidents h3:has(.badge.bad)", "against 10.0.0.2 on tcp/22")
        press_button(dashboard, "Unblock 10.0.0.1", "Released")
        lab.wait_for_drop_rules()
        open_page(dashboard, "/verdicts")
        dashboard.wait_for_element("#verdicts tr", verdict["reach"][1:])
        press_button(dashboard, "Withdraw verdict", "Withdrew the verdict")
        lab.wait_for_drop_rules("h1")


def test_manual_block_expires_on_time_and_ends_no_other_incident(lab, dashboard):
    open_page(dashboard, "/host?host=10.0.0.1")
    with run_syn_flood(lab, 443):
        dashboard.wait_for_element(".incidents h3:has(.badge.bad)", "on tcp/443")
        response = lab.http_client.post("/api/blocks", json={"who": "1:1", "seconds": 1})
        (block,) = response.raise_for_status().json()["blocked"]
        open_page(dashboard, "/incidents")
        dashboard.wait_for_element(".incidents li:first-child h3", "ended 1:1 manual block")
        dashboard.wait_for_element(".incidents h3:has(.badge.bad)", "on tcp/443")
        (rule,) = (rule for rule in lab.get_json("rules")["rules"] if rule["id"] == block["id"])
        assert rule["released_at"] == pytest.approx(block["at"] + 1)
        assert list_blocked_hosts(lab) == ["10.0.0.1"]


def test_label_query_is_answered_and_withdrawn(lab, dashboard):
    open_page(dashboard, "/verdicts")
    press_button(dashboard, "Benign: traffic from 10.0.0.3", "as benign")
    assert lab.get_json("questions")["questions"][-1]["feedback"] == "benign"
    press_button(dashboard, "Withdraw verdict: traffic from 10.0.0.3", "Withdrew")
    assert lab.get_json("questions")["questions"][-1]["feedback"] is None


def test_search_filters_and_paging_reach_the_oldest_incident(dashboard):
    open_page(dashboard, "/incidents")
    dashboard.wait_for_element("input[name=search]").send_keys("10.9.0 scan", Keys.ENTER)
    hosts = []
    for first_number in range(STORED_INCIDENT_COUNT, 0, -20):
        dashboard.wait_for_element(".incidents li:first-child .host-link", f"10.9.0.{first_number}")
        hosts += dashboard.list_texts(".incidents .host-link")
        if first_number > 20:
            dashboard.wait_for_element(".pager a", "Older").send_keys(Keys.ENTER)
    assert hosts == [f"10.9.0.{number}" for number in range(STORED_INCIDENT_COUNT, 0, -1)]
    assert HTML_MARKUP in dashboard.list_texts(".incidents")[0] and not dashboard.find_all("main img")
    dashboard.wait_for_element("select[name=state] option", "Rule active").click()
    dashboard.wait_for_element("#incidents", "No incident matches")


def test_host_page_shows_baseline_incidents_and_every_rule(lab, dashboard):
    block_hosts(lab, "3:1")
    open_page(dashboard, "/hosts")
    dashboard.wait_for_element("#hosts .host-link", "10.0.0.3").send_keys(Keys.ENTER)
    dashboard.wait_for_element("#baseline td", "3:1")
    dashboard.wait_for_element("#blocks td", "port scope")
    open_page(dashboard, f"/host?host={REPEAT_OFFENDER}")
    dashboard.wait_for_element("#incidents summary", "1 alert, 3 rules")
    dashboard.wait_for_element("#rules td", "the attack has stopped")
    assert len(dashboard.find_all("#rules tbody tr")) == 3


def test_learning_page_shows_warmup_drift_and_models(dashboard):
    open_page(dashboard, "/learning")
    dashboard.wait_for_element("#warmup", "% done")
    dashboard.wait_for_element("#drift td", HTML_MARKUP)
    dashboard.wait_for_element("#models td", "in service")


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_every_page_fits_the_window_and_names_its_buttons(lab, dashboard, width):
    block_hosts(lab, "10.0.0.3", "10.0.0.4")
    dashboard.set_viewport(width)
    for path in reversed(PAGE_PATHS):
        open_page(dashboard, path)
        assert dashboard.list_layout_defects() == [], path
        names = dashboard.execute_script(
            """return [...document.querySelectorAll("button, input, select")]
                .map((control) => control.ariaLabel ?? control.textContent)"""
        )
        assert all(names) and len(set(names)) == len(names), path
        assert not dashboard.list_texts("main [role=alert]"), path
    dashboard.wait_for_element(".network-list" if width == PHONE_WIDTH else ".network-map", "10.0.0.3")


def test_disconnected_switch_is_reported_and_its_block_is_not_enforced(lab, dashboard):
    block_hosts(lab, "10.0.0.4")
    dashboard.wait_for_element("#blocks .badge", "blocked")
    controller_address = lab.run_shell("ovs-vsctl get-controller s4").stdout.strip()
    try:
        lab.run_shell("ovs-vsctl del-controller s4").check_returncode()
        dashboard.wait_for_element("#protection", "disconnected switch 4 are not protected")
        dashboard.wait_for_element("#state", "Partly protecting")
        dashboard.wait_for_element("#blocks .badge", "not enforced")
        for name in ("s1", "s2", "s3"):
            lab.run_shell(f"ovs-vsctl del-controller {name}").check_returncode()
        dashboard.wait_for_element("#protection", "No switch is connected")
        dashboard.wait_for_element("#state", "Not protecting")
    finally:
        for name in lab.network.switches:
            lab.run_shell(
                f"ovs-vsctl set-controller {name} {controller_address}"
                f" -- set controller {name} connection_mode=out-of-band"
            )
    dashboard.wait_for_element("#blocks .badge", "blocked")


def test_frozen_engine_is_reported_while_status_metrics_and_history_answer(lab, dashboard):
    (engine_pid,) = (
        child["pid"] for child in lab.get_json("status")["children"] if child["name"] == "engine"
    )
    lab.run_shell(f"kill -STOP {engine_pid}").check_returncode()
    try:
        dashboard.wait_for_element("#state", "Not protecting")
        assert "ryu_ids_ready 0.0" in lab.http_client.get("/metrics").text
        open_page(dashboard, "/incidents")
        dashboard.wait_for_element(".incidents li")
    finally:
        lab.run_shell(f"kill -CONT {engine_pid}")
    dashboard.wait_for_element("#protection", "blocking are active")


def test_frozen_controller_is_reported_and_no_block_is_shown_as_enforced(lab, dashboard):
    block_hosts(lab, "10.0.0.4")
    dashboard.wait_for_element("#blocks .badge", "blocked")
    lab.run_shell(f"kill -STOP $(cat {lab.pid_file})").check_returncode()
    try:
        dashboard.wait_for_element("#state", "Not responding")
        assert "blocked" not in dashboard.list_texts(".badge")
    finally:
        lab.run_shell(f"kill -CONT $(cat {lab.pid_file})")
        lab.controller.send_signal(signal.SIGCONT)  # nsenter stops itself when its child stops
    dashboard.wait_for_element("#blocks .badge", "blocked")


def test_map_becomes_a_list_above_24_nodes(lab, dashboard):
    """This is the last test, because its hosts stay known."""
    dashboard.wait_for_element(".network-map", "10.0.0.3")
    command = format_tool_command("announce_hosts", "h3-eth0", "10.0.0.2", "10.0.0.101", 17)
    lab.run_shell(command, "h3").check_returncode()
    block_hosts(lab, "10.0.0.4")
    dashboard.wait_for_element(".network-list h3", "Switch 3 18 hosts")
    dashboard.wait_for_element(".network-list li:has(.badge.bad)", "10.0.0.4")
    assert not dashboard.find_all(".network-map") and dashboard.list_layout_defects() == []
