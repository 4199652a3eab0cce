"""Helpers that train agents, inject faults into their environments, and compare their states."""

import functools
import math

import gymnasium as gym
import numpy as np


def applies_to(condition):
    """Run a test only for the cases that meet the condition."""

    def mark(test):
        test.applies = condition
        return test

    return mark


def uses_tiny_envs(case):
    return case.env is None


def _iterate_leaves(value, path=""):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iterate_leaves(item, f"{path}/{key}")
    else:
        yield path, np.array(value)


def get_agent_state(agent):
    """Return a flat copy of the agent's state, without metrics and the generator of `act`."""
    leaves = _iterate_leaves(agent._state())
    return {p: leaf for p, leaf in leaves if not p.startswith(("/history/metrics", "/rng/1/"))}


def assert_same(actual, expected, tolerance=0.0):
    assert actual.keys() == expected.keys()
    for path, leaf in expected.items():
        if tolerance and leaf.dtype.kind == "f":
            np.testing.assert_allclose(actual[path], leaf, tolerance, tolerance, err_msg=path)
        else:
            np.testing.assert_array_equal(actual[path], leaf, err_msg=path)


def copy_weights(agent):
    return {name: np.array(array) for name, array in agent.weights().items()}


def train_agent(case, make_env=None, **changes):
    agent = case.build(make_env, **changes)
    agent.learn(2 * case.steps)
    return agent


@functools.cache
def get_reference_state(case):
    """Return the state after `train_agent`, with no interruption or fault."""
    return get_agent_state(train_agent(case))


def round_up_to_vector_steps(agent, step_count):
    """Return the step count that `learn(step_count)` reaches if every environment steps."""
    env_count = agent.n_envs if hasattr(agent, "collector") else 1
    return math.ceil(step_count / env_count) * env_count


def restart_episodes(agent):
    """Reproduce the state after `load`: between episodes, with unseeded environments."""
    agent._restart_episodes()
    for runner in agent.runners:
        runner.seeded = False
    if hasattr(agent, "collector"):
        agent.collector.restart(reseed=True)


class FaultInjector:
    """Makes environments whose steps go through `fault(result)` once it is set."""

    def __init__(self, make_env):
        self.make_env, self.fault = make_env, None

    def __call__(self):
        return _FaultyEnv(self.make_env(), self)


class _FaultyEnv(gym.Wrapper):
    def __init__(self, env, injector):
        super().__init__(env)
        self.injector = injector

    def step(self, action):
        result = self.env.step(action)
        return self.injector.fault(*result) if self.injector.fault else result


def map_arrays(function, observation, path=()):
    """Return the observation with each array replaced by `function(array, path)`."""
    if isinstance(observation, dict):
        return {key: map_arrays(function, part, (*path, key)) for key, part in observation.items()}
    return function(observation, path) if isinstance(observation, np.ndarray) else observation


class SharedObservationBuffer(gym.ObservationWrapper):
    """Writes every observation into the same memory."""

    def __init__(self, env):
        super().__init__(env)
        self.memory = {}

    def observation(self, observation):
        def reuse(array, path):
            memory = self.memory.setdefault(path, np.empty_like(array))
            memory[...] = array
            return memory

        return map_arrays(reuse, observation)
