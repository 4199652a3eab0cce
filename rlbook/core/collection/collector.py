"""The collector: the only code that steps environments for an agent that acts in batches."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlbook.core.collection.steppers import Stepper
from rlbook.core.history import History
from rlbook.core.masks import Mask, encode_mask
from rlbook.core.runner import convert_reward, warn_of_truncation
from rlbook.core.transitions import Transitions

MAX_REWARD = float(np.finfo(np.float32).max)


class Collector:
    """Steps environments, encodes and validates their results, and records finished episodes.

        actions = policy(collector.observations, collector.masks)
        transitions = collector.step(actions)

    Args:
        stepper: Steps the environments.
        codecs: The observation codec and the action codec.
        history: Receives the step count and the finished episodes.
        rng: Seeds the environments at their first reset.
        use_masks: Whether the environments' action masks are read.

    Attributes:
        episode_quota: If set, returns how many more episodes the agent's next update needs. No
            other episode is collected, because the first to finish would be a biased sample.
        raw_observations: By environment, the unencoded observation, after `request_raw`.
        raw_masks: By environment, the unencoded action mask, after `request_raw`.
    """

    def __init__(
        self,
        stepper: Stepper,
        codecs: tuple[Any, Any],
        history: History,
        rng: np.random.Generator,
        use_masks: bool = False,
    ) -> None:
        self.stepper, self._history, self._rng, self._use_masks = stepper, history, rng, use_masks
        self._observation_codec, self._action_codec = codecs
        self.episode_quota: Callable[[], int] | None = None
        self.keeps_raw = self._tracks_lives = False
        self._seed: int | None = None
        count = stepper.env_count
        self._all_indices, self._index_array = list(range(count)), np.arange(count)
        self._returns, self._lengths, self._lives = [0.0] * count, [0] * count, [0] * count
        self.raw_observations: list[Any] = [None] * count
        self.raw_masks: list[Any] = [None] * count
        self._observations = np.zeros((count, *codecs[0].shape), codecs[0].dtype)
        self._masks = np.ones((count, codecs[1].mask_size), bool) if use_masks else None
        self.restart()

    @property
    def env_indices(self) -> list[int]:
        """The environments that the next `step` needs an action for."""
        if self._needs_start:
            self._start_episodes()
        return self._active

    @property
    def observations(self) -> np.ndarray:
        """The encoded observation of each of `env_indices`: (count, *observation_shape)."""
        indices = self.env_indices
        return self._observations if indices is self._all_indices else self._observations[indices]

    @property
    def masks(self) -> Mask:
        """The legal actions of each of `env_indices`, (count, mask_size), if masks are in use."""
        return None if self._masks is None else self._masks[self.env_indices]

    @property
    def has_episodes(self) -> bool:
        """Whether any episode is in progress."""
        return len(self._ended) < self.stepper.env_count

    def is_current(self, observations: np.ndarray) -> bool:
        """Return whether this array is the one that `self.observations` returns now."""
        return observations is self._observations

    def is_recorded(self, env_index: int) -> bool:
        """Return whether the next step of this environment yields a transition."""
        return env_index not in self._uncounted

    def request_raw(self) -> None:
        """Keep unencoded observations, and fill `Transitions.raw`."""
        self.keeps_raw = self.stepper.needs_info = True

    def request_lives(self) -> None:
        """Fill `Transitions.lost_life` from `info["lives"]`."""
        self._tracks_lives = self.stepper.needs_info = True

    def restart(self, reseed: bool = False) -> None:
        """Discard the episodes in progress, and with `reseed` seed the environments anew."""
        self._ended, self._active = list(self._all_indices), self._all_indices
        self._uncounted: set[int] = set()  # They must step, but their transitions are dropped.
        self._needs_start, self._episodes_left = True, 0
        self.stepper.discard_episodes(reseed)
        self._seed = None if reseed else self._seed

    def step(self, actions: np.ndarray) -> Transitions:
        """Apply one encoded action for each of `observations`.

        Returns:
            One transition for each environment, except those that only reset in this step. The
            `next_observation` of a finished episode is its true final observation.

        Raises:
            FloatingPointError: If a reward or an observation is not finite.
            ValueError: If an observation or a mask is invalid.
            RuntimeError: If a worker process died.
        """
        observations, indices, actions = self.observations, self._active, np.asarray(actions)
        masks = None if self._masks is None else self._masks[indices]
        if len(actions) != len(indices):
            raise ValueError(f"Expected {len(indices)} actions, one for each observation.")
        results = self.stepper.step(indices, self._action_codec.decode_batch(actions))
        raw_observations, raw_rewards, terminated, truncated, infos = results
        rewards, ended = [], []
        for row, raw_reward in enumerate(raw_rewards):
            step = self._history.total_steps + 1 + row
            if abs(reward := convert_reward(raw_reward, step)) > MAX_REWARD:
                raise FloatingPointError(f"Step {step}: the reward {reward} overflows float32.")
            rewards.append(reward)
            ended.append(terminated[row] or truncated[row])
        next_observations, next_masks = self._encode(raw_observations, infos, ended)
        transitions = Transitions(
            observations,
            actions,
            np.array(rewards),
            next_observations,
            np.array(terminated, bool),
            np.array(truncated, bool),
            masks,
            next_masks,
            self._index_array if indices is self._all_indices else np.array(indices),
            self._find_lost_lives(indices, infos) if self._tracks_lives else None,
            self._copy_raw(raw_observations, infos) if self.keeps_raw else None,
        )
        self._set_current(indices, next_observations, next_masks, raw_observations, infos)
        if self._uncounted:
            counted = [row for row, index in enumerate(indices) if index not in self._uncounted]
            transitions = transitions.select(np.array(counted, int))
        self._record(indices, rewards, ended, terminated)
        return transitions

    def _record(self, indices: list[int], rewards: Any, ended: Any, terminated: Any) -> None:
        history, returns, lengths = self._history, self._returns, self._lengths
        for row, index in enumerate(indices):
            if index not in self._uncounted:
                history.total_steps += 1
                returns[index] += rewards[row]
                lengths[index] += 1
                if ended[row]:
                    history.add_episode(returns[index], lengths[index], history.total_steps)
                    if lengths[index] == self.stepper.episode_cap and not terminated[row]:
                        warn_of_truncation()
            if ended[row]:
                self._uncounted.discard(index)
                self._ended.append(index)
                self._needs_start = True

    def _start_episodes(self) -> None:
        stepper, quota = self.stepper, self.episode_quota
        is_idle = len(self._ended) + len(self._uncounted) == stepper.env_count
        if quota and is_idle and not self._episodes_left:
            self.restart()  # An uncounted episode began under the previous policy.
            self._episodes_left = max(quota(), 1)
        indices = sorted(self._ended)
        if quota and stepper.can_pause:
            indices = indices[: self._episodes_left]
        if self._seed is None:
            self._seed = int(self._rng.integers(2**31 - stepper.env_count))
        starts = dict(zip(indices, stepper.reset(indices, self._seed), strict=True))
        for index, start in starts.items():
            self._returns[index], self._lengths[index] = 0.0, 0
            self._lives[index] = start[1].get("lives", 0) if start else 0
            if start is None or (quota and not self._episodes_left):
                self._uncounted.add(index)
            elif quota:
                self._episodes_left -= 1
        if started := {index: start for index, start in starts.items() if start}:
            observations, infos = zip(*started.values(), strict=True)
            encoded = self._encode(observations, infos, [False] * len(infos))
            self._set_current(list(started), *encoded, observations, infos)
        self._ended = [index for index in self._ended if index not in starts]
        running = [index for index in self._all_indices if index not in self._ended]
        self._active, self._needs_start = running if self._ended else self._all_indices, False

    def _encode(self, observations: Any, infos: Any, ended: Sequence[bool]) -> tuple[Any, Mask]:
        try:
            encoded = self._observation_codec.encode_batch(observations)
            if not self._use_masks:
                return encoded, None
            return encoded, np.array(
                [
                    encode_mask(info.get("action_mask"), self._action_codec, is_over)
                    for info, is_over in zip(infos, ended, strict=True)
                ]
            )
        except (ValueError, FloatingPointError) as error:
            raise type(error)(f"Step {self._history.total_steps + 1}: {error}") from None

    def _set_current(
        self, indices: list[int], observations: Any, masks: Any, raw: Any, infos: Any
    ) -> None:
        if len(indices) == len(self._observations):
            self._observations = observations
        else:
            self._observations = self._observations.copy()  # Earlier transitions refer to it.
            self._observations[indices] = observations
        if self._masks is not None:
            self._masks[indices] = masks
        if self.keeps_raw:
            for index, observation, info in zip(indices, raw, infos, strict=True):
                self.raw_observations[index] = observation
                self.raw_masks[index] = info.get("action_mask") if self._use_masks else None

    def _find_lost_lives(self, indices: list[int], infos: Any) -> np.ndarray:
        previous = [self._lives[index] for index in indices]
        for index, info in zip(indices, infos, strict=True):
            self._lives[index] = info.get("lives", self._lives[index])
        return np.less([self._lives[index] for index in indices], previous)

    def _copy_raw(self, observations: Any, infos: Any) -> np.ndarray:
        return np.fromiter(map(copy_raw_step, observations, infos), object, len(infos))


def copy_raw_step(observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Copy an observation and an info one level deep, since an environment may reuse its arrays."""

    def copy_entries(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: x.copy() if isinstance(x, np.ndarray) else x for key, x in entries.items()}

    is_dict = isinstance(observation, dict)
    return copy_entries(observation) if is_dict else copy.copy(observation), copy_entries(info)
