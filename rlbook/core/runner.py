"""Stepping one environment for an agent with the per-step protocol."""

import math
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from rlbook.core.environment import EPISODE_CAP, has_time_limit
from rlbook.core.history import History
from rlbook.core.masks import Mask, encode_mask, read_mask
from rlbook.core.spaces import ActionCodec, Codec, Indexer
from rlbook.core.transitions import Transition

StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]

_OLD_API = (
    "This environment follows the old `gym` API. In Gymnasium, reset(seed=, options=) returns "
    "(observation, info) and step returns (observation, reward, terminated, truncated, info)."
)


def reset_env(env: gym.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    """Return `env.reset(seed=seed)`.

    Raises:
        TypeError: If the environment follows the old `gym` API.
    """
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument" in str(error):
            raise TypeError(_OLD_API) from error
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(_OLD_API)
    return result


def step_env(env: gym.Env, action: Any) -> StepResult:
    """Return `env.step(action)`.

    Raises:
        TypeError: If the environment follows the old `gym` API.
    """
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:
        if "expected 5, got 4" in str(error):  # Raised here, or first by a wrapper.
            raise TypeError(_OLD_API) from error
        raise
    return observation, reward, terminated, truncated, info


def convert_reward(reward: Any, step: int) -> float:
    """Convert a reward to a finite float.

    Args:
        reward: A number, or an array with one element.
        step: The step count, for error messages.

    Raises:
        TypeError: If `reward` is not one number.
        FloatingPointError: If it is not finite.
    """
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise TypeError(f"Step {step}: the reward must be one number, not {reward!r}.") from None
    if not math.isfinite(number):
        raise FloatingPointError(f"Step {step}: the reward is {number}.")
    return number


def convert_flag(name: str, flag: Any) -> bool:
    """Convert a Boolean, the number 0 or 1, or an array of one such element to a bool.

    Raises:
        TypeError: For any other value. `bool` would read the text "False", or NaN, as true.
    """
    array = np.asarray(flag)
    if array.size != 1 or array.item() not in (False, True):
        raise TypeError(f"{name} must be True or False, not {flag!r}.")
    return bool(array.item())


def warn_of_truncation(cap: int = EPISODE_CAP) -> None:
    """Warn that an episode without a time limit was truncated after `cap` steps."""
    warnings.warn(
        f"An episode was truncated at the cap of {cap:,} steps. To set your own limit, use "
        "gym.make(..., max_episode_steps=) or gymnasium.wrappers.TimeLimit.",
        stacklevel=2,
    )


class Runner:
    """Runs consecutive episodes on one environment, and records them in a history.

    Args:
        env: The environment.
        observations: The observation codec.
        actions: The action codec.
        history: Receives the step count and the finished episodes.
        rng: Seeds the first reset.
        mask_size: The number of actions if action masks are in use, otherwise 0.
    """

    def __init__(
        self,
        env: gym.Env,
        observations: Codec,
        actions: ActionCodec,
        history: History,
        rng: np.random.Generator,
        mask_size: int = 0,
    ) -> None:
        self.env, self.observations, self.actions = env, observations, actions
        self.history, self.rng, self.mask_size = history, rng, mask_size
        self.cap = math.inf if has_time_limit(env) else EPISODE_CAP
        self.seeded = False
        self.observation: Any = None  # None between episodes.
        self.mask: Mask = None
        self.raw_mask: Any = None  # In the environment's own layout.
        self.episode_return, self.episode_length = 0.0, 0
        self._mask_codec: Any = actions
        if mask_size and not hasattr(actions, "mask_size"):
            self._mask_codec = Indexer(env.action_space)

    def current(self) -> tuple[Any, Mask]:
        """Return the encoded observation and mask, after a reset if the episode has ended."""
        if self.observation is None:
            seed = None if self.seeded else int(self.rng.integers(2**31))
            observation, info = reset_env(self.env, seed)
            self.seeded = True
            self.begin(observation, read_mask(self.env, info) if self.mask_size else None)
        return self.observation, self.mask

    def step(self, action: Any) -> Transition:
        """Take an encoded action from the `current` observation."""
        result = step_env(self.env, self.actions.decode(action))
        observation, reward, terminated, truncated, info = result
        if self.episode_length + 1 >= self.cap and not (terminated or truncated):
            truncated = True
            warn_of_truncation()
        raw_mask = read_mask(self.env, info) if self.mask_size else None
        return self.record(action, reward, observation, terminated, truncated, raw_mask)

    def begin(self, observation: Any, raw_mask: Any) -> None:
        """Start an episode from the environment's raw observation and mask."""
        self.observation, self.mask = self._encode(observation, raw_mask, episode_over=False)
        self.episode_return, self.episode_length = 0.0, 0

    def record(
        self,
        action: Any,
        reward: Any,
        raw_observation: Any,
        terminated: bool,
        truncated: bool,
        raw_mask: Any,
    ) -> Transition:
        """Validate, encode and count one step's result, and return it as a transition.

        Args:
            action: The encoded action.
            reward: As `env.step` returned it.
            raw_observation: The next observation, unencoded.
            terminated: Whether the episode terminated.
            truncated: Whether it was truncated.
            raw_mask: The next action mask in the environment's layout, or None.

        Raises:
            ValueError: If the observation or the mask does not match its space.
            FloatingPointError: If the reward or the observation is not finite.
        """
        step = self.history.total_steps + 1
        reward, terminated, truncated = (
            convert_reward(reward, step),
            bool(terminated),
            bool(truncated),
        )
        next_observation, mask = self._encode(raw_observation, raw_mask, terminated or truncated)
        transition = Transition(
            self.observation,
            action,
            reward,
            next_observation,
            terminated,
            truncated,
            self.mask,
            mask,
        )
        self.observation, self.mask = next_observation, mask
        self.episode_return += reward
        self.episode_length += 1
        self.history.total_steps = step
        if terminated or truncated:
            self.history.add_episode(self.episode_return, self.episode_length, step)
            self.observation = None
        return transition

    def _encode(self, observation: Any, raw_mask: Any, episode_over: bool) -> tuple[Any, Mask]:
        try:
            if not self.mask_size:
                return self.observations.encode(observation), None
            self.raw_mask, mask = raw_mask, encode_mask(raw_mask, self._mask_codec, episode_over)
            return self.observations.encode(observation), mask
        except (ValueError, FloatingPointError) as error:
            raise type(error)(f"Step {self.history.total_steps + 1}: {error}") from None
