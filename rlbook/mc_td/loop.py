"""The training loop around a tabular agent's `choose` and `backup`.

`run_table_episodes` runs whole episodes compiled. Other environments, and a user's own loop, supply
one step at a time. Every step passes through `process_step`, so all three agree.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from rlbook.envs.table import TransitionTable, draw
from rlbook.jit import compilable

compilable(draw)

TIME, STEPS, EPISODES = range(3)
"""Indices of an agent's `counters`: the time step in the episode, and two cumulative counts."""


class Step(NamedTuple):
    """The input of a backup: S, A, R, S′ and A′.

    Attributes:
        state: The index of S, as `next_state` is that of S′.
        action: The index of A, as `next_action` is that of A′.
        reward: R.
        discount: γ, or 0 if `terminated`.
        ended: Whether the episode terminates or is truncated here.
        time: The step's index in its episode, as `number` is its cumulative index.
    """

    state: int
    action: int
    reward: float
    discount: float  # γ, or 0 if next_state is terminal. Truncation leaves it at γ.
    next_state: int
    next_action: int = 0  # Known only to agents that set `needs_next_action`.
    ended: bool = False  # Whether the episode terminates or is truncated here.
    time: int = 0  # Steps before this one in its episode.
    number: int = 0  # Cumulative steps before this one.
    terminated: bool = False  # Whether next_state is terminal.


@compilable
def choose(agent: Any, state: int) -> int:
    """Sample an action from the agent's behavior policy."""
    return agent.choose(state, agent.legal[state], agent.rng)


def select_next_action(agent: Any, state: int) -> int:
    """Select A′ at a truncation. Python calls `_choose`, which a subclass may override."""
    return agent._choose(state, agent.legal[state] if agent.action_mask else None, True, agent.rng)


@overload(select_next_action, strict=False)
def _overload_select_next_action(agent: Any, state: Any) -> Any:
    return choose  # An agent that overrides `_choose` is never compiled.


@compilable
def process_step(
    agent: Any,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    truncated: bool,
) -> None:
    """Pass one transition to the agent's backup, and advance its counters.

    SARSA's backup needs A′, so its transition is deferred until the next one supplies that action.
    """
    counters, pending_step, defers_backup = agent.counters, agent.pending_step, agent.defers_backup
    time, number, ended = counters[TIME], counters[STEPS], terminated or truncated
    if defers_backup and time > 0:
        s, a, r = int(pending_step[0]), int(pending_step[1]), pending_step[2]
        gamma = agent.get_gamma()
        agent.backup(Step(s, a, r, gamma, state, action, False, time - 1, number - 1, False))
    if defers_backup and not ended:
        pending_step[0], pending_step[1], pending_step[2] = state, action, reward
    else:
        # At a truncation, A′ is sampled from the behavior policy.
        next_action = (
            select_next_action(agent, next_state) if defers_backup and not terminated else 0
        )
        discount = 0.0 if terminated else agent.get_gamma()
        transition = state, action, reward, discount, next_state, next_action
        agent.backup(Step(*transition, ended, time, number, terminated))
    counters[TIME] = 0 if ended else time + 1
    counters[STEPS] += 1
    counters[EPISODES] += ended


@compilable
def _copy_mask(agent: Any, table: TransitionTable, state: int) -> None:
    if agent.action_mask:
        for action in range(table.legal.shape[1]):
            agent.legal[state, action] = table.legal[state, action]


@compilable
def _sample_start_state(cumulative_start: np.ndarray, uniform: float) -> int:
    """Return the same index as `draw`, by bisection."""
    low, high = 0, len(cumulative_start)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative_start[middle] > uniform else (middle + 1, high)
    return low if low < len(cumulative_start) else 0


def run_table_episodes(
    agent: Any,
    table: TransitionTable,
    cumulative_start: np.ndarray,
    env_rng: Any,
    time_limit: int,
    state: int,
    episode_return: float,
    steps: int,
    episodes: np.ndarray,
) -> tuple[int, float, bool]:
    """Train on a transition table, consuming random numbers exactly as the environment would.

    Args:
        agent: The agent's compiled representation.
        table: The environment's transitions.
        cumulative_start: The cumulative sum of `table.start`, shape (states,).
        env_rng: The environment's generator.
        time_limit: The episode length at which to truncate.
        state: The current state.
        episode_return: The return so far of the current episode.
        steps: The maximum number of steps.
        episodes: Receives the return, length and final step of each episode, shape (episodes, 3).
            Training stops when it is full.

    Returns:
        The last state, the return so far of its episode, and whether any episode was truncated.
    """
    finished, ended, any_truncated = 0, False, False
    for _ in range(steps):
        if ended:
            state, episode_return = _sample_start_state(cumulative_start, env_rng.random()), 0.0
            _copy_mask(agent, table, state)

        action = choose(agent, state)
        row = state * table.legal.shape[1] + action
        outcome = draw(
            table.probability, table.offsets[row], table.offsets[row + 1], env_rng.random()
        )
        next_state, reward = np.int64(table.next_state[outcome]), table.reward[outcome]
        length = agent.counters[TIME] + 1
        terminated, truncated = table.terminated[outcome], length >= time_limit
        if not terminated:
            _copy_mask(agent, table, int(next_state))
        process_step(agent, state, action, reward, next_state, terminated, truncated)  # type: ignore[arg-type]

        state, episode_return = next_state, episode_return + reward  # type: ignore[assignment]
        ended = terminated or truncated
        if ended:
            any_truncated |= not terminated
            record = episodes[finished]
            record[0], record[1], record[2] = episode_return, length, agent.counters[STEPS]
            finished += 1
            if finished == len(episodes):
                break
    return state, episode_return, any_truncated
