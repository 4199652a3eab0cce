"""What the agents of chapter 8 learn with their default hyperparameters."""

import gymnasium as gym
import numpy as np
import pytest

from rlbook import ac
from tests.solving import SEED, assert_solves


@pytest.mark.parametrize("agent_class", [ac.DDPG, ac.TD3, ac.SAC, ac.CrossQ])
def test_defaults_solve_pendulum(agent_class):
    assert_solves(agent_class, "Pendulum-v1", -200, steps=7000)


class StopOrContinue(gym.Env):
    """A negative action stops for a reward of 1. A second step yields 2 − 10 (a − 0.3)²."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.has_continued = False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        observation = np.ones(1, np.float32)
        if self.has_continued:
            return observation, 2 - 10 * (float(action[0]) - 0.3) ** 2, True, False, {}
        self.has_continued = bool(action[0] >= 0)
        return observation, float(not self.has_continued), not self.has_continued, False, {}


@pytest.mark.parametrize("agent_class", [ac.DDPG, ac.TD3, ac.SAC])
def test_default_values_exclude_the_random_actions_of_the_warmup(agent_class):
    (agent := agent_class(StopOrContinue, seed=SEED)).learn(2000)
    assert agent.act(np.zeros(1))[0] >= 0
    # TD3 evaluates the policy with target noise of standard deviation 0.2, which costs 10 * 0.2**2.
    expected = 0.99 * (1.6 if agent_class.__name__ == "TD3" else 2)
    assert agent.value(np.zeros(1)) == pytest.approx(expected, abs=0.2)
