"""Harmless changes in traffic, with no labels, through the whole engine with NetSight alone.

`ours` and `baseline` are not times: they are the false-positive rates after and before adapting, averaged
over the changes, for a model trained on the site. The default model is shown beside it.
"""

from collections import defaultdict

import numpy as np

from benchmarks.drift_scenarios import (
    CHANGES,
    extract_benign_flows,
    generate_site,
    sample_attack_flows,
    train_site_model,
)
from benchmarks.measurement import Result, build_result
from detectors.adaptation import Panel
from detectors.analysis import analyze
from detectors.events import Block, Drift
from detectors.examples import Examples
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces.trace import Trace

SEEDS = range(5)
CHANGE_TIME, SECONDS = 1800, 4200
SHIFT_PREFIX = "normal traffic shifted"  # the anomaly detector of the same name reports drift too


def run_case() -> Result:
    """Return the mean measurements of each model under each change."""
    known, unseen = sample_attack_flows(100) + sample_attack_flows(101), sample_attack_flows(102)
    runs = defaultdict(list)
    for seed in SEEDS:
        models = {"site_model": train_site_model(seed, known), "default_model": Model.load()}
        for name, change in CHANGES.items():
            trace = generate_site(seed, SECONDS, change, CHANGE_TIME)
            # Other flows of the same site than those that it adapts on.
            test = extract_benign_flows(generate_site(seed, 1500, change, 600), after=900) + unseen
            for kind, model in models.items():
                runs[f"{kind}.{name}"].append(measure_adaptation(model, trace, test, seed))
    means = {
        name: {
            metric: round(float(np.mean([result[metric] for result in results])), 4) for metric in results[0]
        }
        for name, results in sorted(runs.items())
    }
    after, before = (
        float(np.mean([means[f"site_model.{name}"][metric] for name in CHANGES]))
        for metric in ("fpr_after", "fpr_before")
    )
    return build_result(max(after, 1e-4), before, unit="false-positive rate", **means)


def measure_adaptation(model: Model, trace: Trace, test: Examples, seed: int) -> dict[str, float]:
    """Run `trace` through `model`, and measure NetSight on `test` before and after."""
    settings = Settings(detectors=("netsight",), seed=seed)
    panel = Panel(model, settings)
    events = analyze(trace, model, settings, panel=panel).events
    drifts = [event for event in events if isinstance(event, Drift)]
    measurements: dict[str, float] = {
        "reported": any(event.at > CHANGE_TIME and event.moved.startswith(SHIFT_PREFIX) for event in drifts),
        "blocks": sum(isinstance(event, Block) for event in events),
    }
    for phase, detector in (
        ("before", model.build_detector("netsight")),
        ("after", panel.registry.detectors["netsight"]),
    ):
        predicted_attack = detector.score(test.X) > 0.5
        measurements[f"fpr_{phase}"] = predicted_attack[~test.attack].mean()
        measurements[f"recall_{phase}"] = predicted_attack[test.attack].mean()
    return measurements
