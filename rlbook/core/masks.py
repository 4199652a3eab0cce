"""Action masks: reading them from an environment, and converting them to an agent's layout.

For an action of several parts, a mask is joint (one flag for each combination) or per dimension
(a tuple with an array for each part, as in Gymnasium, or those arrays concatenated).
"""

import copy
import functools
from itertools import accumulate, pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from rlbook.core.space_structure import is_finite
from rlbook.core.spaces import Indexer

Mask = np.ndarray | None


def read_mask(env: gym.Env, info: dict[str, Any]) -> Any:
    """Return `info["action_mask"]`, else the result of `env.action_masks()`, else None."""
    if "action_mask" in info or not env.has_wrapper_attr("action_masks"):
        return info.get("action_mask")
    return split_method_mask(env.get_wrapper_attr("action_masks")(), env.action_space)


def split_method_mask(flags: Any, space: gym.Space) -> Any:
    """Copy the result of `action_masks()`, which is per dimension if its length allows that."""
    if not is_finite(space):
        return copy.deepcopy(flags)
    sizes = () if isinstance(space, gym.spaces.Discrete) else Indexer(space).sizes
    if len(sizes) < 2:
        return np.array(flags)
    flat = np.concatenate(list(order_parts(flags, space)), axis=None)
    if len(flat) != sum(sizes):
        return flat
    return tuple(flat[start:end] for start, end in pairwise(accumulate(sizes, initial=0)))


def order_parts(flags: Any, space: Any) -> Any:
    """Return a dict of masks as a tuple in the order of the `Dict` space, and others unchanged."""
    if isinstance(flags, dict) and isinstance(space, gym.spaces.Dict):
        return tuple(flags.get(key) for key in space)
    return flags


class MaskInInfo(gym.Wrapper):
    """Puts the environment's mask into `info["action_mask"]`, wherever it comes from."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return observation, info | {"action_mask": read_mask(self.env, info)}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info | {"action_mask": read_mask(self.env, info)}
        return observation, reward, terminated, truncated, info


def split_by_dimension(flags: Any, sizes: tuple[int, ...]) -> list[np.ndarray] | None:
    """Split a mask into one boolean array for each action dimension.

    Args:
        flags: A mask in any accepted layout.
        sizes: The number of choices in each dimension.

    Returns:
        The arrays, or None if the mask is not per dimension.

    Raises:
        ValueError: If a flat mask could be joint as well as concatenated.
    """
    if len(sizes) == 1 or not np.iterable(flags):
        return None
    parts = list(flags)
    if [np.shape(part) for part in parts] == [(size,) for size in sizes]:
        return [np.array(part, bool) for part in parts]
    if len(parts) != sum(sizes) or any(map(np.ndim, parts)):
        return None
    if sum(sizes) == np.prod(sizes, dtype=float):
        raise ValueError(
            f"An action mask of {len(parts)} flags is ambiguous for action dimensions of sizes "
            f"{sizes}: it could be per dimension or joint. Give a tuple with one array for each "
            f"dimension, or use Discrete({len(parts)}) actions for a joint mask."
        )
    return np.split(np.array(parts, bool), np.cumsum(sizes)[:-1])


def encode_mask(flags: Any, actions: Any, episode_over: bool = False) -> np.ndarray:
    """Validate a mask and convert it to the layout of an action codec.

    Args:
        flags: Nonzero for each legal action, in any accepted layout.
        actions: The action codec, with `space`, `sizes`, `mask_size` and `is_factorized`.
        episode_over: Whether the episode has ended. A missing or empty mask then allows every
            action, because a maximum over no actions would be −∞.

    Returns:
        Booleans of shape (actions.mask_size,).

    Raises:
        ValueError: If the mask is missing, has the wrong shape or allows no action.
    """
    if flags is None and not episode_over:
        raise ValueError(
            'action_mask=True needs info["action_mask"] from reset and step, or an '
            "action_masks() method."
        )
    if flags is None:
        return np.ones(actions.mask_size, bool)
    if hasattr(actions, "select_discrete_masks"):  # The action has continuous parts too.
        flags = actions.select_discrete_masks(flags)
    if parts := split_by_dimension(order_parts(flags, actions.space), actions.sizes):
        allows_an_action = all(part.any() for part in parts)
        join = functools.partial(functools.reduce, np.logical_and.outer)
        mask = (np.concatenate if actions.is_factorized else join)(parts).ravel()
    else:
        is_ragged = isinstance(flags, tuple | list) and len({np.shape(f) for f in flags}) > 1
        mask = np.zeros(0, bool) if is_ragged else np.array(flags, bool)
        if actions.is_factorized or mask.shape != (actions.mask_size,):
            layouts = [] if actions.is_factorized else [f"shape ({actions.mask_size},)"]
            layouts += [f"arrays of lengths {actions.sizes}"] * (len(actions.sizes) > 1)
            raise ValueError(f"The action mask needs {' or '.join(layouts)}, not {flags!r}.")
        allows_an_action = bool(np.count_nonzero(mask))
    if not (allows_an_action or episode_over):
        raise ValueError("The action mask allows no action, yet the episode has not ended.")
    return mask if allows_an_action else np.ones_like(mask)


def sample_legal_action(space: gym.Space, flags: Any) -> Any:
    """Sample uniformly with the space's own generator, within a mask of any layout or None."""
    if flags is None or not is_finite(space):
        return space.sample()
    codec = Indexer(space)
    parts = split_by_dimension(order_parts(flags, space), codec.sizes)
    digits = [
        int(space.np_random.choice(np.flatnonzero(part))) if part.any() else 0
        for part in parts or [encode_mask(flags, codec, episode_over=True)]
    ]
    return codec.assemble(digits) if parts else codec.decode(digits[0])
