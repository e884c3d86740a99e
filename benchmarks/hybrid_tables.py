"""Print the tables of docs/hybrid.md: python -m benchmarks.hybrid_tables DATA_DIRECTORY [TABLE...]"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.forests import compute_f1, extract_scenario_flows
from detectors.drift.kdq import KdqTree
from detectors.drift.monitors import DRIFT_DETECTOR_NAMES, DriftState, ErrorMonitor, sum_errors_by_stride
from detectors.drift.parameters import STRIDE_ROWS
from detectors.evaluation.hybrid import ExperimentConfig, evaluate_hybrid, run_stream
from detectors.evaluation.hybrid_stages import fit_batch_forest, predict_frozen_novelty
from detectors.examples import Examples
from detectors.hybrid.parameters import DRIFT_BATCH_ROWS
from detectors.metrics import compute_confusion_matrix, compute_metrics
from detectors.traces.dataset import read_dataset

SEEDS = range(5)
SCARCE_LABELS = ExperimentConfig(labels=0.01, label_delay=100)
APT, DAPT = "apt-sdn/8_hosts.csv", "dapt2020/enp0s3-tcpdump-friday.pcap_Flow.csv"
DATASETS = [
    (APT, True),
    (APT, False),
    ("apt-sdn/4_hosts.csv", False),
    ("insdn/insdn_subset_84col.csv", False),
    ("cicids2017/mlcve_79col_sample.csv", False),
    (DAPT, False),
]
# Rows of the changing stream: it is fitted on up to the first, and is steady up to the second.
FIT_END, CHANGE_ROW, ROW_COUNT = 2560, 8960, 12_800
Table = Iterator[list[object]]


def build_table_4(data_directory: Path) -> Table:
    """F1 by drift detector on APT-SDN: with all labels, and with scarce ones."""
    streams = [_read_examples(data_directory / APT)] * len(SEEDS)
    for drift in DRIFT_DETECTOR_NAMES:
        configs = [replace(config, drift=drift) for config in (ExperimentConfig(), SCARCE_LABELS)]
        yield [drift, *(_compute_mean_metrics(streams, config, "f1")[0] for config in configs)]


def build_table_5(data_directory: Path) -> Table:
    """Accuracy, recall, precision, F1 and FPR with all labels, then F1 with scarce ones."""
    for name, leaky in DATASETS:
        streams = [_read_examples(data_directory / name, leaky)] * len(SEEDS)
        for drift in ("adwin", "kdq"):
            scores = _compute_mean_metrics(
                streams, ExperimentConfig(drift), "accuracy", "recall", "precision", "f1", "fpr"
            )
            yield [
                name,
                leaky,
                drift,
                *scores,
                *_compute_mean_metrics(streams, replace(SCARCE_LABELS, drift=drift), "f1"),
            ]


def build_baseline_table(data_directory: Path) -> Table:
    """F1 of each stage, of each baseline, and of the cascade with the paper's SVM."""
    for name in dict.fromkeys(name for name, _ in DATASETS):
        dataset = read_dataset([data_directory / name])
        results = [
            evaluate_hybrid(
                dataset.X, dataset.y, dataset.classes, dataset.columns, ExperimentConfig(seed=seed)
            )
            for seed in SEEDS
        ]
        scores = [[each["f1"] for each in (r["stages"] | r["baselines"]).values()] for r in results]
        paper = _compute_mean_metrics(
            [Examples.of(dataset.X, dataset.y)] * len(SEEDS), ExperimentConfig(paper_svm=True), "f1"
        )
        yield [name, *np.mean(scores, axis=0), *paper]


