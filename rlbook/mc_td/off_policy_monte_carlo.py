"""Off-policy Monte Carlo control."""

import numpy as np

from rlbook.jit import compilable
from rlbook.mc_td.importance_sampling import ImportanceSampler
from rlbook.mc_td.loop import Step
from rlbook.mc_td.policies import action_probability


class OffPolicyMonteCarlo(ImportanceSampler):
    """Learns the greedy policy's values from ε-greedy episodes, by importance sampling (eq. 4.12).

    A non-greedy action makes ρ zero for all earlier steps, so only the final steps of a long
    episode contribute.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        5.7.
    """

    unsaved = (*ImportanceSampler.unsaved, "visited_actions")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.visited_actions = np.zeros(self.actions.n, dtype=bool)

    @compilable
    def compute_step_annotation(self, step: Step) -> float:
        """Return b(A | S) now, because ε may change before the episode ends."""
        epsilon = self.evaluate_schedule(self.epsilon_terms)
        return action_probability(self.q[step.state], self.legal[step.state], epsilon, step.action)

    @compilable
    def update_from_episode(self, episode: np.ndarray, last: Step) -> None:
        # The next return is 0 unless the episode was truncated.
        weight, discounted_next_return = 1.0, last.discount * self.compute_max_q(last.next_state)
        for t in range(len(episode) - 1, -1, -1):
            state, action, reward, behavior = episode[t]
            s, a, episode_return = int(state), int(action), reward + discounted_next_return
            # Q(s, a) is conditioned on a, so the ratio of this step does not apply to it.
            self.update_weighted_estimate(s, a, weight, episode_return)

            ratio = self.compute_greedy_probability(s, a) / behavior if behavior > 0 else 0.0
            if self.per_decision:
                discounted_next_return = self.get_gamma() * ratio * episode_return
            else:
                weight *= ratio
                discounted_next_return = self.get_gamma() * episode_return

    @compilable
    def compute_greedy_probability(self, state: int, action: int) -> float:
        """Return π(a | s) of the policy that is greedy among the actions with an estimate.

        With negative rewards, an entry still at 0 would exceed every learned one. No final action
        would then be greedy, and no earlier step would ever be updated.
        """
        for candidate in range(len(self.visited_actions)):
            self.visited_actions[candidate] = (
                self.legal[state, candidate] and self.visits[state, candidate] > 0
            )
        return action_probability(self.q[state], self.visited_actions, 0.0, action)
