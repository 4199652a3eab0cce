"""Task distributions, made by resampling an environment's attributes for each episode."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlbook.core.environment import EnvLike, make_env
from rlbook.core.settings import Finite, check

Ranges = Mapping[str, float | tuple[float, float]]
"""For each attribute, an interval (low, high) to sample it from, or a constant."""


class Randomized(gym.Wrapper):
    """Domain randomization: the policy does not observe the task, so it must be robust to it.

    `reset` reports the sampled values as `info["task"]`.

    Args:
        env: A Gymnasium id, an Env or a factory.
        ranges: Attributes of the unwrapped environment, such as {"mass": (0.5, 2.0)}. Values that
            the environment's constructor derived from them are not recomputed.
        log_scale: Sample log-uniformly, so that halving is as probable as doubling.

    Raises:
        ValueError: If `ranges` is empty, names an unknown attribute or has an invalid interval.
    """

    def __init__(self, env: EnvLike, ranges: Ranges, *, log_scale: bool = False) -> None:
        super().__init__(make_env(env))
        if not ranges:
            raise ValueError('ranges needs an attribute to vary, such as {"mass": (0.5, 2.0)}.')
        self.names, self.log_scale = list(ranges), log_scale
        self.low, self.high = np.array([self._validate_bounds(*item) for item in ranges.items()]).T
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # A separate stream, so the task is independent of the initial state.
            self._rng = np.random.default_rng([seed, 1])
        fraction, low, high = self._rng.random(len(self.names)), self.low, self.high
        self.task = (
            low * (high / low) ** fraction if self.log_scale else low + fraction * (high - low)
        )
        task = dict(zip(self.names, self.task.tolist(), strict=True))
        for name, value in task.items():
            setattr(self.unwrapped, name, value)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | {"task": task}

    def _validate_bounds(self, name: str, interval: Any) -> tuple[float, float]:
        if not hasattr(self.unwrapped, name):
            names = [key for key, value in vars(self.unwrapped).items() if type(value) is float]
            raise ValueError(f"{self.unwrapped} has no attribute {name!r}. It has {names}.")
        checked = check(name, interval, Finite | tuple[Finite, Finite])
        low, high = checked if isinstance(checked, tuple) else (checked, checked)
        if low > high or (self.log_scale and low <= 0):
            positive = "0 < " if self.log_scale else ""
            raise ValueError(f"{name} needs {positive}low ≤ high, not {interval!r}.")
        return low, high


class TaskConditioned(Randomized):
    """Like `Randomized`, with the task in the observation, for a policy π(a | s, task).

    The observation is the environment's, flattened, followed by the sampled values in order.

    Args:
        env: See `Randomized`, as for `ranges` and `log_scale`.
    """

    def __init__(self, env: EnvLike, ranges: Ranges, *, log_scale: bool = False) -> None:
        super().__init__(env, ranges, log_scale=log_scale)
        flattened: Any = spaces.flatten_space(self.env.observation_space)
        # Unbounded, so that tasks outside `ranges` belong to the same space.
        infinity = np.full(len(self.names), math.inf)
        low, high = (
            np.append(*pair) for pair in ((flattened.low, -infinity), (flattened.high, infinity))
        )
        self.observation_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return self._append_task(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._append_task(observation), reward, terminated, truncated, info

    def _append_task(self, observation: Any) -> np.ndarray:
        flattened: Any = spaces.flatten(self.env.observation_space, observation)
        return np.concatenate([flattened, self.task], dtype=np.float32)
