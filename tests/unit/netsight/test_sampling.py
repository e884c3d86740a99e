"""The selection of diverse rows."""

import numpy as np

from detectors.netsight.sampling import select_diverse_rows


def test_diverse_rows_are_distinct_and_include_a_rare_cluster():
    X = np.repeat(np.array([[0, 0], [0, 1], [50, 50]], np.float32), [500, 500, 1], axis=0)
    rng = np.random.default_rng(0)
    assert sorted(X[select_diverse_rows(X, 10, rng)].tolist()) == [[0, 0], [0, 1], [50, 50]]
    assert len(select_diverse_rows(X, 2, rng)) == 2
    assert not len(select_diverse_rows(X[:0], 2, rng))
