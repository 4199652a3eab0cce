"""Q-learning from parallel environments, without replay and without a target network."""

from typing import Any, NamedTuple

import numpy as np

from rlbook.buffers import Rollout, RolloutBuffer
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Positive, Probability
from rlbook.core.transitions import Transitions
from rlbook.dqn import presets
from rlbook.dqn.equations import legal_only, td_error
from rlbook.dqn.networks import make_action_codec
from rlbook.nn import MLP, Array, DeepAgent, RewardScale, mean, require_same_shape
from rlbook.nn.layers import HE_GAIN


class Targets(NamedTuple):
    """Observations, their actions, and the regression target for each Q(s, a)."""

    observation: Array
    action: Array
    target: Array


def q_lambda_returns(
    reward: np.ndarray, discount: np.ndarray, next_value: np.ndarray, last: np.ndarray, lam: float
) -> np.ndarray:
    """Return G_t = r_t + γ [(1 − λ) maxₐ Q(s_{t+1}, a) + λ G_{t+1}] (Peng and Williams, 1996).

    Args:
        reward: Rewards of concatenated trajectory segments, shape (step_count,).
        discount: γ, or 0 after termination; shape (step_count,).
        next_value: maxₐ Q(s_{t+1}, a), shape (step_count,).
        last: True at the final step of each segment, where G_t = r_t + γ maxₐ Q(s_{t+1}, a).
        lam: λ, from 0 (the one-step target of Q-learning) to 1 (all rewards of the segment).

    Raises:
        ValueError: If the shapes differ.
    """
    require_same_shape(reward=reward, discount=discount, next_value=next_value, last=last)
    weight = np.where(last, 0.0, lam * discount)
    returns = (reward + (discount - weight) * next_value).tolist()
    for t, next_weight in reversed(list(enumerate(weight[:-1].tolist()))):
        returns[t] += next_weight * returns[t + 1]
    return np.array(returns, np.float32)


class PQN(DeepAgent):
    """The parallelized Q-network (Gallici et al., 2024).

        collect a rollout from many environments, acting ε-greedily
        compute each step's λ-return G from the current Q
        for each epoch and minibatch: descend (G − Q(s, a))²

    Parallel environments decorrelate the samples in place of replay, and layer normalization
    stabilizes bootstrapping in place of a target network.

    Args:
        n_envs: By default 16 for an id or a factory, and 1 for an `Env`.
        layer_norm: Whether every hidden layer, dense or convolutional, is normalized.
        rollout_steps: Steps for each update, counted over all environments.
        epochs: Passes over each rollout.
        batch_size: Steps in each minibatch.
        lam: λ. Returns are not cut at exploratory actions, so above 0 they include their cost.
        epsilon: Probability of a random action.
        normalize_rewards: Scale the network's outputs by the running magnitude of returns.
        clip_rewards: Learn from rewards clipped to ±1. Reported returns stay unclipped.
        end_at_lost_life: Learn as if the episode terminated whenever `info["lives"]` falls.
        network: Maps observations to (batch, actions).
    """

    lr: Positive | Schedule = Schedule.linear(3e-3, 1e-4, 100_000)
    max_grad_norm: Positive | Schedule | None = 10.0
    layer_norm: bool = True
    rollout_steps: Count | Schedule = 512
    epochs: Count = 2
    batch_size: Count = 128
    lam: Probability | Schedule = 0.9
    epsilon: Probability | Schedule = Schedule.linear(1.0, 0.05, 30_000)
    normalize_rewards: Fixed[bool] = True
    clip_rewards: Fixed[bool] = False
    end_at_lost_life: Fixed[bool] = False

    presets = presets.PQN
    default_env_count = 16
    compiles_whole_update, normalizes_convolutions = False, True

    def build(self) -> None:
        self.reward_scale = RewardScale(self.framework, self.normalize_rewards)
        count = self.actions.n
        self.online = self.make_network(
            lambda size: MLP((size, *self.hidden, count), gain=HE_GAIN, layer_norm=self.layer_norm),
            count,
            self.network,
        )
        self.online.postprocess = self.reward_scale.multiply
        self.optimizer = self.make_optimizer(self.online)
        self.buffer = RolloutBuffer()
        if self.end_at_lost_life:
            self.collector.request_lives()

    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        q_values = self.online(observations)
        if explore:  # The largest of uniformly random values belongs to a uniformly random action.
            is_random = rng.random((len(q_values), 1)) < self.current.epsilon
            q_values = np.where(is_random, rng.random(q_values.shape), q_values)
        return legal_only(q_values, masks).argmax(axis=1)

    def process_transitions(self, transitions: Transitions) -> None:
        self.buffer.add(transitions.adjust_for_learning(self.clip_rewards))
        if len(self.buffer) >= self.current.rollout_steps:
            self.update_networks(self.compute_targets(self.buffer.take()))

    def compute_targets(self, rollout: Rollout) -> Targets:
        """Merge the rollout into the running statistics, and return its λ-returns."""
        reward, discount = rollout.reward, self.current.gamma * ~rollout.terminated
        self.normalizer.update(rollout.observation)
        self.reward_scale.update(reward, discount, np.zeros(len(reward), int))
        next_q = legal_only(self.online(rollout.next_observation), rollout.next_mask)
        next_value = np.where(rollout.terminated, 0.0, next_q.max(axis=1))
        returns = q_lambda_returns(reward, discount, next_value, rollout.last, self.current.lam)
        return Targets(rollout.observation, rollout.action, returns)

    def compute_loss(self, batch: Targets) -> Array:
        """Return the mean squared error to the λ-returns, in units of the reward scale."""
        error = td_error(self.online(batch.observation), batch.action, batch.target)
        return mean(self.reward_scale.divide(error) ** 2)

    def update_networks(self, batch: Targets) -> None:
        for _ in range(self.epochs):
            order = self.rng.permutation(len(batch.action))
            for start in range(0, len(order), self.batch_size):
                indices = order[start : start + self.batch_size]
                self.optimizer.minimize(self.compute_loss, Targets(*(x[indices] for x in batch)))

    def q_values(self, observation: Any) -> np.ndarray:
        """Return Q(s, a) for each action, in units of reward: shape (actions,)."""
        return self.online(self.observations.encode(observation)[None])[0]

    def value(self, observation: Any, mask: Any = None) -> float:
        """Return V(s) = maxₐ Q(s, a), over the actions that `mask` allows."""
        legal = None if mask is None else self._encode_mask(mask)
        return float(legal_only(self.q_values(observation), legal).max())

    def _codecs(self) -> tuple[Any, Any]:
        return self.make_observation_codec(), make_action_codec(self.action_space)
