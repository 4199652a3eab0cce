"""A game of a few pixels, on which a convolutional network learns in seconds."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Catch(gym.Env):
    """A ball falls one row a step. Move the paddle (left, stay, right) to meet it: +1, else −1.

    Observations are (size, size, 1) bytes. Every ball can be caught.

    Args:
        size: The height and width in pixels, 5 or more.
        render_mode: "rgb_array" or None.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, size: int = 7, render_mode: str | None = None) -> None:
        if size < 5:
            raise ValueError(f"size must be 5 or more, not {size}.")
        self.size, self.render_mode = size, render_mode
        self.observation_space = spaces.Box(0, 255, (size, size, 1), np.uint8)
        self.action_space = spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(self.size, size=2)
        return self._screen(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.paddle = min(max(self.paddle + action - 1, 0), self.size - 1)
        self.row += 1
        landed = self.row == self.size - 1
        reward = (1.0 if self.paddle == self.column else -1.0) if landed else 0.0
        return self._screen(), reward, landed, False, {}

    def render(self) -> Any:
        return np.kron(self._screen(), np.ones((24, 24, 3), np.uint8))

    def _screen(self) -> np.ndarray:
        screen = np.zeros((self.size, self.size, 1), np.uint8)
        screen[self.row, self.column] = screen[-1, self.paddle] = 255
        return screen


gym.register("rlbook/Catch-v0", f"{__name__}:Catch")
