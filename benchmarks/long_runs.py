"""Runs that take too long for a notebook. Each writes its curve to docs/runs/<name>.csv.

    python benchmarks/long_runs.py lander_sac pong

A row holds the seed, the steps so far, the processor seconds spent learning on one thread, and a
score. That is the mean of 20 greedy episodes, or in Atari of the last 10 training episodes.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import rlbook
from rlbook import ac, dqn, envs, pg, viz

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "runs"
FIRST_SEED, EVALUATION_COUNT = 300, 20
LANDER = "LunarLanderContinuous-v3"


def evaluate_greedy_return(agent: Any) -> float:
    return rlbook.evaluate(agent, episodes=20, seed=10_000).mean


def evaluate_success_rate(agent: Any) -> float:
    """Return the success rate. In BitFlip, only the step that reaches the goal has reward 0."""
    evaluation = rlbook.evaluate(agent, episodes=100, seed=10_000)
    return float((evaluation.returns > -evaluation.lengths).mean())


def get_recent_return(agent: Any) -> float:
    return agent.history.recent_return(10)


class Run(NamedTuple):
    make_agent: Callable[..., Any]
    env: Any
    steps: int
    seeds: int = 3
    score: Callable[[Any], float] = evaluate_greedy_return
    records_video: bool = False


def bind_preset(agent: Any, name: str, **changes: Any) -> Callable[..., Any]:
    return partial(agent.from_preset, name, **changes)


def make_atari_run(game: str, name: str, steps: int, seeds: int = 1, **changes: Any) -> Run:
    env = partial(envs.atari, game, sticky_actions=0.0)
    make_agent = bind_preset(dqn.DQN, name, **changes)
    return Run(make_agent, env, steps, seeds, get_recent_return, records_video=name == "atari_cpu")


FIFTY_BITS = partial(gym.make, "rlbook/BitFlip-v0", n_bits=50)
RUNS = {
    "bits_her": Run(dqn.HER, FIFTY_BITS, 600_000, 2, evaluate_success_rate),
    "bits_dqn": Run(partial(dqn.HER, k=0), FIFTY_BITS, 600_000, 1, evaluate_success_rate),
    "lander_sac": Run(bind_preset(ac.SAC, "large"), LANDER, 200_000, records_video=True),
    "lander_td3": Run(bind_preset(ac.TD3, "large"), LANDER, 300_000),
    "lander_ddpg": Run(bind_preset(ac.DDPG, "large"), LANDER, 300_000),
    "lander_trpo": Run(bind_preset(pg.TRPO, "large"), LANDER, 200_000),
    "lander_ppo": Run(bind_preset(pg.PPO, "large"), LANDER, 1_000_000),
    "pong": make_atari_run("Pong", "atari_cpu", 300_000, seeds=2),
    "pong_book": make_atari_run("Pong", "atari", 1_000_000),
    "pong_nature": make_atari_run("Pong", "nature", 600_000),
    "breakout": make_atari_run(
        "Breakout", "atari_cpu", 1_200_000, lr=rlbook.Schedule.linear(4e-4, 5e-5, 1_200_000)
    ),
}


def iterate_curve_points(name: str, run: Run, seed: int) -> Iterator[dict[str, float]]:
    agent, seconds = run.make_agent(run.env, seed=seed), 0.0
    for point in range(1, EVALUATION_COUNT + 1):
        started = time.process_time()
        agent.learn(run.steps * point // EVALUATION_COUNT - agent.steps, progress=False)
        seconds += time.process_time() - started
        yield {"seed": seed, "steps": agent.steps, "seconds": seconds, "score": run.score(agent)}
    if run.records_video and seed == FIRST_SEED:
        # An Atari agent that never explores may never serve the ball.
        options = {"explore": run.score is get_recent_return, "max_steps": 400, "max_frames": 200}
        viz.film(agent, width=252, **options).save(OUTPUT_DIRECTORY / f"{name}.gif")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=RUNS)
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in parser.parse_args().names:
        run, rows = RUNS[name], []
        for seed in range(FIRST_SEED, FIRST_SEED + run.seeds):
            for row in iterate_curve_points(name, run, seed):
                rows.append(row)
                pd.DataFrame(rows).round(2).to_csv(OUTPUT_DIRECTORY / f"{name}.csv", index=False)
            print(name, rows[-1], flush=True)


if __name__ == "__main__":
    main()
