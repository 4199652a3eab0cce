"""Codecs: between an environment's observations and actions and the forms agents learn on.

`encode` always returns new memory, so an environment may reuse its observation array.
"""

import math
from collections import Counter
from functools import reduce
from operator import getitem
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from rlbook.core.space_structure import (
    find_bounded_dimensions,
    is_continuous,
    is_finite,
    list_leaf_paths,
    list_leaves,
    require_fixed_size,
)


class Codec(Protocol):
    """Encodes a member of a space in the form that an agent learns on."""

    def encode(self, member: Any) -> Any: ...


class ActionCodec(Codec, Protocol):
    """A codec that can also decode the agent's selection into an action for `env.step`."""

    def decode(self, code: Any) -> Any: ...


def recommend_agent(action_space: spaces.Space) -> str:
    """Return a sentence that names agents which accept these actions, or else a wrapper."""
    if not all(is_finite(leaf) or is_continuous(leaf) for leaf in list_leaves(action_space)):
        return (
            "Convert the actions to Discrete spaces or Boxes of floats with "
            "gymnasium.wrappers.TransformAction."
        )
    if isinstance(action_space, spaces.Discrete):
        return "For discrete actions, use dqn.DQN or pg.PPO."
    if is_continuous(action_space) and find_bounded_dimensions(action_space).all():
        return "For continuous actions, use ac.SAC or pg.PPO."
    return "For these actions, use pg.PPO."


def _list_digit_ranges(leaf: Any) -> list[tuple[int, int]]:
    """Return (lowest value, value count) for each integer in a member of a finite leaf space."""
    if isinstance(leaf, spaces.Discrete):
        return [(int(leaf.start), int(leaf.n))]
    if isinstance(leaf, spaces.MultiDiscrete):
        return list(zip(leaf.start.ravel().tolist(), leaf.nvec.ravel().tolist(), strict=True))
    if isinstance(leaf, spaces.MultiBinary):
        return [(0, 2)] * math.prod(leaf.shape)
    bounds = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
    return [(int(low), high - low + 1) for low, high in bounds]


def _make_membership_error(member: Any, space: spaces.Space) -> ValueError:
    return ValueError(f"{member!r} is outside the declared space {space}.")


_CONVERSION_ERRORS = (ValueError, TypeError, LookupError, OverflowError)


def _assemble(space: Any, digits: list[int]) -> Any:
    """Return the member with these digits, and remove them from the front of the list."""
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, digits) for part in space)
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, digits) for key, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return digits.pop(0)
    taken = [digits.pop(0) for _ in range(math.prod(space.shape))]
    return np.array(taken, dtype=space.dtype).reshape(space.shape)


class Indexer:
    """Encodes the members of a finite space as indices 0 … n − 1, in a mixed-radix system.

    Args:
        space: The space.
        fix: A suggestion that is appended to the error message.

    Attributes:
        sizes: The number of values of each digit.

    Raises:
        ValueError: If the space is not finite.
    """

    def __init__(self, space: spaces.Space, fix: str = "") -> None:
        if not is_finite(space):
            require_fixed_size(space)
            raise ValueError(f"This needs a finite space, and {space} is not one. {fix}".strip())
        self.space = space
        self._ranges = [digit for leaf in list_leaves(space) for digit in _list_digit_ranges(leaf)]
        self.sizes = tuple(size for _, size in self._ranges)
        self.n = math.prod(size**count for size, count in Counter(self.sizes).items())
        self.mask_size, self.is_factorized = self.n, False
        self._is_simple = isinstance(space, spaces.Discrete)
        self._is_digits = isinstance(space, spaces.Tuple) and all(
            isinstance(part, spaces.Discrete) for part in space
        )
        self._paths = list_leaf_paths(space)

    def encode(self, member: Any) -> int:
        """Return the index of a member. Raise `ValueError` if it is outside the space."""
        try:
            if self._is_simple:
                index = int(member) - self._ranges[0][0]
                if 0 <= index < self.n and not member % 1:
                    return index
                raise ValueError
            index = 0
            for digit, (low, size) in zip(self._split_digits(member), self._ranges, strict=True):
                if not low <= digit < low + size or digit % 1:
                    raise ValueError
                index = index * size + int(digit) - low
            return index
        except _CONVERSION_ERRORS:
            raise _make_membership_error(member, self.space) from None

    def _split_digits(self, member: Any) -> Any:
        if self._is_digits:
            return member
        digits = []
        for path in self._paths:
            digits += np.asarray(reduce(getitem, path, member)).ravel().tolist()
        return digits

    def decode(self, code: Any) -> Any:
        """Return the member that has this index."""
        index = int(code)
        if self._is_simple:
            return index + self._ranges[0][0]
        digits: list[int] = []
        for size in reversed(self.sizes):
            index, digit = divmod(index, size)
            digits.insert(0, digit)
        return self.assemble(digits)

    def decode_batch(self, codes: np.ndarray) -> Any:
        """Decode indices of shape (batch,)."""
        if self._is_simple:
            return codes + self._ranges[0][0] if self._ranges[0][0] else codes
        return self.stack([self.decode(code) for code in codes])

    def assemble(self, digits: list[int]) -> Any:
        """Return the member with these digits, each counted from 0."""
        values = [low + digit for (low, _), digit in zip(self._ranges, digits, strict=True)]
        return _assemble(self.space, values)

    def stack(self, members: list[Any]) -> Any:
        """Return the members as one array, or as a list if they are tuples or dicts."""
        return members if isinstance(self.space, spaces.Tuple | spaces.Dict) else np.array(members)