def build_recovery_table(_: Path) -> Table:
    """Median delay, changes missed, false alarms in 10,000 steady rows, and F1 before and after the change.

    The delay is measured on a frozen forest's errors, so that every detector sees the same ones.
    """
    streams = [generate_changing_stream(seed) for seed in SEEDS]
    frozen = [fit_batch_forest(s.X[:FIT_END], s.y[:FIT_END], 0).predict(s.X) > 0 for s in streams]
    novel = [predict_frozen_novelty(s.X[:FIT_END][~s.attack[:FIT_END]], s.X) for s in streams]

    def compute_f1_around_change(predictions: list[NDArray[np.bool_]]) -> list[float]:
        parts = (slice(FIT_END, CHANGE_ROW), slice(ROW_COUNT - 2000, ROW_COUNT))
        return [
            float(np.mean([compute_f1(s[p], v[p]) for s, v in zip(streams, predictions, strict=True)]))
            for p in parts
        ]

    for drift in DRIFT_DETECTOR_NAMES:
        delays, false_alarm_count = [], 0
        for seed, stream in enumerate(streams):
            # Without a few wrong labels, a steady stream would have no errors to raise a false alarm on.
            errors = frozen[seed] ^ stream.attack ^ (np.random.default_rng(seed).random(ROW_COUNT) < 0.02)
            alarms = FIT_END + np.array(_find_alarms(drift, stream[FIT_END:], errors[FIT_END:]), int)
            false_alarm_count += int((alarms <= CHANGE_ROW).sum())
            delays += (alarms[alarms > CHANGE_ROW][:1] - CHANGE_ROW).tolist()
        predictions = [
            _predict_stream(stream, ExperimentConfig(drift, seed=seed)) for seed, stream in enumerate(streams)
        ]
        delay, rate = (
            int(np.median(delays)) if delays else "-",
            1e4 * false_alarm_count / (len(SEEDS) * (CHANGE_ROW - FIT_END)),
        )
        yield [drift, delay, len(SEEDS) - len(delays), rate, *compute_f1_around_change(predictions)]
    yield ["frozen hybrid", *compute_f1_around_change([a | b for a, b in zip(frozen, novel, strict=True)])]
    yield ["frozen forest", *compute_f1_around_change(frozen)]


def generate_changing_stream(seed: int) -> Examples:
    """A fifth of the flows are attacks: port scans at first, and from row `CHANGE_ROW` on, brute force."""
    rng = np.random.default_rng(seed)
    pools = [
        [extract_scenario_flows(name, 10 * seed + n) for n in range(4)]
        for name in ("port-scan", "brute-force")
    ]
    scans, logins = map(Examples.concatenate, pools)
    benign = (scans + logins)[~(scans + logins).attack]
    X = rng.choice(benign.X, ROW_COUNT)
    y = rng.random(ROW_COUNT) < 0.2
    for attacks, rows in ((scans, np.arange(CHANGE_ROW)), (logins, np.arange(CHANGE_ROW, ROW_COUNT))):
        X[rows[y[rows]]] = rng.choice(attacks.X[attacks.attack], y[rows].sum())
    return Examples.of(X, y)


def _find_alarms(drift: str, stream: Examples, errors: NDArray[np.bool_]) -> list[int]:
    if drift not in STRIDE_ROWS:
        return [shift.row_count for shift in KdqTree().update(stream.X)] if drift == "kdq" else []
    monitor, runs = ErrorMonitor(drift), errors.astype(np.uint8).reshape(-1, DRIFT_BATCH_ROWS, 1)
    return [
        DRIFT_BATCH_ROWS * n
        for n, run in enumerate(runs, 1)
        if monitor.update(sum_errors_by_stride(drift, run)[0]) == DriftState.DRIFT
    ]


def _read_examples(path: Path, keep_leaky: bool = False) -> Examples:
    dataset = read_dataset([path], keep_leaky=keep_leaky)
    return Examples.of(dataset.X, dataset.y)


def _predict_stream(stream: Examples, experiment: ExperimentConfig) -> NDArray[np.bool_]:
    return run_stream(stream.X, stream.y, experiment)[1].combined


def _compute_mean_metrics(streams: list[Examples], experiment: ExperimentConfig, *names: str) -> list[float]:
    runs = [
        compute_metrics(
            compute_confusion_matrix(stream.y, _predict_stream(stream, replace(experiment, seed=seed)))
        )
        for seed, stream in enumerate(streams)
    ]
    return [float(np.mean([run[name] for run in runs])) for name in names]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    tables = {
        "table_4": build_table_4,
        "table_5": build_table_5,
        "baselines": build_baseline_table,
        "recovery": build_recovery_table,
    }
    for table_name, table in tables.items():
        if table_name in sys.argv[2:] or not sys.argv[2:]:
            print(f"\n{table_name}: {table.__doc__}")
            for row in table(Path(sys.argv[1])):
                print(*(f"{cell:.4f}" if isinstance(cell, float) else cell for cell in row), sep=" | ")
