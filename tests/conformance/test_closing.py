"""Every agent closes each environment that it creates, and can be evaluated afterwards."""

import gymnasium as gym

import rlbook


def test_close(case):
    open_envs = []

    class Tracked(gym.Wrapper):
        def __init__(self):
            super().__init__(case.make_env())
            open_envs.append(self)

        def close(self):
            open_envs.remove(self)

    settings = case.get_settings(case.make_env())
    with case.agent(Tracked, seed=case.seed, **settings) as agent:
        training_env_count = len(open_envs)
        rlbook.evaluate(agent, episodes=1)
        assert len(open_envs) == training_env_count > 0
    rlbook.evaluate(agent, episodes=1)
    assert not open_envs
