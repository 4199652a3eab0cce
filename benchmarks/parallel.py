"""How much `rlbook.compare` gains from a second core.

Each timing is of a fresh process, so it includes the start of the workers.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from result_row import ResultRow

import rlbook
from rlbook import dqn


def time_comparison(workers: int | None) -> float:
    start = time.perf_counter()
    rlbook.compare({"DQN": dqn.DQN}, "CartPole-v1", seeds=range(6), steps=100_000, workers=workers)
    return time.perf_counter() - start


def time_in_new_process(workers: int | None) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(time_comparison, workers).result()


def measure_rows() -> list[ResultRow]:
    workload = "`compare`, six DQN runs of 100,000 steps"
    return [
        ResultRow(
            workload, "s", time_in_new_process(None), "one core", time_in_new_process(1), target=1.7
        )
    ]
