"""`ryu-ids replay` and `ryu-ids lab`."""

import math
import socket
import sys
from importlib.resources import files
from typing import Annotated

import typer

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
)
from ryu_app.cli.output_paths import OutputKind, prepare_output
from ryu_app.cli.trace_output import open_trace, print_result
lazy from detectors.model import DEFAULT_MODEL_PATH
lazy from ryu_app.cli.lab_shell import LabShell
lazy from ryu_app.cli.replay_progress import report_progress
lazy from ryu_app.options import load_options
lazy from topologies.lab import Lab
lazy from topologies.network.namespaces import Network

app = typer.Typer()

MAX_LOSS_FRACTION = 0.5  # of the frames; a replay that loses fewer only prints a warning
_TOPOLOGIES = (
    "star,N  apt-sdn,N  insdn  campus  ring  routed,N, one of Mininet's such as tree,2,3, or FILE.py[:NAME]"
)
Apps = Annotated[
    list[str] | None, typer.Option("--app", help="A Ryu app to load beside the IDS; may be repeated.")
]


@app.command("replay")
def replay_traces(
    traces: Annotated[
        list[str], typer.Argument(metavar="TRACE", help="A file or directory, or a scenario's name.")
    ],
    topo: Annotated[str | None, typer.Option(help=f"{_TOPOLOGIES}.  [default: a star that fits]")] = None,
    speed: Annotated[float, typer.Option(help="Seconds of the trace in one real second, at most.")] = 1,
    until: Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="End the trace here.")] = None,
    apps: Apps = None,
    model: ModelFile = None,
    detectors: Detectors = None,
    mode: Mode = None,
    labels: Labels = "none",
    config_file: ConfigFile = None,
    format: Format = None,
    seed: Seed = None,
    report: ReportFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Send a trace through Mininet, Open vSwitch and the real controller, in a sealed lab."""

    fraction = parse_label_fraction(labels)
    model_path = load_options([config_file] if config_file else [], model=model).model or DEFAULT_MODEL_PATH
    topology_file = topo and topo.partition(":")[0]
    inputs = [*traces, *(apps or ()), config_file, model_path, topology_file]
    report_file = prepare_output(report, OutputKind.REPORT, inputs, force)
    options = {"model": model, "detectors": detectors, "mode": mode, "seed": seed, "label_share": fraction}
    with Lab(topo, apps=apps or (), config_file=config_file, **options) as lab:
        effective_options = lab.load_options(speed=speed)
        trace = open_trace(traces, format, effective_options.seed, needs_labels=fraction > 0)
        with report_progress(lab, quiet=as_json) as on_progress:
            result = lab.replay(
                trace, speed, math.inf if until is None else until, on_progress, max_loss=MAX_LOSS_FRACTION
            )
    print_result(result, effective_options, as_json, report_file, events_printed=True)
    fidelity = result.extra["fidelity"]
    if not as_json:
        counts = ", ".join(
            f"{fidelity[name]:,} {name}" for name in ("sent", "delivered", "blocked", "lost", "late")
        )
        print(f"Frames: {counts}, at speed {fidelity['speed']:.3g}.")
    for warning in fidelity["warnings"]:
        print(f"ryu-ids: warning: {warning}", file=sys.stderr)


@app.command("lab")
def open_lab(
    topo: Annotated[str, typer.Option(help=f"{_TOPOLOGIES}.")] = "star,4",
    apps: Apps = None,
    model: ModelFile = None,
    detectors: Detectors = None,
    mode: Mode = None,
    config_file: ConfigFile = None,
    check: Annotated[bool, typer.Option("--check", help="Only find out whether a lab can run here.")] = False,
    custom: Annotated[
        bool, typer.Option("--custom-file", help="Only print the path of the topologies, for `mn --custom`.")
    ] = False,
) -> None:
    """Open Mininet's prompt in a sealed lab, with the controller and its dashboard running."""

    if custom:
        print(files("topologies") / "custom.py")
        return
    if check:
        network = Network(topo)
        network.close()
        print(f"A lab can run here, on the {network.datapath} datapath.")
        return

    options = {"model": model, "detectors": detectors, "mode": mode}
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Lab(topo, apps=apps or (), config_file=config_file, **options) as lab,
    ):
        print(f"Starting {topo} and the controller...", flush=True)
        lab.start(listener)
        LabShell(lab).run_prompt()
