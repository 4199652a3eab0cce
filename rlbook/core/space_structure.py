"""Inspecting Gymnasium spaces: their nesting, bounds and finiteness."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

MAX_ACTION_BOUND = 1e15
"""A larger bound, such as the largest float32, stands for "no bound"."""


def list_leaves(space: spaces.Space) -> list[spaces.Space]:
    """Return the non-composite spaces inside nested Tuples and Dicts, in order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for part in parts for leaf in list_leaves(part)]
    return [space]


def is_finite(space: spaces.Space) -> bool:
    """Return whether a space has finitely many members."""
    countable = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    return all(
        isinstance(leaf, countable)
        or (isinstance(leaf, spaces.Box) and leaf.dtype.kind in "iub" and leaf.is_bounded())
        for leaf in list_leaves(space)
    )


def is_continuous(space: spaces.Space) -> bool:
    """Return whether a space is one Box of floats."""
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def find_bounded_dimensions(box: Any) -> np.ndarray:
    """Return whether each entry of a Box has both bounds, shape (size,)."""
    return (np.maximum(np.abs(box.low), np.abs(box.high)).astype(float) < MAX_ACTION_BOUND).ravel()


def join_leaves(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Return the member of `space` that has these values for `list_leaves(space)`."""
    if isinstance(space, spaces.Dict):
        return {key: join_leaves(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(join_leaves(part, values) for part in space)
    return next(values)


def stack_members(space: spaces.Space, members: Sequence[Any]) -> Any:
    """Return members as a batch, with a leading axis on each leaf, as a `VectorEnv` would."""
    batch: Any = create_empty_array(space, len(members))
    return concatenate(space, members, batch)


def compute_fingerprint(space: spaces.Space) -> int:
    """Return a checksum of a space's shapes and bounds."""
    attributes = [
        np.ravel(getattr(leaf, name, ()))
        for leaf in list_leaves(space)
        for name in ("shape", "n", "nvec", "start", "low", "high")
    ]
    return zlib.crc32(np.concatenate(attributes).astype("<f8").tobytes())


def list_leaf_paths(space: spaces.Space) -> list[tuple[Any, ...]]:
    """Return, for each of `list_leaves(space)`, the keys that select its part of a member."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [(key, *path) for key, part in parts for path in list_leaf_paths(part)]
    return [()]


def require_fixed_size(space: spaces.Space) -> None:
    """Raise ValueError, naming the subspace, if part of `space` is not a fixed-size array."""
    for leaf, path in zip(list_leaves(space), list_leaf_paths(space), strict=True):
        with contextlib.suppress(NotImplementedError):  # Custom spaces may not define the property.
            if leaf.is_np_flattenable:
                continue
        keys = "".join(f"[{key!r}]" for key in path)
        fix = "Convert it to a Box, Discrete, MultiDiscrete or MultiBinary space with a wrapper"
        if kept := list(dict.fromkeys(p[0] for p in list_leaf_paths(space) if p[:1] != path[:1])):
            fix += f", or drop it with gymnasium.wrappers.FilterObservation(env, {kept})"
        raise ValueError(f"space{keys} is {leaf}, which has no fixed size. {fix}.")
