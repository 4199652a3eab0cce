"""Model-based value expansion (Feinberg and others, 2018)."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from rlbook.ac import DDPG
from rlbook.buffers import Batch
from rlbook.core.settings import Count
from rlbook.core.spaces import ActionScaler, Flattener
from rlbook.nn import Vectors, require_same_shape, tanh
from rlbook.nn.inputs import is_image
from rlbook.planning.dynamics import Dynamics
from rlbook.planning.regressors import NeuralNetwork

Model = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""From states and actions to next states, rewards and termination probabilities, as batches."""

MAX_FITTED_TRANSITIONS = 20_000  # A refit costs no more as the replay grows.


def expand(batch: Batch, model: Model, policy: Callable, horizon: int, gamma: float) -> Batch:
    """Extend each real transition by H model steps, so that the critic's target becomes

        y = r + γ r̂₁ + … + γᴴ r̂_H + γᴴ⁺¹ Q⁻(ŝ_{H+1}, μ⁻(ŝ_{H+1}))

    Args:
        batch: One-step transitions.
        model: Maps states and actions to next states, rewards and termination probabilities.
        policy: Maps states (batch, size) to actions (batch, action size).
        horizon: H.
        gamma: Discount factor.

    Returns:
        The batch with the summed rewards, the remaining discounts and the last model states.

    Raises:
        ValueError: If the model's rewards or terminations do not have shape (batch,).
    """
    reward, discount, state = batch.reward, batch.discount, batch.next_observation
    for _ in range(horizon):
        state, imagined_reward, termination = model(state, policy(state))
        require_same_shape(
            batch=reward, model_reward=imagined_reward, model_termination=termination
        )
        reward = reward + discount * imagined_reward
        discount = discount * gamma * (1 - termination)
    return batch._replace(reward=reward, discount=discount, next_observation=state)


class MVE(DDPG):
    """DDPG whose targets include `horizon` steps of a learned model before they bootstrap.

    Unlike n-step returns from replay, the imagined steps follow the current policy.

    Args:
        horizon: H, the imagined steps in each target.
        model_every: Updates between refits of the model.
        model_steps: Gradient steps in each refit.

    References:
        Feinberg et al. (2018), Model-Based Value Estimation for Efficient Model-Free
        Reinforcement Learning.
    """

    horizon: Count = 5
    model_every: Count = 100
    model_steps: Count = 100
    flatten_mixed: Literal[True] = True  # The model predicts one vector.
    n_step: Literal[1] = 1  # The model learns from single steps.

    presets = {"book": DDPG.presets["book"]}  # noqa: RUF012

    def build(self) -> None:
        super().build()
        (size,) = self.observations.shape
        sizes = size + self.actions.size, *self.hidden, size + 2
        network = NeuralNetwork(self.framework, sizes, self.rng, 3e-3, 128, self.model_steps)
        self.dynamics = Dynamics(network, *map(self.observations.scale, self._bounds))

    def sample_batch(self) -> Batch:
        """Sample real transitions, and expand each in the model with the target policy."""
        batch = self.buffer.sample(self.batch_size, self.rng)
        if self.updates % self.model_every == 0:
            self.fit_model()

        def policy(state: np.ndarray) -> np.ndarray:
            return tanh(self.target_actor(state))

        return expand(batch, self.predict_transitions, policy, self.horizon, self.current.gamma)

    def fit_model(self) -> None:
        """Continue training `dynamics` on a sample of the replay buffer."""
        self.dynamics.regressor.gradient_steps = self.model_steps  # type: ignore[attr-defined]
        count = len(self.buffer)
        indices = self.rng.choice(count, min(count, MAX_FITTED_TRANSITIONS), replace=False)
        self.dynamics.fit_replay(self.buffer[indices], self.rng, self.steps)

    def predict_transitions(self, states: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """Return the model's next states, rewards and termination probabilities for a batch."""
        return self.dynamics.predict(states, actions)

    @property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        flat = Flattener(self.observation_space)
        return flat.low, flat.high

    def _codecs(self) -> tuple[Vectors, ActionScaler]:
        if is_image(self.observation_space):
            raise ValueError("MVE does not predict images. Use ac.DDPG, or WorldModel.")
        return super()._codecs()
