"""Seconds from starting Python to a solved task, imports and compilation included.

The JAX peers need an older Gymnasium, so they run in an environment of their own. Name its Python
in the variable JAX_PYTHON.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from result_row import ResultRow
from solving import FIRST_SEED, TASKS

SEEDS = range(FIRST_SEED, FIRST_SEED + 3)
TIMEOUT_SECONDS = 25  # A slower run is stopped, and counts as unsolved.


def time_process(library: str, name: str, seed: int) -> float:
    python = os.environ["JAX_PYTHON"] if library in ("SBX", "rejax") else sys.executable
    command = [python, Path(__file__).with_name("solving.py"), library, name, str(seed)]
    started = time.time()
    try:
        output = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return math.inf
    return json.loads(output.splitlines()[-1]) - started


def measure_median_seconds(library: str, name: str) -> float:
    times: list[float] = []
    for seed in SEEDS:
        if times.count(math.inf) > len(SEEDS) / 2:  # No further seed can change the median.
            return math.inf
        times.append(time_process(library, name, seed))
    return statistics.median(times)


def measure_rows() -> list[ResultRow]:
    rows = []
    for name in ("DQN", "PPO", "SAC"):
        cost = measure_median_seconds("rlbook", name)
        peers = {
            library: measure_median_seconds(library, name) for library in ("SB3", "SBX", "rejax")
        }
        fastest = min(peers, key=peers.__getitem__)
        peer_times = ", ".join(f"{peer} {s:.3g} s" for peer, s in peers.items())
        peer_times = peer_times.replace("inf s", f"over {TIMEOUT_SECONDS} s")
        workload = f"{name}, {TASKS[name].env_id} ({peer_times})"
        peer = fastest if peers[fastest] < math.inf else "all over"
        rows.append(
            ResultRow(workload, "s", cost, peer, min(peers[fastest], TIMEOUT_SECONDS), target=2)
        )
    return rows
