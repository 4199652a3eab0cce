"""Tasks with four moves and a terminal goal."""

import gymnasium as gym
import numpy as np

from rlbook.envs.grid import MOVES


class Navigation(gym.Env):
    """A point in the unit square. Each of at most 50 steps to the goal yields −1."""

    GOAL = 0.8

    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 1, (2,))
        self.action_space = gym.spaces.Discrete(4)

    @classmethod
    def expert(cls, observation):
        return int((MOVES @ (cls.GOAL - observation)).argmax())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = self.np_random.uniform(0, 0.6, 2), 0
        return np.float32(self.position), {}

    def step(self, action):
        self.position = (self.position + 0.1 * MOVES[action]).clip(0, 1)
        self.step_count += 1
        terminated = bool(np.abs(self.position - self.GOAL).max() < 0.1)
        return np.float32(self.position), -1.0, terminated, self.step_count == 50, {}


class PixelTarget(gym.Env):
    """A red agent and a green target at random cells of a 5 × 5 image. The target yields 1."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 255, (5, 5, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(25, 2, replace=False)
        (self.agent, self.target), self.step_count = np.column_stack(np.divmod(cells, 5)), 0
        return self.draw_frame(), {}

    def step(self, action):
        self.agent = (self.agent + MOVES[action]).clip(0, 4)
        self.step_count += 1
        terminated = bool((self.agent == self.target).all())
        return self.draw_frame(), float(terminated), terminated, self.step_count == 12, {}

    def draw_frame(self):
        frame = np.zeros((5, 5, 3), np.uint8)
        frame[*self.agent, 0] = frame[*self.target, 1] = 255
        return frame
