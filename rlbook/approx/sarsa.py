"""Semi-gradient n-step SARSA (L5-1)."""

from collections import deque
from collections.abc import Mapping
from typing import Any, ClassVar

from rlbook.approx.features import Active
from rlbook.approx.online_agent import OnlineAgent
from rlbook.approx.updates import semi_gradient_step
from rlbook.core.runner import Transition
from rlbook.core.settings import Count

BOOK = {
    "features": {"kind": "TileCoding", "tilings": 8, "tiles": 8},
    "alpha": 0.8,
    "epsilon": 0.0,
    "gamma": 1.0,
}


class LinearSarsa(OnlineAgent):
    """w ← w + α (R₁ + … + γⁿ⁻¹ Rₙ + γⁿ q̂(Sₙ, Aₙ) − q̂(S, A)) x(S, A).

    Args:
        n_step: n, the number of rewards in the target.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        10.2.
    """

    n_step: Count = 4

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"book": BOOK | {"n_step": 4}}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._pending: deque[Transition] = deque()

    def _learn(self, step: Transition, alpha: float) -> None:
        # A transition is pending until the action n steps later is known.
        while len(self._pending) >= self.n_step:
            self._update_oldest(step.observation, step.action, False, alpha)
        self._pending.append(step)
        if step.terminated or step.truncated:
            last_action = self._choose(step.next_observation, step.next_mask, True, self.rng)
            while self._pending:
                self._update_oldest(step.next_observation, last_action, step.terminated, alpha)

    def _update_oldest(self, end_x: Active, end_action: int, terminal: bool, alpha: float) -> None:
        partial_return, discount, gamma = 0.0, 1.0, self._now(self.gamma)
        for step in self._pending:
            partial_return += discount * step.reward
            discount *= gamma
        first, discount = self._pending.popleft(), 0.0 if terminal else discount
        x, action = first.observation, first.action
        semi_gradient_step(
            self.weights, x, action, partial_return, discount, end_x, end_action, alpha
        )
        self.updates += 1

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self._pending.clear()
