"""Commands for a running controller."""

from enum import StrEnum
from typing import Annotated, Any
lazy from dataclasses import asdict

import typer

from detectors.errors import InputError
from ryu_app.cli.client import StateDir, connect_to_controller
from ryu_app.cli.common import ConfigFile, Json, format_duration, format_time, print_json, print_table
lazy from ryu_app.cli.doctor import run_checks
lazy from ryu_app.store.serialization import parse_rule
lazy from ryu_app.workers.requests import format_warmup

app = typer.Typer()

Limit = Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")]


class Verdict(StrEnum):
    """The labels that `ryu-ids feedback` accepts."""

    FALSE = "false"
    TRUE = "true"
    BENIGN = "benign"
    ATTACK = "attack"


@app.command("status")
def show_status(state_dir: StateDir = None, config_file: ConfigFile = None, as_json: Json = False) -> None:
    """Show whether the controller is scoring, and any faults."""
    status = connect_to_controller(state_dir, config_file).get_json("/api/status")
    if as_json:
        return print_json(status)
    totals = status["totals"]
    optional_rows = (
        ("disconnected", ", ".join(f"switch {switch}" for switch in status["missing_switches"])),
        ("standby for", status["standby_switches"] and f"{status['standby_switches']} switches"),
        ("blocks not installed", status["unenforced_blocks"]),
        ("notifications sent", totals["notifications_sent"]),
        ("notifications lost", totals["notifications_failed"]),
    )
    rows = [
        ("up for", format_duration(status["uptime"])),
        ("mode", status["mode"]),
        ("detectors", ", ".join(status["detectors"])),
        ("model", status["model"]),
        ("anomalies", status["warmup"] and format_warmup(status["warmup"])),
        ("allowlist", ", ".join(status["allow"]) or None),
        *((name, status[name]) for name in ("switches", "hosts", "blocks")),
        *((name, value) for name, value in optional_rows if value),
        ("packets dropped", f"{totals['packets_dropped']:,}"),
        ("polls", totals["polls"]),
        ("state", status["state_dir"]),
        *(("FAULT", fault) for fault in status["faults"]),
    ]
    print_table("Controller", ["engine", "scoring" if status["ready"] else "NOT SCORING"], rows)
    columns = ["name", "pid", "restarts", "shed"]
    return print_table(
        "Processes", columns, ([child[name] for name in columns] for child in status["children"])
    )


