"""One environment step in an agent's encoding, alone or batched over environments."""

from typing import Any, NamedTuple

import numpy as np

from rlbook.core.masks import Mask


class Transition(NamedTuple):
    """One step, in the agent's encoding.

    Attributes:
        observation: The observation in which `action` was selected.
        action: The action.
        reward: The reward that followed it.
        next_observation: The true next observation, even when the episode ends here.
        terminated: No more reward can follow. Only this stops bootstrapping.
        truncated: The episode ended at a time limit.
        mask: The legal actions at `observation`, if masks are in use.
        next_mask: The legal actions at `next_observation`.
    """

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    mask: Mask = None
    next_mask: Mask = None


class Transitions(NamedTuple):
    """The fields of `Transition` with a leading axis, which has one entry for each environment.

    Attributes:
        env_index: The environment of each transition, shape (count,).
        lost_life: Whether `info["lives"]` fell, shape (count,). None unless it was requested.
        raw: The unencoded (next observation, info) of each step. None unless it was requested.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    mask: Mask
    next_mask: Mask
    env_index: np.ndarray
    lost_life: np.ndarray | None = None
    raw: Any = None

    @classmethod
    def from_single(cls, step: Transition, env_index: int = 0) -> "Transitions":
        """Return a batch of one."""
        step = step._replace(terminated=bool(step.terminated), truncated=bool(step.truncated))
        fields: Any = [None if field is None else np.array([field]) for field in (*step, env_index)]
        return cls(*fields)

    @classmethod
    def concatenate(cls, batches: list["Transitions"]) -> "Transitions":
        """Join batches along the leading axis."""
        fields = zip(*batches, strict=True)
        return cls._make(
            None if x[0] is None or x[-1] is None else np.concatenate(x) for x in fields
        )

    def select(self, index: Any) -> "Transitions":
        """Return the transitions that a slice or an index array selects."""
        return Transitions._make(None if field is None else field[index] for field in self)

    def adjust_for_learning(self, clip_rewards: bool) -> "Transitions":
        """Clip the rewards to ±1 if `clip_rewards`, and treat each `lost_life` as termination."""
        steps = self._replace(reward=self.reward.clip(-1, 1)) if clip_rewards else self
        if self.lost_life is None:
            return steps
        return steps._replace(terminated=self.terminated | self.lost_life)

    def get_single(self, index: int) -> Transition:
        """Return one transition."""
        return Transition._make(self.select(index)[: len(Transition._fields)])
