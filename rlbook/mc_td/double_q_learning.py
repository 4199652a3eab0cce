"""Double Q-learning: Q-learning without maximization bias."""

from typing import Any

import numpy as np

from rlbook.core.schedules import Schedule
from rlbook.core.settings import Positive, StepSize
from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent, require_finite
from rlbook.mc_td.loop import Step
from rlbook.mc_td.policies import epsilon_greedy, sample_index
from rlbook.mc_td.presets import TD_PRESETS


class DoubleQLearning(TabularAgent):
    """One table selects the best next action and the other evaluates it, in random roles.

    Q₁(S, A) ← Q₁(S, A) + α [R + γ Q₂(S′, argmax_a Q₁(S′, a)) − Q₁(S, A)]

    Attributes:
        pair: The two tables, shape (2, states, actions). The agent acts on `q`, their mean.

    References:
        van Hasselt (2010), Double Q-learning.
    """

    # With a large initial step size, an outlier propagates between the tables and decays slowly.
    alpha_start: StepSize | Schedule = 0.2
    alpha_half_life: Positive = 150.0

    presets = TD_PRESETS
    bytes_per_entry = TabularAgent.bytes_per_entry + 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self.pair = np.stack([self.q, self.q])
        self.pair_visits = np.zeros(self.pair.shape, dtype=np.int64)

    @compilable
    def backup(self, step: Step) -> None:
        s, a, next_s = step.state, step.action, step.next_state
        index = sample_index(self.rng, 2)
        selector, evaluator = self.pair[index], self.pair[1 - index]

        best = epsilon_greedy(selector[next_s], self.legal[next_s], 0.0, self.rng)
        target = step.reward + step.discount * evaluator[next_s, best]
        alpha = self.compute_step_size(self.pair_visits[index, s, a] + 1)
        selector[s, a] = require_finite(selector[s, a] + alpha * (target - selector[s, a]))

        self.q[s, a] = (selector[s, a] + evaluator[s, a]) / 2
        self.pair_visits[index, s, a] += 1
        self.visits[s, a] += 1

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if name == "initial_q":
            is_initial = (self.pair_visits == 0) & (self.pair == previous)
            self.pair[is_initial] = self.initial_q
            np.copyto(self.q, self.pair.mean(axis=0), where=is_initial.any(axis=0))
