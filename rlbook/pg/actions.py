"""For each type of action space, how a policy's outputs become a distribution over actions."""

import math
from functools import reduce
from itertools import accumulate, pairwise, repeat
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlbook.core.collection.vector_env import FirstEnv
from rlbook.core.masks import order_parts, read_mask, split_by_dimension
from rlbook.core.runner import reset_env
from rlbook.core.space_structure import (
    is_continuous,
    is_finite,
    join_leaves,
    list_leaf_paths,
    list_leaves,
)
from rlbook.core.spaces import ActionScaler, Indexer, recommend_agent
from rlbook.core.transitions import Transitions
from rlbook.nn.array import Array, namespace
from rlbook.pg.distributions import Categorical, Gaussian, Hybrid, MultiCategorical

_ILLEGAL_LOGIT = -1e9  # Has probability 0. With −∞, the entropy's 0 · log 0 would be NaN.


def _mask_logits(logits: Array, mask: Array | None) -> Array:
    return logits if mask is None else namespace(logits).where(mask, logits, _ILLEGAL_LOGIT)


class OneChoice(Indexer):
    """One of n actions, from n logits."""

    gaussian_size = 0

    @property
    def outputs(self) -> int:
        return self.n

    def distribution(self, logits: Array, mask: Array | None, _log_std: None) -> Categorical:
        return Categorical(_mask_logits(logits, mask))


