"""`ryu-ids evaluate iforest`."""

import sys
from typing import Annotated

import typer

from ryu_app.cli.common import Force, Format, Json, ReportFile, Seed
from ryu_app.cli.evaluate_output import (
    FACT_COLUMNS,
    ChartSections,
    DatasetFiles,
    Presentation,
    Result,
    Seeds,
    TitledTable,
    publish_result,
    repeat_over_seeds,
)
from ryu_app.cli.output_paths import OutputKind, prepare_output
lazy from detectors.evaluation.iforest import evaluate_iforest
lazy from detectors.iforest.parameters import DRIFT_FACTOR_THRESHOLD
lazy from detectors.report import Chart, Line
lazy from detectors.traces.dataset import read_dataset

METHOD = (
    'From "Model Retraining upon Concept Drift Detection in Network Traffic Big Data": a Random Forest '
    "scores ten batches with a growing share of held-out attacks. Once an Isolation Forest detects drift "
    "or accuracy falls, incremental retraining replaces half of its trees after each batch, with all "
    "labels."
)
BASELINES = frozendict(
    frozen="the first forest, never retrained", full="all trees refitted on all rows so far"
)

app = typer.Typer()


@app.command("iforest")
def run_iforest_experiment(
    files: DatasetFiles,
    batch_size: Annotated[
        int, typer.Option(min=20, max=1_000_000, help="Rows in each of ten batches.")
    ] = 200,
    trees: Annotated[int, typer.Option(min=1, max=1000, help="Trees in the Random Forest.")] = 100,
    max_train_rows: Annotated[
        int, typer.Option(min=100, help="A larger training set is sampled, since each batch refits on it.")
    ] = 100_000,
    full_below: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Retrain in full only below this accuracy; the paper has 0.8."),
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS", help="An attack class to exclude from training. May be repeated."),
    ] = None,
    file_format: Format = None,
    seed: Seed = None,
    seeds: Seeds = 1,
    report: ReportFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Detect drift with an Isolation Forest, and compare no, incremental and full retraining."""
    output = prepare_output(report, OutputKind.REPORT, files, force)
    data = read_dataset(files, file_format)

    def run_experiment(seed: int) -> Result:
        options = {"batch_size": batch_size, "trees": trees, "full_below": full_below, "hold_out": hold_out}
        return {"options": options | {"max_train_rows": max_train_rows, "seed": seed}} | evaluate_iforest(
            data,
            seed=seed,
            batch_size=batch_size,
            tree_count=trees,
            max_train_rows=max_train_rows,
            full_below=full_below,
            held_out_classes=hold_out or (),
            report_progress=lambda step: sys.stderr.isatty() and print(step, file=sys.stderr),
        )

    result = repeat_over_seeds(run_experiment, _get_scores, seed, seeds)
    last_batch = result["batches"][-1]
    scores = ", ".join(f"{last_batch[strategy]['bacc']:.3f} {strategy}" for strategy in result["mean"])
    presentation = Presentation(
        f"Isolation Forest drift detection on {', '.join(file.name for file in files)}",
        f"Balanced accuracy in the last batch: {scores}.",
        METHOD,
        dict(BASELINES),
        _build_tables(result),
        lambda: _build_charts(result),
    )
    publish_result(result, presentation, as_json, output)


def _get_scores(result: Result) -> dict[str, float]:
    return {
        f"{strategy} bacc, {period}": scores[strategy]["bacc"]
        for period, scores in (("last batch", result["batches"][-1]), ("all batches", result["mean"]))
        for strategy in result["mean"]
    }


def _build_tables(result: Result) -> list[TitledTable]:
    held_out, strategies = result["held_out"], list(result["mean"])
    values = ", ".join(held_out["values"][:8]) + (", ..." if len(held_out["values"]) > 8 else "")
    summary = {
        "rows": f"{result['rows']['read']:,} read, {result['rows']['skipped']:,} skipped",
        "training": f"{result['base']['rows']:,} rows",
        f"held out by {held_out['by']}": values,
        "accuracy on known attacks": result["base"]["test"]["accuracy"],
        "baseline anomaly rate": result["baseline_anomaly_rate"],
    }
    if result["benign_rows_recur"]:
        summary["benign rows"] = "too few: they are reused across batches, and are never learned"
    batch_rows = [
        [
            *(batch[name] for name in ("batch", "rows", "unseen", "drift_factor")),
            *(f"{batch[name]['bacc']:.3f}{'*' * batch[name]['retrained']}" for name in strategies),
            batch["z"]["frozen_incremental"],
        ]
        for batch in result["batches"]
    ]
    mean_rows = [[strategy, *means.values()] for strategy, means in result["mean"].items()]
    return [
        ("Data", FACT_COLUMNS, list(summary.items())),
        (
            "Balanced accuracy (* retrained after this batch; Z is frozen against incremental)",
            ["batch", "rows", "unseen", "drift factor", *strategies, "Z"],
            batch_rows,
        ),
        (
            "Means over the batches (seconds are for one retraining)",
            ["strategy", *result["mean"][strategies[0]]],
            mean_rows,
        ),
    ]


def _build_charts(result: Result) -> ChartSections:
    batches = result["batches"]
    numbers = [batch["batch"] for batch in batches]
    strategies = (*BASELINES, "incremental")  # where lines coincide, the last is visible
    lines = [Line(name, numbers, [batch[name]["bacc"] for batch in batches]) for name in strategies]
    drift_line = Line("drift factor", numbers, [batch["drift_factor"] for batch in batches])
    drift_chart = Chart(
        "Anomaly rate as a multiple of the baseline rate",
        "batch",
        [drift_line],
        thresholds={"drift threshold": DRIFT_FACTOR_THRESHOLD},
    )
    return {"Scores by batch": [Chart("Balanced accuracy", "batch", lines, y_max=1)], "Drift": [drift_chart]}
