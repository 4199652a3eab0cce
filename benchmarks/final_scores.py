"""Scores at the end of training, beside those that RL Zoo publishes for Stable-Baselines3.

    python benchmarks/final_scores.py            # about twenty minutes
    python benchmarks/final_scores.py PPO SAC
    python benchmarks/final_scores.py thorough   # only the rows with this preset

A score is the mean of 100 greedy episodes. LunarLander takes longer, and is in long_runs.py.
"""

import statistics
import sys
from typing import NamedTuple

import rlbook
from rlbook.experiments.registry import find_agent

SEEDS = range(500, 503)  # No hyperparameter was tuned on them.


class Run(NamedTuple):
    agent: str
    env_id: str
    preset: str
    steps: int
    peer_score: int
    peer_steps: int


RUNS = [
    Run("DQN", "CartPole-v1", "", 50_000, 500, 50_000),
    Run("DQN", "Acrobot-v1", "thorough", 100_000, -77, 100_000),
    Run("DQN", "MountainCar-v0", "sparse", 120_000, -101, 120_000),
    Run("QRDQN", "CartPole-v1", "", 50_000, 500, 50_000),
    Run("QRDQN", "Acrobot-v1", "thorough", 100_000, -69, 100_000),
    Run("QRDQN", "MountainCar-v0", "sparse", 120_000, -106, 120_000),
    Run("A2C", "CartPole-v1", "", 100_000, 500, 500_000),
    Run("A2C", "Acrobot-v1", "", 500_000, -83, 500_000),
    Run("A2C", "Pendulum-v1", "dense", 500_000, -163, 1_000_000),
    Run("PPO", "CartPole-v1", "", 100_000, 500, 100_000),
    Run("PPO", "Acrobot-v1", "thorough", 1_000_000, -74, 1_000_000),
    Run("PPO", "MountainCar-v0", "", 500_000, -110, 1_000_000),
    Run("PPO", "Pendulum-v1", "dense", 100_000, -172, 100_000),
    Run("TRPO", "CartPole-v1", "", 100_000, 500, 100_000),
    Run("TRPO", "Acrobot-v1", "", 100_000, -83, 100_000),
    Run("TRPO", "Pendulum-v1", "dense", 100_000, -175, 100_000),
    Run("DDPG", "Pendulum-v1", "", 20_000, -152, 20_000),
    Run("TD3", "Pendulum-v1", "", 20_000, -152, 20_000),
    Run("SAC", "Pendulum-v1", "", 20_000, -157, 20_000),
]


def train_and_evaluate(run: Run, seed: int) -> int:
    agent_class = find_agent(run.agent)
    agent = agent_class(
        run.env_id, seed=seed, **agent_class.preset(run.preset) if run.preset else {}
    )
    agent.learn(run.steps, progress=False)
    return round(rlbook.evaluate(agent, episodes=100, seed=10_000).mean)


if __name__ == "__main__":
    print("| Agent | Task | Preset | Steps | Each seed | RL Zoo | Median |\n" + "|---" * 7 + "|")
    for run in RUNS:
        if not sys.argv[1:] or {run.agent, run.preset} & set(sys.argv[1:]):
            scores = sorted(train_and_evaluate(run, seed) for seed in SEEDS)
            verdict = "met" if statistics.median(scores) >= run.peer_score else "**missed**"
            cells = f"{run.steps // 1000}k", ", ".join(map(str, scores))
            peer_cell = f"{run.peer_score} at {run.peer_steps // 1000}k"
            print("|", " | ".join((*run[:3], *cells, peer_cell, verdict)), "|", flush=True)
