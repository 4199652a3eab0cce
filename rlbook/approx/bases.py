"""Polynomial, Fourier, radial basis and coarse features of a point scaled to [0, 1]ᵈ."""

import itertools
import math
from typing import ClassVar

import numpy as np

from rlbook.approx.features import ACTIVE, Active, Features
from rlbook.core.memory import require_memory
from rlbook.core.settings import Count, Fixed, Positive
from rlbook.jit import cached_njit


@cached_njit
def to_unit_cube(point: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
    """s = (point − low) / span, clipped to [0, 1]."""
    s = np.empty(len(point))
    for j in range(len(s)):
        s[j] = min(max((point[j] - low[j]) / span[j], 0.0), 1.0)
    return s


@cached_njit
def polynomial(s: np.ndarray, powers: np.ndarray) -> Active:
    """xᵢ = Πⱼ (2sⱼ − 1)^cᵢⱼ. Powers are less correlated on [−1, 1]. powers: (size, d)."""
    x = np.empty(len(powers), ACTIVE)
    for i in range(len(x)):
        product = 1.0
        for j in range(len(s)):
            product *= (2 * s[j] - 1) ** powers[i, j]
        x[i]["index"], x[i]["value"] = i, product
    return x


@cached_njit
def fourier(s: np.ndarray, frequencies: np.ndarray) -> Active:
    """xᵢ = cos(π cᵢ·s). frequencies: (size, d)."""
    x = np.empty(len(frequencies), ACTIVE)
    for i in range(len(x)):
        phase = 0.0
        for j in range(len(s)):
            phase += frequencies[i, j] * s[j]
        x[i]["index"], x[i]["value"] = i, math.cos(math.pi * phase)
    return x


@cached_njit
def compute_squared_distance(s: np.ndarray, centre: np.ndarray) -> float:
    """‖s − c‖²."""
    total = 0.0
    for j in range(len(s)):
        total += (s[j] - centre[j]) ** 2
    return total


@cached_njit
def radial_basis(s: np.ndarray, centres: np.ndarray, sigma: float) -> Active:
    """xᵢ = exp(−‖s − cᵢ‖² / 2σ²). centres: (size, d)."""
    x = np.empty(len(centres), ACTIVE)
    for i in range(len(x)):
        x[i]["index"] = i
        x[i]["value"] = math.exp(-compute_squared_distance(s, centres[i]) / (2 * sigma**2))
    return x


@cached_njit
def coarse(s: np.ndarray, centres: np.ndarray, radius: float) -> Active:
    """xᵢ = 1 where ‖s − cᵢ‖ ≤ radius, else 0 (F5-2). centres: (size, d)."""
    x, count = np.empty(len(centres), ACTIVE), 0
    for i in range(len(centres)):
        if compute_squared_distance(s, centres[i]) <= radius**2:
            x[count]["index"], x[count]["value"] = i, 1.0
            count += 1
    return x[:count].copy()


class Series(Features):
    """One feature for each vector c of integers from 0 to `order`.

    Args:
        order: The largest power or frequency in one dimension.
        coupling: The maximum number of dimensions in one feature. With None, there are (order + 1)ᵈ
            features; with 1, only 1 + d · order.
    """

    order: Fixed[Count] = 3
    coupling: Fixed[Count | None] = None

    clips_points: ClassVar[bool] = True

    def _build(self, dimensions: int) -> None:
        involved, size = range(min(self.coupling or dimensions, dimensions) + 1), 0
        hint = "Lower order=, or pass coupling=2."
        for count in involved:
            self._set_size(size := size + math.comb(dimensions, count) * self.order**count, hint)
        require_memory(16 * size * dimensions, f"{size:,} features", hint)
        blocks = []
        for count in involved:
            nonzero = _build_grid(np.arange(1, self.order + 1), count)
            for selected_dimensions in itertools.combinations(range(dimensions), count):
                blocks.append(np.zeros((len(nonzero), dimensions), np.int64))
                blocks[-1][:, list(selected_dimensions)] = nonzero
        self.terms, self.overlap = np.concatenate(blocks), float(size)
        self.resolution = 0.25 / self.order


class Polynomial(Series):
    """Products of powers of the coordinates. Every update changes the value everywhere."""

    def active(self, point: np.ndarray) -> Active:
        return polynomial(to_unit_cube(point, self._low, self._span), self.terms)


class Fourier(Series):
    """Cosines of increasing frequency. A higher `order` generalizes more narrowly."""

    def active(self, point: np.ndarray) -> Active:
        return fourier(to_unit_cube(point, self._low, self._span), self.terms)


class Fields(Features):
    """One feature for each point of a regular grid.

    Args:
        centres: The number of grid points along each dimension.
    """

    centres: Fixed[Count] = 8

    clips_points: ClassVar[bool] = True

    def _build(self, dimensions: int) -> None:
        hint = "Lower centres=, or use Fourier(coupling=2) or TileCoding(table_size=...)."
        self._set_size(self.centres**dimensions, hint)
        require_memory(24 * self.size * dimensions, f"{self.size:,} features", hint)
        self._spacing = 1 / max(self.centres - 1, 1)
        line = np.linspace(0, 1, self.centres) if self.centres > 1 else np.array([0.5])
        self.resolution = self._spacing / 2
        self.grid = _build_grid(line, dimensions)
        middle = self._low + self._span * line[self.centres // 2]
        self.overlap = float(np.sum(self.active(middle)["value"] ** 2))


class RadialBasis(Fields):
    """Gaussian radial basis functions on a regular grid.

    Args:
        width: Their standard deviation σ, in grid spacings.
    """

    width: Fixed[Positive] = 0.8

    def active(self, point: np.ndarray) -> Active:
        s = to_unit_cube(point, self._low, self._span)
        return radial_basis(s, self.grid, self.width * self._spacing)


class CoarseCoding(Fields):
    """Binary features for overlapping balls on a regular grid.

    Args:
        radius: In grid spacings. By default, 1.2 √d.

    Raises:
        ValueError: If `radius` is too small to cover the space.
    """

    radius: Fixed[Positive | None] = None

    binary: ClassVar[bool] = True

    def _build(self, dimensions: int) -> None:
        self._radius = self.radius or 1.2 * math.sqrt(dimensions)
        if self._radius < (min_radius := math.sqrt(dimensions) / 2):
            raise ValueError(f"A radius under {min_radius:.3g} leaves some points with no feature.")
        super()._build(dimensions)

    def active(self, point: np.ndarray) -> Active:
        s = to_unit_cube(point, self._low, self._span)
        return coarse(s, self.grid, self._radius * self._spacing)


def _build_grid(line: np.ndarray, dimensions: int) -> np.ndarray:
    """Return every vector whose entries come from `line`, shape (len(line)ᵈ, d)."""
    strides = len(line) ** np.arange(dimensions)[::-1]
    return line[np.arange(len(line) ** dimensions)[:, None] // strides % len(line)]
