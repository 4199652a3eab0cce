"""Checking an environment for defects that prevent learning without raising an error."""

import copy
import itertools
import statistics
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence

from rlbook.core.environment import EPISODE_CAP, EnvLike, has_time_limit, open_env
from rlbook.core.masks import read_mask, sample_legal_action
from rlbook.core.runner import reset_env, step_env
from rlbook.core.settings import Count, Natural, check
from rlbook.core.space_structure import list_leaf_paths, list_leaves
from rlbook.core.spaces import Flattener
from rlbook.core.thread_warnings import ignore_warnings
from rlbook.experiments.registry import get_required_hyperparameters, iterate_agents

REWARD_SCALE_RANGE, OBSERVATION_SCALE_RANGE = (1e-3, 1e3), (1e-4, 1e2)
"""The ranges in which the largest observed magnitude is not reported as a problem."""

REPLAY_STEP_COUNT = 200

Findings = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`.

    Attributes:
        environment: The environment's id or class name.
        problems: A message for each category of problem, such as "seed" or "no reward".
        agents: The agents that support the environment's spaces with default hyperparameters.
        refusals: For each other agent, the reason why it does not.
    """

    environment: str
    problems: dict[str, str]
    agents: list[str]
    refusals: dict[str, str]

    def __repr__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.environment}: {count or 'no'} problem{'s' * (count != 1)} found."]
        lines += [f"- {category}: {message}" for category, message in self.problems.items()]
        lines.append(f"Agents that take its spaces: {', '.join(self.agents) or 'none'}.")
        if not self.agents and self.refusals:
            lines.append(f"Most common reason: {statistics.mode(self.refusals.values())}")
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


class _Step(NamedTuple):
    """The result of a step, or of a reset (with reward None)."""

    observation: Any
    reward: Any = None
    terminated: bool = False
    truncated: bool = False


def diagnose(env: EnvLike, *, steps: int = 2000, seed: int = 0) -> Diagnosis:
    """Run a random policy and Gymnasium's checker, and list the agents that support the spaces.

    Args:
        env: A Gymnasium id, a factory or an Env. An Env is reset and stepped, and left open.
        steps: Number of random steps to examine.
        seed: Seed of the environment and of the random actions.

    Returns:
        The problems found, and the agents that do and do not support the environment.

    Raises:
        Exception: Any error that the environment itself raises, with its traceback.
    """
    steps, seed = check("steps", steps, Count), check("seed", seed, Natural)
    # Gymnasium warns of things that the agents handle, such as actions outside [−1, 1].
    with ignore_warnings(module="gymnasium"), open_env(env) as env:
        run = list(_run_random_policy(env, steps, seed, seed))
        problems = dict(
            [*_check_observations(env, run), *_check_rewards(run), *_check_actions(env)]
        )
        if "not finite" not in problems:  # NaN never equals itself, so no replay would match.
            problems.update(_check_determinism(env, run, seed))
        problems.update(_check_episode_boundaries(env, run, seed))
        try:
            check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        except Exception as error:  # The checker reports by raising, with several exception types.
            problems["Gymnasium's checker"] = str(error) or repr(error)

    agents, refusals = [], {}
    is_bandit = all(step.terminated for step in run if step.reward is not None)
    for name, agent_class in iterate_agents():
        if reason := agent_class.get_unsupported_space_reason(
            env.observation_space, env.action_space
        ):
            refusals[name] = reason
        elif required := get_required_hyperparameters(agent_class):
            refusals[name] = f"It needs {' and '.join(required)}."
        elif agent_class.gamma == 0 and not is_bandit:
            refusals[name] = "A bandit agent ignores the effect of its action on later steps."
        else:
            agents.append(name)
    name = env.spec.id if env.spec else type(env.unwrapped).__name__
    return Diagnosis(name, problems, agents, refusals)


def _run_episodes(env: gym.Env, seed: int, select_action: Callable[[Any], Any]) -> Iterator[_Step]:
    """Yield the steps of successive episodes. `select_action` receives the action mask, or None."""
    next_seed: int | None = seed
    while True:
        (observation, info), next_seed, done = reset_env(env, next_seed), None, False
        yield _Step(copy.deepcopy(observation))
        while not done:
            observation, reward, *flags, info = step_env(env, select_action(read_mask(env, info)))
            yield _Step(copy.deepcopy(observation), reward, *map(bool, flags))
            done = any(flags)


def _make_action_sampler(env: gym.Env, seed: int) -> Callable[[Any], Any]:
    space: Any = copy.deepcopy(env.action_space)
    space.seed(seed + 1)  # With `seed`, the environment's samples would correlate with actions.
    return partial(sample_legal_action, space)


def _run_random_policy(env: gym.Env, steps: int, seed: int, action_seed: int) -> Iterator[_Step]:
    return itertools.islice(
        _run_episodes(env, seed, _make_action_sampler(env, action_seed)), steps + 1
    )


def _check_observations(env: gym.Env, run: list[_Step]) -> Findings:
    space = env.observation_space
    try:
        columns = [
            [reduce(getitem, path, s.observation) for s in run] for path in list_leaf_paths(space)
        ]
    except (LookupError, TypeError):
        yield "outside the space", f"The observations do not have the structure of {space}."
        return
    for leaf, values in zip(list_leaves(space), columns, strict=True):
        is_real = isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f"
        if is_real:  # Agents convert, so float64 in a float32 Box does no harm.
            values = [np.asarray(part, leaf.dtype) for part in values]
        if is_real and not all(np.isfinite(part).all() for part in values):
            yield "not finite", "An observation holds NaN or infinity, which stops every agent."
        elif outside := [part for part in values if part not in leaf]:
            yield (
                "outside the space",
                f"{len(outside):,} of {len(run):,} observations are not in {leaf}, such as "
                f"{outside[0]!r}. Tables and tiles rely on the declared space.",
            )
        elif is_real:
            magnitudes = np.max([np.abs(part).ravel() for part in values], axis=0)
            small, large = OBSERVATION_SCALE_RANGE
            if indices := [
                i for i, size in enumerate(magnitudes) if size and not small <= size <= large
            ]:
                yield (
                    "observation scale",
                    f"The largest value of entry {indices[0]} is {magnitudes[indices[0]]:.3g}. "
                    "The deep agents normalize it. For the others, rescale it to near 1.",
                )


def _check_rewards(run: list[_Step]) -> Findings:
    rewards = np.array([np.asarray(s.reward, float).item() for s in run if s.reward is not None])
    largest = np.abs(rewards).max(initial=0)
    if not np.isfinite(largest):
        yield "not finite", "A reward is NaN or infinite, which stops every agent."
    elif len(set(rewards)) <= 1 and not (largest and any(step.terminated for step in run)):
        yield (
            "no reward",
            "Every random step yielded the same reward, so good and bad actions are "
            "indistinguishable. Start nearer the goal, or reward progress towards it.",
        )
    elif not REWARD_SCALE_RANGE[0] <= largest <= REWARD_SCALE_RANGE[1]:
        yield (
            "reward scale",
            f"The largest reward has size {largest:.3g}. The deep agents normalize it. "
            "For the others, rescale it to near 1.",
        )


def _check_determinism(env: gym.Env, run: list[_Step], seed: int) -> Findings:
    def is_identical(first: list[_Step], second: Iterator[_Step]) -> bool:
        pairs = zip(first, second, strict=False)
        return all(data_equivalence(tuple(a), tuple(b), exact=True) for a, b in pairs)

    if not is_identical(run, _run_random_policy(env, REPLAY_STEP_COUNT, seed, seed)):
        yield (
            "seed",
            "The same seed and actions gave two different runs. Call super().reset(seed=seed), "
            "sample only from self.np_random, and have reset set everything that step changes.",
        )
    elif is_identical(run, _run_random_policy(env, len(run) - 1, seed, seed + 1)):
        yield "no effect", "Different actions gave the same observations and rewards."


def _check_actions(env: gym.Env) -> Findings:
    space: Any = env.action_space
    is_bounded = isinstance(space, spaces.Box) and space.is_bounded()
    if is_bounded and np.abs([space.low, space.high]).max() > 1e9:
        yield "action scale", f"Agents explore all of {space}. Declare the range that is useful."


def _shows_time(space: gym.Space, run: list[_Step], length: int) -> bool:
    """Return whether the entries that are equal in five episodes identify the time step."""
    try:
        vectors = Flattener(space).encode_batch([x.observation for x in run[: 5 * (length + 1)]])
    except (ValueError, FloatingPointError):  # Another check reports the observation.
        return False
    episodes = vectors.reshape(5, length + 1, -1)[:, :-1]
    is_shared = (episodes == episodes[0]).all(axis=(0, 1))
    return len({vector.tobytes() for vector in episodes[0][:, is_shared]}) == length


def _check_episode_boundaries(env: gym.Env, run: list[_Step], seed: int) -> Findings:
    lengths = np.diff([i for i, step in enumerate(run) if step.reward is None]) - 1
    truncates = any(step.truncated for step in run)
    has_fixed_length = len(lengths) >= 5 and 1 < lengths.min() == lengths.max() and not truncates
    if has_fixed_length and not _shows_time(env.observation_space, run, lengths[0]):
        yield (
            "termination",
            f"Every episode terminated after {lengths[0]} steps. If that is a time limit, return "
            "it as truncated; if the task really ends then, show the time left in the observation.",
        )
    if truncates or has_time_limit(env):
        return
    # A greedy policy early in learning is much like one that repeats a single action.
    sample_action = _make_action_sampler(env, seed)

    def repeat_action(action: Any, mask: Any) -> Any:
        return action if mask is None else sample_action(mask)

    for action in (sample_action(None) for _ in range(8)):
        episodes = _run_episodes(env, seed, partial(repeat_action, action))
        steps = itertools.islice(episodes, EPISODE_CAP + 1)
        if not any(step.terminated or step.truncated for step in steps):
            yield (
                "no time limit",
                f"An episode had not ended after {EPISODE_CAP:,} steps, where agents truncate it. "
                "Pass max_episode_steps= to gym.register or gym.make.",
            )
            return
