"""An optional callback that writes the history where TensorBoard can show it."""

import time
import weakref
from os import PathLike
from pathlib import Path

import numpy as np

from rlbook.core.agent import Agent
from rlbook.core.environment import import_extra
from rlbook.core.training import EACH_PAUSE

MAX_POINTS_PER_CALL = 100


class TensorBoard:
    """Log returns, lengths and every metric for TensorBoard. Needs the `tensorboard` extra.

    Args:
        folder: The log directory of one run. A resumed run continues the curves in it.
        after_step: Omit the points up to this step, which the directory already holds.
    """

    every = EACH_PAUSE

    def __init__(self, folder: str | PathLike[str], after_step: int = 0) -> None:
        self._library = import_extra("tensorboardX", "tensorboard")
        (folder := Path(folder).expanduser().resolve()).mkdir(parents=True, exist_ok=True)
        # The plain file writer: SummaryWriter would leave a thread behind, and need closing.
        # TensorBoard reads files in order of name, so the name must increase with time.
        suffix = f".{time.time_ns()}"
        self._file = self._library.event_file_writer.EventsWriter(str(folder / "events"), suffix)
        weakref.finalize(self, self._file.close)
        # This event hides what a killed run logged after its last checkpoint.
        events = self._library.proto.event_pb2
        restart = events.SessionLog(status=events.SessionLog.START)
        self._file.write_event(
            events.Event(wall_time=time.time(), step=after_step + 1, session_log=restart)
        )
        self.after_step = after_step
        self._written_counts: dict[str, int] = {}

    def __call__(self, agent: Agent) -> None:
        state = agent.history.state()
        returns, lengths, steps = state["episodes"].T
        self._write("episode/return", steps, returns)
        self._write("episode/length", steps, lengths)
        for name, rows in state["metrics"].items():
            self._write(name, *rows.T)
        self._file.flush()

    def _write(self, tag: str, steps: np.ndarray, values: np.ndarray) -> None:
        written_count, self._written_counts[tag] = self._written_counts.get(tag, 0), len(steps)
        new = written_count + np.flatnonzero(steps[written_count:] > self.after_step)
        if not len(new):
            return
        # A compiled agent ends thousands of episodes between pauses, so those are averaged.
        for group in np.array_split(new, min(len(new), MAX_POINTS_PER_CALL)):
            event = self._library.proto.event_pb2.Event(wall_time=time.time())
            event.step = int(steps[group[-1]])
            event.summary.value.add(tag=tag, simple_value=values[group].mean())
            self._file.write_event(event)
