"""`ryu-ids evaluate netsight`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from ryu_app.cli.common import Force, Format, Json, Labels, ReportFile, Seed, parse_label_fraction
from ryu_app.cli.evaluate_output import (
    FACT_COLUMNS,
    ChartSections,
    Presentation,
    Result,
    Seeds,
    TitledTable,
    list_metrics,
    publish_result,
    repeat_over_seeds,
)
from ryu_app.cli.output_paths import OutputKind, prepare_output
lazy from detectors.evaluation.netsight import evaluate_netsight
lazy from detectors.netsight.hyperparameters import DEFAULT_HYPERPARAMETERS, PAPER_HYPERPARAMETERS
lazy from detectors.report import Chart, Line
lazy from detectors.traces.dataset import read_dataset

app = typer.Typer()

METHOD = (
    'NetSight, from "Adaptive Anomaly Detection in Evolving Network Environments": a contrastive '
    "autoencoder is trained on one data set. For each shifted set, a permutation test detects the shift, "
    "a few rows explain it, and a student learns their pseudo-labels. Scores are on the held-out fifth of "
    "each set."
)
BASELINES = frozendict(
    {
        "frozen": "the model from the training data, never adapted",
        "before": "the model before it adapts to this set",
        "always attack": "predicts an attack for every row",
    }
)
ROW_TITLES = frozendict(
    {
        "frozen": "shifted data, frozen",
        "before": "shifted data, before",
        "after": "shifted data, after",
        "always_attack": "shifted data, always attack",
        "old_before": "old data, before",
        "old_after": "old data, after",
    }
)
STATISTIC_NAMES = frozendict(posteriors="posteriors", strangers="outlier fractions")
METRIC_NAMES = ("f1", "accuracy", "bacc", "mcc")


@app.command("netsight")
def run_netsight_experiment(
    train: Annotated[list[Path], typer.Option(help="The labelled data set to train on. May be repeated.")],
    shifted: Annotated[list[Path], typer.Option(help="A file of the set to adapt to. May be repeated.")],
    then: Annotated[
        list[Path] | None,
        typer.Option(help="A further set to adapt to: a file or a directory. May be repeated, in order."),
    ] = None,
    labels: Labels = "none",
    preset: Annotated[
        Literal["default", "paper"], typer.Option(help="The set of hyperparameters.")
    ] = "default",
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train a new model on both data sets instead of adapting.")
    ] = False,
    distillation: Annotated[bool, typer.Option(help="Add the distillation loss to the adaptation.")] = True,
    rehearsal: Annotated[bool, typer.Option(help="Mix old rows into the adaptation.")] = True,
    decoys: Annotated[bool, typer.Option(help="Add synthetic abnormal rows to each batch.")] = True,
    vote: Annotated[
        Literal["distribution", "pointwise"], typer.Option(help="How to choose between encoder and decoder.")
    ] = "distribution",
    loss: Annotated[Literal["infonce", "crc"], typer.Option(help="The contrastive loss.")] = "infonce",
    validation: Annotated[bool, typer.Option(help="Discard an update that is measurably worse.")] = True,
    format: Format = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    report: ReportFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train NetSight on one data set, and adapt it to another."""
    label_fraction = parse_label_fraction(labels)
    shifted_paths = [shifted, *([path] for path in then or ())]
    output = prepare_output(report, OutputKind.REPORT, [*train, *shifted, *(then or ())], force)
    hyperparameters = PAPER_HYPERPARAMETERS if preset == "paper" else DEFAULT_HYPERPARAMETERS
    hyperparameters = replace(
        hyperparameters,
        vote=vote,
        loss=loss,
        distillation_weight=hyperparameters.distillation_weight if distillation else 0,
        rehearsal_weight=hyperparameters.rehearsal_weight if rehearsal else 0,
        decoy_fraction=hyperparameters.decoy_fraction if decoys else 0,
    )
    old, shifted_sets = read_dataset(train, format), [read_dataset(paths, format) for paths in shifted_paths]
    options = {
        **{"labels": label_fraction, "preset": preset, "retrain": retrain, "distillation": distillation},
        **{"rehearsal": rehearsal, "decoys": decoys, "vote": vote, "loss": loss, "validation": validation},
    }

    def run_experiment(seed: int) -> Result:
        return {"options": options | {"seed": seed}} | evaluate_netsight(
            old, shifted_sets, hyperparameters,
            label_fraction=label_fraction, retrain=retrain, validate=validation, seed=seed,
        )  # fmt: skip

    result = repeat_over_seeds(run_experiment, _get_scores, seed, seeds)
    names = [", ".join(path.name for path in paths) for paths in shifted_paths]
    presentation = Presentation(
        f"NetSight from {', '.join(path.name for path in train)} to {'; '.join(names)}",
        " ".join(_describe_stage(number, stage) for number, stage in _number_stages(result)),
        METHOD,
        dict(BASELINES),
        _build_tables(result, names),
        lambda: _build_charts(result),
    )
    publish_result(result, presentation, as_json, output)


