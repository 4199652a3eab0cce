"""The base class of feature maps x(s): their ranges, and their sparse, dense and matrix forms."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from scipy import sparse

from rlbook.approx.coordinates import coordinates
from rlbook.core.settings import Configurable, Fixed
from rlbook.mc_td.range_monitor import RangeMonitor

ACTIVE = np.dtype([("index", np.int64), ("value", np.float64)])
"""A feature vector is an array of these records. Omitted features are 0."""

Active = np.ndarray
Bound = float | tuple[float | None, ...] | None

MAX_FEATURE_COUNT = 100_000_000
_UNBOUNDED = 1e30  # Some environments use the largest float32 for an infinite bound.


class Features(Configurable, ABC):
    """A map from a point in ℝᵈ to a feature vector x. A subclass implements `_build` and `active`.

    Args:
        low: The lower end of each dimension's range, or one number for all. None takes the bound of
            the observation space. A point outside the range is clipped to it.
        high: The upper end, in the same form.

    Attributes:
        size: The length of x, or 0 until the ranges are known.
        overlap: About the largest ‖x‖². Learners divide their step size by it, so that `alpha` has
            the same meaning as in a table.
        resolution: The fraction of a range within which points have nearly the same features, for
            all dimensions or for each.

    Raises:
        ValueError: If a range is invalid, or there would be more than 10⁸ features.
    """

    low: Fixed[Bound] = None
    high: Fixed[Bound] = None

    binary: ClassVar[bool] = False
    clips_points: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.size, self.overlap = 0, 1.0
        self.resolution: float | np.ndarray = 0.0
        self.slots = np.zeros(0, np.uint64)  # The keys of a hashed map, saved in checkpoints.
        if None in (*np.ravel(np.array(self.low)), *np.ravel(np.array(self.high))):
            return
        dimensions = max(np.size(np.array(self.low)), np.size(np.array(self.high)))
        self._low = broadcast_to_dimensions("low", self.low, dimensions)
        span = broadcast_to_dimensions("high", self.high, dimensions) - self._low
        if not (np.isfinite(span) & (span >= 0)).all():
            raise ValueError(f"Ranges must be finite, from low to high: {self.low} to {self.high}.")
        self._span = np.where(span > 0, span, 1.0)
        self._build(dimensions)

    def __repr__(self) -> str:
        arguments = [
            f"{name}={value}" for name, value in self.settings.items() if value is not None
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @abstractmethod
    def _build(self, dimensions: int) -> None:
        """Set `size`, `overlap` and any state that `active` needs."""

    @abstractmethod
    def active(self, point: np.ndarray) -> Active:
        """Compute the nonzero features of a point.

        Args:
            point: Float64 array, shape (dimensions,). It is not validated.

        Returns:
            `ACTIVE` records with distinct indices.
        """

    def peek(self, point: np.ndarray) -> Active:
        """Return the same as `active`, without claiming a slot in a hashed table."""
        return self.active(point)

    def for_space(self, space: spaces.Space) -> Self:
        """Copy this map, with its missing ranges taken from a space.

        Args:
            space: The observation space.

        Returns:
            A new map.

        Raises:
            ValueError: If a dimension has no finite range.
        """
        box = coordinates(space)
        low, high = (
            broadcast_to_dimensions(name, getattr(self, name), box.size) for name in ("low", "high")
        )
        low, high = np.where(np.isnan(low), box.low, low), np.where(np.isnan(high), box.high, high)
        unbounded = np.flatnonzero(np.maximum(abs(low), abs(high)) > _UNBOUNDED)
        if len(unbounded):
            raise ValueError(
                f"Features need a finite range, and dimensions {unbounded.tolist()} of the "
                f"observation have none. Give the ranges that matter, {box.size} numbers each: "
                f"features={type(self).__name__}(low=[...], high=[...]). "
                "None keeps the space's own bound."
            )
        return dataclasses.replace(self, low=tuple(low), high=tuple(high))

    def create_monitor(self, space: spaces.Space | None) -> RangeMonitor | None:
        """Create a monitor that raises an error if the ranges do not fit the points.

        Args:
            space: The observation space, if it is known.

        Returns:
            The monitor, or None if this map does not clip points.
        """
        if not self.clips_points:
            return None
        ranges = np.array([self._low, self._low + self._span])
        declared_bounds = np.array([[-np.inf], [np.inf]])
        if space is not None:
            box = coordinates(space)
            declared_bounds = np.array([box.low, box.high])
        parameter = f"features={type(self).__name__}(low=[...], high=[...])"
        return RangeMonitor(ranges, declared_bounds, parameter, self.resolution)

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """Compute dense feature vectors.

        Args:
            points: Shape (…, dimensions).

        Returns:
            Features, shape (…, size).

        Raises:
            ValueError: If the ranges are unknown, or `points` has the wrong shape or is not finite.
        """
        rows, shape = self.as_rows(points)
        return self.matrix(map(self.active, rows)).toarray().reshape(*shape, self.size)

    def matrix(self, vectors: Iterable[Active]) -> sparse.csr_array:
        """Stack feature vectors as the rows of a sparse matrix, shape (count, size)."""
        vectors = list(vectors)
        # Joining bytes is many times faster than np.concatenate on small record arrays.
        records = np.frombuffer(b"".join([x.tobytes() for x in vectors]), ACTIVE)
        parts = records["value"].copy(), records["index"].copy(), np.cumsum([0, *map(len, vectors)])
        return sparse.csr_array(parts, shape=(len(vectors), self.size))

    def as_rows(self, points: ArrayLike) -> tuple[np.ndarray, tuple[int, ...]]:
        """Validate points, and return them with shape (count, dimensions) and their batch shape."""
        if not self.size:
            raise ValueError(f"{self} has no ranges yet. Give low= and high=, or use for_space.")
        array, dimensions = np.array(points, dtype=np.float64, order="C"), len(self._low)
        if dimensions == 1 and (array.ndim == 0 or array.shape[-1] != 1):
            array = array[..., None]
        if array.shape[-1:] != (dimensions,):
            raise ValueError(f"Expected points of {dimensions} numbers, not shape {array.shape}.")
        if not np.isfinite(array).all():
            raise ValueError("A point holds NaN or infinity.")
        return array.reshape(-1, dimensions), array.shape[:-1]

    def _set_size(self, size: int, hint: str) -> None:
        if size > MAX_FEATURE_COUNT:
            raise ValueError(
                f"{type(self).__name__} over {len(self._low):,} dimensions would have more than "
                f"the limit of {MAX_FEATURE_COUNT:,} features. {hint}"
            )
        self.size = size


def broadcast_to_dimensions(name: str, setting: Any, dimensions: int) -> np.ndarray:
    """Convert one value, or one per dimension, to floats of shape (dimensions,). None is NaN.

    Raises:
        ValueError: If the number of values is neither 1 nor `dimensions`.
    """
    values = np.array(setting, dtype=np.float64).ravel()
    if len(values) not in (1, dimensions):
        raise ValueError(f"{name} has {len(values)} numbers for {dimensions} dimensions.")
    return np.resize(values, dimensions)
