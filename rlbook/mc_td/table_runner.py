"""Runs the compiled loop instead of `env.step`, and synchronizes the environment afterwards."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

from rlbook.core.environment import EPISODE_CAP
from rlbook.core.runner import Runner, warn_of_truncation
from rlbook.envs.table import NotATable, Reading, read_table
from rlbook.jit import compile_function, get_generator_handle
from rlbook.mc_td.loop import EPISODES, STEPS, TIME, run_table_episodes

CHUNK_SECONDS = 0.05  # Short enough for the progress bar and Ctrl-C.


def read_compilable_table(env: gym.Env, action_mask: bool) -> Reading | None:
    """Read the transition table, if the compiled loop can use it instead of the environment.

    Args:
        env: The training environment.
        action_mask: Whether the agent applies action masks.

    Returns:
        The table, or None. For an invalid table, `env.step` then raises the specific error.
    """
    try:
        reading = read_table(env)
    except NotATable:
        return None
    table = reading.table
    exists = (table.offsets[1:] > table.offsets[:-1]).reshape(table.legal.shape)
    if action_mask:
        nonterminal_states = np.append(
            table.next_state[~table.terminated], np.flatnonzero(table.start)
        )
        has_no_action = ~table.legal.any(axis=1)
        is_valid = reading.has_mask and exists[table.legal].all()
        is_valid = is_valid and not has_no_action.take(nonterminal_states, mode="clip").any()
    else:
        is_valid = exists.all()
    in_range = table.next_state.min() >= 0 and table.next_state.max() < len(table.legal)
    return reading if is_valid and in_range and np.isfinite(table.reward).all() else None


class TableRunner:
    """Continues a `Runner`'s episodes in compiled chunks, whose size never affects the result."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.chunk_size = runner, 4096

    def advance(self, compiled_agent: Any, reading: Reading, steps: int, episodes: int) -> None:
        """Train from the runner's state for at most `steps` steps and `episodes` episodes."""
        runner, history, counters = self.runner, self.runner.history, compiled_agent.counters
        self.chunk_size = max(self.chunk_size, len(compiled_agent.q) // 2)  # Amortizes validation.
        steps = min(steps, self.chunk_size)
        finished = np.empty((min(steps, episodes), 3))
        started = time.perf_counter()
        try:
            state, runner.episode_return, any_truncated = compile_function(
                run_table_episodes, compiled_agent.__class__
            )(
                compiled_agent,
                reading.table,
                reading.table.start.cumsum(),
                get_generator_handle(runner.env.unwrapped.np_random),
                reading.time_limit or EPISODE_CAP,
                runner.observation,
                runner.episode_return,
                steps,
                finished,
            )
        finally:
            history.add_episodes(finished[: counters[EPISODES] - len(history)])
            history.total_steps = int(counters[STEPS])
        if steps == self.chunk_size and time.perf_counter() - started < CHUNK_SECONDS:
            self.chunk_size *= 2

        runner.episode_length = int(counters[TIME])
        runner.observation = state if runner.episode_length else None
        runner.mask = reading.table.legal[state].copy() if runner.mask_size else None
        env: Any = runner.env
        env.unwrapped.s = state
        while isinstance(env, gym.Wrapper):
            if isinstance(env, gym.wrappers.TimeLimit):
                env._elapsed_steps = runner.episode_length  # type: ignore[assignment]
            env = env.env
        if any_truncated and not reading.time_limit:
            warn_of_truncation()
