"""The adaptive One-Class SVM."""

import numpy as np
from sklearn.svm import OneClassSVM

from detectors.hybrid import AdaptiveOneClassSVM
from detectors.hybrid.svm import PAPER_SVM_PARAMETERS, SvmParameters

rng = np.random.default_rng(0)
SCALES = np.array([1, 1, 10, 100, 1000, 1], np.float32)
BENIGN, HELD_OUT = rng.normal(size=(2, 6000, 6)).astype(np.float32) * SCALES
OUTLIERS = HELD_OUT + 4 * SCALES


def train_svm(parameters, rows=BENIGN):
    svm = AdaptiveOneClassSVM(rows.shape[1], parameters)
    svm.learn(rows)
    return svm


def test_distant_rows_are_novel_and_false_positive_rate_is_near_target():
    svm = train_svm(SvmParameters(target_fpr=0.01))
    assert svm.compute_margin(OUTLIERS).mean() < svm.compute_margin(HELD_OUT).mean()
    assert svm.is_novel(OUTLIERS).mean() > 0.95
    assert 0.003 < svm.is_novel(HELD_OUT).mean() < 0.03


def test_paper_parameters_agree_with_batch_svm():
    svm, batch = (
        train_svm(PAPER_SVM_PARAMETERS, BENIGN[:, :2]),
        OneClassSVM(nu=0.2, gamma=0.9).fit(BENIGN[:1000, :2]),
    )
    assert 0.12 < svm.is_novel(HELD_OUT[:, :2]).mean() < 0.35
    assert np.mean(svm.is_novel(HELD_OUT[:, :2]) == (batch.predict(HELD_OUT[:, :2]) < 0)) > 0.7


def test_decision_boundary_is_nonlinear():
    ring = BENIGN[:, :2] / np.linalg.norm(BENIGN[:, :2], axis=1, keepdims=True)
    assert (
        train_svm(SvmParameters(gamma=0.9, target_fpr=0.01), ring)
        .is_novel(np.zeros((1, 2), np.float32))
        .all()
    )


def test_no_row_is_novel_below_min_training_rows():
    assert not train_svm(SvmParameters(), BENIGN[:50]).is_novel(OUTLIERS).any()


def test_discount_history_speeds_up_adaptation():
    discounted, undiscounted = (
        train_svm(SvmParameters(target_fpr=0.01)),
        train_svm(SvmParameters(target_fpr=0.01)),
    )
    discounted.discount_history()
    for svm in (discounted, undiscounted):
        svm.learn(OUTLIERS[:1100])
    assert discounted.is_novel(OUTLIERS).mean() < 0.05
    assert discounted.compute_margin(HELD_OUT).mean() < 0.75 * undiscounted.compute_margin(HELD_OUT).mean()
