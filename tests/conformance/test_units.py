"""What a deep agent learns does not depend on the units of observations or of rewards."""

import gymnasium as gym
import numpy as np
import pytest

from tests.conformance import tiny
from tests.conformance.runs import applies_to, uses_tiny_envs

SCALE = np.array([1e-4, 3e4, 7.0])
SHIFT = np.array([-2e-3, 1e6, 1000.0])


class OtherUnits(gym.Wrapper):
    """Scales and shifts each observation entry, loosens the bounds, and scales the reward."""

    def __init__(self, env, reward_factor):
        super().__init__(env)
        self.reward_factor = reward_factor
        self.observation_space = gym.spaces.Box(-1e7, 1e7, (3,), np.float64)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return observation * SCALE + SHIFT, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation * SCALE + SHIFT, reward * self.reward_factor, *rest


def learns_from_rewards(case):
    is_normalized = "normalize_observations" in case.agent.__dataclass_fields__
    has_model = "model" in case.agent.__dataclass_fields__  # Given in the original units.
    return (
        is_normalized
        and uses_tiny_envs(case)
        and not has_model
        and "best_action" not in case.exempt
    )


def train_in_other_units(case, env_class, reward_factor, **changes):
    def make_env():
        return OtherUnits(case.make_env(env_class, observations="box"), reward_factor)

    settings = dict(case.learn_settings) | changes
    if "temperature" in settings:  # An explicit temperature is in units of reward.
        settings["temperature"] *= reward_factor
    agent = case.build(make_env, **settings)
    agent.learn(case.learn_steps)
    return agent, [np.eye(3)[state] * SCALE + SHIFT for state in range(3)]


@applies_to(learns_from_rewards)
def test_best_action_in_other_units(case):
    env = case.make_env()
    for reward_factor in (1e-6, 1e6):
        agent, observations = train_in_other_units(case, tiny.Choice, reward_factor)
        assert env.push(agent.act(observations[0])) < -0.5
        assert env.push(agent.act(observations[2])) > 0.5


@applies_to(lambda case: learns_from_rewards(case) and "values" not in case.exempt)
def test_values_in_other_units(case):
    for reward_factor in (1e-6, 1e6):
        agent, observations = train_in_other_units(
            case, tiny.Boundaries, reward_factor, gamma=tiny.GAMMA
        )
        values = [case.get_state_value(agent, x) / reward_factor for x in observations]
        assert values == pytest.approx(tiny.Boundaries.values, abs=0.1)
