"""Scores on standard benchmarks with constructor defaults, beside Stable-Baselines3.

    python benchmarks/standard.py development --agents SAC PPO --seeds 600
    python benchmarks/standard.py test --library sb3 --seeds 600
    python benchmarks/standard.py report

Each run writes its curve to docs/runs/standard, and is skipped if that file exists, so the
benchmark resumes after an interruption. Delete a file to repeat its run. A score is the mean of 20
greedy episodes at the end; the points before it use 3 episodes. Evaluation is not timed.
Set OMP_NUM_THREADS=1, so that CPU time is not spent in idle threads.

Defaults are tuned on the development tasks only, with seeds below 100.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import rlbook
from rlbook import viz
from rlbook.core.files import write_atomically
from rlbook.experiments.registry import find_agent

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "runs" / "standard"
POINT_COUNT = 20
PEER_STEPS = {"SAC": 100_000, "DQN": 100_000, "PPO": 500_000}
"""SB3 stops here. Its final score is the one that both libraries are timed to."""

CONTINUOUS = {"SAC": 100_000, "CrossQ": 100_000, "PPO": 1_000_000}
TASKS: dict[str, dict[str, dict[str, int]]] = {
    "development": {
        "HalfCheetah-v4": CONTINUOUS,
        "Hopper-v4": CONTINUOUS,
        "LunarLander-v3": {"DQN": 200_000, "PPO": 500_000},
    },
    "test": {
        "Walker2d-v4": CONTINUOUS,
        "Ant-v4": CONTINUOUS,
        "Humanoid-v4": {"SAC": 100_000, "CrossQ": 100_000},
        "LunarLanderContinuous-v3": {"SAC": 100_000, "TD3": 100_000},
        "BipedalWalker-v3": {"CrossQ": 300_000},
    },
}
"""By set and task, the steps of each agent."""


def train_rlbook(
    name: str, env_id: str, seed: int, steps: int, checkpoints: list[int], record: Callable
) -> None:
    """Train with the defaults, and call `record(steps, policy)` at each of `checkpoints`."""
    with find_agent(name)(env_id, seed=seed) as agent:
        for checkpoint in checkpoints:
            record(agent.learn(checkpoint - agent.steps, progress=False).total_steps, agent)


def train_sb3(*arguments: Any) -> None:
    import sb3_peer

    sb3_peer.train_on_standard_task(*arguments)


LIBRARIES = {"rlbook": train_rlbook, "sb3": train_sb3}


def measure_curve(library: str, name: str, env_id: str, seed: int, steps: int) -> list[Any]:
    """Return (steps, CPU seconds of training, greedy score) at evenly spaced step counts."""
    rows, untimed_seconds = [], time.process_time()

    def record(reached: int, policy: Any) -> None:
        nonlocal untimed_seconds
        paused, episodes = time.process_time(), 20 if reached >= steps else 3
        score = rlbook.evaluate(policy, env_id, episodes=episodes, seed=10_000).mean
        rows.append((reached, round(paused - untimed_seconds, 1), round(score, 1)))
        untimed_seconds += time.process_time() - paused

    checkpoints = [steps * point // POINT_COUNT for point in range(1, POINT_COUNT + 1)]
    LIBRARIES[library](name, env_id, seed, steps, checkpoints, record)
    return rows


def run_missing(options: argparse.Namespace) -> None:
    for seed in options.seeds:
        for env_id, agents in TASKS[options.command].items():
            for name, steps in agents.items():
                path = OUTPUT_DIRECTORY / f"{env_id}_{name}_{options.library}_{seed}.csv"
                is_selected = name in (options.agents or agents) and env_id in (
                    options.tasks or [env_id]
                )
                if path.exists() or not is_selected:
                    continue
                if options.library == "sb3":
                    steps = PEER_STEPS.get(name, steps)
                if not (rows := measure_curve(options.library, name, env_id, seed, steps)):
                    continue
                with write_atomically(path) as temporary_path:
                    frame = pd.DataFrame(rows, columns=["steps", "cpu_seconds", "score"])
                    frame.to_csv(temporary_path, index=False)
                print(path.stem, *rows[-1], flush=True)


def read_curves() -> pd.DataFrame:
    """Return every point of every run, with its task, agent, library, seed and index in the run."""
    paths = sorted(OUTPUT_DIRECTORY.glob("*.csv"))
    runs = {tuple(path.stem.split("_")): pd.read_csv(path) for path in paths}
    return pd.concat(runs, names=["task", "agent", "library", "seed", "point"]).reset_index()


def compute_median_curve(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.groupby("point")[["steps", "cpu_seconds", "score"]].median()


def format_peer_comparison(runs: pd.DataFrame, peer_runs: pd.DataFrame) -> list[str]:
    """Return SB3's final score, and the fraction of its CPU time in which `runs` first reach it."""
    if peer_runs.empty:
        return ["", ""]
    peer, curve = compute_median_curve(peer_runs).iloc[-1], compute_median_curve(runs)
    seconds = curve.cpu_seconds[curve.score >= peer.score]
    return [
        f"{peer.score:,.0f} at {peer.steps / 1000:,.0f}k, {peer.cpu_seconds / 60:.1f} min",
        f"1/{peer.cpu_seconds / seconds.min():.1f}" if len(seconds) else "not reached",
    ]


