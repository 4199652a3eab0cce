"""Off-policy estimation by importance sampling (eq. 4.12)."""

from typing import Literal

import numpy as np

from rlbook.jit import compilable, constant
from rlbook.mc_td.agent import TabularAgent, require_finite
from rlbook.mc_td.episodes import MonteCarloAgent

Sampling = Literal["weighted", "ordinary", "per_decision"]


class ImportanceSampler(MonteCarloAgent):
    """Weights a return G by ρ = Π π(A_k | S_k) / b(A_k | S_k), for target π and behavior b.

    Args:
        sampling: The estimator. "ordinary" is Σ ρG / N, which is unbiased but can have very high
            variance. "weighted" is Σ ρG / Σ ρ, which is initially biased and has lower variance.
            "per_decision" is ordinary, with each reward weighted only by the preceding ratios.
    """

    sampling: Sampling = "weighted"

    bytes_per_entry = TabularAgent.bytes_per_entry + 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mean_weight = np.zeros(self.q.shape)

    @constant
    def weighted(self) -> bool:
        """Whether the estimator is weighted importance sampling."""
        return self.sampling == "weighted"

    @constant
    def per_decision(self) -> bool:
        """Whether the estimator is per-decision importance sampling."""
        return self.sampling == "per_decision"

    @compilable
    def update_weighted_estimate(
        self, state: int, action: int, weight: float, target: float
    ) -> None:
        """Add the return `target`, with ρ = `weight`, to an entry. α = 1/N gives the sums above."""
        if not self.weighted:
            self.update_q_value(state, action, weight * target)
        elif weight > 0:
            self.visits[state, action] += 1
            alpha, old = self.compute_step_size(self.visits[state, action]), self.q[state, action]
            self.mean_weight[state, action] += alpha * (weight - self.mean_weight[state, action])
            fraction = alpha * weight / self.mean_weight[state, action]
            self.q[state, action] = require_finite(old + fraction * (target - old))
