"""Expected SARSA: SARSA without the variance of sampling the next action."""

from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.loop import Step
from rlbook.mc_td.presets import TD_PRESETS


class ExpectedSarsa(TabularAgent):
    """Averages over the next action where SARSA samples it (L4-5).

    Q(S, A) ← Q(S, A) + α [R + γ Σ_a π(a | S′) Q(S′, a) − Q(S, A)]

    References:
        van Seijen et al. (2009), A Theoretical and Empirical Analysis of Expected Sarsa.
    """

    presets = TD_PRESETS

    @compilable
    def backup(self, step: Step) -> None:
        target = step.reward + step.discount * self.compute_expected_q(step.next_state)
        self.update_q_value(step.state, step.action, target)