class Flattener:
    """Encodes any fixed-size observation as a vector of floats, with discrete parts one-hot.

    Args:
        space: The observation space.
        dtype: The type of the vectors.

    Attributes:
        low: Lower bounds of the vector, shape (size,); −∞ where the space has none.
        high: Upper bounds, likewise.

    Raises:
        ValueError: If part of the space has no fixed size.
    """

    def __init__(self, space: spaces.Space, dtype: DTypeLike = np.float32) -> None:
        require_fixed_size(space)
        flat: Any = spaces.flatten_space(space)
        self.space, self.dtype = space, dtype
        self.low, self.high = flat.low.astype(np.float64), flat.high.astype(np.float64)
        self.size = len(self.low)
        self.shape = (self.size,)
        self._is_box = isinstance(space, spaces.Box)
        self._parts, start = [], 0
        for leaf, path in zip(list_leaves(space), list_leaf_paths(space), strict=True):
            one_hot = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
            end = start + spaces.flatdim(leaf)
            self._parts.append(
                (leaf, path, _list_digit_ranges(leaf) if one_hot else None, start, end)
            )
            start = end

    def encode(self, member: Any) -> np.ndarray:
        """Return a member as a vector of shape (size,). Raise if it is invalid or not finite."""
        try:
            vector = np.array(member, self.dtype).ravel() if self._is_box else self._join(member)
        except _CONVERSION_ERRORS:
            raise _make_membership_error(member, self.space) from None
        if len(vector) != self.size:
            raise ValueError(f"Expected one member of {self.space}, not shape {np.shape(member)}.")
        # For a short vector, Python's sum is quicker than a call into NumPy.
        short_and_finite = self.size <= 32 and math.isfinite(sum(vector.tolist()))
        if not (short_and_finite or np.count_nonzero(np.isfinite(vector)) == self.size):
            raise FloatingPointError(f"The observation is not finite: {member!r}.")
        return vector

    def encode_batch(self, members: Any) -> np.ndarray:
        """Encode a sequence of members as one array of shape (batch, size)."""
        if self._is_box:
            try:
                vectors = np.array(members, self.dtype).reshape(len(members), self.size)
                if np.count_nonzero(np.isfinite(vectors)) == vectors.size:
                    return vectors
            except _CONVERSION_ERRORS:
                pass  # `encode` names the member that is at fault.
        return np.array([self.encode(member) for member in members], self.dtype)

    def _join(self, member: Any) -> np.ndarray:
        """Like `spaces.flatten`, which lets a discrete value below its range wrap around."""
        vector = np.zeros(self.size, self.dtype)
        for leaf, path, ranges, start, end in self._parts:
            part = reduce(getitem, path, member)
            if ranges is None:
                flat: Any = part if type(leaf) is spaces.Box else spaces.flatten(leaf, part)
                vector[start:end] = np.asarray(flat).reshape(end - start)
                continue
            for digit, (low, size) in zip(np.asarray(part).ravel().tolist(), ranges, strict=True):
                if not low <= digit < low + size or digit % 1:
                    raise ValueError
                vector[start + int(digit) - low] = 1
                start += size
        return vector


class ActionScaler:
    """Encodes continuous actions as vectors in [−1, 1], whatever each dimension's bounds are.

    Args:
        space: The action space.
        fix: A suggestion that is appended to the error message.
        allow_unbounded: Whether to accept a dimension that lacks a bound. It keeps its units.

    Raises:
        ValueError: If the space is not a Box of floats, or lacks a required bound.
    """

    def __init__(self, space: Any, fix: str = "", allow_unbounded: bool = False) -> None:
        if not is_continuous(space):
            fix = fix or recommend_agent(space)
            raise ValueError(f"This needs continuous (Box) actions, not {space}. {fix}")
        bounded = find_bounded_dimensions(space)
        if not (allow_unbounded or bounded.all()):
            raise ValueError(
                f"This needs bounded actions, not {space}. Give the Box a realistic low and high, "
                "or use pg.PPO, which takes unbounded actions."
            )
        self.space, self.size = space, math.prod(space.shape)
        self._low, self._high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        low, high = np.where(bounded, self._low, -1), np.where(bounded, self._high, 1)
        self._middle, self._half_range = (high + low) / 2, (high - low) / 2

    def encode(self, member: Any) -> np.ndarray:
        """Return an action as a vector in [−1, 1], shape (size,)."""
        offset = np.reshape(member, self.size) - self._middle
        return (offset / np.where(self._half_range > 0, self._half_range, 1)).astype(np.float32)

    def decode(self, code: Any) -> np.ndarray:
        """Return the action for a vector of shape (size,), clipped to the bounds."""
        return self.decode_batch(np.reshape(code, (1, self.size)))[0, ...]

    def decode_batch(self, codes: np.ndarray) -> np.ndarray:
        """Decode actions of shape (batch, size)."""
        actions = np.minimum(
            np.maximum(self._middle + self._half_range * codes, self._low), self._high
        )
        return actions.astype(self.space.dtype).reshape(len(codes), *self.space.shape)
