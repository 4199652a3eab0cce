"""Bandits: one action per episode, which isolates the exploration problem (L9-2)."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike


def _as_finite_array(name: str, values: ArrayLike, ndim: int, layout: str) -> np.ndarray:
    array = np.array(values, dtype=float)
    if array.ndim != ndim or not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite numbers, {layout}, not {values!r}.")
    return array


class Bandit(gym.Env, ABC):
    """A set of arms whose mean rewards may depend on a context, observed before each action.

    The three methods below are vectorized over trials, which `planning.regret` relies on.
    """

    def __init__(self, arms: int) -> None:
        self.observation_space: spaces.Space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(arms)

    def contexts(self, trials: int, rng: np.random.Generator) -> np.ndarray:
        """Sample one context per trial, shape (trials, features). By default, a constant."""
        return np.ones((trials, 1))

    @abstractmethod
    def mean_rewards(self, contexts: np.ndarray) -> np.ndarray:
        """Return the expected reward of every arm, shape (trials, arms)."""

    @abstractmethod
    def rewards(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample one reward for each of the selected arms' `means`, shape (trials,)."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._context = self.contexts(1, self.np_random)
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        means = self.mean_rewards(self._context)
        if not self.action_space.contains(action):
            raise ValueError(f"There is no arm {action!r}: they are 0 to {means.shape[1] - 1}.")
        reward = float(self.rewards(means[:, action], self.np_random)[0])
        return self._observation(), reward, True, False, {"regret": means.max() - means[0, action]}

    def _observation(self) -> Any:
        if isinstance(self.observation_space, spaces.Discrete):
            return 0
        return self._context[0].astype(self.observation_space.dtype)


class BernoulliBandit(Bandit):
    """Each arm yields a reward of 1 with its own probability, and otherwise 0.

    Args:
        probabilities: The success probability of each arm.
    """

    def __init__(self, probabilities: ArrayLike = (0.3, 0.5, 0.2, 0.7, 0.6)) -> None:
        self.means = _as_finite_array("probabilities", probabilities, 1, "one for each arm")
        if self.means.min() < 0 or self.means.max() > 1:
            raise ValueError(f"probabilities must lie from 0 to 1, not {probabilities!r}.")
        super().__init__(len(self.means))

    def mean_rewards(self, contexts: np.ndarray) -> np.ndarray:
        return contexts * self.means

    def rewards(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (rng.random(len(means)) < means).astype(float)


class _NoisyBandit(Bandit):
    def __init__(self, arms: int, noise: float) -> None:
        if not 0 <= noise < np.inf:
            raise ValueError(f"noise must be a finite number, 0 or more, not {noise!r}.")
        super().__init__(arms)
        self.noise = noise

    def rewards(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return means + self.noise * rng.standard_normal(len(means))


class GaussianBandit(_NoisyBandit):
    """Each arm yields its own mean plus Gaussian noise of standard deviation `noise`.

    Args:
        means: The mean reward of each arm.
        noise: The standard deviation of the rewards.
    """

    def __init__(self, means: ArrayLike = (0.2, -0.8, 1.5, 0.4, 1.1), noise: float = 1.0) -> None:
        self.means = _as_finite_array("means", means, 1, "one for each arm")
        super().__init__(len(self.means), noise)

    def mean_rewards(self, contexts: np.ndarray) -> np.ndarray:
        return contexts * self.means


class ContextualBandit(_NoisyBandit):
    """Arm a yields weights[a] · context plus Gaussian noise. Contexts are uniform in [−1, 1]."""

    def __init__(
        self,
        weights: ArrayLike = ((1, 0, 0.5), (0, 1, -0.5), (-1, 0, 0.5), (0, -1, -0.5)),
        noise: float = 0.5,
    ) -> None:
        self.weights = _as_finite_array("weights", weights, 2, "one row for each arm")
        super().__init__(len(self.weights), noise)
        self.observation_space = spaces.Box(-1.0, 1.0, self.weights.shape[1:])

    def contexts(self, trials: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-1.0, 1.0, (trials, self.weights.shape[1]))

    def mean_rewards(self, contexts: np.ndarray) -> np.ndarray:
        return contexts @ self.weights.T


for _bandit in (BernoulliBandit, GaussianBandit, ContextualBandit):
    gym.register(f"rlbook/{_bandit.__name__}-v0", f"{__name__}:{_bandit.__name__}")
