"""The contrastive loss (equations 1 and 2) and the distillation loss (13 and 14), on L2-normalised rows."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def compute_contrastive_loss(
    normal: Tensor, abnormal: Tensor, temperature: float, *, pooled: bool = False
) -> Tensor:
    """Return InfoNCE at `temperature`, with `normal` rows as positives and `abnormal` rows as negatives.

    With `pooled`, the negative term is summed over all anchors, which is AOC-IDS's CRC loss.
    """
    anchors = normal / temperature
    negative_term = (anchors @ abnormal.T).logsumexp((0, 1) if pooled else 1, keepdim=True)
    pair_losses = softplus(negative_term - anchors @ normal.T)  # equation 1, in a form that cannot overflow
    return (pair_losses.sum() - pair_losses.trace()) / (len(normal) * (len(normal) - 1))


def compute_distillation_loss(teacher: Tensor, student: Tensor) -> Tensor:
    """Return the mean KL divergence between the pairwise similarities of `teacher` and `student` rows."""
    log_teacher, log_student = _compute_log_similarities(teacher), _compute_log_similarities(student)
    return (log_teacher.exp() * (log_teacher - log_student)).sum() / len(teacher)


def _compute_log_similarities(rows: Tensor) -> Tensor:
    # Subtracting 50 masks the diagonal. Minus infinity would too, but makes the gradient NaN.
    return (rows @ rows.T - 50 * torch.eye(len(rows))).log_softmax(1)
