"""What each agent's calls cost, and how that grows with inputs that nothing was tuned on.

    python benchmarks/scaling.py            # about eight minutes
    python benchmarks/scaling.py DQN PPO

The environment costs almost nothing, so nearly all the time is the agent's.
"""

import math
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from synthetic_env import EPISODE_LENGTH, SyntheticEnv, make_observations

import rlbook
from rlbook import planning
from rlbook.experiments.registry import find_agent, iterate_agents


class Group(NamedTuple):
    """Agents, and their environment and settings at each size of one input.

    first_steps: enough to be past the first update.
    """

    agents: str
    variable: str
    sizes: tuple[int, int, int]
    setup: Callable[[int], tuple[Callable[[], gym.Env], dict[str, Any]]]
    first_steps: int = 2048


def configure_states(size: int, **settings: Any) -> tuple[Any, dict[str, Any]]:
    return partial(SyntheticEnv, states=size), settings


def configure_arms(size: int) -> tuple[Any, dict[str, Any]]:
    return partial(SyntheticEnv, actions=size), {}


def configure_bits(size: int) -> tuple[Any, dict[str, Any]]:
    return partial(gym.make, "rlbook/BitFlip-v0", n_bits=size), {}


def configure_demonstrations(size: int) -> tuple[Any, dict[str, Any]]:
    return configure_width(size, demonstrations=[make_observations(0, size)[:EPISODE_LENGTH]] * 10)


