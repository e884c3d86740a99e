"""Gradient descent on equation 3, or on equation 15 when there is a teacher. Importing this loads torch."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from detectors.examples import Examples
from detectors.netsight.autoencoder import Autoencoder, run_forward_pass
from detectors.netsight.hyperparameters import Hyperparameters, OptimizerConfig
from detectors.netsight.losses import compute_contrastive_loss, compute_distillation_loss
from detectors.netsight.sampling import generate_decoys, sample_with_replacement

torch.set_num_threads(1)


def train_autoencoder(
    initial: Autoencoder,
    examples: Examples,
    hyperparameters: Hyperparameters,
    config: OptimizerConfig,
    step_count: int,
    rng: np.random.Generator,
    teacher: Autoencoder | None = None,
) -> Autoencoder:
    """Return a trained copy of an autoencoder.

    Args:
        initial: The starting weights and the scaler.
        examples: The rows from which batches are drawn.
        hyperparameters: The losses and their weights.
        config: The optimizer and the batch size.
        step_count: The number of batches.
        rng: Draws the batches.
        teacher: The model to distil from, if any.
    """
    weights = [torch.tensor(weight, requires_grad=True) for weight in initial.weights]
    biases = [torch.tensor(bias, requires_grad=True) for bias in initial.biases]
    apply_step = _build_optimizer(weights + biases, config)
    normal, abnormal = examples.X[~examples.attack], examples.X[examples.attack]
    # The contrastive loss needs both classes in every batch.
    normal_count = round(config.batch_size * np.clip(len(normal) / len(examples), 0.25, 0.9))
    decoy_count = round(config.batch_size * (hyperparameters.decoy_fraction if len(abnormal) else 0.5))
    temperature, pooled = hyperparameters.temperature, hyperparameters.loss == "crc"
    for _ in range(step_count):
        X = np.concatenate(
            [
                sample_with_replacement(normal, normal_count, rng),
                sample_with_replacement(abnormal, config.batch_size - normal_count, rng),
                generate_decoys(normal, decoy_count, rng),
            ]
        )
        embeddings = run_forward_pass(weights, biases, torch.from_numpy(initial.scale_rows(X)))
        losses = [
            compute_contrastive_loss(rows[:normal_count], rows[normal_count:], temperature, pooled=pooled)
            for rows in embeddings
        ]
        if teacher and hyperparameters.distillation_weight:
            teacher_embeddings = map(torch.from_numpy, teacher.embed_rows(X))
            losses += [
                hyperparameters.distillation_weight * compute_distillation_loss(*pair)
                for pair in zip(teacher_embeddings, embeddings, strict=True)
            ]
        apply_step(torch.stack(losses).sum())
    return replace(
        initial,
        weights=[weight.detach().numpy() for weight in weights],
        biases=[bias.detach().numpy() for bias in biases],
    )


def _build_optimizer(parameters: list[Tensor], config: OptimizerConfig) -> Callable[[Tensor], None]:
    """Return a function that updates `parameters` by one step on a loss.

    torch's optimizer classes would spend seconds importing its compiler.
    """
    first_moments, second_moments = (
        [torch.zeros_like(parameter) for parameter in parameters] for _ in range(2)
    )
    step_counts = [torch.zeros(()) for _ in parameters]

    def apply_step(loss: Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, parameters))
        with torch.no_grad():
            if config.algorithm == "sgd":
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter -= config.learning_rate * gradient
            else:
                adam(
                    parameters, gradients, first_moments, second_moments, [], step_counts, fused=True,
                    amsgrad=False, beta1=0.9, beta2=0.999, lr=config.learning_rate, weight_decay=0, eps=1e-8,
                    maximize=False,
                )  # fmt: skip

    return apply_step
