"""Observations as a network's inputs."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlbook.core.space_structure import list_leaf_paths, list_leaves
from rlbook.core.spaces import Flattener

_LARGEST_REAL_BOUND = 1e4  # A larger one usually stands for "no bound".
MIN_IMAGE_SIDE = 5

Reach = tuple[float, float]
Parts = dict[tuple[Any, ...], np.ndarray]
"""For the keys of each leaf of a space, as `layout` lists them, a batch of its values."""


def is_image(space: spaces.Space) -> bool:
    """Return whether `space` is a 3-axis Box, or a 2-axis Box of bytes, of at least 5×5 pixels."""
    if not isinstance(space, spaces.Box):
        return False
    has_axes = len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)
    return has_axes and sorted(space.shape)[-2] >= MIN_IMAGE_SIDE


def is_image_stack(space: spaces.Space) -> bool:
    """A Box with four axes, of which the last three are an image's."""
    has_axes = isinstance(space, spaces.Box) and len(space.shape) == 4
    return has_axes and sorted(space.shape[1:])[-2] >= MIN_IMAGE_SIDE  # type: ignore[index]


class Pixels:
    """Images as (channels, height, width). The shorter of the outer axes holds the channels.

    A stack of such images, with a fourth axis in front, gives the channels of each in turn.

    Args:
        space: A Box of images.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self._channels_last = len(space.shape) > 2 and space.shape[-1] < space.shape[-3]
        # Bytes are later divided by 255, which would shrink an image of zeros and ones.
        is_bytes = space.dtype == np.uint8 and space.high.max() > 1
        self.dtype = np.uint8 if is_bytes else np.float32
        self._max_value = 255.0 if not is_bytes and space.high.max() == 255 else None
        self.shape = self.encode(np.zeros(space.shape)).shape

    def encode(self, member: Any) -> np.ndarray:
        """Return a copy of one image, with shape (channels, height, width)."""
        image = np.asarray(member)
        if image.shape != self.space.shape:
            raise ValueError(f"Expected one image of shape {self.space.shape}, not {image.shape}.")
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise FloatingPointError("The observation is not finite.")
        if self._channels_last:
            image = image.swapaxes(-1, -2).swapaxes(-2, -3)
        if self._max_value:
            image = image / self._max_value
        return np.array(image, dtype=self.dtype, order="C").reshape(-1, *image.shape[-2:])

    def encode_batch(self, members: Any) -> np.ndarray:
        """Encode a sequence of images as one array of shape (batch, channels, height, width)."""
        is_bytes = isinstance(members, np.ndarray) and members.dtype == self.dtype == np.uint8
        if is_bytes and members.shape[1:] == self.shape and not self._channels_last:
            return members.copy()
        return np.array([self.encode(member) for member in members])

    def encode_parts(self, parts: Parts) -> np.ndarray:
        """Like `encode_batch`, without validation, in operations that ONNX export can record."""
        images = parts[()]
        if self._channels_last:
            images = images.transpose((0, 3, 1, 2) if images.ndim == 4 else (0, 1, 4, 2, 3))
        images = images / self._max_value if self._max_value else images
        return images.astype(self.dtype).reshape(-1, *self.shape)


class Vectors:
    """Encodes any other observation as a float32 vector, with discrete parts one-hot.

    Args:
        space: The observation space.
        rescale: Whether to center each bounded entry, and scale it by its bounds.
        reach: The minimum and maximum half-range after rescaling. One between them is unchanged.

    Attributes:
        is_numeric: For each entry, whether it belongs to a Box.
        ones: If every part is discrete, the number of entries that are 1. Otherwise 0.
    """

    dtype = np.float32

    def __init__(self, space: spaces.Space, rescale: bool = True, reach: Reach = (1, 1)) -> None:
        self._flattener = flat = Flattener(space)
        self.shape = (flat.size,)
        one_hot = spaces.Discrete | spaces.MultiDiscrete
        numeric = [
            [not isinstance(leaf, one_hot)] * spaces.flatdim(leaf) for leaf in list_leaves(space)
        ]
        digits = sum(math.prod(leaf.shape or ()) for leaf in list_leaves(space))
        self.ones = 0 if np.concatenate(numeric).any() else digits
        is_box = [isinstance(leaf, spaces.Box) for leaf in list_leaves(space)]
        self.is_numeric = np.repeat(is_box, list(map(len, numeric)))
        self._is_rescaled = rescale
        bounded = np.maximum(-flat.low, flat.high) <= _LARGEST_REAL_BOUND
        scaled = np.concatenate(numeric) & bounded & (flat.low < flat.high) & rescale
        low, high = np.where(scaled, flat.low, -1), np.where(scaled, flat.high, 1)
        self._middle = ((high + low) / 2).astype(np.float32)
        half = (high - low) / 2
        self._scale = np.where(scaled, half.clip(*reach) / half, 1).astype(np.float32)

    def encode(self, member: Any) -> np.ndarray:
        """Return one observation as a vector of floats, shape (size,)."""
        return self.scale(self._flattener.encode(member))

    def encode_batch(self, members: Any) -> np.ndarray:
        """Encode a sequence of observations as one array of shape (batch, size)."""
        return self.scale(self._flattener.encode_batch(members))

    def encode_parts(self, parts: Parts) -> np.ndarray:
        """Like `encode_batch`, without validation, in operations that ONNX export can record."""
        space, columns = self._flattener.space, []
        leaf: Any
        for leaf, path in zip(list_leaves(space), list_leaf_paths(space), strict=True):
            values = parts[path].reshape(-1, math.prod(leaf.shape))
            if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                columns.append(values)
                continue
            sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
            for i, (start, size) in enumerate(zip(np.ravel(leaf.start), sizes, strict=True)):
                columns.append(values[:, i : i + 1] == int(start) + np.arange(int(size)))
        return self.scale(np.concatenate([x.astype(np.float32) for x in columns], axis=1))

    def scale(self, vectors: np.ndarray) -> np.ndarray:
        """Apply `rescale` to flattened observations of shape (..., size)."""
        return (vectors - self._middle) * self._scale if self._is_rescaled else vectors


class GoalVectors(Vectors):
    """The "observation" and "desired_goal" of a goal environment, concatenated.

    Raises:
        ValueError: If the space does not follow Gymnasium's goal convention.

    Args:
        space: A Dict with the keys of Gymnasium's goal convention.
        rescale: Whether to map bounded entries to a common range.
    """

    def __init__(self, space: spaces.Space, rescale: bool) -> None:
        keys = "observation", "desired_goal", "achieved_goal"
        if not (
            isinstance(space, spaces.Dict)
            and space.keys() == set(keys)
            and all(isinstance(part, spaces.Box | spaces.MultiBinary) for part in space.values())
        ):
            raise ValueError(
                f"Hindsight replay needs a goal environment: a Dict of Box or MultiBinary spaces "
                f"{keys}, not {space}. Use an agent without hindsight."
            )
        super().__init__(spaces.Dict([(key, space[key]) for key in keys[:2]]), rescale)
        self._goal = slice(spaces.flatdim(space["observation"]), None)

    def set_goal(self, encoded: np.ndarray, goals: np.ndarray) -> None:
        """Replace, in place, the desired goal of each encoded observation by an unencoded one."""
        goals = goals.reshape(encoded[:, self._goal].shape)
        encoded[:, self._goal] = (goals - self._middle[self._goal]) * self._scale[self._goal]
