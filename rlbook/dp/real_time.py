"""Real-time dynamic programming."""

import numpy as np

from rlbook.core.settings import Count, check
from rlbook.dp.backups import Dynamics, backup
from rlbook.dp.run import Model, SolverRun
from rlbook.dp.solution import Solution
from rlbook.dp.undiscounted import find_proper_policy
from rlbook.jit import cached_njit


def real_time_dp(
    model: Model,
    gamma: float = 0.99,
    *,
    tol: float = 1e-8,
    episodes: int = 10,
    seed: int | None = None,
    trace: bool = False,
) -> Solution:
    """Run greedy trials from optimistic values, and back up only the visited states.

    `tol` holds for the states that the greedy policy can reach, which `Solution.solved` marks. The
    other values are upper bounds.

    Args:
        model: An MDP, or an environment or id that follows a transition table.
        gamma: Discount factor in [0, 1].
        tol: Upper bound on the absolute error of each solved value.
        episodes: The number of trials between convergence checks.
        seed: Seed for sampling the trials.
        trace: Whether to keep the values after each iteration.

    Returns:
        A `Solution` that is optimal from the start states.

    Raises:
        ValueError: If an argument is invalid, or `gamma` is 1 and a nonterminating transition has a
            reward of 0 or more, or some state cannot terminate.
    """
    run, rng = SolverRun(model, gamma, tol, trace), np.random.default_rng(seed)
    model, table, episodes = run.model, run.model.table, check("episodes", episodes, Count)
    upper_bound, max_step_reward = compute_reward_bounds(run)
    proper_actions = find_proper_policy(model) if run.gamma == 1 else None
    run.values[~model.terminal] = upper_bound
    if run.trace is not None:
        run.trace[0] = run.values.copy()

    greedy_actions = np.zeros(model.n_states, dtype=np.int64)
    possible_starts = np.flatnonzero(table.start)
    while True:
        old, backups = run.values.copy(), 0
        # Optimistic values attract a trial to unvisited states, so early trials are short.
        steps = min(10 * (len(run.changes) + 1), model.n_states)
        for state in rng.choice(possible_starts, episodes, p=table.start[possible_starts]):
            backups += run_greedy_trial(run.dynamics, run.values, state, steps, rng)
        # Sampling rarely visits low-probability states, so back up every reachable state.
        reached, targets = find_reachable_states(
            run.dynamics, run.values, greedy_actions, possible_starts
        )
        residual = np.abs(targets - run.values[reached]).max()
        run.values[reached] = targets
        run.record(np.abs(run.values - old).max(), backups + len(reached))
        if run.gamma == 1:  # Each step has a cost, so the values bound the episode length.
            if residual > -max_step_reward / 2:
                continue
            run.horizon = 2 * (1 + (upper_bound + residual - targets.min()) / -max_step_reward)
        if run.has_converged(residual, run.horizon):
            break

    solved = model.terminal
    greedy = model.q_values(run.values, run.gamma).argmax(axis=1)
    # With γ = 1, the policy must terminate from the unsolved states too.
    actions = greedy if proper_actions is None else proper_actions
    solved[reached], actions[reached] = True, greedy_actions[reached]
    return run.build_solution(model.policy(actions), solved)


def compute_reward_bounds(run: SolverRun) -> tuple[float, float]:
    """Return an upper bound on every value, and the largest reward of a nonterminating transition.

    Raises:
        ValueError: If γ is 1 and that reward is not negative.
    """
    table = run.model.table
    max_terminal_reward = table.reward[table.terminated].max(initial=0)
    max_step_reward = table.reward[~table.terminated].max(initial=-np.inf)
    if run.gamma == 1 and max_step_reward >= 0:
        raise ValueError(
            "With gamma=1, real-time DP needs a negative reward on every step that does not "
            "end the episode. Use a gamma below 1, or value_iteration."
        )
    return max(max_terminal_reward, max_step_reward * run.horizon), max_step_reward


@cached_njit
def run_greedy_trial(
    model: Dynamics, values: np.ndarray, state: int, steps: int, rng: np.random.Generator
) -> int:
    """Simulate the greedy policy, and back up each visited state.

    Args:
        model: The MDP.
        values: Shape (states,). Updated in place.
        state: The initial state.
        steps: The maximum number of transitions.
        rng: The generator that samples the transitions.

    Returns:
        The number of backups.
    """
    for step in range(1, steps + 1):
        values[state], action = backup(model, values, state)
        row, remaining_probability = state * model.n_actions + action, rng.random()
        for outcome in range(model.offsets[row], model.offsets[row + 1]):
            remaining_probability -= model.probability[outcome]
            if remaining_probability < 0:
                state = int(model.next_state[outcome])
                break
        else:
            return step  # The remaining probability is that of termination.
    return steps


@cached_njit
def find_reachable_states(
    model: Dynamics, values: np.ndarray, actions: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the states that the greedy policy can reach, by breadth-first search.

    Args:
        model: The MDP.
        values: Shape (states,).
        actions: Shape (states,). Receives the greedy action of each reached state.
        starts: The indices of the start states.

    Returns:
        The reached states and their backed-up values, both of shape (reached,).
    """
    reached, targets = np.empty(len(values), dtype=np.int64), np.empty(len(values))
    is_reached, reached_count, expanded_count = np.zeros(len(values), dtype=np.bool_), 0, 0
    for state in starts:
        reached[reached_count], is_reached[state] = state, True
        reached_count += 1
    while expanded_count < reached_count:
        state = reached[expanded_count]
        targets[expanded_count], actions[state] = backup(model, values, state)
        expanded_count += 1
        row = state * model.n_actions + actions[state]
        for next_state in model.next_state[model.offsets[row] : model.offsets[row + 1]]:
            if not is_reached[next_state]:
                reached[reached_count], is_reached[next_state] = next_state, True
                reached_count += 1
    return reached[:reached_count], targets[:reached_count]
