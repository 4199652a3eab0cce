"""Tabular Q-learning beside MushroomRL's, with the same settings on the same environment."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
from linear import compute_medians, time_learning
from result_row import ResultRow

from rlbook import mc_td

ALPHA, GAMMA, EPSILON = 0.25, 0.99, 0.1


def make_wrapped_taxi() -> gym.Env:
    """Return Taxi in a wrapper, for which rlbook must call `env.step` as MushroomRL does."""
    return gym.Wrapper(gym.make("Taxi-v4"))


def time_rlbook(make_env, steps: int, seed: int) -> float:
    agent = mc_td.QLearning(make_env, alpha=ALPHA, gamma=GAMMA, epsilon=EPSILON, seed=seed)
    return time_learning(agent, steps)


def time_mushroom(make_env, seed: int, steps: int = 10_000) -> float:
    from mushroom_rl.algorithms.value import QLearning
    from mushroom_rl.core import Core, Environment, MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter
    from mushroom_rl.utils.spaces import Discrete

    env = make_env()
    env.reset(seed=seed)

    class Adapter(Environment):  # MushroomRL's own wrapper needs the old `gym`.
        def reset(self, state=None):
            return np.array([env.reset()[0]])

        def step(self, action):
            state, reward, terminated, *_ = env.step(int(action[0]))
            return np.array([state]), reward, terminated, {}

    sizes = Discrete(env.observation_space.n), Discrete(env.action_space.n)
    peer_env = Adapter(MDPInfo(*sizes, GAMMA, env.spec.max_episode_steps))
    agent = QLearning(peer_env.info, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA))
    start = time.perf_counter()
    Core(agent, peer_env).learn(n_steps=steps, n_steps_per_fit=1, quiet=True)
    return (time.perf_counter() - start) / steps * 1e6


def measure_rows() -> list[ResultRow]:
    rows = []
    for name, make_env, steps, target in (
        ("Taxi", partial(gym.make, "Taxi-v4"), 2_000_000, 300),
        ("FrozenLake 8×8", partial(gym.make, "FrozenLake8x8-v1"), 2_000_000, 300),
        ("Taxi behind a wrapper", make_wrapped_taxi, 30_000, 2.5),
    ):
        cost, peer_cost = compute_medians(
            partial(time_rlbook, make_env, steps), partial(time_mushroom, make_env)
        )
        rows.append(
            ResultRow(f"Q-learning, {name}", "µs a step", cost, "MushroomRL", peer_cost, target)
        )
    return rows
