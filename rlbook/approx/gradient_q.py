"""Gradient Q-learning (Greedy-GQ; Maei, Szepesvári, Bhatnagar and Sutton, 2010)."""

import numpy as np

from rlbook.approx.online_agent import OnlineAgent
from rlbook.approx.updates import choose, gradient_td_step
from rlbook.core.runner import Transition
from rlbook.core.schedules import Schedule
from rlbook.core.settings import NonNegative


class GradientQ(OnlineAgent):
    """Q-learning with TDC's correction: w ← w + α (δ x − γ (h·x) x′), x′ at the greedy action.

    Args:
        beta_ratio: The step size of h, which predicts δ, as a multiple of `alpha`. 0 gives
            semi-gradient Q-learning.

    References:
        Maei et al. (2010), Toward Off-Policy Learning Control with Function Approximation.
    """

    beta_ratio: NonNegative | Schedule = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.error_weights = np.zeros(self.weights.shape)

    def _learn(self, step: Transition, alpha: float) -> None:
        x, action, reward, next_x, terminated, _, _, next_mask = step
        w, h, beta = self.weights, self.error_weights, alpha * self._now(self.beta_ratio)
        best = choose(w, next_x, next_mask, 0.0, 0.0)
        discount = 0.0 if terminated else self._now(self.gamma)
        gradient_td_step(w, h, x, action, reward, discount, next_x, best, alpha, beta, False)
        self.updates += 1

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"error_weights": self.error_weights}
