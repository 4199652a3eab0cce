"""A small continuous task whose goal and physics can be changed, for studying transfer."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DT, FORCE, EDGE, TOP_SPEED = 0.2, 2.0, 2.0, 4.0


class Puck(gym.Env):
    """Push a sliding puck to a goal and hold it there. The reward is minus its distance from it.

        v ← v + (2 · push / mass − friction · v) · 0.2        x ← x + v · 0.2

    The observation is (x, y, vx, vy), so neither goal nor physics is observed. The puck starts at
    rest within `spread` of the centre in each direction, and stops at the table's edge, ±2.

    Args:
        goal_x: The goal's x coordinate.
        goal_y: The goal's y coordinate.
        mass: The puck's mass, above 0.
        friction: The friction coefficient, from 0 to 5.
        spread: The maximum initial distance from the center, along each axis.
    """

    def __init__(
        self,
        goal_x: float = 0.5,
        goal_y: float = 0.5,
        mass: float = 1.0,
        friction: float = 1.0,
        spread: float = 1.0,
    ) -> None:
        if not (abs(goal_x) <= EDGE and abs(goal_y) <= EDGE and 0 <= spread <= EDGE):
            raise ValueError(f"The goal and the spread must lie on the table, within ±{EDGE}.")
        if not (0 < mass < math.inf and 0 <= friction <= 1 / DT):
            raise ValueError(f"mass must be above 0, and friction from 0 to {1 / DT:g}.")
        self.goal_x, self.goal_y, self.spread = goal_x, goal_y, spread
        self.mass, self.friction = mass, friction
        high = np.array([EDGE, EDGE, TOP_SPEED, TOP_SPEED], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-1.0, 1.0, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = [*self.np_random.uniform(-self.spread, self.spread, 2).tolist(), 0.0, 0.0]
        return np.array(self.state, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        x, y, vx, vy = self.state
        x, vx = self._slide(x, vx, float(action[0]))
        y, vy = self._slide(y, vy, float(action[1]))
        self.state = [x, y, vx, vy]
        distance = math.hypot(x - self.goal_x, y - self.goal_y)
        return np.array(self.state, np.float32), -distance, False, False, {}

    def _slide(self, position: float, velocity: float, push: float) -> tuple[float, float]:
        velocity += (FORCE * _clip(push, 1) / self.mass - self.friction * velocity) * DT
        velocity = _clip(velocity, TOP_SPEED)
        position += velocity * DT
        return (position, velocity) if abs(position) < EDGE else (_clip(position, EDGE), 0.0)


def _clip(value: float, limit: float) -> float:
    return limit if value > limit else -limit if value < -limit else value


gym.register("rlbook/Puck-v0", f"{__name__}:Puck", max_episode_steps=20)
