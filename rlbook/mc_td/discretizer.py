"""Discretization of a continuous observation space (L4-7)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlbook.mc_td.range_monitor import RangeMonitor

Bounds = Sequence[tuple[float, float] | None]

_UNBOUNDED = 1e30  # Some environments use the largest float32 for an infinite bound.


class Discretizer:
    """Maps a point of a Box to the index of its cell in a uniform grid.

    A point outside the grid belongs to the nearest cell.

    Args:
        space: The observation space.
        bins: The number of intervals, for all dimensions or for each. 1 ignores a dimension.
        bounds: (low, high) for each dimension. None keeps the bounds of the space.

    Raises:
        ValueError: If `space` is not a Box, a length is wrong, or a range is empty or infinite.
        MemoryError: If there are more than 10¹⁸ cells.
    """

    def __init__(
        self, space: spaces.Space, bins: int | Sequence[int], bounds: Bounds | None = None
    ) -> None:
        if not isinstance(space, spaces.Box):
            raise ValueError(
                f"bins= requires a Box, not {space}. A finite space needs no bins, and "
                "gymnasium.wrappers.FlattenObservation turns a mixed one into a Box."
            )
        dimensions = math.prod(space.shape)
        self.sizes = (bins,) * dimensions if isinstance(bins, int) else tuple(bins)
        bounds = [None] * dimensions if bounds is None else bounds
        for name, given in {"bins": self.sizes, "bounds": bounds}.items():
            if len(given) != dimensions:
                raise ValueError(f"{name} has {len(given)} items; {space} needs {dimensions}.")
        if sum(map(math.log2, self.sizes)) > 62:
            raise MemoryError(f"bins={bins} in {dimensions} dimensions is over 10¹⁸ cells.")
        self.space, self.n = space, math.prod(self.sizes)

        self._axes = []
        self._ranges = np.empty((2, dimensions))
        space_bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        for axis, (size, requested, declared) in enumerate(
            zip(self.sizes, bounds, space_bounds, strict=True)
        ):
            low, high = (0.0, 1.0) if size == 1 else requested or declared
            if not -_UNBOUNDED < low < high < _UNBOUNDED:
                raise ValueError(
                    f"Dimension {axis} runs from {low:g} to {high:g}, which cannot be "
                    "discretized. Pass bounds= with a finite (low, high) for it."
                )
            self._axes.append((low, size / (high - low), size))
            self._ranges[:, axis] = (-np.inf, np.inf) if size == 1 else (low, high)

    def create_monitor(self) -> RangeMonitor:
        """Create a monitor that raises an error if the grid does not fit the observations."""
        declared_bounds = np.array([self.space.low.ravel(), self.space.high.ravel()], np.float64)
        parameter, cell_fractions = "bounds=[(low, high), ...]", 1 / np.array(self.sizes)
        return RangeMonitor(self._ranges, declared_bounds, parameter, cell_fractions)

    def encode(self, member: Any) -> int:
        """Return the cell index of an observation, from 0 to `n` − 1.

        Raises:
            ValueError: If the observation has the wrong size.
            FloatingPointError: If it is not finite.
        """
        coordinates = np.asarray(member).ravel().tolist()
        if len(coordinates) != len(self._axes):
            raise ValueError(f"Expected one member of {self.space}, not shape {np.shape(member)}.")
        if not math.isfinite(sum(coordinates)):
            raise FloatingPointError(f"The observation is not finite: {member!r}.")
        index = 0
        for x, (low, cells_per_unit, size) in zip(coordinates, self._axes, strict=False):
            cell = (x - low) * cells_per_unit
            index = index * size + (0 if cell < 0 else int(cell) if cell < size else size - 1)
        return index


class MonitoredDiscretizer:
    """The codec of a training run, which also reports each observation to a `RangeMonitor`."""

    def __init__(self, discretizer: Discretizer, monitor: RangeMonitor) -> None:
        self.discretizer, self.monitor = discretizer, monitor

    def encode(self, member: Any) -> int:
        """Return the cell index of an observation."""
        index = self.discretizer.encode(member)
        self.monitor.add(np.array(member, np.float64).ravel())
        return index
