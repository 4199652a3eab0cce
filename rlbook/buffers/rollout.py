"""The transitions of the current policy, kept until one update has used them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlbook.core.transitions import Transition, Transitions


class Rollout(NamedTuple):
    """Concatenated trajectory segments. Each field has one entry for each time step.

    Attributes:
        observation: Shape (steps, *observation_shape), as is `next_observation`.
        action: Encoded actions, shape (steps,) or (steps, action_size).
        reward: Shape (steps,).
        terminated: Whether `next_observation` is terminal, shape (steps,).
        last: True at the final step of a segment, where the episode or the rollout ended.
        mask: The legal actions, shape (steps, mask_size), or None. Likewise `next_mask`.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    last: np.ndarray
    mask: np.ndarray | None
    next_mask: np.ndarray | None = None

    @classmethod
    def of(cls, segments: list[list[Transition]]) -> "Rollout":
        """Concatenate lists of consecutive transitions."""
        buffer = RolloutBuffer()
        for index, segment in enumerate(segments):
            for step in segment:
                buffer.add(Transitions.from_single(step, index))
        return buffer.take()

    def select(self, index: Any) -> "Rollout":
        """Return the time steps that a NumPy index selects."""
        return Rollout._make(None if field is None else field[index] for field in self)


class RolloutBuffer:
    """Collects the transitions of parallel environments, and sorts them into segments.

    Args:
        whole_episodes: Drop unfinished episodes, whose return is unknown without a critic.

    Attributes:
        episode_count: Number of finished episodes in the buffer.
        move_to_device: If set, returns what to store for transitions and the buffer's new length.
    """

    def __init__(self, whole_episodes: bool = False) -> None:
        self.whole_episodes, self.episode_count = whole_episodes, 0
        self._closed: list[Rollout] = []  # Segments that no later transition continues.
        self._open: list[Transitions] = []
        self._step_count = 0
        self.move_to_device: Callable[[Transitions, int], Transitions] | None = None

    def __len__(self) -> int:
        return self._step_count

    def add(self, transitions: Transitions) -> None:
        """Store the next transition of each environment."""
        self._step_count += len(transitions.reward)
        if self.move_to_device:
            transitions = self.move_to_device(transitions, self._step_count)
        self._open.append(transitions)
        if self.whole_episodes:
            ended = transitions.terminated | transitions.truncated
            self.episode_count += int(np.count_nonzero(ended))

    def end_episode(self) -> None:
        """Close the open segments, because their episodes will not continue."""
        self._closed, self._open = self._get_segments(), []
        self._step_count = sum(len(rollout.reward) for rollout in self._closed)

    def take(self) -> Rollout:
        """Return the contents, and empty the buffer."""
        rollout = _concatenate(self._get_segments())
        self._closed, self._open, self._step_count, self.episode_count = [], [], 0, 0
        return rollout

    def state(self) -> list[Any]:
        """Return the contents for a checkpoint."""
        fields = _concatenate(segments) if (segments := self._get_segments()) else ()
        return [x if x is None else np.asarray(x) for x in fields]

    def restore(self, state: list[Any]) -> None:
        """Load what `state` returned into an empty buffer."""
        if state:
            fields: list[Any] = [x if x is None else np.array(x) for x in state]
            self._closed = [Rollout(*fields)]
            self.episode_count = int(self._closed[0].last.sum())
            self.end_episode()

    def _get_segments(self) -> list[Rollout]:
        if not self._open:
            return self._closed
        steps = Transitions.concatenate(self._open)
        order = np.argsort(steps.env_index, kind="stable")
        env_index, ended = steps.env_index[order], (steps.terminated | steps.truncated)[order]
        last = ended | np.append(env_index[1:] != env_index[:-1], True)
        if self.whole_episodes:
            is_finished = ended[last][np.cumsum(last) - last]
            order, last = order[is_finished], last[is_finished]
        rollout = Rollout(*steps[:5], steps.truncated, steps.mask, steps.next_mask)
        rollout = rollout.select(order)._replace(last=last)
        return self._closed + [rollout] * (len(order) > 0)


def _concatenate(rollouts: list[Rollout]) -> Rollout:
    if len(rollouts) == 1:
        return rollouts[0]
    fields = zip(*rollouts, strict=True)
    return Rollout._make(None if parts[0] is None else np.concatenate(parts) for parts in fields)