def _number_stages(result: Result) -> list[tuple[int, Result]]:
    """Return the result for each shifted set, with its number from 1."""
    return list(enumerate([result, *result["later_sets"]], 1))


def _describe_stage(number: int, stage: Result) -> str:
    before, after = stage["before"]["f1"], stage["after"]["f1"]
    if stage["rejection"]:
        return f"On T{number}, validation rejects the update, and F1 stays {before:.3f}."
    if not stage["shifts"] and stage["before"] == stage["after"]:
        return f"On T{number}, no shift is detected, and F1 stays {before:.3f}."
    return f"On T{number}, adaptation takes F1 from {before:.3f} to {after:.3f}."


def _get_scores(result: Result) -> dict[str, float]:
    return {
        f"T{number} {key} {metric}": stage[key][metric]
        for number, stage in _number_stages(result)
        for key in ("frozen", "after", "old_before", "old_after")
        for metric in ("f1", "mcc")
    }


def _build_tables(result: Result, set_names: list[str]) -> list[TitledTable]:
    rows = result["rows"]
    data = [
        ("rows", f"{rows['read']:,} read, {rows['skipped']:,} skipped"),
        ("training", f"{rows['train']:,} rows of {len(result['columns'])} columns"),
    ]
    tables: list[TitledTable] = [("Data", FACT_COLUMNS, data)]
    for (number, stage), set_name in zip(_number_stages(result), set_names, strict=True):
        shifts = [
            f"The {STATISTIC_NAMES[name]} show a shift: "
            f"KL divergence {shift['divergence']:.3f}, p = {shift['p_value']:.3f}."
            for name, shift in stage["shifts"].items()
        ]
        facts = [
            ("rows", f"{stage['rows']['adapt']:,}, with {stage['labels']:,} labels"),
            ("shift", " ".join(shifts) or "No shift was detected."),
        ]
        if explanation := stage["explanation"]:
            facts.append(("explanation", f"{explanation['kept']:,} rows ({explanation['share']:.1%})"))
        if stage["rejection"]:
            facts.append(("update", f"rejected: {stage['rejection']}"))
        scores = [
            [title, *list_metrics(METRIC_NAMES, stage[key], stage["always_attack"])]
            for key, title in ROW_TITLES.items()
            if number > 1 or key != "frozen"  # before T1, the model is the frozen one
        ]
        tables += [
            (f"T{number}: {set_name}", FACT_COLUMNS, facts),
            (f"T{number}: held-out rows", ["data and model", *METRIC_NAMES], scores),
        ]
    return tables


def _build_charts(result: Result) -> ChartSections:
    stages = [stage for _, stage in _number_stages(result)]
    lines = [
        Line(
            name,
            range(len(stages) + 1),
            [result["old_before"]["f1"], *(stage[key]["f1"] for stage in stages)],
        )
        for name, key in (("adapted", "after"), ("frozen", "frozen"), ("adapted, on old data", "old_after"))
    ]
    return {
        "F1 by data set": [
            Chart("F1", "data set", lines, y_max=1),
            "Set 0 is the training data, and set 1 is T1.",
        ]
    }
