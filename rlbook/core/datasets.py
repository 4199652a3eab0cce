"""Logged episodes in the format of Minari, the Farama Foundation's library of offline datasets."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from rlbook.core.environment import EnvLike, import_extra
from rlbook.core.evaluation import Policy, generate_time_steps, make_policy_rng, open_policy_env
from rlbook.core.masks import encode_mask, read_mask
from rlbook.core.settings import Count, Natural, check
from rlbook.core.space_structure import list_leaf_paths, list_leaves, stack_members
from rlbook.core.thread_warnings import ignore_warnings
from rlbook.core.transitions import Transitions


class Episode(NamedTuple):
    """One logged episode, with observations and actions as the environment gives and takes them.

    Attributes:
        observations: One for the reset and one for each step.
        masks: If the agent uses masks, the encoded one for each observation.
        infos: By key, a value for each observation.
    """

    observations: list[Any]
    actions: list[Any]
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    masks: np.ndarray | None
    infos: dict[str, Any]


def is_dataset(value: Any) -> bool:
    """Return whether `value` is a Minari dataset or the id of one."""
    return isinstance(value, str) or hasattr(value, "iterate_episodes")


def open_dataset(dataset: Any) -> Any:
    """Return the `MinariDataset` itself, or the local one with this id. Nothing is downloaded."""
    if not is_dataset(dataset):
        raise TypeError(f"Expected a Minari dataset or its id, not a {type(dataset).__name__}.")
    if not isinstance(dataset, str):
        return dataset
    minari = import_extra("minari", "minari")
    if not (directory := minari.storage.get_dataset_path(dataset)).exists():
        raise FileNotFoundError(
            f"There is no dataset at {directory}. To fetch one, run: minari download {dataset}"
        )
    return minari.load_dataset(dataset)


def read_episodes(dataset: Any, agent: Any) -> Iterator[Episode]:
    """Yield each episode of a Minari dataset, or of the local one with this id.

    Raises:
        ValueError: If its spaces are not the agent's, a reward is not finite, or the agent needs
            masks that the dataset lacks.
    """
    dataset = open_dataset(dataset)
    for name in "observation_space", "action_space":
        logged, expected = getattr(dataset, name), getattr(agent, name)
        if _describe_structure(logged) != _describe_structure(expected):
            raise ValueError(
                f"The dataset's {name} is {logged}, but the agent's is {expected}. "
                "Construct the agent on dataset.recover_environment()."
            )
    for data in dataset.iterate_episodes():
        if not np.isfinite(data.rewards).all():
            raise ValueError(f"A reward in episode {data.id} of the dataset is not finite.")
        terminated, truncated = (np.array(x, bool) for x in (data.terminations, data.truncations))
        truncated[-1] |= not terminated[-1]  # The recording may have stopped within the episode.
        infos = data.infos or {}
        yield Episode(
            list(iterate(batch_space(dataset.observation_space), data.observations)),
            list(iterate(batch_space(dataset.action_space), data.actions)),
            np.asarray(data.rewards, float),
            terminated,
            truncated,
            _encode_masks(infos, agent.actions) if agent.action_mask else None,
            infos,
        )


def _describe_structure(space: gym.Space) -> dict[Any, Any]:
    """Return what two spaces must share. Their bounds and float precision may differ."""
    forms = [(type(x), x.shape, np.ravel(getattr(x, "n", ())).tolist()) for x in list_leaves(space)]
    return dict(zip(list_leaf_paths(space), forms, strict=True))


def _encode_masks(infos: dict[str, Any], actions: Any) -> np.ndarray:
    if (masks := infos.get("action_mask")) is None:
        raise ValueError('action_mask=True needs a dataset whose infos contain "action_mask".')
    if isinstance(masks, dict):  # Minari returns a tuple as a dict with these keys.
        parts = [masks.get(f"_index_{i}", part) for i, part in enumerate(masks.values())]
        masks = list(zip(*parts, strict=True))
    return np.array([encode_mask(x, actions, i == len(masks)) for i, x in enumerate(masks, 1)])


def fill_replay_buffer(agent: Any, dataset: Any) -> None:
    """Store every transition of a Minari dataset in an off-policy agent's replay buffer.

    The step count and the history stay unchanged. With `warmup=0`, updates start at once.

    Args:
        agent: A `DQN`, `DDPG`, `TD3` or `SAC`, or a variant. Hindsight relabels the episodes too.
        dataset: A `MinariDataset`, or the id of a local one.

    Raises:
        TypeError: If the agent has no replay buffer.
        ValueError: If the dataset does not match the agent, or exceeds `buffer_size`.
    """
    if not hasattr(agent, "store_transitions"):
        raise TypeError(
            f"{type(agent).__name__} has no replay buffer. Use dqn.DQN or ac.SAC, or pass the "
            "dataset to the fit method of frontier.BehaviorCloning or approx.FittedQIteration."
        )
    if (step_count := (dataset := open_dataset(dataset)).total_steps) > agent.buffer_size:
        raise ValueError(f"To keep {step_count:,} transitions, raise buffer_size to that many.")
    agent._restart_episodes()  # Or a logged episode would continue the one in progress.
    for episode in read_episodes(dataset, agent):
        agent.store_transitions(_encode_transitions(episode, agent))


def _encode_transitions(episode: Episode, agent: Any) -> Transitions:
    observations, count = (
        agent.observations.encode_batch(episode.observations),
        len(episode.actions),
    )
    actions = np.array([agent.actions.encode(action) for action in episode.actions])
    if not np.isfinite(actions).all():
        raise ValueError("An action in the dataset is not finite.")
    masks: Any = (None, None) if episode.masks is None else (episode.masks[:-1], episode.masks[1:])
    raw = None
    if agent.collector.keeps_raw:
        columns = {key: x for key, x in episode.infos.items() if not isinstance(x, dict)}
        infos = ({key: x[i - count] for key, x in columns.items()} for i in range(count))
        raw = np.fromiter(zip(episode.observations[1:], infos, strict=True), object, count)
    rewards = episode.rewards.clip(-1, 1) if getattr(agent, "clip_rewards", 0) else episode.rewards
    steps = observations[:-1], actions, rewards, observations[1:], episode.terminated
    return Transitions._make([*steps, episode.truncated, *masks, np.zeros(count, int), None, raw])


class _StepLog(gym.Wrapper):
    """Keeps what `generate_time_steps` omits: the episode's masks, and whether it terminated."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self.masks, self.terminated = [copy.deepcopy(read_mask(self.env, info))], False
        return observation, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.masks.append(copy.deepcopy(read_mask(self.env, result[4])))
        self.terminated = bool(result[2])
        return result


