"""Q-learning with experience replay."""

import numpy as np

from rlbook.core.memory import require_memory
from rlbook.core.settings import Count, Fixed
from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.loop import Step
from rlbook.mc_td.policies import sample_index
from rlbook.mc_td.presets import TD_PRESETS


class ReplayQLearning(TabularAgent):
    """Updates from each new transition, and then from a random sample of recent ones (L4-6).

    Args:
        buffer_size: The capacity of the replay buffer, in transitions.
        batch_size: The number of transitions replayed after each new one.

    References:
        Lin (1992), Self-Improving Reactive Agents Based on Reinforcement Learning, Planning and
        Teaching.
    """

    buffer_size: Fixed[Count] = 512
    batch_size: Count = 16

    presets = TD_PRESETS

    def __post_init__(self) -> None:
        super().__post_init__()
        require_memory(40 * self.buffer_size, "The replay buffer", "Lower buffer_size.")
        self.buffer = np.zeros((self.buffer_size, 5))
        self.stored = np.zeros(1, dtype=np.int64)

    @compilable
    def backup(self, step: Step) -> None:
        row = self.buffer[self.stored[0] % len(self.buffer)]
        row[0], row[1], row[2] = step.state, step.action, step.reward
        row[3], row[4] = not step.terminated, step.next_state
        self.stored[0] += 1

        for _ in range(1 + self.batch_size):  # The new step first.
            state, action, reward, continues, next_state = row
            discount = self.get_gamma() if continues else 0.0
            target = reward + discount * self.compute_max_q(int(next_state))
            self.update_q_value(int(state), int(action), target)
            row = self.buffer[sample_index(self.rng, min(self.stored[0], len(self.buffer)))]
