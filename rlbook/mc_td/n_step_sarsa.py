"""n-step SARSA: between one-step TD and Monte Carlo."""

from typing import Any

import numpy as np

from rlbook.core.memory import require_memory
from rlbook.core.settings import Count
from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.loop import Step


class NStepSarsa(TabularAgent):
    """Bootstraps after n rewards (eq. 4.13).

    G = R_{t+1} + γ R_{t+2} + … + γⁿ⁻¹ R_{t+n} + γⁿ Q(S_{t+n}, A_{t+n})

    Args:
        n_step: n, the number of rewards in the target.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        7.2.
    """

    n_step: Count = 4

    needs_next_action = True
    unsaved = (*TabularAgent.unsaved, "recent", "oldest_pending")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.recent = np.zeros((0, 4))  # S, A, R and G of time t are in row t mod len(recent).
        self.oldest_pending = np.zeros(1, np.int64)  # The first time step without an update.
        self._grow_window()

    @compilable
    def backup(self, step: Step) -> None:
        size = len(self.recent)
        row = self.recent[step.time % size]
        row[0], row[1], row[2] = step.state, step.action, step.reward
        if step.time == 0:
            self.oldest_pending[0] = 0
        # At the end of an episode, every pending step is updated with its shorter return.
        first, last = self.oldest_pending[0], step.time - (0 if step.ended else self.n_step - 1)
        if last < first:
            return

        discounted_next_return = step.discount * self.q[step.next_state, step.next_action]
        for t in range(step.time, first - 1, -1):
            row = self.recent[t % size]
            row[3] = row[2] + discounted_next_return
            discounted_next_return = self.get_gamma() * row[3]
        for t in range(first, last + 1):
            state, action, _, target = self.recent[t % size]
            self.update_q_value(int(state), int(action), target)
        self.oldest_pending[0] = last + 1

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if self.n_step > len(self.recent):
            self._grow_window()

    def _grow_window(self) -> None:
        """Enlarge `recent` to `n_step` rows, and keep the pending steps."""
        require_memory(32 * self.n_step, "The last n steps", "Lower n_step.")
        window = np.zeros((self.n_step, 4))
        for t in self.oldest_pending[0] + np.arange(len(self.recent)):
            window[t % len(window)] = self.recent[t % len(self.recent)]
        self.recent = window