def record_dataset(
    policy: Policy,
    dataset_id: str,
    env: EnvLike | None = None,
    *,
    episodes: int = 100,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int | None = None,
    **metadata: Any,
) -> Any:
    """Run the episodes that `rlbook.evaluate` would, and write them as a local Minari dataset.

    Images are stored losslessly, and action masks under "action_mask" in the infos.

    Args:
        policy: An agent, or a function from an observation to an action.
        dataset_id: Such as "cartpole/expert-v0". Minari stores it under $MINARI_DATASETS_PATH, by
            default ~/.minari/datasets.
        env: See `rlbook.evaluate`, as for `episodes`, `seed`, `explore` and `max_steps`.
        **metadata: For `minari.create_dataset_from_buffers`, such as `description`.

    Returns:
        The `MinariDataset`.

    Raises:
        ValueError: If `dataset_id` is malformed, or a dataset already has it.
    """
    minari = import_extra("minari", "minari")
    episodes, seed = check("episodes", episodes, Count), check("seed", seed, Natural | None)
    max_steps, rng = check("max_steps", max_steps, Count | None), make_policy_rng(seed)
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):  # Minari raises TypeError for a missing version.
        raise ValueError(
            f'dataset_id must be like "cartpole/expert-v0", not {dataset_id!r}.'
        ) from None
    if (directory := minari.storage.get_dataset_path(dataset_id)).exists():
        raise ValueError(f"{directory} already exists. Give dataset_id another name or version.")
    optional_metadata = "`.*` is set to None|env_spec is None"
    with open_policy_env(policy, env) as source, ignore_warnings(optional_metadata):
        log, buffers = _StepLog(source), []
        for episode in range(episodes):
            steps = generate_time_steps(
                policy, log, None if episode else seed, rng, explore, max_steps
            )
            fields = _make_episode_fields(log, list(map(copy.deepcopy, steps)))
            buffers.append(minari.data_collector.EpisodeBuffer(**fields))
        options = {"jpeg_encoding": False} | metadata
        return minari.create_dataset_from_buffers(dataset_id, buffers, source, **options)


def _make_episode_fields(log: _StepLog, time_steps: list[Any]) -> dict[str, Any]:
    observations, actions, rewards = zip(*time_steps, strict=True)
    is_last, first = np.arange(1, len(rewards)) == len(rewards) - 1, log.masks[0]
    masks = [first if mask is None else mask for mask in log.masks]  # The last may be missing.
    infos: dict[str, Any] = {}
    if isinstance(first, tuple | dict):
        parts = zip(*(x.values() if isinstance(x, dict) else x for x in masks), strict=True)
        infos["action_mask"] = tuple(np.array(part) for part in parts if part[0] is not None)
    elif first is not None:
        infos["action_mask"] = np.array(masks)
    return {
        "observations": stack_members(log.observation_space, observations),
        "actions": stack_members(log.action_space, actions[1:]),
        "rewards": np.array(rewards[1:]),
        "terminations": is_last & log.terminated,
        "truncations": is_last & (not log.terminated),
        "infos": infos,
    }