def predict_unchanged_state(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
    """A model for I2A."""
    return states, actions[:, 0], np.zeros(len(states), np.float32)


def configure_width(
    size: int, continuous: bool = False, **settings: Any
) -> tuple[Any, dict[str, Any]]:
    return partial(SyntheticEnv, width=size, continuous=continuous), settings


def configure_full_replay(size: int, **settings: Any) -> tuple[Any, dict[str, Any]]:
    return SyntheticEnv, {"buffer_size": size, "warmup": size, **settings}


WIDTHS, BUFFERS = (10, 100, 1000), (5000, 50_000, 500_000)
DISCRETE = "DQN C51 QRDQN Rainbow PQN Reinforce A2C TRPO PPO RecurrentPPO"
CONTINUOUS = "DDPG TD3 SAC CrossQ"
TENSORFLOW = {"backend": "tensorflow"}
GROUPS = [
    Group(
        "MonteCarloControl OffPolicyMonteCarlo Sarsa ExpectedSarsa QLearning DoubleQLearning "
        "NStepSarsa SarsaLambda ReplayQLearning DynaQ DynaQPlus PrioritizedSweeping",
        "states",
        (10_000, 100_000, 1_000_000),
        configure_states,
    ),
    Group(
        "LinearSarsa LinearSarsaLambda GradientQ",
        "states",
        (1000, 10_000, 100_000),
        configure_states,
    ),
    Group("LSPI", "states", (5, 50, 500), configure_states),
    Group("FittedQIteration", "width", (2, 20, 200), configure_width),
    Group("LinearReinforce CEM EvolutionStrategies", "width", WIDTHS, configure_width),
    Group("CMAES", "width", (2, 20, 200), configure_width),
    Group(DISCRETE, "width", WIDTHS, configure_width),
    Group(CONTINUOUS, "width", WIDTHS, partial(configure_width, continuous=True)),
    Group("HER", "bits", (5, 50, 500), configure_bits),
    Group("A3C", "width", WIDTHS, configure_width, first_steps=100_000),
    Group("RandomArm EpsilonGreedy UCB GaussianThompson Thompson", "arms", WIDTHS, configure_arms),
    Group("LinUCB", "width", (2, 20, 200), configure_width),
    Group("MPC", "width", (2, 20, 200), partial(configure_width, continuous=True), first_steps=200),
    Group("BehaviorCloning DAgger", "width", WIDTHS, partial(configure_width, expert=lambda _: 0)),
    Group("Distillation", "width", WIDTHS, partial(configure_width, expert=lambda _: np.arange(4))),
    Group("GuidedCostLearning", "width", WIDTHS, configure_demonstrations),
    Group("MVE", "width", (2, 20, 200), partial(configure_width, continuous=True)),
    Group("I2A", "width", WIDTHS, partial(configure_width, model=predict_unchanged_state)),
    Group("SuccessorFeatures", "states", (5, 50, 500), configure_states),
    Group(DISCRETE, "width, TensorFlow", WIDTHS, partial(configure_width, **TENSORFLOW)),
    Group(
        CONTINUOUS,
        "width, TensorFlow",
        WIDTHS,
        partial(configure_width, continuous=True, **TENSORFLOW),
    ),
    Group("DQN Rainbow", "replay", BUFFERS, configure_full_replay),
    Group("DQN", "replay by rank", BUFFERS, partial(configure_full_replay, prioritized="rank")),
]


def time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def make_trained_agent(name: str, group: Group, size: int) -> Any:
    env, settings = group.setup(size)
    agent = find_agent(name)(env, seed=0, **settings)
    agent.learn(settings.get("warmup", 0) + group.first_steps, progress=False)
    return agent


def time_step(agent: Any, steps: int) -> float:
    """Return seconds per step, over `learn(steps)` calls that total 0.3 s or more."""
    seconds, before = 0.0, agent.steps
    while seconds < 0.3:
        seconds += time_call(partial(agent.learn, steps, progress=False))[0]
    return seconds / (agent.steps - before)


def time_act_and_evaluate(agent: Any, env: Any) -> list[float]:
    """Return microseconds for one action, and for one step of `evaluate`."""
    observation, _ = env().reset()
    act, _ = time_call(lambda: [agent.act(observation) for _ in range(500)])
    evaluate, result = time_call(partial(rlbook.evaluate, agent, env(), episodes=5))
    return [1e6 * act / 500, 1e6 * evaluate / result.lengths.sum()]


def time_save_and_load(agent: Any, env: Any, settings: dict[str, Any]) -> list[float]:
    """Return milliseconds for `save`, and for `load`."""
    with tempfile.TemporaryDirectory() as directory:
        save, _ = time_call(partial(agent.save, path := Path(directory) / "agent"))
        load, _ = time_call(partial(rlbook.load, path, env, **settings))
    return [1e3 * save, 1e3 * load]


def format_row(
    name: str, variable: str, sizes: Any, steps: Any, start: float, calls: list[float]
) -> str:
    cells = [name, f"{variable}: {sizes[0]:,} to {sizes[-1]:,}"]
    cells += [", ".join(f"{1e6 * seconds:,.0f}" for seconds in steps), f"{start:.2f}"]
    return "| " + " | ".join(cells + [f"{cost:,.0f}" for cost in calls]) + " |"


def measure_agent_row(name: str, group: Group) -> str:
    starts, agents = zip(
        *(time_call(partial(make_trained_agent, name, group, n)) for n in group.sizes), strict=True
    )
    steps = [time_step(agent, group.first_steps // 2) for agent in agents]
    env, settings = group.setup(group.sizes[1])
    calls = time_act_and_evaluate(agents[1], env) + time_save_and_load(agents[1], env, settings)
    return format_row(name, group.variable, group.sizes, steps, starts[1], calls)


def measure_alphazero_row() -> str:
    """Measure AlphaZero, which takes a game and not an environment, without `evaluate`."""
    game, sizes = planning.ConnectFour(), (3, 30, 300)
    agents = [planning.AlphaZero(game, simulations=size, seed=0) for size in sizes]
    starts = [time_call(partial(agent.learn, 2048, progress=False))[0] for agent in agents]
    steps, middle = [time_step(agent, 1024) for agent in agents], agents[1]
    act, _ = time_call(lambda: [middle.act() for _ in range(100)])
    calls = [1e6 * act / 100, math.nan, *time_save_and_load(middle, None, {})]
    return format_row("AlphaZero", "simulations", sizes, steps, starts[1], calls).replace(
        " nan ", " "
    )


if __name__ == "__main__":
    listed = {name for group in GROUPS for name in group.agents.split()}
    assert listed == {agent.__name__ for _, agent in iterate_agents()}, "Each agent needs a group."
    warnings.filterwarnings("ignore", ".*too few for a first update")
    headers = "Agent", "Variable", "Step, µs", "Start, s", "`act`, µs", "`evaluate`, µs"
    print("|", " | ".join((*headers, "`save`, ms", "`load`, ms")), "|\n" + "|---" * 8 + "|")
    for group in GROUPS:
        for name in group.agents.split():
            if name in (sys.argv[1:] or [name]):
                print(measure_agent_row(name, group), flush=True)
    if "AlphaZero" in (sys.argv[1:] or ["AlphaZero"]):
        print(measure_alphazero_row())
