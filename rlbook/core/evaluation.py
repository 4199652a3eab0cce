"""Running a policy without learning from it."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlbook.core.agent import Agent
from rlbook.core.environment import EPISODE_CAP, EnvLike, has_time_limit, open_env
from rlbook.core.masks import read_mask
from rlbook.core.runner import convert_reward, reset_env, step_env, warn_of_truncation
from rlbook.core.settings import Count, Natural, check

Policy = Agent | Callable[[Any], Any]
"""An agent, or any function from an observation to an action."""


class TimeStep(NamedTuple):
    """An observation S_t, with the action A_{t−1} and the reward R_t that led to it.

    At t = 0, `action` is None and `reward` is 0.
    """

    observation: Any
    action: Any
    reward: float


@dataclass(frozen=True)
class Evaluation:
    """The undiscounted return and the length of each evaluation episode.

    Attributes:
        returns: Shape (episodes,).
        lengths: Step counts, shape (episodes,).
    """

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.5g}, std={self.std:.3g}, episodes={len(self.returns)})"


def open_policy_env(
    policy: Policy | None, env: EnvLike | None
) -> contextlib.AbstractContextManager[gym.Env]:
    """Return a context manager for the environment on which to run `policy`.

    Raises:
        ValueError: If `env` is None and `policy` is not an agent.
    """
    if isinstance(policy, Agent):
        return policy.open_evaluation_env(env)
    if env is None:
        raise ValueError("Pass env=: only an agent knows its own environment.")
    return open_env(env)


def isolate_state(policy: Policy | None) -> contextlib.AbstractContextManager[None]:
    """Return a context in which a policy with memory starts anew, and after which it resumes."""
    return policy._isolate_state() if isinstance(policy, Agent) else contextlib.nullcontext()


def generate_time_steps(
    policy: Policy,
    env: gym.Env,
    seed: int | None,
    rng: np.random.Generator,
    explore: bool = False,
    max_steps: int | None = None,
) -> Iterator[TimeStep]:
    """Run one episode on `env` itself, yielding after the reset and after each step."""
    cap = max_steps or (None if has_time_limit(env) else EPISODE_CAP)
    observation, info = reset_env(env, seed)
    yield TimeStep(observation, None, 0.0)
    with isolate_state(policy):
        for step in itertools.islice(itertools.count(1), cap):
            if isinstance(policy, Agent):
                mask = read_mask(env, info) if policy.action_mask else None
                action = policy.act(observation, explore=explore, mask=mask, rng=rng)
            else:
                action = policy(observation)
            observation, reward, terminated, truncated, info = step_env(env, action)
            yield TimeStep(observation, action, convert_reward(reward, step))
            if terminated or truncated:
                return
    if max_steps is None:
        warn_of_truncation()


def make_policy_rng(seed: int | None) -> np.random.Generator:
    """Return a generator that is independent of the one that `env.reset(seed=seed)` creates."""
    return np.random.default_rng(seed).spawn(1)[0]


def play(
    policy: Policy,
    env: EnvLike | None = None,
    *,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int | None = None,
) -> list[TimeStep]:
    """Run one episode, and return its time steps.

    Args:
        policy: An agent, or a function from an observation to an action.
        env: See `evaluate`, as for `seed`, `explore` and `max_steps`.

    Returns:
        One (observation, action, reward) for the reset and one for each step. Each action is paired
        with the observation that it *produced*: `steps[t].action` was selected in
        `steps[t - 1].observation`. The first entry is (initial observation, None, 0.0).
    """
    seed = check("seed", seed, Natural | None)
    max_steps = check("max_steps", max_steps, Count | None)
    with open_policy_env(policy, env) as evaluation_env:
        rng = make_policy_rng(seed)
        time_steps = generate_time_steps(policy, evaluation_env, seed, rng, explore, max_steps)
        return [copy.deepcopy(time_step) for time_step in time_steps]


def evaluate(
    policy: Policy,
    env: EnvLike | None = None,
    *,
    episodes: int = 20,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int | None = None,
) -> Evaluation:
    """Measure the returns of a policy without training it.

    Args:
        policy: An agent, or a function from an observation to an action.
        env: An id, a factory or an `Env`. By default, a copy of the agent's training environment in
            its current state. An environment that is created here is closed afterwards.
        episodes: The number of episodes.
        seed: Seeds the first reset and the agent's action sampling.
        explore: Whether an agent samples from its behavior policy instead of acting greedily.
        max_steps: Truncates each episode. By default the time limit, or 10,000 with a warning.

    Returns:
        The return and length of each episode.

    Raises:
        ValueError: If `env` is None and `policy` is not an agent.
        TypeError: If the agent's `Env` cannot be copied exactly.
    """
    episodes, seed = check("episodes", episodes, Count), check("seed", seed, Natural | None)
    max_steps = check("max_steps", max_steps, Count | None)
    rng, returns, lengths = make_policy_rng(seed), [], []
    with open_policy_env(policy, env) as evaluation_env:
        for episode in range(episodes):
            reset_seed = None if episode else seed
            steps = generate_time_steps(policy, evaluation_env, reset_seed, rng, explore, max_steps)
            rewards = [time_step.reward for time_step in steps]
            returns.append(sum(rewards))
            lengths.append(len(rewards) - 1)
    return Evaluation(np.array(returns), np.array(lengths))
