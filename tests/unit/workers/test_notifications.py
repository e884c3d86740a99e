"""Delivery of events to a webhook, to syslog and to a command."""

import json
import shlex
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from detectors.events import Release, Renewal
from ryu_app.options import Options
from ryu_app.workers.notifications import notifier as notifier_module
from ryu_app.workers.notifications import senders
from ryu_app.workers.notifications.notifier import Notifier
from tests.unit.store.samples import make_alert, make_block
from tests.unit.workers.notification_targets import find_free_port, run_rsyslog, serve_webhook
from topologies.processes import wait_until

BLOCK = replace(make_block(3), rule=replace(make_block(3).rule, dst="10.0.0.2", protocol=6, dst_port=445))
EVENTS = [make_alert(2), BLOCK, Renewal(BLOCK.at, BLOCK), Release(BLOCK.at + 90, BLOCK, "it has stopped")]


@pytest.fixture(autouse=True)
def shorten_retries(monkeypatch):
    """Retry twice, without a delay."""
    monkeypatch.setattr(notifier_module, "NOTIFICATION_RETRY_SECONDS", (0, 0))


def deliver_events(events, **options):
    """Send `events` with a notifier that has `options`, and return it once it has delivered or failed."""
    with closing(Notifier(Options(**options))) as notifier:
        notifier.send_events(events)
        expected_count = sum(not isinstance(event, Renewal) for event in events)
        wait_until(lambda: notifier.sent_count + notifier.failed_count == expected_count, "the deliveries")
    return notifier


def test_webhook_gets_events_in_order_after_server_errors():
    statuses = iter([503, 429, 200, 204, 200])
    with serve_webhook(statuses.__next__) as (url, bodies):
        notifier = deliver_events(EVENTS, notify_webhook=url)
    assert [body["type"] for body in bodies] == ["alert", "alert", "alert", "block", "release"]
    expected = {"id": 3, "ip": "10.0.0.1", "target": "10.0.0.2", "service": "tcp/445", "scope": "service"}
    assert bodies[3].items() >= (expected | {"duration": 60, "enforced": True}).items()
    assert bodies[4].items() >= (expected | {"duration": 90, "reason": "it has stopped"}).items()
    assert (notifier.sent_count, notifier.list_faults()) == (3, [])


def test_rejection_is_not_retried_and_url_is_not_disclosed(caplog):
    caplog.set_level("INFO")
    with serve_webhook(lambda: 404) as (url, bodies):
        notifier = deliver_events([BLOCK], notify_webhook=url)
    assert len(bodies) == 1
    assert notifier.list_faults() == ["notify_webhook failed: the server responded with HTTP status 404"]
    assert "secret-path" not in caplog.text


def test_hung_target_neither_blocks_nor_exceeds_its_queue(monkeypatch, tmp_path):
    monkeypatch.setattr(notifier_module, "MAX_QUEUED_NOTIFICATIONS", 5)
    response_event = threading.Event()
    with serve_webhook(lambda: response_event.wait(60) and 200) as (url, bodies):
        notifier = Notifier(Options(notify_webhook=url, notify_events="block"))
        notifier.send_events(EVENTS)
        wait_until(lambda: bodies, "the first request")
        notifier.send_events(EVENTS * 20)
        assert (notifier.failed_count, "is full" in notifier.list_faults()[0]) == (15, True)
        response_event.set()
        wait_until(lambda: notifier.sent_count == 6, "the queued events")
        notifier.close()
    assert {body["type"] for body in bodies} == {"block"}


def test_rsyslogd_gets_one_line_per_event_on_each_transport(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("syslog"), find_free_port()
    events = [make_alert(2, reason="first\n<0>second"), *EVENTS[1:]]
    with run_rsyslog(directory, port) as output_file:
        for address in (f"udp://127.0.0.1:{port}", f"tcp://127.0.0.1:{port}", f"{directory}/log.sock"):
            assert deliver_events(events, notify_syslog=address).sent_count == 3
        wait_until(lambda: output_file.read_text().count(" ryu-ids ") == 9, "nine messages")
    lines = [line.split() for line in output_file.read_text().splitlines() if " ryu-ids " in line]
    expected = [["daemon.warning", "ryu-ids", "alert"], ["daemon.warning", "ryu-ids", "block"]]
    assert sorted(line[:3] for line in lines) == sorted(
        [*expected, ["daemon.notice", "ryu-ids", "release"]] * 3
    )
    assert output_file.read_text().count("first <0>second\n") == 3
    (fault,) = deliver_events([BLOCK], notify_syslog=f"tcp://127.0.0.1:{port}").list_faults()
    assert "refused" in fault


def test_command_gets_event_text_as_data(tmp_path):
    reason, output_file = f"$(touch {tmp_path}/injected); `touch {tmp_path}/injected`", tmp_path / "a b"
    deliver_events([make_alert(2, reason=reason)], notify_command=shlex.join(["tee", str(output_file)]))
    assert json.loads(output_file.read_text())["reason"] == reason
    assert list(tmp_path.iterdir()) == [output_file]


@pytest.mark.parametrize(
    ("command", "expected_error"), [("false", "status 1"), ("sleep 30", "timed out"), ("/absent", "No such")]
)
def test_failing_command_is_a_fault(monkeypatch, command, expected_error):
    if command.startswith("sleep"):
        monkeypatch.setattr(senders, "NOTIFICATION_TIMEOUT_SECONDS", 0.05)
    (fault,) = deliver_events([BLOCK], notify_command=command).list_faults()
    assert expected_error in fault
