"""The outer training loop: stopping criteria, callbacks, the progress bar and Ctrl-C."""

import contextlib
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rlbook.core.progress import ProgressBar
from rlbook.core.settings import Count, check

Callback = Callable[[Any], object]
"""Called with the agent after each episode, or every `callback.every` steps. True stops."""

EACH_PAUSE = 0
"""As a callback's `every`: call it whenever the agent pauses anyway, many times a second."""

NO_LIMIT = sys.maxsize // 2


@contextlib.contextmanager
def _defer_interrupt() -> Iterator[list[int]]:
    """Defer a first Ctrl-C, so that it cannot interrupt an update."""
    signals: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield signals
        return

    def record_signal(number: int, _frame: object) -> None:
        if signals:
            raise KeyboardInterrupt
        signals.append(number)

    signal.signal(signal.SIGINT, record_signal)
    try:
        yield signals
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def validate_learn_arguments(
    steps: Any, episodes: Any, callback: Any, progress: Any
) -> tuple[int | None, int | None, list[Callback], bool | None]:
    """Validate the arguments of `learn`, and return them with the callbacks as a list.

    Raises:
        ValueError: If one is invalid, or both `steps` and `episodes` are None.
    """
    steps, episodes = check("steps", steps, Count | None), check("episodes", episodes, Count | None)
    if steps is None and episodes is None:
        raise ValueError("Specify the length of training with steps= or episodes=.")
    candidates = callback if isinstance(callback, Sequence) else [callback]
    callbacks = [check("callback", c, Callable) for c in candidates if c is not None]
    return steps, episodes, callbacks, check("progress", progress, bool | None)


def train(
    agent: Any,
    steps: int | None,
    episodes: int | None,
    callbacks: Sequence[Callback],
    progress: bool | None,
) -> bool:
    """Advance the agent in short intervals until a limit is reached or a callback returns True.

    Args:
        agent: The agent.
        steps: Maximum number of additional steps, or None.
        episodes: Maximum number of additional episodes, or None.
        callbacks: See `Callback`.
        progress: Whether to show a progress bar; None decides automatically.

    Returns:
        False if Ctrl-C interrupted training, otherwise True.
    """
    last_step = agent.steps + (steps or NO_LIMIT)
    last_episode = agent.episodes + (episodes or NO_LIMIT)
    periods = [getattr(callback, "every", None) for callback in callbacks]
    bar = ProgressBar(agent.history, steps, episodes, progress)

    with _defer_interrupt() as interrupted, contextlib.closing(bar):
        while agent.steps < last_step and agent.episodes < last_episode and not interrupted:
            # Each interval ends where a callback is due, so callbacks see the same run every time.
            due = [(agent.steps // n + 1) * n if n else math.inf for n in periods]
            episodes_before = agent.episodes
            until_episode = episodes_before + 1 if None in periods else last_episode
            agent._advance(min([last_step, *due]), until_episode)
            bar.refresh()
            new_episode_count = agent.episodes - episodes_before  # Several, with `n_envs`.
            results = [
                callback(agent)
                for callback, period, step in zip(callbacks, periods, due, strict=True)
                for _ in range(
                    new_episode_count
                    if period is None
                    else period == EACH_PAUSE or agent.steps >= step
                )
            ]
            if any(isinstance(result, bool | np.bool_) and result for result in results):
                break
    return not interrupted
