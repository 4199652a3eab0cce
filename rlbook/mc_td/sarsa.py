"""SARSA: on-policy TD control."""

from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.loop import Step
from rlbook.mc_td.presets import TD_PRESETS


class Sarsa(TabularAgent):
    """Learns the values of the policy it follows, exploration included (L4-3).

    Q(S, A) ← Q(S, A) + α [R + γ Q(S′, A′) − Q(S, A)]

    References:
        Rummery and Niranjan (1994), On-Line Q-Learning Using Connectionist Systems.
    """

    presets = TD_PRESETS
    needs_next_action = True

    @compilable
    def backup(self, step: Step) -> None:
        target = step.reward + step.discount * self.q[step.next_state, step.next_action]
        self.update_q_value(step.state, step.action, target)
