"""How often constructor defaults solve a task, over ten seeds.

    python benchmarks/reliability.py [--agents DQN C51] [--envs CartPole-v1] [--seeds 10]

A seed is solved once 20 greedy episodes average the target; they are evaluated ten times during the
run. "At the end" is the last evaluation, which shows whether the policy is stable.
"""

import argparse
import functools
import importlib
import statistics
from typing import Any, NamedTuple

import gymnasium as gym

import rlbook

FIRST_SEED, DEFAULT_TIME_LIMIT = 200, 200


class Trial(NamedTuple):
    agent: str
    env_id: str
    steps: int
    target: float
    settings: dict[str, Any] | None = None


DQN_OPTIONS = [
    {"double": True},
    {"dueling": True},
    {"noisy": True},
    {"prioritized": True},
    {"prioritized": "rank"},
    {"n_step": 3},
]
TRIALS = [
    Trial("approx.LinearSarsaLambda", "MountainCar-v0", 120_000, -110),
    Trial("dqn.DQN", "CartPole-v1", 50_000, 475),
    *(Trial("dqn.DQN", "CartPole-v1", 50_000, 475, option) for option in DQN_OPTIONS),
    *(Trial(f"dqn.{name}", "CartPole-v1", 50_000, 475) for name in ("C51", "QRDQN", "Rainbow")),
    Trial("dqn.DQN", "Acrobot-v1", 60_000, -100),
    *(Trial("dqn.DQN", "Acrobot-v1", 60_000, -100, {s: True}) for s in ("noisy", "prioritized")),
    *(Trial(f"dqn.{name}", "Acrobot-v1", 60_000, -100) for name in ("C51", "QRDQN", "Rainbow")),
    *(Trial(f"dqn.{name}", "CliffWalking-v1", 30_000, -13) for name in ("C51", "Rainbow")),
    Trial("pg.Reinforce", "CartPole-v1", 50_000, 300),
    Trial("pg.A2C", "CartPole-v1", 50_000, 475),
    Trial("pg.TRPO", "CartPole-v1", 30_000, 475),
    Trial("pg.PPO", "CartPole-v1", 30_000, 475),
    Trial("pg.PPO", "Acrobot-v1", 60_000, -100),
    Trial("pg.PPO", "Pendulum-v1", 200_000, -200),
    *(Trial(f"ac.{name}", "Pendulum-v1", 10_000, -200) for name in ("DDPG", "TD3", "SAC")),
    *(
        Trial(f"frontier.{name}", "CartPole-v1", 50_000, 475)
        for name in ("CEM", "CMAES", "EvolutionStrategies")
    ),
]


def run_trial(trial: Trial, seed: int) -> tuple[bool, float]:
    """Return whether any evaluation reached the target, and the final score."""
    chapter, name = trial.agent.split(".")
    agent_class = getattr(importlib.import_module(f"rlbook.{chapter}"), name)
    time_limit = gym.spec(trial.env_id).max_episode_steps or DEFAULT_TIME_LIMIT
    make_env = functools.partial(gym.make, trial.env_id, max_episode_steps=time_limit)
    agent = agent_class(make_env, seed=seed, **trial.settings or {})
    solved = False
    for tenth in range(1, 11):
        agent.learn(max(1, trial.steps * tenth // 10 - agent.steps), progress=False)
        if tenth == 10 or not solved:
            score = rlbook.evaluate(agent, episodes=20, seed=10_000 + seed).mean
            solved = solved or score >= trial.target
    return solved, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", help="class names; by default all")
    parser.add_argument("--envs", nargs="+", help="environment ids; by default all")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()

    print("| Agent | Task (target) | Steps | Solved | At target at the end | Final median, worst |")
    print("|---|---|---|---|---|---|")
    for trial in TRIALS:
        name = trial.agent.split(".")[1]
        if name in (arguments.agents or [name]) and trial.env_id in (arguments.envs or trial):
            seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
            solved, scores = zip(*(run_trial(trial, seed) for seed in seeds), strict=True)
            options = "".join(f", `{k}={v!r}`" for k, v in (trial.settings or {}).items())
            print(
                f"| {name}{options} | {trial.env_id} ({trial.target}) | {trial.steps:,} "
                f"| {sum(solved)}/{len(seeds)} "
                f"| {sum(score >= trial.target for score in scores)}/{len(seeds)} "
                f"| {statistics.median(scores):.0f}, {min(scores):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
