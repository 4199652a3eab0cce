"""Tile-coded SARSA(λ) on Gymnasium's MountainCar, beside MushroomRL's."""

import time
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from result_row import ResultRow

import rlbook
from rlbook import approx

TASK = "MountainCar-v0"
TILINGS, TILES, ALPHA, LAM, GAMMA, EPSILON = 8, 8, 0.2, 0.9, 0.99, 0.02


def time_rlbook(steps: int, seed: int, tiles: int = TILES) -> float:
    """Return microseconds per step. Both libraries use accumulating traces and equal settings."""
    features = approx.TileCoding(tilings=TILINGS, tiles=tiles)
    settings = {"alpha": ALPHA, "lam": LAM, "gamma": GAMMA, "epsilon": EPSILON}
    agent = approx.LinearSarsaLambda(
        TASK, features=features, trace="accumulating", seed=seed, **settings
    )
    return time_learning(agent, steps)


def time_learning(agent: rlbook.Agent, steps: int) -> float:
    agent.learn(200, progress=False)
    start = time.perf_counter()
    agent.learn(steps, progress=False)
    return (time.perf_counter() - start) / steps * 1e6


def time_environment(steps: int, seed: int) -> float:
    env = gym.make(TASK)
    env.reset(seed=seed)
    actions = np.random.default_rng(seed).integers(3, size=steps).tolist()
    start = time.perf_counter()
    for action in actions:
        if env.step(action)[3]:
            env.reset()
    return (time.perf_counter() - start) / steps * 1e6


def time_mushroom(steps: int, seed: int, tiles: int = TILES) -> float:
    from mushroom_rl.algorithms.value import SARSALambdaContinuous
    from mushroom_rl.approximators.parametric import LinearApproximator
    from mushroom_rl.core import Core, Environment, MDPInfo
    from mushroom_rl.features import Features
    from mushroom_rl.features.tiles import Tiles
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils import spaces
    from mushroom_rl.utils.parameters import Parameter

    env = gym.make(TASK)
    env.reset(seed=seed)
    low, high = env.observation_space.low, env.observation_space.high

    class Adapter(Environment):  # MushroomRL's own wrapper needs the old `gym`.
        def reset(self, state=None):
            return env.reset()[0]

        def step(self, action):
            return *env.step(int(action[0]))[:3], {}

    peer_env = Adapter(MDPInfo(spaces.Box(low, high), spaces.Discrete(3), GAMMA, 200))
    features = Features(tilings=Tiles.generate(TILINGS, [tiles, tiles], low, high))
    shapes = {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3}
    policy, alpha = EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA / TILINGS)
    agent = SARSALambdaContinuous(
        peer_env.info, policy, LinearApproximator, alpha, LAM, features, shapes
    )
    start = time.perf_counter()
    Core(agent, peer_env).learn(n_steps=steps, n_steps_per_fit=1, quiet=True)
    return (time.perf_counter() - start) / steps * 1e6


def compute_medians(*timers: Callable[[int], float]) -> list[float]:
    """Return each timer's median over seeds, interleaved so that load affects all equally."""
    return np.median([[timer(seed) for timer in timers] for seed in range(5)], axis=0).tolist()


def time_default_agent(agent_class: type[rlbook.Agent], steps: int, seed: int) -> float:
    return time_learning(agent_class(TASK, seed=seed), steps)


def measure_rows() -> list[ResultRow]:
    rows = []
    for tiles, peer_steps in ((8, 3000), (64, 1000)):
        cost, peer_cost = compute_medians(
            partial(time_rlbook, 20_000, tiles=tiles),
            partial(time_mushroom, peer_steps, tiles=tiles),
        )
        workload = f"SARSA(λ) on MountainCar, 8 tilings of {tiles}×{tiles}"
        rows.append(ResultRow(workload, "µs a step", cost, "MushroomRL", peer_cost, target=10))
    (large_cost,) = compute_medians(partial(time_rlbook, 20_000, tiles=512))
    rows.append(ResultRow("The same, 512×512 (6 million weights)", "µs a step", large_cost))
    for agent_class in approx.LinearSarsaLambda, approx.LinearSarsa, approx.GradientQ:
        # Many short pairs, since the machine's speed can change between the two halves of one.
        fractions = [
            time_environment(4000, s) / time_default_agent(agent_class, 4000, s) for s in range(41)
        ]
        workload = f"{agent_class.__name__} on MountainCar, time outside env.step"
        rows.append(ResultRow(workload, "%", 100 * (1 - np.median(fractions)), target=50))
    return rows
