"""Features of finite state spaces: one-hot vectors, and the rows of a given matrix."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from rlbook.approx.features import ACTIVE, Active, Features
from rlbook.core.settings import Fixed
from rlbook.core.space_structure import is_finite
from rlbook.jit import cached_njit


@cached_njit
def one_hot(point: np.ndarray, low: np.ndarray, counts: np.ndarray) -> Active:
    """A single 1, at the index whose digits are the point's coordinates."""
    x = np.empty(1, ACTIVE)
    x[0]["index"], x[0]["value"] = 0, 1.0
    for dimension in range(len(point)):
        digit = point[dimension] - low[dimension]
        if not 0 <= digit < counts[dimension] or digit != int(digit):
            raise ValueError("The observation is outside the declared space, or is not an integer.")
        x[0]["index"] = x[0]["index"] * counts[dimension] + int(digit)
    return x


class OneHot(Features):
    """One feature for each state, which turns every linear method into its tabular form."""

    binary: ClassVar[bool] = True

    def _build(self, dimensions: int) -> None:
        counts = [int(span) + 1 for span in np.array(self.high) - self._low]
        self._set_size(math.prod(counts), "Use TileCoding(table_size=...) or a deep agent.")
        self._counts = np.array(counts)

    def active(self, point: np.ndarray) -> Active:
        return one_hot(point, self._low, self._counts)

    def for_space(self, space: spaces.Space) -> Self:
        if not is_finite(space) and not self.size:
            raise ValueError(f"{self} needs a finite space, not {space}. Use TileCoding.")
        return super().for_space(space)


class FeatureTable(OneHot):
    """x(s) is row s of a given matrix. Step sizes are not rescaled.

    Args:
        rows: Shape (states, features).

    Raises:
        ValueError: If `rows` is not a finite matrix with one row per state.
    """

    rows: Fixed[Any]

    binary: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.rows = np.array(self.rows, dtype=np.float64)
        if self.rows.ndim != 2 or not self.rows.size or not np.isfinite(self.rows).all():
            raise ValueError(f"rows must be finite, of shape (states, features): {self.rows}.")
        if self.low is None and self.high is None:
            self.low, self.high = 0, len(self.rows) - 1
        super().__post_init__()

    def _build(self, dimensions: int) -> None:
        super()._build(dimensions)
        if self.size != len(self.rows):
            raise ValueError(f"There are {len(self.rows)} rows for {self.size} states.")
        self.size = self.rows.shape[1]
        self._vectors = np.empty(self.rows.shape, ACTIVE)
        self._vectors["index"], self._vectors["value"] = np.arange(self.size), self.rows

    def active(self, point: np.ndarray) -> Active:
        return self._vectors[super().active(point)["index"][0]]

    def for_space(self, space: spaces.Space) -> Self:
        states = OneHot().for_space(space)
        return type(self)(rows=self.rows, low=states.low, high=states.high)
