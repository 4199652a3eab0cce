"""The algorithms behind `mc_prediction`, `td_prediction` and `td_lambda_prediction`.

A table of state values is a table of action values with one column, so prediction uses the same
loop as control, and V(s) is `q[s, V]`.
"""

import numpy as np

from rlbook.jit import compilable
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.episodes import FirstVisitAgent
from rlbook.mc_td.importance_sampling import ImportanceSampler
from rlbook.mc_td.loop import Step
from rlbook.mc_td.n_step_sarsa import NStepSarsa
from rlbook.mc_td.sarsa_lambda import SarsaLambda

V = 0


@compilable
def sum_legal_probabilities(probabilities: np.ndarray, legal: np.ndarray) -> float:
    """Sum a policy's probabilities, shape (actions,), over the legal actions.

    Raises:
        ValueError: If the sum is 0.
    """
    total = 0.0
    for action in range(len(legal)):
        total += probabilities[action] * legal[action]
    if total == 0:
        raise ValueError("The policy gives no probability to any action that the mask allows.")
    return total


class Predictor(TabularAgent):
    """Follows a fixed policy, renormalized over the legal actions."""

    def set_policies(self, behavior: np.ndarray, target: np.ndarray) -> None:
        """Set the policy that acts and the policy to evaluate, both of shape (states, actions)."""
        self.behavior, self.target = behavior, target

    def _get_column_count(self) -> int:
        return 1

    @compilable
    def choose(self, state: int, legal: np.ndarray, rng: np.random.Generator) -> int:
        remaining = rng.random() * sum_legal_probabilities(self.behavior[state], legal)
        selected = 0
        for action in range(len(legal)):
            if remaining >= 0 and legal[action] and self.behavior[state, action] > 0:
                selected, remaining = action, remaining - self.behavior[state, action]
        return selected


class MonteCarloPrediction(Predictor, FirstVisitAgent):
    """V(s) is the mean of the returns that followed visits to s (L4-1)."""

    @compilable
    def compute_step_annotation(self, step: Step) -> float:
        return self.should_update_visit(step, V)

    @compilable
    def update_from_episode(self, episode: np.ndarray, last: Step) -> None:
        discounted_next_return = last.discount * self.q[last.next_state, V]  # 0 if terminated.
        for t in range(len(episode) - 1, -1, -1):
            state, _, reward, should_update = episode[t]
            episode_return = reward + discounted_next_return
            if should_update:
                self.update_q_value(int(state), V, episode_return)
            discounted_next_return = self.get_gamma() * episode_return


class OffPolicyPrediction(Predictor, FirstVisitAgent, ImportanceSampler):
    """V of the target policy, from episodes of the behavior policy (eq. 4.12)."""

    @compilable
    def compute_step_annotation(self, step: Step) -> float:
        return self.should_update_visit(step, V)

    @compilable
    def update_from_episode(self, episode: np.ndarray, last: Step) -> None:
        weight = 1.0
        discounted_next_return = last.discount * self.q[last.next_state, V]  # 0 if terminated.
        for t in range(len(episode) - 1, -1, -1):
            state, action, reward, should_update = episode[t]
            ratio = self.compute_ratio(int(state), int(action))
            episode_return = reward + discounted_next_return
            if self.per_decision:
                episode_return *= ratio
            else:
                weight *= ratio
            if should_update:
                self.update_weighted_estimate(int(state), V, weight, episode_return)
            discounted_next_return = self.get_gamma() * episode_return

    @compilable
    def compute_ratio(self, state: int, action: int) -> float:
        """Return π(a | s) / b(a | s)."""
        target, behavior, legal = self.target[state], self.behavior[state], self.legal[state]
        target_probability = target[action] / sum_legal_probabilities(target, legal)
        return target_probability / (behavior[action] / sum_legal_probabilities(behavior, legal))


class TDPrediction(Predictor):
    """TD(0): V(S) ← V(S) + α [R + γ V(S′) − V(S)] (F4-8)."""

    @compilable
    def backup(self, step: Step) -> None:
        target = step.reward + step.discount * self.q[step.next_state, V]
        self.update_q_value(step.state, V, target)


@compilable
def remove_actions(step: Step) -> Step:
    """Replace both actions of a step by the single column of a state-value table."""
    state, _, reward, discount, next_state, _, ended, time, number, terminated = step
    return Step(state, V, reward, discount, next_state, V, ended, time, number, terminated)


class NStepPrediction(Predictor, NStepSarsa):
    """n-step TD is n-step SARSA with the actions left out (eq. 4.13)."""

    needs_next_action = False
    sarsa_backup = NStepSarsa.backup

    @compilable
    def backup(self, step: Step) -> None:
        self.sarsa_backup(remove_actions(step))


class TDLambdaPrediction(Predictor, SarsaLambda):
    """TD(λ) is SARSA(λ) with the actions left out (eq. 4.14)."""

    needs_next_action = False
    sarsa_backup = SarsaLambda.backup

    @compilable
    def backup(self, step: Step) -> None:
        self.sarsa_backup(remove_actions(step))
