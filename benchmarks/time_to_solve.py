"""Seconds of training until a task is solved, beside Stable-Baselines3 on its best thread count.

Imports and evaluations are not timed; building the agent is. A seed that is unsolved at the end
of its budget counts as infinitely slow.
"""

import statistics

import sb3_peer
from result_row import ResultRow
from solving import FIRST_SEED, TASKS, Task, run_rlbook, run_sb3

SEEDS = range(FIRST_SEED, FIRST_SEED + 5)


def measure_task(name: str, task: Task) -> ResultRow:
    run_rlbook(name, task._replace(budget=2048), seed=0)  # Excludes imports from the timing.
    no_warmup = {"learning_starts": 0} if task.chapter != "pg" else {}
    trial = sb3_peer.build(name, task.env_id, 0, **no_warmup)
    sb3_peer.use_best_thread_count(trial, steps=32 if task.chapter == "ac" else 256)
    run_pairs = [(run_rlbook(name, task, seed), run_sb3(name, task, seed)) for seed in SEEDS]
    own_runs, peer_runs = zip(*run_pairs, strict=True)

    seconds = [statistics.median(run.seconds for run in runs) for runs in (own_runs, peer_runs)]
    steps = [statistics.median(run.steps for run in runs) for runs in (own_runs, peer_runs)]
    workload = f"{name}, {task.env_id} ({steps[0]:,} against {steps[1]:,} steps)"
    return ResultRow(workload, "s", seconds[0], "SB3", seconds[1], target=4)


def measure_rows() -> list[ResultRow]:
    rows = [measure_task(name, task) for name, task in TASKS.items()]
    cost = statistics.geometric_mean(row.cost for row in rows)
    peer_cost = statistics.geometric_mean(row.peer_cost for row in rows)
    return [*rows, ResultRow("Geometric mean", "s", cost, "SB3", peer_cost, target=10)]