@app.command("alerts")
def list_alerts(
    limit: Limit = 20,
    ip: Annotated[str | None, typer.Option(help="Only those against this address.")] = None,
    eve: Annotated[
        bool, typer.Option("--eve", help="Print the latest incidents as Suricata's EVE JSON.")
    ] = False,
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """List the latest alerts, and the flows that the detectors ask about."""
    if eve and (ip or as_json):
        raise InputError("--eve goes with neither --ip nor --json")
    client = connect_to_controller(state_dir, config_file)
    if eve:
        return print(client.send_request("GET", "/api/eve", params={"limit": limit}).text, end="")
    alerts = client.get_json("/api/alerts", limit=limit, ip=ip)["alerts"]
    label_queries = client.get_json("/api/questions", limit=limit)["questions"]
    label_queries = [query for query in label_queries if not query["feedback"] and ip in (None, query["ip"])]
    if as_json:
        return print_json({"alerts": alerts, "questions": label_queries})
    for alert in alerts:
        verdict = f"  [marked {alert['feedback']}]" if alert["feedback"] else ""
        attack = f"{alert['kind']} by {_format_offender(alert)} against {_format_target(alert)}"
        _print_entry(alert, f"{format_time(alert['at'])}  {attack}{verdict}")
    if not alerts:
        print("No alerts.")
    if label_queries:
        rows = [
            (query["id"], format_time(query["at"]), query["ip"], _format_target(query))
            for query in label_queries
        ]
        print_table("Questions: answer with `feedback ID attack|benign`", ["id", "when", "from", "to"], rows)
    return None


@app.command("blocks")
def list_blocks(state_dir: StateDir = None, config_file: ConfigFile = None, as_json: Json = False) -> None:
    """List the blocks in force: why, time left and packets dropped."""
    response = connect_to_controller(state_dir, config_file).get_json("/api/blocks")
    if as_json:
        return print_json(response)
    for block in response["blocks"]:
        effect = (
            f"{format_duration(block['seconds_left'])} left, {block['packets_dropped']:,} packets dropped"
        )
        warning = (
            "  [the switch has not confirmed it]" if block["enforced"] and not block["confirmed"] else ""
        )
        _print_entry(block, f"{_format_offender(block)}  {_format_rule(block)}, {effect}{warning}")
    return None if response["blocks"] else print("No blocks.")


@app.command("block")
def block_host(
    who: Annotated[str, typer.Argument(help="A known host's IP address or MAC, or SWITCH:PORT.")],
    seconds: Annotated[float, typer.Option(help="How long the block lasts.")] = 3600,
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Block a host by hand."""
    if not 0 < seconds < float("inf"):
        raise InputError(f"--seconds takes a positive number, not {seconds}")
    _print_changes(
        connect_to_controller(state_dir, config_file).post_json("/api/blocks", who=who, seconds=seconds),
        as_json,
    )


@app.command("unblock")
def unblock_host(
    who: Annotated[
        str | None, typer.Argument(help="An address, a network, a MAC, SWITCH:PORT or an id.")
    ] = None,
    all_blocks: Annotated[bool, typer.Option("--all", help="Lift every block.")] = False,
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Lift a block. A host that still attacks is blocked again."""
    if all_blocks == (who is not None):
        raise InputError("name one host or block, or give --all")
    _print_changes(
        connect_to_controller(state_dir, config_file).post_json("/api/unblock", who=who, all=all_blocks),
        as_json,
    )


@app.command("feedback")
def submit_feedback(
    subject: Annotated[int, typer.Argument(metavar="ID", help="The id of an alert, a question or a block.")],
    verdict: Annotated[Verdict, typer.Argument(help="false or benign; true or attack.")],
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Teach the models. Calling an alert false also lifts its block."""
    label = "attack" if verdict in (Verdict.TRUE, Verdict.ATTACK) else "benign"
    changes = connect_to_controller(state_dir, config_file).post_json(
        "/api/feedback", id=subject, verdict=label
    )
    _print_changes(changes, as_json, f"Recorded {subject} as {label}.")


@app.command("verdicts")
def list_verdicts(state_dir: StateDir = None, config_file: ConfigFile = None, as_json: Json = False) -> None:
    """List the verdicts given with `feedback`, and the traffic that each suppresses."""
    response = connect_to_controller(state_dir, config_file).get_json("/api/verdicts")
    if as_json:
        return print_json(response)
    rows = [
        (row["id"], format_time(row["at"]), row["verdict"], row["ip"], _format_target(row), row["reach"])
        for row in response["verdicts"]
    ]
    columns = ["id", "when", "verdict", "from", "to", "suppresses"]
    return print_table("Verdicts: undo with `withdraw ID`", columns, rows) if rows else print("No verdicts.")


@app.command("withdraw")
def withdraw_verdict(
    subject: Annotated[int, typer.Argument(metavar="ID", help="An id that `verdicts` lists.")],
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Withdraw a verdict. Traffic that it suppressed can be blocked again at once."""
    client = connect_to_controller(state_dir, config_file)
    _print_changes(client.post_json("/api/verdicts/withdraw", id=subject), as_json)


@app.command("dashboard")
def print_dashboard_url(
    state_dir: StateDir = None, config_file: ConfigFile = None, as_json: Json = False
) -> None:
    """Print the dashboard's link. It holds the API's token, so keep it to yourself."""
    url = connect_to_controller(state_dir, config_file).dashboard_url
    return print_json({"url": url}) if as_json else print(url)


@app.command("doctor")
def run_doctor(state_dir: StateDir = None, config_file: ConfigFile = None, as_json: Json = False) -> None:
    """Check the install, Open vSwitch, ports, configuration, model and state."""

    results = list(run_checks(config_file, state_dir))
    healthy = all(result.level != "fault" for result in results)
    if as_json:
        print_json({"ok": healthy, "checks": [asdict(result) for result in results]})
    else:
        rows = [
            (result.check, result.level, f"{result.found}. {result.fix}." if result.fix else result.found)
            for result in results
        ]
        print_table("Doctor", ["check", "result", "details"], rows)
    raise typer.Exit(0 if healthy else 1)


def _print_entry(event: dict[str, Any], heading: str) -> None:
    """A reason is too long for a table's column, so each of its clauses gets a line."""
    print(f"{event['id']:<6} {heading}")
    for clause in f"{event['detector']}: {event['reason']}".split("; "):
        print(f"{'':<8} {clause}")


def _print_changes(changes: dict[str, Any], as_json: bool, *leading_lines: str) -> None:
    if as_json:
        return print_json(changes)
    lines = [
        *leading_lines,
        *(
            f"Block {block['id']} on {_format_offender(block)}: {_format_rule(block)}, "
            f"until {format_time(block['until'])}."
            for block in changes["blocked"]
        ),
        *(f"Lifted block {block['id']} on {_format_offender(block)}." for block in changes["released"]),
        changes["message"],
    ]
    return print("\n".join(filter(None, lines)) or "Nothing changed.")


def _format_offender(event: dict[str, Any]) -> str:
    return event["ip"] or event["mac"] or "many senders"


def _format_target(event: dict[str, Any]) -> str:
    return f"{event['target']} {event['service']}"


def _format_rule(block: dict[str, Any]) -> str:
    rule = parse_rule(block["rule"])
    action = f"limit to {rule.rate}/s" if rule.action == "limit" else "drop"
    confinement = " ".join(filter(None, (rule.dst and f"to {rule.dst}", rule.service)))
    scope = ", ".join(filter(None, (f"{rule.scope} scope", confinement)))
    return f"{'' if block['enforced'] else 'would '}{action} at {rule.switch}:{rule.port} ({scope})"
