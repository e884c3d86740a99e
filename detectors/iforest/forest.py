"""A Random Forest that is retrained a few trees at a time, without its original training set."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
lazy from sklearn.ensemble import RandomForestClassifier

from detectors.contract import Scores
from detectors.examples import Examples
from detectors.flows.records import Matrix
from detectors.iforest.parameters import MIN_NEW_ROWS_WEIGHT_RATIO, MIN_RESERVOIR_ERROR, ForestParameters
from detectors.trees import TreeEnsemble


@dataclass(frozen=True, slots=True)
class IncrementalForest:
    """Immutable `trees`, and a `reservoir` of rows that substitutes for the training set in retraining."""

    trees: TreeEnsemble  # oldest first
    reservoir: Examples
    parameters: ForestParameters

    @classmethod
    def fit(cls, examples: Examples, parameters: ForestParameters, rng: np.random.Generator) -> Self:
        """Fit a forest with `parameters` on `examples`, and select its reservoir. `rng` seeds both."""
        trees = fit_trees(examples, parameters, rng)
        return cls(trees, _select_reservoir(examples, trees, parameters, rng), parameters)

    def score(self, X: Matrix) -> Scores:
        """Return the trees' mean attack probability for each row of `X`."""
        return np.minimum(self.trees.predict_mean(X), 1)

    def replace_oldest_trees(
        self, new: Examples, rng: np.random.Generator, tree_count: int | None = None
    ) -> Self:
        """Return a forest whose oldest `tree_count` trees are refitted on the reservoir and the `new` rows.

        `tree_count` defaults to `parameters.replaced_tree_count`.
        """
        tree_count = tree_count or self.parameters.replaced_tree_count
        old, reservoir_rows = self.reservoir, self.parameters.reservoir_rows
        weights = np.repeat(
            [1, max(1, MIN_NEW_ROWS_WEIGHT_RATIO * len(old) / len(new))], [len(old), len(new)]
        )
        trees = self.trees[tree_count:] + _fit_without_bootstrap(
            tree_count, old + new, self.parameters, rng, weights
        )
        # Few rows are admitted at a time, so that no single batch can displace the reservoir.
        admitted = new[_compute_errors(self.trees, new) >= MIN_RESERVOIR_ERROR].sample(
            reservoir_rows // 8, rng
        )
        return type(self)(trees, (old + admitted).sample(reservoir_rows, rng), self.parameters)


def fit_trees(examples: Examples, parameters: ForestParameters, rng: np.random.Generator) -> TreeEnsemble:
    """Fit all `parameters.tree_count` trees on bootstrap samples of `examples`, seeded from `rng`."""
    max_samples = min(parameters.max_samples or len(examples), len(examples))
    classifier = _build_classifier(
        parameters.tree_count,
        parameters,
        rng,
        min_samples_leaf=parameters.min_samples_leaf,
        max_samples=max_samples,
    )
    return TreeEnsemble.from_forest(classifier.fit(examples.X, examples.attack))


def _fit_without_bootstrap(
    tree_count: int,
    examples: Examples,
    parameters: ForestParameters,
    rng: np.random.Generator,
    weights: Any = None,
) -> TreeEnsemble:
    """Fit every tree on all `examples`: a reservoir has no redundant rows for a bootstrap to omit."""
    classifier = _build_classifier(tree_count, parameters, rng, bootstrap=False)
    return TreeEnsemble.from_forest(classifier.fit(examples.X, examples.attack, sample_weight=weights))


def _build_classifier(
    tree_count: int, parameters: ForestParameters, rng: np.random.Generator, **options: Any
) -> Any:
    return RandomForestClassifier(
        tree_count,
        criterion="entropy",
        max_features=parameters.max_features,
        max_leaf_nodes=parameters.max_leaf_nodes,
        n_jobs=parameters.n_jobs,
        random_state=rng.integers(2**32),
        **options,
    )


def _select_reservoir(
    examples: Examples, trees: TreeEnsemble, parameters: ForestParameters, rng: np.random.Generator
) -> Examples:
    """Select a small subset of `examples` on which equivalent `trees` can be refitted.

    Trees fitted on a uniform sample are much less accurate than those that they replace. So the subset is
    built in rounds, each adding rows that trees fitted on the subset still misclassify. Rows that `trees`
    misclassify are label noise, and are excluded.
    """
    if len(examples) <= parameters.reservoir_rows:
        return examples
    pool, rows_per_round = (
        examples.sample(16 * parameters.reservoir_rows, rng),
        parameters.reservoir_rows // 10,
    )
    pool = pool[_compute_errors(trees, pool) <= 0.5]
    selected = pool.sample_indices(rows_per_round, rng)
    while len(selected) + rows_per_round <= min(parameters.reservoir_rows, len(pool)):
        subset_trees = _fit_without_bootstrap(8, pool[selected], parameters, rng)
        weights = _compute_errors(subset_trees, pool).astype(float) ** 2 + 1e-6
        weights[selected] = 0
        added = rng.choice(len(pool), rows_per_round, replace=False, p=weights / weights.sum())
        selected = np.append(selected, added)
    return pool[selected]


def _compute_errors(trees: TreeEnsemble, examples: Examples) -> Scores:
    return np.abs(trees.predict_mean(examples.X) - examples.attack)