def print_table(curves: pd.DataFrame) -> None:
    columns = (
        "Task",
        "Agent",
        "Steps",
        "Score of each seed",
        "CPU min",
        "SB3",
        "Time to SB3's score",
    )
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for task_set, tasks in TASKS.items():
        print(f"| **{task_set.capitalize()} tasks** |" + " |" * (len(columns) - 1))
        for task, agent, steps in [(t, *item) for t in tasks for item in tasks[t].items()]:
            runs = curves.query("task == @task and agent == @agent and library == 'rlbook'")
            peer_agent = {"CrossQ": "SAC", "TD3": "SAC"}.get(agent, agent)
            peer_runs = curves[(curves.task == task) & (curves.agent == peer_agent)]
            cells = ["not run", "", "", ""]
            if len(final := runs.groupby("seed").tail(1)):
                cells[0] = "; ".join(f"{score:,.0f}" for score in sorted(final.score))
                cells[1] = f"{final.cpu_seconds.median() / 60:.1f}"
                cells[2:] = format_peer_comparison(runs, peer_runs[peer_runs.library == "sb3"])
            print("|", " | ".join([task, agent, f"{steps // 1000:,}k", *cells]), "|")


def plot_curves(curves: pd.DataFrame) -> None:
    """Plot each task's median curves against steps and against CPU time."""
    tasks = curves.groupby("task")
    axes = viz.figure((len(tasks) + 1) // 2, 4, size=(3.2, 2.5)).reshape(-1, 2)
    colors = dict(zip(sorted(set(curves.agent)), viz.COLORS, strict=False))
    for (task, task_curves), (by_steps, by_time) in zip(tasks, axes, strict=False):
        for (agent, library), runs in task_curves.groupby(["agent", "library"]):
            median = compute_median_curve(runs)
            style = {"color": colors[agent], "linestyle": "-" if library == "rlbook" else "--"}
            label = agent if library == "rlbook" else f"SB3 {agent}"
            by_steps.semilogx(median.steps, median.score, label=label, **style)
            by_time.semilogx(median.cpu_seconds, median.score, **style)
        by_steps.set(title=task, xlabel="Steps", ylabel="Greedy return")
        by_steps.legend(fontsize="x-small")
        by_time.set(title=task, xlabel="CPU seconds")
        by_time.minorticks_off()  # Their labels overlap on a short logarithmic axis.
    for unused in axes[len(tasks) :].flat:
        unused.set_visible(False)
    axes[0, 0].figure.savefig(OUTPUT_DIRECTORY.parents[1] / "images" / "standard.png", dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=[*TASKS, "report"])
    parser.add_argument("--library", choices=LIBRARIES, default="rlbook")
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[600, 601, 602])
    arguments = parser.parse_args()
    if arguments.command == "report":
        recorded_curves = read_curves()
        print_table(recorded_curves)
        plot_curves(recorded_curves)
    else:
        run_missing(arguments)
