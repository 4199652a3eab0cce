"""Sampling-based optimization of an action sequence, given a batched score function."""

import math
from collections.abc import Callable

import numpy as np

from rlbook.planning.shapes import require_shape

Score = Callable[[np.ndarray], np.ndarray]
"""Maps plans in [−1, 1], shape (horizon, candidates, action size), to scores (candidates,)."""

ELITE_FRACTION = 0.1


def smooth_noise(shape: tuple[int, ...], smoothness: float, rng: np.random.Generator) -> np.ndarray:
    """Sample standard normal noise that is autocorrelated along the first axis.

    Independent actions cancel out, so plans made of them all reach similar states.

    Args:
        shape: Shape of the result, with time first.
        smoothness: Correlation between successive time steps, in [0, 1].
        rng: Random number generator.

    Returns:
        A float32 array of shape `shape`.
    """
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise[1:] *= math.sqrt(1 - smoothness**2)
    for step in range(1, len(noise)):
        noise[step] += smoothness * noise[step - 1]
    return noise


def random_shooting(score: Score, noise: np.ndarray) -> np.ndarray:
    """Select the best of many random plans.

    Args:
        score: Maps plans (horizon, candidates, action size) to scores (candidates,).
        noise: Standard normal samples, shape (horizon, candidates, action size).

    Returns:
        The best plan, shape (horizon, action size).

    Raises:
        ValueError: If `score` returns another shape.
    """
    plans = noise.clip(-1, 1)
    return plans[:, evaluate_plans(score, plans).argmax()]


def cross_entropy(score: Score, noise: np.ndarray) -> np.ndarray:
    """Optimize a plan in rounds, each sampled around the best tenth of the previous one.

    Args:
        score: Maps plans (horizon, candidates, action size) to scores (candidates,).
        noise: Standard normal samples, shape (horizon, rounds, candidates, action size).

    Returns:
        The best plan, shape (horizon, action size).

    Raises:
        ValueError: If `score` returns another shape.
    """
    mean, std = np.float32(0), np.float32(1)
    best = np.zeros_like(noise[:, 0, 0])
    for round_noise in noise.swapaxes(0, 1):
        plans = (mean + std * round_noise).clip(-1, 1)
        plans[:, 0] = best  # Elitism: the best score cannot decrease between rounds.
        ranking = np.argsort(-evaluate_plans(score, plans), kind="stable")
        elites = plans[:, ranking[: math.ceil(ELITE_FRACTION * len(ranking))]]
        mean, std = elites.mean(axis=1, keepdims=True), elites.std(axis=1, keepdims=True)
        best = elites[:, 0]
    return best


def evaluate_plans(score: Score, plans: np.ndarray) -> np.ndarray:
    """Return `score(plans)`, after checking that it has shape (candidates,)."""
    scores = score(plans)
    require_shape(plans.shape[1:2], **{"The result of score": scores})
    return scores
