"""`ryu-ids compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from detectors.errors import InputError
from ryu_app.cli.common import ConfigFile, Format, Json, ModelFile, Seed, print_json, print_table
from ryu_app.cli.trace_output import open_trace, show_progress
lazy from detectors.analysis import analyze
lazy from detectors.model import Model
lazy from ryu_app.options import load_options

app = typer.Typer()

Result = dict[str, Any]

_OFFENDER_KEYS = ("ip", "mac", "dst")
_DECISION_KEYS = ("at", "released_at", "action", "enforced")
_TOTAL_KEYS = ("attack_packets", "bystander_packets", "metrics")


@app.command("compare")
def compare_runs(
    traces: Annotated[list[str], typer.Argument(metavar="TRACE...", help="A recording, or any trace.")],
    config_file: ConfigFile = None,
    model: ModelFile = None,
    other_config_file: Annotated[
        Path | None, typer.Option(help="The second run's file.  [default: the first run's]")
    ] = None,
    other_model: Annotated[
        Path | None, typer.Option(help="The second run's model.  [default: the first run's]")
    ] = None,
    format: Format = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Run one trace under two configurations or models, and show the decisions that differ."""

    if not other_config_file and not other_model:
        raise InputError("say how the second run differs, with --other-config-file or --other-model")
    run_options = [
        load_options([file] if file else [], model=path, seed=seed)
        for file, path in ((config_file, model), (other_config_file or config_file, other_model or model))
    ]
    models = [Model.load(options.model) for options in run_options]
    trace = open_trace(traces, format, run_options[0].seed)
    runs = []
    for title, loaded_model, options in zip(("First run", "Second run"), models, run_options, strict=True):
        with show_progress(title) as progress:
            runs.append(analyze(trace, loaded_model, options, progress=progress).as_json())
    result = compare_results(*runs)
    if as_json:
        print_json(result)
    else:
        _print_comparison(result)


def compare_results(first: Result, second: Result) -> Result:
    """Return the offenders whose blocks differ between the JSON results `first` and `second`."""
    first_value, second_value = _group_by_offender(first), _group_by_offender(second)
    differences = [
        dict(zip(_OFFENDER_KEYS, offender, strict=True))
        | {"first": first_value.get(offender, []), "second": second_value.get(offender, [])}
        for offender in first_value | second_value
        if _list_decisions(first_value.get(offender, [])) != _list_decisions(second_value.get(offender, []))
    ]
    return {
        "trace": first["trace"],
        "rows": first["rows"],
        "differences": differences,
        "same": len(first_value | second_value) - len(differences),
        "first": {name: first[name] for name in _TOTAL_KEYS},
        "second": {name: second[name] for name in _TOTAL_KEYS},
    }


def _group_by_offender(result: Result) -> dict[tuple[Any, ...], list[Result]]:
    blocks: dict[tuple[Any, ...], list[Result]] = {}
    for block in result["blocks"]:
        details = {name: block[name] for name in (*_DECISION_KEYS, "detector", "reason")}
        blocks.setdefault(tuple(block[name] for name in _OFFENDER_KEYS), []).append(details)
    return blocks


def _list_decisions(blocks: list[Result]) -> list[list[Any]]:
    return [[block[name] for name in _DECISION_KEYS] for block in blocks]


def _print_comparison(result: Result) -> None:
    rows = [
        (
            row["ip"] or row["mac"] or (f"traffic to {row['dst']}" if row["dst"] else "a whole port"),
            _format_blocks(row["first"]),
            _format_blocks(row["second"]),
        )
        for row in result["differences"]
    ]
    if rows:
        print_table("Decisions that differ", ["offender", "first run", "second run"], rows)
    print(f"Offenders treated differently: {len(rows)}. Treated the same: {result['same']}.")
    for kind in ("attack", "bystander"):
        first_value, second_value = (result[run][f"{kind}_packets"] for run in ("first", "second"))
        if first_value and first_value["total"]:
            print(
                f"Of {first_value['total']:,} {kind} packets, "
                f"{first_value['passed']:,} passed and then {second_value['passed']:,}."
            )


def _format_blocks(blocks: list[Result]) -> str:
    if not blocks:
        return "not blocked"
    (start_time, released, action, enforced), *more = _list_decisions(blocks)
    until = "the end" if released is None else f"{released:.1f} s"
    verb = action if enforced else f"would {action}"
    text = f"{verb} from {start_time:.1f} s to {until}, by {blocks[0]['detector']}"
    return f"{text}; and {len(more)} more" if more else text
