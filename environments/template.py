"""A template for your own environment. Copy it, then work through the five numbered comments.

As it stands, a marble is nudged along a line until it rests near zero. Try it with

    import rlbook, template
    rlbook.diagnose("Template-v0")

or, from this directory, `rlbook train ppo template:Template-v0 --steps 20000 --out runs/template`.
"""

from typing import Any

import gymnasium as gym
import numpy as np


class Template(gym.Env):
    """Describe the observations, actions, rewards and termination condition here."""

    def __init__(self, wobble: float = 0.02) -> None:
        self.wobble = wobble  # Keep settings plain (numbers, text), and a checkpoint records them.

        # 1. Observations: all that the policy needs, with each entry of a magnitude
        #    near 1. Use Discrete for a few states, and Dict or Tuple to combine spaces.
        self.observation_space = gym.spaces.Box(-1.0, 1.0, shape=(1,))

        # 2. Actions: Discrete for a choice, or a Box with finite bounds for amounts. A Box
        #    may be in your own units, since agents rescale it.
        self.action_space = gym.spaces.Discrete(3, start=-1)  # Left, stay, right.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)  # Seeds self.np_random. Sample only from it.

        # 3. Start an episode. Set everything that `step` changes.
        self.position = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1.0)
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # 4. Apply the action. Reward what you want, not the way you expect it to be done.
        moved = self.position + 0.1 * action + self.np_random.normal(0, self.wobble)
        self.position = min(max(moved, -1.0), 1.0)
        reward = -abs(self.position)

        # `terminated` means that no reward could ever follow: success or failure. A timeout
        # is not termination, so leave that to the time limit below.
        terminated = bool(abs(self.position) < 0.1)

        # If some actions are illegal at times, return {"action_mask": flags} here and in `reset`.
        return self._observation(), reward, terminated, False, {}

    def _observation(self) -> np.ndarray:
        return np.array([self.position], dtype=np.float32)


# 5. Give it a name and a time limit. Importing this file is then all it takes to use the name.
gym.register("Template-v0", Template, max_episode_steps=50)
