"""An environment that returns precomputed observations, so a step costs almost nothing."""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

EPISODE_LENGTH, POOL_SIZE = 100, 5003


@cache
def make_observations(states: int, width: int) -> list[Any]:
    rng = np.random.default_rng(0)
    if states:
        return rng.integers(states, size=POOL_SIZE).tolist()
    return list(rng.uniform(-1, 1, (POOL_SIZE, width)).astype(np.float32))


class SyntheticEnv(gym.Env):
    """Random observations: Discrete(`states`), or a vector of length `width` if `states` is 0."""

    def __init__(
        self, states: int = 0, width: int = 10, continuous: bool = False, actions: int = 4
    ) -> None:
        self.observation_space = Discrete(states) if states else Box(-1, 1, (width,))
        self.action_space = Box(-1, 1, (4,)) if continuous else Discrete(actions)
        self.pool, self.step_count = make_observations(states, width), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self.pool[self.step_count % POOL_SIZE], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.step_count += 1
        reward, terminated = float(self.step_count % 3 == 0), self.step_count % EPISODE_LENGTH == 0
        return self.pool[self.step_count % POOL_SIZE], reward, terminated, False, {}
