"""Peak memory of the largest jobs, and start-up and call latencies. Each is a fresh process."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from result_row import ResultRow

import rlbook
from rlbook import dqn

MILLION_STATES = """
from rlbook import dp, mdp
dp.value_iteration(mdp.random_mdp(1_000_000, actions=4, successors=5, seed=0), 0.99, tol=1e-6)
"""
# Every frame differs from the last, as in the worst game. The emulator would only add time.
MILLION_FRAMES = """
import numpy as np
from rlbook import dqn, envs
agent = dqn.DQN.from_preset("nature", envs.atari("Breakout"))
frames = np.random.default_rng(0).integers(256, size=(5003, 84, 84), dtype=np.uint8)
for step in range(1_000_000):
    observation, next_observation = (frames[step % 4999 + i :][:4] for i in (0, 1))
    terminated = step % 4999 == 4998
    agent.buffer.add(dqn.Transition(observation, 0, 0.0, next_observation, terminated, False))
"""
PRINT_PEAK_MEMORY = """
import resource, sys
unit = 1 if sys.platform == "darwin" else 1024
print(unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def measure_peak_gigabytes(program: str) -> float:
    return int(subprocess.check_output([sys.executable, "-c", program + PRINT_PEAK_MEMORY])) / 1e9


def measure_process_seconds(*arguments: str) -> float:
    """Return the median wall time of a Python process. `{}` stands for a new directory."""
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, *(argument.format(directory) for argument in arguments)]
            started = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure_agent_calls() -> list[ResultRow]:
    (agent := dqn.DQN("CartPole-v1", seed=0, train_every=1000)).learn(100_000, progress=False)
    observation, _ = agent.spare_env().reset(seed=0)
    act = timeit.timeit(lambda: agent.act(observation), number=10_000) / 10_000
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "agent"
        save = statistics.median(timeit.repeat(lambda: agent.save(path), number=1))
        load = statistics.median(timeit.repeat(lambda: rlbook.load(path), number=1))
    return [
        ResultRow("`DQN.act`", "µs", 1e6 * act),
        ResultRow("`save`, DQN with 100,000 steps of replay", "ms", 1e3 * save),
        ResultRow("`load`, the same", "ms", 1e3 * load),
    ]


def measure_rows() -> list[ResultRow]:
    train = ["-m", "rlbook", "train", "dqn", "CartPole-v1", "--steps", "30000", "--out", "{}"]
    tabular = "from rlbook import mc_td; mc_td.QLearning('Taxi-v4').learn(200_000)"
    return [
        ResultRow(
            "A million-state MDP, solved", "GB", measure_peak_gigabytes(MILLION_STATES), target=2
        ),
        ResultRow(
            "Replay of a million Atari frames",
            "GB",
            measure_peak_gigabytes(MILLION_FRAMES),
            target=8,
        ),
        ResultRow(
            "`import rlbook`, with Python's start",
            "s",
            measure_process_seconds("-c", "import rlbook"),
            target=0.5,
        ),
        ResultRow("A script that learns Taxi", "s", measure_process_seconds("-c", tabular)),
        ResultRow(
            "`rlbook train dqn CartPole-v1 --steps 30000`", "s", measure_process_seconds(*train)
        ),
        *measure_agent_calls(),
    ]
