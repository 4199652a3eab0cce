"""The result of every linear prediction method: v̂(s) = w·x(s)."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from rlbook.approx.features import Active, Features
from rlbook.approx.transitions import Transitions, read_column
from rlbook.core.settings import Count, check


class LinearValue:
    """A linear state-value function. Call it on one observation or on an array of them.

    Args:
        data: The transitions, whose space supplies missing feature ranges.
        features: The feature map, which is copied.
        weights: Initial weights, shape (size,). By default, zero.
        record_every: The number of transitions between entries of `path`.

    Raises:
        ValueError: If `features` or `weights` does not match the data, or the feature ranges do
            not fit the observations.
    """

    def __init__(
        self,
        data: Transitions,
        features: Features,
        weights: ArrayLike | None = None,
        record_every: int | None = None,
    ) -> None:
        has_space = data.space is not None
        self.features = features.for_space(data.space) if has_space else copy.deepcopy(features)  # type: ignore[arg-type]
        self.features.as_rows(data.observations[:1])  # Validates the number of dimensions.
        if monitor := self.features.create_monitor(data.space):
            monitor.check(data.observations)
        size = self.features.size
        self.weights = np.zeros(size) if weights is None else np.array(weights, float).ravel()
        if len(self.weights) != size or not np.isfinite(self.weights).all():
            raise ValueError(f"weights must be {size:,} finite numbers, one for each feature.")
        self._record_interval = check("record_every", record_every, Count | None)
        self._path = [self.weights.copy()] if self._record_interval else []

    def __call__(self, observations: ArrayLike) -> np.ndarray:
        rows, shape = self.features.as_rows(observations)
        values = self.features.matrix(map(self.features.peek, rows)) @ self.weights
        return values.reshape(shape)[()]

    def __repr__(self) -> str:
        return f"LinearValue({type(self.features).__name__}, {len(self.weights):,} weights)"

    @property
    def path(self) -> np.ndarray:
        """The initial weights and those after every `record_every` transitions, (records, size)."""
        return np.reshape(self._path, (-1, len(self.weights)))

    @property
    def w(self) -> np.ndarray:
        """A view of `weights` with shape (size, 1), as the compiled updates require."""
        return self.weights.reshape(-1, 1)

    def compute_vectors(self, data: Transitions, rows: range) -> list[Active]:
        """Return x(s) for each transition of an episode, and then x(s′) for the last one."""
        points = [*data.observations[rows.start : rows.stop], data.next_observations[rows[-1]]]
        if data.terminated[rows[-1]]:
            points[-1] = points[-2]  # It is multiplied by 0, and may lie outside the features.
        return list(map(self.features.active, points))

    def record(self, row: int) -> None:
        """Append the weights to `path` if transition number `row` completes an interval."""
        if self._record_interval and (row + 1) % self._record_interval == 0:
            self._path.append(self.weights.copy())


def read_importance_ratios(ratios: ArrayLike | None, data: Transitions) -> np.ndarray:
    """Validate ρ = π(a|s) / b(a|s), and return it with shape (steps,). None is on-policy: ρ = 1.

    Raises:
        ValueError: If a ratio is negative or not finite, or the length is wrong.
    """
    rho = (
        np.ones(len(data)) if ratios is None else read_column("ratios", ratios, len(data), 1)[:, 0]
    )
    if (rho < 0).any():
        raise ValueError("ratios are ratios of probabilities, and cannot be negative.")
    return rho
