"""A task in which the best action is hard to read from the observation, and easy to simulate."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Conveyor(gym.Env):
    """Rows of items move towards a picker, which moves left (0), stays (1) or moves right (2).

    Each step yields the value of the item that arrives in the picker's new column: −1, 0 or 1,
    sampled uniformly. The observation is the picker's one-hot column, then the visible rows,
    nearest first.

    Args:
        columns: Width of the conveyor.
        rows: Number of visible rows.
    """

    def __init__(self, columns: int = 7, rows: int = 2) -> None:
        if columns < 2 or rows < 1:
            raise ValueError(f"Conveyor needs columns ≥ 2 and rows ≥ 1, not {columns} and {rows}.")
        self.columns, self.rows = columns, rows
        self.observation_space = spaces.Box(-1.0, 1.0, ((1 + rows) * columns,))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.column = int(self.np_random.integers(self.columns))
        self.items = self._sample_items(self.rows)
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.column = min(max(self.column + int(action) - 1, 0), self.columns - 1)
        reward = float(self.items[self.column])
        self.items = np.concatenate([self.items[self.columns :], self._sample_items(1)])
        return self._get_observation(), reward, False, False, {}

    def _sample_items(self, row_count: int) -> np.ndarray:
        return self.np_random.integers(-1, 2, row_count * self.columns)

    def _get_observation(self) -> np.ndarray:
        picker = np.arange(self.columns) == self.column
        return np.concatenate([picker, self.items], dtype=np.float32)


gym.register("rlbook/Conveyor-v0", f"{__name__}:Conveyor", max_episode_steps=20)
