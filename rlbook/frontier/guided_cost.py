"""Guided cost learning (Finn, Levine and Abbeel, 2016), with PPO as its sampler."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rlbook.buffers import Rollout, RolloutBuffer
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, NonNegative, Positive, Probability
from rlbook.core.transitions import Transitions
from rlbook.nn import MLP, Array, namespace, require_same_shape
from rlbook.pg.ppo import PPO


def trajectory_weights(cost: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
    """w ∝ exp(−c(τ)) / q(τ), which reweights samples from the policy q to exp(−c).

    cost, log_prob: (episodes,), summed over each episode. The dynamics are in both, and cancel.
    """
    require_same_shape(cost=cost, log_prob=log_prob)
    return softmax(-cost - log_prob)


def cost_loss(expert_cost: Array, sampled_cost: Array, ridge: float) -> Array:
    """E_expert c − E_w c + ridge E c², whose gradient is that of −log p(demonstrations) (F10-9).

    Both are (batch,). The sampled steps are drawn in proportion to `trajectory_weights`.

    Args:
        expert_cost: c(s) of the demonstrations' states, shape (batch,).
        sampled_cost: c(s) of the policy's states, shape (batch,).
        ridge: The coefficient of the penalty on c².
    """
    require_same_shape(expert_cost=expert_cost, sampled_cost=sampled_cost)
    xp = namespace(expert_cost)
    return xp.mean(expert_cost - sampled_cost + ridge * (expert_cost**2 + sampled_cost**2))


class GuidedCostLearning(PPO):
    """Learns a cost c(s) that explains demonstrations, and a policy that minimizes it.

    An expert is assumed to select trajectories with probability ∝ exp(−Σ c). The policy's episodes
    estimate that distribution's normalizer, and the policy is trained towards it, on the reward
    −c(s′) − log π(a | s). The environment's reward is reported, and never learned from.

    Args:
        demonstrations: For each of the expert's episodes, its observations from the first.
        rollout_episodes: Whole episodes for each update. They replace `rollout_steps`.
        cost_steps: Gradient steps on the cost in each update.
        cost_lr: Their learning rate. At a constant one, the cost and the policy oscillate.
        cost_ridge: Weight of the penalty that keeps the cost bounded.
        normalize_cost_inputs: Whether the cost network shares the observation normalization.

    References:
        Finn et al. (2016), Guided Cost Learning: Deep Inverse Optimal Control via Policy
        Optimization.
    """

    demonstrations: Fixed[Any]
    gamma: Probability | Schedule = 0.98  # type: ignore[assignment]
    lam: Probability | Schedule = 0.9
    lr: Positive | Schedule = 2e-3
    rollout_episodes: Count = 16
    cost_steps: Count = 5
    cost_lr: Positive | Schedule = Schedule.exponential(1e-2, 0.996, 5e-4)
    cost_ridge: NonNegative | Schedule = 0.01
    normalize_cost_inputs: Fixed[bool] = True

    def build(self) -> None:
        super().build()
        episodes = [[self.observations.encode(o) for o in each] for each in self.demonstrations]
        if not episodes or min(map(len, episodes)) < 2:
            raise ValueError("demonstrations needs episodes of two observations or more.")
        self.expert_states = np.concatenate([episode[1:] for episode in episodes])
        self._final_states = np.array([episode[-1] for episode in episodes])
        self.normalizer.update(self.expert_states)
        self.cost_network = self.make_network(lambda size: MLP((size, *self.hidden, 1)), 1, None)
        if not self.normalize_cost_inputs:
            self.cost_network.preprocess = None
        self.cost_optimizer = self.make_optimizer(
            self.cost_network, name="cost_loss", lr=lambda: self.current.evaluate("cost_lr")
        )
        self.buffer = RolloutBuffer(whole_episodes=True)
        self.collector.episode_quota = lambda: self.rollout_episodes - self.buffer.episode_count

    def process_transitions(self, transitions: Transitions) -> None:
        self.buffer.add(transitions)
        if self.buffer.episode_count < self.rollout_episodes:
            return
        rollout = self.buffer.take()
        log_prob = self.compute_policy(rollout.observation, rollout.mask).log_prob(rollout.action)
        self.update_cost(rollout, log_prob)
        reward = -self.predict_costs(rollout.next_observation) - log_prob
        self.update_networks(self.estimate_advantages(rollout._replace(reward=reward)))

    def update_cost(self, rollout: Rollout, log_prob: np.ndarray) -> None:
        """Lower the cost of the expert's episodes, and raise that of the reweighted policy's."""
        horizon, size, expert = self.select_horizon(rollout), self.batch_size, self.expert_states
        episode = np.cumsum(rollout.last) - rollout.last
        is_compared = np.arange(len(episode)) - episode.searchsorted(episode) < horizon
        episode, log_prob = episode[is_compared], log_prob[is_compared]
        visited = rollout.next_observation[is_compared]
        for _ in range(self.cost_steps):
            sums = (np.bincount(episode, x) for x in (self.predict_costs(visited), log_prob))
            # Tempered by the horizon. Otherwise one episode would get all of the weight.
            weights = trajectory_weights(*(x / horizon for x in sums))[episode]
            mean_lengths = np.array([len(expert) / len(self.demonstrations), weights.sum()])
            loss = self.cost_optimizer.minimize(
                self.compute_cost_loss,
                expert[self.rng.integers(len(expert), size=size)],
                visited[self.rng.choice(len(visited), size, p=weights / weights.sum())],
                np.float32(self.rng.uniform(0, horizon, (size, 1)) < mean_lengths),
            )
            self.require_finite(loss)
        self.history.log(cost_loss=loss)

    def compute_cost_loss(self, expert: Array, sampled: Array, is_running: Array) -> Array:
        """Return `cost_loss`, in which a time step after the end of an episode costs 0.

        So the loss compares sums over episodes, and learns whether to terminate early or late.

        Args:
            expert: Observations from the demonstrations, shape (batch, *observation_shape).
            sampled: Observations from the policy, of the same shape.
            is_running: For each of the two, 0 for a step after the end, shape (batch, 2).
        """
        expert_cost = is_running[:, 0] * self.cost_network(expert)[:, 0]
        sampled_cost = is_running[:, 1] * self.cost_network(sampled)[:, 0]
        return cost_loss(expert_cost, sampled_cost, self.current.cost_ridge)

    def select_horizon(self, rollout: Rollout) -> int:
        """Return the number of time steps over which episodes are compared.

        A truncated demonstration says nothing about later steps. One counts as terminated if the
        policy's observation that is nearest to its last is terminal.
        """
        longest = max(map(len, self.demonstrations)) - 1
        both = map(self.normalizer, (self._final_states, rollout.next_observation))
        nearest = cdist(*(x.reshape(len(x), -1) for x in both)).argmin(axis=1)
        lengths = np.diff(np.flatnonzero(rollout.last), prepend=-1)
        return max(longest, lengths.max()) if rollout.terminated[nearest].any() else longest

    def predict_costs(self, observations: np.ndarray) -> np.ndarray:
        """Return the cost of each encoded observation, shape (batch,)."""
        return self.cost_network(observations)[:, 0].astype(np.float64)

    def cost(self, observation: Any) -> float:
        """Return the learned cost of arriving at an observation."""
        return float(self.predict_costs(self.observations.encode(observation)[None])[0])
