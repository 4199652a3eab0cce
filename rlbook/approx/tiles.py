"""Tile coding: several grids over the same space, each shifted by a fraction of a tile (F5-3)."""

import math
from typing import ClassVar

import numpy as np

from rlbook.approx.features import ACTIVE, Active, Features, broadcast_to_dimensions
from rlbook.core.settings import Count, Fixed
from rlbook.jit import cached_njit

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: 2⁶⁴ over the golden ratio.


@cached_njit(inline="always")
def compute_tile_index(
    point: np.ndarray, grid: np.ndarray, tiling: int, tilings: int, j: int
) -> int:
    """Return the index along dimension j of the tile that contains the point. grid: (d, 3).

    Each tiling is shifted by 1, 3, 5, … times 1/tilings of a tile along successive dimensions.
    Equal shifts would generalize along the diagonal.
    """
    low, span, tiles = grid[j, 0], grid[j, 1], grid[j, 2]
    s = min(max((point[j] - low) / span, 0.0), 1.0 - 1e-12)
    shift = tiling * (2 * j + 1) % tilings / tilings
    return int(s * tiles + shift)


@cached_njit(error_model="numpy")
def tile_code(point: np.ndarray, grid: np.ndarray, tilings: int) -> Active:
    """One active feature in each tiling. A shifted grid needs one spare tile in each dimension."""
    x = np.empty(tilings, ACTIVE)
    for tiling in range(tilings):
        index = tiling
        for j in range(len(point)):
            tile = compute_tile_index(point, grid, tiling, tilings, j)
            index = index * (int(grid[j, 2]) + 1) + tile
        x[tiling]["index"], x[tiling]["value"] = index, 1.0
    return x


@cached_njit
def hashed_tile_code(
    point: np.ndarray, grid: np.ndarray, tilings: int, slots: np.ndarray, claim: bool
) -> Active:
    """Like `tile_code`, but a tile is assigned a feature at its first visit, with no collisions.

    Args:
        point: Shape (d,).
        grid: Low end, span and tile count of each dimension, shape (d, 3).
        tilings: The number of tilings.
        slots: The key of the tile that owns each feature, or 0 if it is free, shape (table_size,).
        claim: Whether a new tile takes a slot. Otherwise its feature has the value 0.

    Raises:
        ValueError: If the table is full.
    """
    x = np.empty(tilings, ACTIVE)
    for tiling in range(tilings):
        # Unlike the operators, the ufuncs wrap around without a warning when JIT is disabled.
        key = np.multiply(np.uint64(tiling + 1), _HASH_MULTIPLIER)
        for j in range(len(point)):
            key = np.add(key, np.uint64(compute_tile_index(point, grid, tiling, tilings, j)))
            key = np.multiply(key, _HASH_MULTIPLIER)
            key ^= key >> np.uint64(32)
        slot = int(key >> np.uint64(1)) % len(slots)
        for _ in range(len(slots)):
            if slots[slot] == key or slots[slot] == 0:
                break
            slot = (slot + 1) % len(slots)
        if claim and slots[slot] != key:
            if slots[slot] != 0:
                raise ValueError("The hashed table of tiles is full. Use a larger table_size=.")
            slots[slot] = key
        x[tiling]["index"], x[tiling]["value"] = slot, 1.0 if slots[slot] == key else 0.0
    return x


class TileCoding(Features):
    """Binary features, one for each tile of each tiling. One tiling is state aggregation.

    Args:
        tilings: The number of shifted grids.
        tiles: The number of tiles that span the range, for all dimensions or for each.
        table_size: The capacity of a hash table that stores only the visited tiles. A full table
            raises `ValueError`.
    """

    tilings: Fixed[Count] = 8
    tiles: Fixed[Count | tuple[Count, ...]] = 8
    table_size: Fixed[Count | None] = None

    binary: ClassVar[bool] = True
    clips_points: ClassVar[bool] = True

    def _build(self, dimensions: int) -> None:
        tiles = broadcast_to_dimensions("tiles", self.tiles, dimensions)
        tile_count = self.tilings * math.prod(int(count) + 1 for count in tiles)
        hint = "Use fewer tiles=, or keep only the visited ones with table_size=1_000_000."
        self._set_size(self.table_size or tile_count, hint)
        self.overlap, self.resolution = float(self.tilings), 1 / (tiles * min(self.tilings, 2))
        self.slots = np.zeros(self.table_size or 0, np.uint64)
        self._grid = np.column_stack([self._low, self._span, tiles])

    def active(self, point: np.ndarray) -> Active:
        if self.table_size:
            return hashed_tile_code(point, self._grid, self.tilings, self.slots, True)
        return tile_code(point, self._grid, self.tilings)

    def peek(self, point: np.ndarray) -> Active:
        if self.table_size:
            return hashed_tile_code(point, self._grid, self.tilings, self.slots, False)
        return tile_code(point, self._grid, self.tilings)
