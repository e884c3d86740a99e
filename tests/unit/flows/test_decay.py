import numpy as np
from numba import njit

from detectors.flows.decay import compute_decay_factor, scale_counters


@njit
def compute_factors(exponents):
    return np.array([compute_decay_factor(exponent) for exponent in exponents])


@njit
def halve_second_row(records):
    scale_counters(records[0].counts, 1, np.float32(0.5))


def test_decay_factor_is_exp_to_the_precision_of_float32():
    exponents = np.append(np.linspace(0, 27, 10_001), [28, np.inf])
    np.testing.assert_allclose(compute_factors(exponents), np.exp(-exponents.clip(max=27)), rtol=1e-7)


def test_scale_counters_changes_one_row_and_flushes_low_values():
    records = np.ones(1, [("counts", "f4", (3, 10))])
    records["counts"][0, 1, -2:] = 1.5e-4, 6
    halve_second_row(records)
    assert records["counts"][0].tolist() == [[1] * 10, [0.5] * 8 + [0, 3], [1] * 10]
