"""Compares each step with a naive implementation of its equation in the paper."""

from math import exp, log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from detectors.netsight import explanation, shift
from detectors.netsight.autoencoder import Autoencoder, run_forward_pass
from detectors.netsight.losses import compute_contrastive_loss, compute_distillation_loss
from detectors.netsight.voting import GaussianClassifiers

seeds = st.integers(0, 2**32 - 1)


def sample_unit_rows(rng, row_count, feature_count=4, offset=0.0):
    rows = rng.normal(size=(row_count, feature_count)) + offset
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def compute_kl(p, q):
    return sum(a * log(a / b) for a, b in zip(p, q, strict=True))


def compute_smoothed_histogram(posteriors, bins, weights=None):
    counts = np.histogram(posteriors, bins, (0, 1), weights=weights)[0] + 1
    return counts / counts.sum()


def sample_posteriors(rng, row_count, attack_fraction, uncertain_fraction):
    return np.where(
        rng.random(row_count) < uncertain_fraction,
        rng.random(row_count),
        rng.random(row_count) > attack_fraction,
    )


def test_layer_widths_scale_with_input_above_minimum():
    def get_layer_widths(feature_count, min_width):
        model = Autoencoder.from_random_weights(
            np.ones((2, feature_count), np.float32), min_width, np.random.default_rng(0)
        )
        return [len(bias) for bias in model.biases]

    assert get_layer_widths(80, 2) == [60, 40, 20, 8, 20, 40, 60, 80]
    assert get_layer_widths(8, 4) == [6, 4, 4, 4, 4, 4, 6, 8]


def test_forward_pass_matches_torch_layers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9, 20)).astype(np.float32)
    model = Autoencoder.from_random_weights(X, 4, rng)
    x, expected = torch.from_numpy(model.scale_rows(X)), []
    for depth, (weight, bias) in enumerate(zip(model.weights, model.biases, strict=True)):
        x = torch.nn.functional.linear(x, torch.from_numpy(weight.T), torch.from_numpy(bias))
        if depth in (3, 7):
            expected.append(torch.nn.functional.normalize(x))
        else:
            x = x.relu()
    tensors = [[torch.from_numpy(array) for array in part] for part in (model.weights, model.biases)]
    for outputs in model.embed_rows(X), run_forward_pass(*tensors, torch.from_numpy(model.scale_rows(X))):
        for output, expected_output in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(output, expected_output, atol=1e-5)


@given(seeds, st.sampled_from([0.02, 0.1, 1.0]), st.booleans())
def test_contrastive_loss_matches_equations_1_and_2(seed, tau, pooled):
    rng = np.random.default_rng(seed)
    normal, abnormal = sample_unit_rows(rng, 5), sample_unit_rows(rng, 3)

    def compute_pair_loss(i, j):
        anchors = normal if pooled else normal[[i]]
        negative_term = sum(exp(anchor @ row / tau) for anchor in anchors for row in abnormal)
        positive_term = exp(normal[i] @ normal[j] / tau)
        return -log(positive_term / (positive_term + negative_term))

    expected = sum(compute_pair_loss(i, j) for i in range(5) for j in range(5) if i != j) / (5 * 4)
    loss = compute_contrastive_loss(torch.from_numpy(normal), torch.from_numpy(abnormal), tau, pooled=pooled)
    assert loss.item() == pytest.approx(expected, abs=1e-7)


def test_contrastive_loss_gradient_is_finite_at_low_temperature():
    rows = torch.eye(3, requires_grad=True)
    compute_contrastive_loss(rows, rows, 0.002).backward()
    assert rows.grad.isfinite().all()


