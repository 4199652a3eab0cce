"""REINFORCE with a linear policy, whose gradient can be written down with no framework."""

import math
from typing import Any

import numpy as np

from rlbook.buffers import Rollout, RolloutBuffer
from rlbook.core.batched_agent import BatchedAgent
from rlbook.core.masks import Mask
from rlbook.core.memory import require_memory
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Positive
from rlbook.core.spaces import Flattener
from rlbook.core.transitions import Transitions
from rlbook.nn import require_same_shape
from rlbook.pg import presets
from rlbook.pg.actions import action_codec, get_action_probs, restore_clipped_action
from rlbook.pg.distributions import Categorical, Distribution, Hybrid, MultiCategorical
from rlbook.pg.returns import Baseline, reinforce_weights


def softmax_score(probabilities: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Return ∂ log π(a) / ∂ logit_b = 1[a = b] − π(b), in the shape of `probabilities`.

    Args:
        probabilities: π, shape (batch, actions).
        action: a, shape (batch,).

    Raises:
        ValueError: If the batch shapes differ.
    """
    require_same_shape(probabilities=probabilities.shape[:-1], action=action)
    return (np.arange(probabilities.shape[1]) == action[:, None]) - probabilities


def gaussian_score(mean: np.ndarray, std: Any, action: np.ndarray) -> np.ndarray:
    """Return ∂ log π(a) / ∂μ = (a − μ) / σ², in the shape of `mean`.

    Args:
        mean: μ, shape (batch, size).
        std: σ, a number or shape (size,).
        action: a, shape (batch, size).

    Raises:
        ValueError: If `mean` and `action` have different shapes.
    """
    require_same_shape(mean=mean, action=action)
    return (action - mean) / std**2


class LinearReinforce(BatchedAgent):
    """A softmax's logits, or a Gaussian's mean, are θᵀx, where x is the observation and a 1.

        θ ← θ + α / N Σ_episodes Σ_t x_t score_tᵀ (G_t − b)

    Discrete observations are one-hot, which makes θ a table of action preferences.

    Args:
        alpha: α.
        rollout_episodes: N.
        reward_to_go: G counts rewards from step t on. If False, it is the whole episode's return.
        baseline: b, as for `Reinforce`.
        std: The Gaussian's fixed standard deviation, for actions in [−1, 1].
        max_grad_norm: A gradient with a larger norm is scaled down to it.

    References:
        Williams (1992), Simple Statistical Gradient-Following Algorithms for Connectionist
        Reinforcement Learning.
    """

    alpha: Positive | Schedule = 0.1
    rollout_episodes: Count = 8
    reward_to_go: bool = True
    baseline: Baseline = "time"
    std: Positive | Schedule = 0.5
    max_grad_norm: Positive | Schedule | None = 5.0

    presets = presets.LINEAR_REINFORCE
    default_env_count = 8

    def build(self) -> None:
        shape = self.observations.size + 1, self.actions.outputs
        require_memory(16 * shape[0] * shape[1], "θ", "Use pg.Reinforce.")
        self.theta = np.zeros(shape)  # The last row is the bias.
        self.buffer = RolloutBuffer(whole_episodes=True)
        self.collector.episode_quota = lambda: self.rollout_episodes - self.buffer.episode_count

    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        policy = self.compute_policy(observations, masks)
        return policy.sample(rng) if explore else policy.mode()

    def process_transitions(self, transitions: Transitions) -> None:
        self.buffer.add(transitions)
        if self.buffer.episode_count >= self.rollout_episodes:
            self.update_networks(self.buffer.take())

    def compute_policy(self, observations: np.ndarray, masks: Mask) -> Distribution:
        """Return the action distribution for a batch of encoded observations."""
        outputs = observations @ self.theta[:-1] + self.theta[-1]
        log_std = np.full(self.actions.outputs, math.log(self.current.std))
        return self.actions.distribution(outputs, masks, log_std)

    def gradient(self, rollout: Rollout) -> np.ndarray:
        """Return the estimate of ∇J from whole episodes, in the shape of `theta`."""
        weights = reinforce_weights(
            rollout.reward, rollout.last, self.current.gamma, self.reward_to_go, self.baseline
        )
        policy = self.compute_policy(rollout.observation, rollout.mask)
        scores = _compute_score(policy, rollout.action) * weights[:, None]
        return np.vstack([rollout.observation.T @ scores, scores.sum(axis=0)]) / rollout.last.sum()

    def update_networks(self, rollout: Rollout) -> None:
        """Take one step of gradient ascent."""
        gradient = self.gradient(rollout)
        if not np.isfinite(norm := np.linalg.norm(gradient)):
            raise FloatingPointError(
                f"Step {self.steps}: the gradient is not finite. The last good weights are kept. "
                "Try a lower alpha, or smaller rewards and observations."
            )
        if self.max_grad_norm and norm > self.current.max_grad_norm:
            gradient *= self.current.max_grad_norm / norm
        self.theta += self.current.alpha * gradient
        self.history.log(gradient_norm=float(norm))
        self.updates += 1

    def distribution(self, observation: Any, mask: Any = None) -> Distribution:
        """Return the policy at one observation, as a batch of one. Bounded actions span [−1, 1]."""
        legal, observations = self._encode_mask(mask), self.observations.encode(observation)[None]
        return self.compute_policy(observations, None if legal is None else legal[None])

    def action_probs(self, observation: Any, mask: Any = None) -> Any:
        """Return π(· | observation): an array, or a list of them for an action of several parts."""
        return get_action_probs(self.distribution(observation, mask))

    def _complete_own_loop_step(self, batch: Transitions) -> Transitions:
        return restore_clipped_action(self, batch)

    def _limit_env_count(self, count: int) -> int:
        return min(count, self.rollout_episodes)

    def _codecs(self) -> tuple[Any, Any]:
        actions = action_codec(self.action_space, self.action_mask, getattr(self, "env", None))
        return Flattener(self.observation_space), actions

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"theta": self.theta}


def _compute_score(policy: Distribution, action: np.ndarray) -> np.ndarray:
    if isinstance(policy, Categorical):
        return softmax_score(np.exp(policy.log_p), action)
    if isinstance(policy, MultiCategorical):
        return np.hstack(
            [_compute_score(part, action[:, i]) for i, part in enumerate(policy.parts)]
        )
    if isinstance(policy, Hybrid):
        indices, values = np.hsplit(action, [len(policy.discrete.parts)])
        discrete_score = _compute_score(policy.discrete, indices.astype(int))
        return np.hstack([discrete_score, _compute_score(policy.continuous, values)])
    return gaussian_score(policy.mean, np.exp(policy.log_std), action)
