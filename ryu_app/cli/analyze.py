"""`ryu-ids analyze`, `train` and `scenarios`."""

from pathlib import Path
from typing import Annotated

import typer

from detectors.errors import InputError
from ryu_app.cli.common import (
    ConfigFile,
    Detectors,
    Force,
    Format,
    Json,
    Labels,
    Mode,
    ModelFile,
    ReportFile,
    Seed,
    parse_label_fraction,
    print_json,
    print_table,
)
from ryu_app.cli.output_paths import OutputKind, prepare_output
from ryu_app.cli.trace_output import format_row_counts, open_trace, print_result, show_progress
lazy from detectors import analysis
lazy from detectors.adaptation import Panel
lazy from detectors.model import DEFAULT_MODEL_PATH, Model
lazy from detectors.settings import Settings
lazy from detectors.spark import open_cluster_trace
lazy from detectors.traces.trace import Trace
lazy from detectors.training import SiteData, collect_site_data, iter_polled_flows
lazy from ryu_app.options import load_options
lazy from topologies.scenarios import ATTACKS, BENIGN
lazy from topologies.scenarios.anomalies import ANOMALY_ATTACKS, ANOMALY_SCENARIOS
lazy from topologies.scenarios.training_set import build_training_set, fit_default_model

app = typer.Typer()

PollInterval = Annotated[float | None, typer.Option(help="Seconds between polls.  [default: 1]")]
Spark = Annotated[str | None, typer.Option(metavar="MASTER", help="Spread the work over this Spark cluster.")]


@app.command("analyze")
def analyze_traces(
    traces: Annotated[
        list[str], typer.Argument(metavar="TRACE...", help="Files or directories, or a scenario's name.")
    ],
    model: ModelFile = None,
    detectors: Detectors = None,
    mode: Mode = None,
    labels: Labels = "none",
    config_file: ConfigFile = None,
    poll_interval: PollInterval = None,
    frozen: Annotated[bool, typer.Option("--frozen", help="Only score: let no detector learn.")] = False,
    spark: Spark = None,
    format: Format = None,
    seed: Seed = None,
    report: ReportFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Show what the controller would do about a trace. Needs no root and no switch."""

    files = [config_file] if config_file else []
    options = load_options(
        files, model=model, detectors=detectors, mode=mode, seed=seed, poll_interval=poll_interval
    )
    report_file = prepare_output(
        report, OutputKind.REPORT, [*traces, config_file, options.model or DEFAULT_MODEL_PATH], force
    )
    fraction, loaded_model = parse_label_fraction(labels), Model.load(options.model)
    if fraction and (spark or frozen):
        raise InputError("--labels needs detectors that learn, and with --spark or --frozen they do not")
    if spark:
        with open_cluster_trace(spark, traces, format) as cluster:
            print_result(cluster.analyze_trace(loaded_model, options), options, as_json, report_file)
        return
    trace = open_trace(traces, format, options.seed, needs_labels=fraction > 0)
    with show_progress("Analysing") as progress:
        result = analysis.analyze(
            trace,
            loaded_model,
            options,
            fraction,
            panel=Panel(loaded_model, options, frozen=frozen),
            progress=progress,
        )
    print_result(result, options, as_json, report_file)


@app.command("train")
def train_model(
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    traces: Annotated[
        list[str] | None, typer.Argument(metavar="TRACE...", help="Labelled or benign-only traces.")
    ] = None,
    base: Annotated[
        Path | None, typer.Option(help="Build on this model.  [default: the default model]")
    ] = None,
    alone: Annotated[
        bool, typer.Option("--alone", help="Build on no model: learn only these traces.")
    ] = False,
    scenarios: Annotated[
        bool, typer.Option("--scenarios", help="Rebuild the default model from the scenarios.")
    ] = False,
    detectors: Detectors = None,
    config_file: ConfigFile = None,
    spark: Spark = None,
    format: Format = None,
    seed: Seed = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Build a model from traces. One without labels is taken to be all benign."""

    options = load_options([config_file] if config_file else [], detectors=detectors, seed=seed)
    if bool(traces) == scenarios:
        raise InputError("give traces to learn from, or --scenarios, but not both")
    if base and (alone or scenarios):
        raise InputError("--base goes with neither --alone nor --scenarios")
    base_path = None if alone or scenarios else base or DEFAULT_MODEL_PATH
    model_file = prepare_output(output, OutputKind.MODEL, [*(traces or ()), config_file, base_path], force)
    assert model_file
    base_model = Model.load(base_path) if base_path else None
    trace, blocked_count = None, 0
    if traces:
        trace, site_data = _load_site_data(traces, format, spark, options, base_model)
        examples, blocked_count = site_data.examples, site_data.blocked_flow_count
        model = site_data.train_model(options, base_model)
    else:
        examples = build_training_set()
        model = fit_default_model(examples, options.detectors, options.seed)
    model_file.write_content(model.save)
    attack_count, benign_count = int(examples.attack.sum()), int((~examples.attack).sum())
    if as_json:
        rows = trace and {"read": trace.rows_read, "skipped": trace.rows_skipped}
        flows = {"benign": benign_count, "attack": attack_count}
        print_json({"model": str(output), "rows": rows, "flows": flows, "blocked_flows": blocked_count})
        return
    if trace:
        print(f"{format_row_counts(trace)}.")
    if blocked_count:
        print(f"Left out {blocked_count:,} flows of senders that were blocked in the recording.")
    print(f"Wrote {output}, from {benign_count:,} benign flows and {attack_count:,} attack flows.")


def _load_site_data(
    traces: list[str], format: str | None, spark: str | None, options: Settings, base: Model | None
) -> tuple[Trace, SiteData]:
    """Return the trace that `traces` name, with a sample of its flows and its baseline."""
    if not spark:
        trace = open_trace(traces, format, options.seed)
        return trace, collect_site_data(trace, iter_polled_flows(trace, options), options, base)

    with open_cluster_trace(spark, traces, format) as cluster:
        return cluster.trace, collect_site_data(cluster.trace, cluster.iter_flows(options), options, base)


@app.command("scenarios")
def list_scenarios() -> None:
    """List the scenarios that `analyze`, `replay` and `lab` take by name. Join several with +."""

    rows = [
        (
            name,
            "attack" if name in ATTACKS | ANOMALY_ATTACKS else "benign",
            getattr(generate, "func", generate).__doc__,
        )
        for name, generate in (*BENIGN.items(), *ATTACKS.items(), *ANOMALY_SCENARIOS.items())
    ]
    print_table("Scenarios", ["name", "kind", "what happens"], rows)
