"""On-policy Monte Carlo control."""

import numpy as np

from rlbook.core.settings import Positive
from rlbook.jit import compilable
from rlbook.mc_td.episodes import FirstVisitAgent
from rlbook.mc_td.loop import TIME, Step
from rlbook.mc_td.policies import epsilon_greedy
from rlbook.mc_td.presets import MONTE_CARLO_PRESETS


class MonteCarloControl(FirstVisitAgent):
    """Updates Q(S, A) towards the observed return, and acts ε-greedily (L4-2).

    G_t = R_{t+1} + γ G_{t+1};   Q(S_t, A_t) ← Q(S_t, A_t) + α [G_t − Q(S_t, A_t)]

    The preset "book" is GLIE: ε = 1/k in episode k, and Q is the sample mean of the returns.

    Args:
        exploring_starts: Whether each episode begins with a random action. If `reset` can reach
            every state, no other exploration is needed, and `epsilon` may be 0.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        5.4.
    """

    exploring_starts: bool = False
    alpha_half_life: Positive = 2.0  # Discounts the returns of early, poor policies.

    presets = MONTE_CARLO_PRESETS

    @compilable
    def choose(self, state: int, legal: np.ndarray, rng: np.random.Generator) -> int:
        is_start = self.exploring_starts and self.counters[TIME] == 0
        epsilon = 1.0 if is_start else self.evaluate_schedule(self.epsilon_terms)
        return epsilon_greedy(self.q[state], legal, epsilon, rng)

    @compilable
    def compute_step_annotation(self, step: Step) -> float:
        return self.should_update_visit(step, step.action)

    @compilable
    def update_from_episode(self, episode: np.ndarray, last: Step) -> None:
        # This is 0 unless the episode was truncated.
        discounted_next_return = last.discount * self.compute_expected_q(last.next_state)
        for t in range(len(episode) - 1, -1, -1):
            state, action, reward, should_update = episode[t]
            episode_return = reward + discounted_next_return
            if should_update:
                self.update_q_value(int(state), int(action), episode_return)
            discounted_next_return = self.get_gamma() * episode_return