@given(seeds)
def test_distillation_loss_matches_equations_13_and_14(seed):
    rng = np.random.default_rng(seed)
    teacher, student = sample_unit_rows(rng, 6), sample_unit_rows(rng, 6)

    def compute_similarities(rows, i):
        scores = [exp(rows[i] @ rows[j]) for j in range(6) if j != i]
        return [score / sum(scores) for score in scores]

    expected = (
        sum(compute_kl(compute_similarities(teacher, i), compute_similarities(student, i)) for i in range(6))
        / 6
    )
    assert compute_distillation_loss(
        torch.from_numpy(teacher), torch.from_numpy(student)
    ).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "concentrations", [(2, 0.7), (0.7, 2)], ids=["encoder separates better", "decoder separates better"]
)
def test_classifiers_match_equations_4_to_8(concentrations):
    rng = np.random.default_rng(0)
    attack = np.arange(100) >= 70
    embeddings = [
        np.vstack([sample_unit_rows(rng, 70, offset=t), sample_unit_rows(rng, 30)]) for t in concentrations
    ]
    separations, densities = [], []
    for rows in embeddings:
        prototype = rows[~attack].mean(0)
        scores = rows @ prototype / np.linalg.norm(prototype)
        normal, abnormal = (stats.norm(*stats.norm.fit(scores[mask])) for mask in (~attack, attack))
        grid = np.linspace(-6, 6, 5001)
        integrand = abnormal.pdf(grid) * (abnormal.logpdf(grid) - normal.logpdf(grid))
        separations.append(integrate.trapezoid(integrand, grid))
        densities.append((normal.pdf(scores), abnormal.pdf(scores)))
    assert np.argmax(separations) == np.argmax(concentrations)
    normal, abnormal = densities[np.argmax(separations)]

    classifiers = GaussianClassifiers.fit(embeddings, attack)
    vote = classifiers.compute_votes(embeddings)
    np.testing.assert_allclose(classifiers.compute_separations(), separations, rtol=1e-6)
    np.testing.assert_array_equal(vote > 0, abnormal >= normal)
    np.testing.assert_allclose(
        classifiers.compute_posteriors(vote), 0.7 * normal / (0.7 * normal + 0.3 * abnormal), atol=1e-9
    )

    most_confident = [max((a[row] - n[row] for n, a in densities), key=abs) for row in range(100)]
    np.testing.assert_array_equal(
        classifiers.compute_votes(embeddings, pointwise=True) > 0, np.array(most_confident) > 0
    )


def test_permutation_test_p_value_matches_row_shuffling():
    rng = np.random.default_rng(0)
    old, new = sample_posteriors(rng, 200, 0.2, 0.2), sample_posteriors(rng, 150, 0.25, 0.25)
    observed = compute_kl(compute_smoothed_histogram(new, 10), compute_smoothed_histogram(old, 10))
    shuffles = (rng.permutation(np.append(old, new)) for _ in range(1000))
    p_value = np.mean(
        [
            compute_kl(compute_smoothed_histogram(rows[:150], 10), compute_smoothed_histogram(rows[150:], 10))
            >= observed
            for rows in shuffles
        ]
    )
    result = shift.run_permutation_test(shift.compute_histogram(old), shift.compute_histogram(new), rng)
    assert 0.02 < p_value < 0.98
    assert result.divergence == pytest.approx(observed)
    assert result.p_value == pytest.approx(p_value, abs=0.06)


def test_permutation_test_has_nominal_level_and_detects_shift():
    rng = np.random.default_rng(0)

    def measure_rejection_rate(attack_fraction):
        pairs = [
            [shift.compute_histogram(sample_posteriors(rng, 300, a, 0.1)) for a in (0.2, attack_fraction)]
            for _ in range(200)
        ]
        return np.mean([shift.run_permutation_test(*pair, rng).p_value < 0.05 for pair in pairs])

    assert measure_rejection_rate(0.2) < 0.09
    assert measure_rejection_rate(0.5) > 0.99


@given(seeds)
def test_explanation_loss_terms_match_equations_10_to_12(seed):
    rng = np.random.default_rng(seed)
    posteriors, masks = sample_posteriors(rng, 60, 0.3, 0.4), rng.uniform(0.01, 0.99, 60)
    target = compute_smoothed_histogram(posteriors[30:], 50)
    entropy = np.mean([-m * log(m) - (1 - m) * log(1 - m) for m in masks])
    terms = explanation.compute_loss_terms(
        *map(torch.from_numpy, (masks, shift.assign_bins(posteriors, 50), target))
    )
    np.testing.assert_allclose(
        terms, [compute_kl(target, compute_smoothed_histogram(posteriors, 50, masks)), sum(masks), entropy]
    )


@given(seeds, st.integers(1000, 5000), st.integers(1000, 5000), st.floats(0.4, 0.9))
def test_explanation_is_small_and_has_lower_error_than_random_subset(
    seed, old_count, new_count, attack_fraction
):
    rng = np.random.default_rng(seed)
    old, new = (
        sample_posteriors(rng, old_count, 0.1, 0.05),
        sample_posteriors(rng, new_count, attack_fraction, 0.2),
    )
    selected, combined = explanation.select_explanation(old, new, rng), np.append(old, new)
    assert 0 < len(set(selected)) == len(selected) <= 0.2 * len(combined)
    random_error = np.mean(
        [explanation.compute_reconstruction_error(rng.choice(combined, len(selected)), new) for _ in range(5)]
    )
    assert explanation.compute_reconstruction_error(combined[selected], new) < random_error
