"""Interleaved timing, so that a change in the machine's load affects every call equally."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def time_interleaved(*calls: Callable[[], Any], min_seconds: float) -> list[tuple[float, Any]]:
    """Return each call's median seconds and last result, over rounds that total `min_seconds`."""
    seconds: list[list[float]] = [[] for _ in calls]
    while sum(map(sum, seconds)) < min_seconds:
        results = []
        for call, times in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            results.append(call())
            times.append(time.perf_counter() - start)
    return list(zip(map(statistics.median, seconds), results, strict=True))
