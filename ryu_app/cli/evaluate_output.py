"""What the three `evaluate` commands share: repetition over seeds, and output as text, JSON and HTML."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Annotated, Any

import typer

from ryu_app.cli.common import print_json, print_table
from ryu_app.cli.output_paths import OutputFile
lazy from detectors.report import Chart, Facts, Lead, Section, Table, write_page

DatasetFiles = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Labelled files of one format.")]
Seeds = Annotated[
    int, typer.Option(min=1, max=100, help="Repeat with this many seeds from --seed on, for mean and spread.")
]

type Result = dict[str, Any]
type ChartSections = dict[str, Sequence[Chart | str]]  # evaluated lazily, so `--help` imports no NumPy
type TitledTable = tuple[str, Sequence[str], Sequence[Sequence[object]]]  # title, columns and rows

FACT_COLUMNS = ("", "")  # of a table whose rows are a name and a value


@dataclass(frozen=True)
class Presentation:
    """An experiment's result for a reader.

    Args:
        title: The experiment and its files.
        conclusion: The main result in one sentence.
        method: The paper and its procedure.
        baselines: What each baseline is, by name.
        tables: The detailed results.
        build_charts: Returns the report's charts, by section title.
    """

    title: str
    conclusion: str
    method: str
    baselines: dict[str, str]
    tables: list[TitledTable]
    build_charts: Callable[[], ChartSections]


def repeat_over_seeds(
    run_experiment: Callable[[int], Result], get_scores: Callable[[Result], dict[str, float]],
    first_seed: int | None, seed_count: int,
) -> Result:  # fmt: skip
    """Return the result of `run_experiment` for `first_seed`, or for 0 if that is None.

    If `seed_count` is above 1, the key "seeds" has the statistics of `get_scores` over that many seeds.
    """
    seeds = [((first_seed or 0) + index) % 2**32 for index in range(seed_count)]
    results = [run_experiment(seed) for seed in seeds]
    if seed_count == 1:
        return results[0]
    runs = [get_scores(result) for result in results]
    scores = {name: [run[name] for run in runs] for name in runs[0]}
    statistics = {
        name: {
            "mean": mean(values),
            "std": stdev(values),
            "min": min(values),
            "max": max(values),
            "values": values,
        }
        for name, values in scores.items()
    }
    return results[0] | {"seeds": {"values": seeds, "scores": statistics}}


def publish_result(
    result: Result, presentation: Presentation, as_json: bool, report: OutputFile | None
) -> None:
    """Print `result` as JSON if `as_json`, or else its `presentation`. Write that to `report`, if given.

    `result["options"]` has the value of every option that changes the result.
    """
    tables, conclusion = presentation.tables, presentation.conclusion
    options = {
        f"--{name.replace('_', '-')}": _format_option(value) for name, value in result["options"].items()
    }
    if seeds := result.get("seeds"):
        columns = ("mean", "std", "min", "max")
        rows = [[name, *(score[column] for column in columns)] for name, score in seeds["scores"].items()]
        first_seed, last_seed = seeds["values"][0], seeds["values"][-1]
        tables = [(f"Over seeds {first_seed} to {last_seed}", ["score", *columns], rows), *tables]
        conclusion = f"With seed {first_seed}, which all tables but the first show: {conclusion}"
        options["--seeds"] = str(len(seeds["values"]))
    if as_json:
        print_json(result)
    else:
        print_table("Experiment", FACT_COLUMNS, [("result", conclusion), ("method", presentation.method)])
        print_table("Baselines", FACT_COLUMNS, presentation.baselines.items())
        print_table("Options", FACT_COLUMNS, options.items())
        for table in tables:
            print_table(*table)
    if report:
        sections = [
            Section("Result", [Lead(conclusion, details=[presentation.method])]),
            *(Section(title, parts) for title, parts in presentation.build_charts().items()),
            *(_build_table_section(*table) for table in tables),
            Section("Baselines", [Facts(presentation.baselines)]),
            Section("Options", [Facts(options)]),
        ]
        report.write_content(lambda path: write_page(path, presentation.title, sections))


def list_metrics(
    names: Sequence[str], metrics: dict[str, float], always_attack: dict[str, float]
) -> list[float | str]:
    """Return the `metrics` in `names`, with "undefined" for each whose denominator is 0.

    `always_attack` has the metrics of predicting an attack for every row, which show the classes present.
    """
    has_attacks, has_benign_rows = always_attack["recall"] > 0, always_attack["fpr"] > 0
    predicts_attacks = metrics["recall"] + metrics["fpr"] > 0
    predicts_benign = (metrics["recall"], metrics["fpr"]) != (always_attack["recall"], always_attack["fpr"])
    is_defined = {
        "precision": predicts_attacks,
        "recall": has_attacks,
        "f1": has_attacks or predicts_attacks,
        "fpr": has_benign_rows,
        "mcc": has_attacks and has_benign_rows and predicts_attacks and predicts_benign,
    }
    return [metrics[name] if is_defined.get(name, True) else "undefined" for name in names]


def _build_table_section(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Section:
    if columns == FACT_COLUMNS:
        return Section(title, [Facts({str(name): value for name, value in rows})])
    return Section(title, [Table(columns, rows)])


def _format_option(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "not given"
    return "not given" if value is None else str(value)
