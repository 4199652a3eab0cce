"""Minutes for the tests and for all the notebooks, each run once on two processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

from result_row import ResultRow

ONE_THREAD_EACH = {"OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}


def time_pytest_minutes(*arguments: str, **variables: str) -> float:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", *arguments]
    started = time.perf_counter()
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1], env=os.environ | variables)
    return (time.perf_counter() - started) / 60


def measure_rows() -> list[ResultRow]:
    tests = time_pytest_minutes()
    notebooks = time_pytest_minutes(
        "--nbmake", "--nbmake-timeout=600", "notebooks", **ONE_THREAD_EACH
    )
    return [
        ResultRow("`pytest -n 2`, with every extra installed", "min", tests, target=8),
        ResultRow("Every notebook", "min", notebooks, target=20),
    ]
