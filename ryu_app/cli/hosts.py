"""`ryu-ids baseline` and `ryu-ids history`: what is known about the site and its hosts."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from detectors.errors import InputError
from ryu_app.cli.client import StateDir, connect_to_controller, find_state_directory
from ryu_app.cli.common import ConfigFile, Json, format_cell, format_time, print_json, print_table
lazy from ryu_app.store.directory import StateDirectory, is_absent
lazy from ryu_app.store.reader import EventReader
lazy from ryu_app.workers.requests import format_warmup

app = typer.Typer()

# The lists of a baseline, by JSON key.
_BASELINE_TITLES = frozendict(
    hosts="Hosts",
    routers="Routers",
    services="Services (rate: usual connections per second)",
    uses="Clients and servers",
    usage="Usual counts per window",
)


@app.command("baseline")
def show_baseline(
    host: Annotated[str | None, typer.Argument(help="An address, a network, a MAC or SWITCH:PORT.")] = None,
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Show what the controller has learned of the site, or of one host."""
    baseline = connect_to_controller(state_dir, config_file).get_json("/api/baseline", host=host)
    if as_json:
        print_json(baseline)
        return
    print(f"Known hosts: {baseline['host_count']:,}. Anomaly detection: {format_warmup(baseline['warmup'])}.")
    tables = {title: rows for key, title in _BASELINE_TITLES.items() if (rows := baseline.get(key))}
    for title, rows in tables.items():
        cells = ([_format_baseline_value(*item) for item in row.items()] for row in rows)
        print_table(title, [key.replace("_", " ") for key in rows[0]], cells)
    if not tables:
        print(f"Nothing has been learned of {format_cell(host or 'the site')} yet.")
    if baseline["truncated"]:
        print("The lists are truncated; name a host or a network to see the rest.")


@app.command("history")
def show_history(
    host: Annotated[str, typer.Argument(help="An address, a MAC or SWITCH:PORT.")],
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many incidents to show.")] = 100,
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """List a host's alerts, rules, releases and verdicts. The controller need not be running."""
    directory = StateDirectory.from_path(find_state_directory(state_dir, config_file))
    if is_absent(directory.database_file):
        raise InputError(f"{directory.path} has no history; select another with --state-dir or --config-file")
    incidents = EventReader(directory.path).list_incidents(limit + 1, host=host)
    incidents, is_truncated = incidents[:limit], len(incidents) > limit
    if as_json:
        print_json({"host": host, "incidents": incidents, "truncated": is_truncated})
        return
    if is_truncated:
        print("Older incidents are left out; raise --limit to see them.")
    for incident in reversed(incidents):
        print(format_cell(f"Incident {incident['id']}: {incident['title']}"))
        for timestamp, text in sorted(_iter_history_lines(incident), key=lambda line: line[0]):
            print(format_cell(f"  {format_time(timestamp)}  {text}"))
    if not incidents:
        print(f"No history of {format_cell(host)}.")


def _format_baseline_value(key: str, value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return format_time(value) if key in ("first_seen", "last_seen") else value


def _iter_history_lines(incident: dict[str, Any]) -> Iterator[tuple[float, str]]:
    for alert in reversed(incident["alerts"]):
        verdict = f"  [verdict: {alert['feedback']}]" if alert["feedback"] else ""
        attack = f"{alert['kind']} against {alert['target']} {alert['service']}"
        yield alert["at"], f"alert {alert['id']}: {attack}, detected by {alert['detector']}{verdict}"
    for rule in incident["rules"]:
        description = f"{'' if rule['enforced'] else 'would '}{rule['description']} ({rule['scope']} scope)"
        yield rule["at"], f"block {rule['id']}: {description}, until {format_time(rule['until'])}"
        if rule["released_at"] is not None:
            yield rule["released_at"], f"release of block {rule['id']}: {rule['release_reason']}"
    for decision in incident["decisions"]:
        if decision["type"] == "withheld":
            yield decision["at"], f"no block: {decision['reason']}"
