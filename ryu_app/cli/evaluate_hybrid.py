"""`ryu-ids evaluate hybrid`."""

from dataclasses import asdict, replace
from math import nan
from typing import Annotated, Literal

import typer

from ryu_app.cli.common import Force, Format, Json, Labels, ReportFile, Seed, parse_label_fraction
from ryu_app.cli.evaluate_output import (
    FACT_COLUMNS,
    ChartSections,
    DatasetFiles,
    Presentation,
    Result,
    Seeds,
    TitledTable,
    list_metrics,
    publish_result,
    repeat_over_seeds,
)
from ryu_app.cli.output_paths import OutputKind, prepare_output
lazy from detectors.drift.monitors import parse_drift_name
lazy from detectors.evaluation.hybrid import ExperimentConfig, evaluate_hybrid
lazy from detectors.evaluation.parameters import MAX_CHOSEN_LABEL_FRACTION
lazy from detectors.report import Chart, EventMarker, Line
lazy from detectors.traces.dataset import read_dataset

app = typer.Typer()

DRIFT_HELP = "adwin, ddm, eddm, hddm_a, hddm_w, page_hinkley, kswin, kdq or none."
METRIC_NAMES = ("accuracy", "precision", "recall", "f1", "fpr", "mcc")
METHOD = (
    'From Alqahtani and Clark, "An incremental hybrid adaptive network-based IDS in Software Defined '
    'Networks to detect stealth attacks": a cascade of an Adaptive Random Forest and a One-Class SVM '
    "scores each row before it learns it. A row is an attack if either stage predicts one."
)
BASELINES = frozendict(
    random_labels="the paper's cascade with as large a share of labels, drawn at random",
    random_labels_rehearsed="those random labels, learned in the same way as the chosen ones",
    always_attack="predicts an attack for every row",
    last_label="repeats the last label that arrived",
    frozen="a batch random forest and the paper's SVM, fitted on the first tenth and scored on the rest",
    frozen_forest="that forest alone",
)


@app.command("hybrid")
def run_hybrid_experiment(
    files: DatasetFiles,
    drift: Annotated[str, typer.Option(metavar="NAME", help=DRIFT_HELP)] = "adwin",
    labels: Labels = "all",
    label_delay: Annotated[int, typer.Option(min=0, help="Rows that are scored before a label arrives.")] = 0,
    label_choice: Annotated[
        Literal["chosen", "random"] | None,
        typer.Option(help="Who selects the rows that get a label.  [default: chosen, for up to 0.05]"),
    ] = None,
    trees: Annotated[
        int | None,
        typer.Option(min=1, max=200, help="Trees in the forest.  [default: 7; 24 with chosen labels]"),
    ] = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Process the rows in random order.")] = False,
    keep_leaky: Annotated[
        bool, typer.Option("--keep-leaky", help="Keep columns that leak the label.")
    ] = False,
    top_features: Annotated[
        int | None,
        typer.Option(min=1, help="Keep the columns with the highest importance in the first tenth."),
    ] = None,
    first_stage: Annotated[
        str | None, typer.Option(metavar="NAME", help="A river classifier, such as forest.ARFClassifier.")
    ] = None,
    paper_svm: Annotated[
        bool, typer.Option("--paper-svm", help="nu = 0.2, gamma = 0.9 and no false-positive limit.")
    ] = False,
    file_format: Format = None,
    seed: Seed = None,
    seeds: Seeds = 1,
    report: ReportFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Score each row with the adaptive forest and One-Class SVM, and then learn it."""
    label_fraction = parse_label_fraction(labels)
    can_choose = 0 < label_fraction <= MAX_CHOSEN_LABEL_FRACTION and not first_stage
    config = ExperimentConfig(
        drift=parse_drift_name(drift),
        labels=label_fraction,
        label_choice=label_choice or ("chosen" if can_choose else "random"),
        trees=trees,
        label_delay=label_delay,
        shuffle=shuffle,
        top_features=top_features,
        first_stage=first_stage,
        paper_svm=paper_svm,
    )
    output = prepare_output(report, OutputKind.REPORT, files, force)
    data = read_dataset(files, file_format, keep_leaky)

    def run_experiment(seed: int) -> Result:
        seeded_config = replace(config, seed=seed)
        return {
            "rows": {"read": data.rows_read, "skipped": data.rows_skipped},
            "options": asdict(seeded_config) | {"trees": config.tree_count, "keep_leaky": keep_leaky},
            **evaluate_hybrid(data.X, data.y, data.classes, data.columns, seeded_config),
        }

    result = repeat_over_seeds(run_experiment, _get_scores, seed, seeds)
    presentation = Presentation(
        f"Hybrid IDS on {', '.join(file.name for file in files)}",
        _build_conclusion(result),
        METHOD,
        {name.replace("_", " "): BASELINES[name] for name in result["baselines"]},
        _build_tables(result),
        lambda: _build_charts(result),
    )
    publish_result(result, presentation, as_json, output)


def _build_conclusion(result: Result) -> str:
    if not result["recall_by_class"]:
        return f"No row is an attack. The cascade flags {result['metrics']['fpr']:.2%} of the rows."
    name, baseline = max(result["baselines"].items(), key=lambda item: item[1]["f1"])
    return (
        f"The cascade has F1 {result['metrics']['f1']:.3f}, "
        f"and the best baseline, '{name.replace('_', ' ')}', has {baseline['f1']:.3f}."
    )


def _get_scores(result: Result) -> dict[str, float]:
    others = result["stages"] | result["baselines"]
    return {name: result["metrics"][name] for name in METRIC_NAMES} | {
        f"{name} f1": metrics["f1"] for name, metrics in others.items()
    }


def _build_tables(result: Result) -> list[TitledTable]:
    rows, options = result["rows"], result["options"]
    summary: list[list[object]] = [
        ["rows", f"{rows['read']:,} read, {rows['skipped']:,} skipped, {result['scored']:,} scored"],
        ["features", ", ".join(result["features"]) if options["top_features"] else len(result["features"])],
        [
            "labels",
            f"{result['labels_used']:,} {options['label_choice']}, {options['label_delay']:,} rows late",
        ],
        ["drift points", f"{len(result['drift'])} by {options['drift']}"],
        ["frozen models", f"fitted on the first {result['first_slice']:,} rows, scored on the rest"],
    ]
    metrics_by_model = {"cascade": result["metrics"], **result["stages"], **result["baselines"]}
    scores = [
        [name.replace("_", " "), *list_metrics(METRIC_NAMES, metrics, result["baselines"]["always_attack"])]
        for name, metrics in metrics_by_model.items()
    ]
    return [
        ("Data", FACT_COLUMNS, summary),
        ("Scores", ["model", *METRIC_NAMES], scores),
        ("Attacks", ["class", "recall"], [list(item) for item in result["recall_by_class"].items()]),
    ]


def _build_charts(result: Result) -> ChartSections:
    periods = result["timeline"]
    row_indices = [period["row"] for period in periods]
    lines = [
        Line(name, row_indices, [nan if period[key] is None else period[key] for period in periods])
        for name, key in (("cascade", "f1"), ("frozen", "frozen_f1"))
    ]
    markers = [EventMarker(point["row"], "drift", ", ".join(point["moved"])) for point in result["drift"]]
    chart = Chart("F1", "rows", lines, markers=markers, y_max=1)
    return {"F1 over time": [chart, "Periods without an attack have no F1."]}
