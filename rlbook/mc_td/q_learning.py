"""Q-learning: off-policy TD control."""

from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.loop import Step
from rlbook.mc_td.presets import TD_PRESETS


class QLearning(TabularAgent):
    """Learns the greedy policy's values, whatever policy it follows (L4-4).

    Q(S, A) ← Q(S, A) + α [R + γ max_a Q(S′, a) − Q(S, A)]

    References:
        Watkins and Dayan (1992), Q-learning.
    """

    presets = TD_PRESETS

    @compilable
    def backup(self, step: Step) -> None:
        target = step.reward + step.discount * self.compute_max_q(step.next_state)
        self.update_q_value(step.state, step.action, target)