class SeveralChoices:
    """An independent choice for each action dimension, so logit counts add instead of multiply."""

    is_factorized, gaussian_size = True, 0

    def __init__(self, joint: Indexer) -> None:
        self._joint, self.space, self.sizes, self.n = joint, joint.space, joint.sizes, joint.n
        self.outputs = self.mask_size = sum(self.sizes)
        self._strides = [math.prod(self.sizes[i + 1 :]) for i in range(len(self.sizes))]
        self._spans = list(pairwise(accumulate(self.sizes, initial=0)))

    def encode(self, member: Any) -> np.ndarray:
        index = self._joint.encode(member)
        return np.array([index // s % n for s, n in zip(self._strides, self.sizes, strict=True)])

    def decode(self, code: np.ndarray) -> Any:
        return self._joint.assemble(code.tolist())

    def decode_batch(self, codes: np.ndarray) -> Any:
        return self._joint.stack([self.decode(code) for code in codes])

    def distribution(self, logits: Array, mask: Array | None, _log_std: None) -> MultiCategorical:
        logits = _mask_logits(logits, mask)
        return MultiCategorical(tuple(Categorical(logits[:, a:b]) for a, b in self._spans))


class Continuous(ActionScaler):
    """A Gaussian sample, which the environment receives clipped to its bounds."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, allow_unbounded=True)
        self.outputs = self.gaussian_size = self.size
        self._lowest, self._highest = self.encode(space.low), self.encode(space.high)

    def distribution(self, mean: Array, _mask: None, log_std: Array) -> Gaussian:
        return Gaussian(mean, log_std)

    def is_clipped(self, action: np.ndarray) -> bool:
        """Return whether any dimension of an encoded action lies on a bound."""
        return bool(((action == self._lowest) | (action == self._highest)).any())

    def unclip(self, action: np.ndarray, policy: Gaussian, rng: np.random.Generator) -> np.ndarray:
        """Sample from the policy, given that the sample would have been clipped to `action`.

        The gradient needs the sample itself, and an action on a bound stands for the whole tail.
        """
        from scipy.special import log_ndtr, ndtri_exp

        side = (action == self._highest).astype(np.float32) - (action == self._lowest)
        mean, std = policy.mean[0], np.exp(policy.log_std)
        log_tail = log_ndtr(side * (mean - action) / std)
        beyond = mean - side * std * ndtri_exp(log_tail - rng.exponential(size=self.size))
        return np.where(side, beyond, action).astype(np.float32)


class MixedActions:
    """A Dict or Tuple with continuous parts: a choice for each discrete dimension, then a Gaussian.

    Attributes:
        discrete: The codec of the finite parts as one Tuple, or None. Masks apply to them.
        continuous: The codec of the Boxes of floats, flattened and concatenated.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space, self._leaves, self._paths = space, list_leaves(space), list_leaf_paths(space)
        if not all(is_finite(leaf) or is_continuous(leaf) for leaf in self._leaves):
            raise ValueError(f"A policy cannot sample from {space}. {recommend_agent(space)}")
        boxes: list[Any] = list(filter(is_continuous, self._leaves))
        low = np.concatenate([box.low for box in boxes], axis=None, dtype=float)
        high = np.concatenate([box.high for box in boxes], axis=None, dtype=float)
        self.continuous = Continuous(spaces.Box(low, high, dtype=np.float64))
        self.outputs = self.gaussian_size = self.continuous.size
        self.discrete = None
        if finite := list(filter(is_finite, self._leaves)):
            self.discrete = SeveralChoices(Indexer(spaces.Tuple(finite)))
            self.sizes, self.mask_size = self.discrete.sizes, self.discrete.mask_size
            self.outputs, self.is_factorized = self.outputs + self.mask_size, len(self.sizes) > 1

    def encode(self, member: Any) -> np.ndarray:
        try:
            values = [reduce(getitem, path, member) for path in self._paths]
            pairs: list[Any] = list(zip(self._leaves, values, strict=True))
            floats = [np.reshape(x, leaf.shape) for leaf, x in pairs if is_continuous(leaf)]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{member!r} is outside the declared space {self.space}.") from None
        choices = tuple(x for leaf, x in pairs if not is_continuous(leaf))
        indices: Any = self.discrete.encode(choices) if self.discrete else []
        scaled = self.continuous.encode(np.concatenate(floats, axis=None))
        return np.concatenate([indices, scaled], dtype=np.float32)

    def decode(self, code: np.ndarray) -> Any:
        indices, scaled = code[: -self.gaussian_size], code[-self.gaussian_size :]
        choices = iter(self.discrete.decode(indices.astype(int)) if self.discrete else ())
        floats, values = self.continuous.decode(scaled), []
        leaf: Any
        for leaf in self._leaves:
            if is_continuous(leaf):
                values.append(floats[: leaf.low.size].reshape(leaf.shape).astype(leaf.dtype))
                floats = floats[leaf.low.size :]
            else:
                values.append(next(choices))
        return join_leaves(self.space, iter(values))

    def decode_batch(self, codes: np.ndarray) -> list[Any]:
        return [self.decode(code) for code in codes]

    def distribution(self, outputs: Array, mask: Array | None, log_std: Array) -> Any:
        if self.discrete is None:
            return Gaussian(outputs, log_std)
        size = self.gaussian_size
        choices = self.discrete.distribution(outputs[:, :-size], mask, None)
        log_std = None if log_std is None else log_std[..., -size:]
        return Hybrid(choices, Gaussian(outputs[:, -size:], log_std))

    def select_discrete_masks(self, flags: Any) -> Any:
        """Return the mask of each discrete dimension. Continuous parts have None, or no entry."""
        flat = np.array(_list_flags(flags, self.space))
        is_split = self.is_factorized and len(flat) == self.mask_size
        return tuple(np.split(flat, np.cumsum(self.sizes)[:-1])) if is_split else flat


def _list_flags(flags: Any, space: Any) -> list[Any]:
    if isinstance(flags, dict) and isinstance(space, spaces.Dict):
        return [x for key, part in space.items() for x in _list_flags(flags.get(key), part)]
    if not np.iterable(flags):
        return [] if flags is None else [flags]
    is_aligned = isinstance(space, spaces.Tuple) and len(flags) == len(space)  # type: ignore[arg-type]
    parts = zip(flags, space if is_aligned else repeat(None), strict=False)
    return [x for part in parts for x in _list_flags(*part)]


def action_codec(
    space: spaces.Space, masked: bool, env: Any = None
) -> OneChoice | SeveralChoices | Continuous | MixedActions:
    """Return the codec for a policy over `space`.

    Args:
        space: The action space.
        masked: Whether action masks are in use. A joint mask needs a joint choice.
        env: If given, it is reset once to find out whether its masks are per dimension.
    """
    if not is_finite(space):
        return Continuous(space) if is_continuous(space) else MixedActions(space)
    joint = OneChoice(space)
    if len(joint.sizes) == 1 or (masked and not _has_masks_per_dimension(env, joint.sizes)):
        return joint
    return SeveralChoices(joint)


def _has_masks_per_dimension(env: Any, sizes: tuple[int, ...]) -> bool:
    if env is None:
        return False
    env = env if isinstance(env, gym.Env) else FirstEnv(env, use_masks=True)
    flags = order_parts(read_mask(env, reset_env(env, 0)[1]), env.action_space)
    try:
        return flags is None or split_by_dimension(flags, sizes) is not None
    except ValueError:
        return True  # The first step reports the ambiguity.


def get_action_probs(policy: Any) -> Any:
    """Return the probabilities of a discrete policy for a batch of one.

    Raises:
        TypeError: If the policy has a continuous part.
    """
    if isinstance(policy, Gaussian | Hybrid):
        raise TypeError("Continuous actions have a density. Use distribution(observation).")
    if isinstance(policy, MultiCategorical):
        return [np.exp(part.log_p[0]) for part in policy.parts]
    return np.exp(policy.log_p[0])


def restore_clipped_action(agent: Any, step: Transitions) -> Transitions:
    """Replace an action that a user's loop reports on a bound by a sample from beyond it."""
    codec, size = getattr(agent.actions, "continuous", agent.actions), agent.actions.gaussian_size
    if not (size and codec.is_clipped(step.action[:, -size:])):
        return step
    policy, action = agent.compute_policy(step.observation, None), step.action.copy()
    gaussian = getattr(policy, "continuous", policy)
    action[0, -size:] = codec.unclip(action[0, -size:], gaussian, agent.rng)
    return step._replace(action=action)
