"""Shift explanation: masks that select few rows and reconstruct the new distribution (equations 9 to 12)."""

import numpy as np
import torch
from torch import Tensor

from detectors.netsight.parameters import (
    EXPLANATION_BIN_COUNT,
    EXPLANATION_LOSS_WEIGHTS,
    MASK_LEARNING_RATES,
    MASK_STEP_COUNT,
    MAX_EXPLANATION_FRACTION,
)
from detectors.netsight.sampling import Indices
from detectors.netsight.shift import assign_bins, compute_histogram, compute_kl_divergence, normalise_counts
from detectors.netsight.voting import FloatArray


def compute_loss_terms(masks: Tensor, bins: Tensor, target: Tensor) -> Tensor:
    """Return equations 10, 11 and 12 for `masks`, given each row's `bins` and the distribution `target`."""
    reconstruction = normalise_counts(masks.new_zeros(EXPLANATION_BIN_COUNT).index_add(0, bins, masks))
    accuracy = (target * (target / reconstruction).log()).sum()
    entropy = -masks * masks.log() - (1 - masks) * (1 - masks).log()
    return torch.stack([accuracy, masks.sum(), entropy.mean()])


def select_explanation(old: FloatArray, new: FloatArray, rng: np.random.Generator) -> Indices:
    """Return the rows that explain the shift, as indices into the posteriors `old` followed by `new`."""
    bins = assign_bins(np.concatenate([old, new]), EXPLANATION_BIN_COUNT)
    target = normalise_counts(compute_histogram(new, EXPLANATION_BIN_COUNT))
    masks = _learn_masks(torch.from_numpy(bins), torch.from_numpy(target), rng)
    max_rows = MAX_EXPLANATION_FRACTION * len(masks)
    return _round_masks(masks * min(1, max_rows / masks.sum()), bins)[: int(max_rows)]


def compute_reconstruction_error(selected: FloatArray, new: FloatArray) -> float:
    """Return equation 10: the KL divergence between the `new` posteriors and the `selected` ones."""
    histograms = (compute_histogram(posteriors, EXPLANATION_BIN_COUNT) for posteriors in (new, selected))
    return float(compute_kl_divergence(*histograms))


def _learn_masks(bins: Tensor, target: Tensor, rng: np.random.Generator) -> FloatArray:
    logits = torch.from_numpy(rng.normal(size=len(bins)))
    # Unscaled, the computation term is thousands of times the others and drives every mask to 0.
    initial_terms = compute_loss_terms(logits.sigmoid(), bins, target).clamp(min=1e-2)
    weights = torch.tensor(EXPLANATION_LOSS_WEIGHTS) / initial_terms
    for learning_rate in np.geomspace(*MASK_LEARNING_RATES, MASK_STEP_COUNT):
        masks = logits.sigmoid().requires_grad_()
        (gradient,) = torch.autograd.grad((weights * compute_loss_terms(masks, bins, target)).sum(), masks)
        # The gradient's magnitude varies a thousandfold with the data, so no fixed learning rate suits it.
        logits -= learning_rate * gradient.sign()
    return logits.sigmoid().numpy()


def _round_masks(masks: FloatArray, bins: Indices) -> Indices:
    """Select each bin's highest `masks`, as many as they sum to. Thresholding at 0.5 can empty a bin."""
    order = np.lexsort((-masks, bins))
    rank = np.arange(len(order)) - np.searchsorted(bins[order], bins[order])
    return order[rank < np.bincount(bins, masks).round()[bins[order]]]
