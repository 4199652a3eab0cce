"""Policy iteration."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from rlbook.dp.evaluation import compute_max_episode_length
from rlbook.dp.run import Model, SolverRun
from rlbook.dp.solution import Solution
from rlbook.dp.undiscounted import (
    find_nonterminating_states,
    find_proper_policy,
    find_zero_reward_cycle_states,
    reject_nonterminating_states,
)
from rlbook.mdp.linear import solve_values

MIN_RELATIVE_GAIN = 1e-7
"""A gain, relative to the largest value, that an ill-conditioned solve cannot explain."""


def policy_iteration(
    model: Model,
    gamma: float = 0.99,
    *,
    tol: float = 1e-8,
    policy: Any = None,
    trace: bool = False,
) -> Solution:
    """Alternate exact evaluation and greedy improvement until the policy is stable (L3-3).

    Args:
        model: An MDP, or an environment or id that follows a transition table.
        gamma: Discount factor in [0, 1].
        tol: Upper bound on the absolute error of each value.
        policy: The initial policy, in any form that `policy_evaluation` accepts.
        trace: Whether to keep the values after each iteration.

    Returns:
        A `Solution` with the optimal values and policy.

    Raises:
        ValueError: If an argument is invalid, or `gamma` is 1 and the optimal policy does not
            terminate.
    """
    run = SolverRun(model, gamma, tol, trace)
    if policy is not None:
        run.values = run.model.values(policy, run.gamma)
        run.record(np.abs(run.values).max(), backups=0)
    improve_until_stable(run, find_proper_policy(run.model) if run.gamma == 1 else None)
    return run.build_solution()


def improve_until_stable(run: SolverRun, proper_actions: np.ndarray | None) -> None:
    """Run policy iteration from the policy that is greedy for `run.values`.

    Args:
        run: The solver state, which receives the result.
        proper_actions: For γ = 1, a policy that terminates from every state, shape (states,).

    Raises:
        ValueError: If γ is 1 and the optimal policy does not terminate.
    """
    model, gamma, states = run.model, run.gamma, np.arange(run.model.n_states)
    actions, total = model.q_values(run.values, gamma).argmax(axis=1), -np.inf
    if proper_actions is not None:
        actions = np.where(find_nonterminating_states(model, actions), proper_actions, actions)
    while True:
        # Policy evaluation: solve v = r + γ P v for the current actions.
        continuing = model.continuing[states * model.n_actions + actions]
        values = solve_values(continuing, model.rewards[states, actions], gamma)
        change, run.values = np.abs(values - run.values).max(), values
        run.record(change, backups=0)

        # Policy improvement: switch to the greedy action wherever it is strictly better.
        q_values = model.q_values(values, gamma)
        greedy = q_values.argmax(axis=1)
        gain = q_values[states, greedy] - q_values[states, actions]
        improved = np.where(gain > 8 * run.rounding_error, greedy, actions)
        if gamma == 1:
            improved = keep_policy_proper(run, improved, actions, gain)

        # A strict improvement increases the total, so tied actions cannot alternate forever.
        previous_total, total = total, values.sum()
        if np.array_equal(improved, actions) or total <= previous_total:
            break
        actions = improved
    bound_final_error(run, continuing, q_values[states, greedy] - values)


def keep_policy_proper(
    run: SolverRun, improved: np.ndarray, actions: np.ndarray, gain: np.ndarray
) -> np.ndarray:
    """For γ = 1, revert `improved` to `actions` wherever it does not terminate. All are (states,).

    Raises:
        ValueError: If such a state has a `gain` above rounding: a cycle has a positive reward.
    """
    looping = find_nonterminating_states(run.model, improved)
    min_gain = MIN_RELATIVE_GAIN * np.abs(run.values).max()
    reject_nonterminating_states(run.model, looping & (gain > min_gain))
    return np.where(looping, actions, improved)


def bound_final_error(run: SolverRun, continuing: sparse.csr_array, residual: np.ndarray) -> None:
    """Set `run.error` from the final policy's transition matrix and Bellman residual, (states,).

    Raises:
        ValueError: If γ is 1 and a cycle with zero reward is better than termination.
    """
    if run.gamma == 1:
        run.horizon = compute_max_episode_length(continuing)
    run.set_error_from_residual(residual)
    if run.gamma == 1:
        cycle_states = find_zero_reward_cycle_states(run.model, run.values, run.tie)
        reject_nonterminating_states(run.model, cycle_states)


@contextmanager
def verify_optimality(run: SolverRun) -> Iterator[None]:
    """Wrap the sweeps of a control method, so that `tol` also holds for γ = 1.

    Without discounting, a small change does not bound the error, so policy iteration verifies and
    completes the result.
    """
    proper_actions = find_proper_policy(run.model) if run.gamma == 1 else None
    yield
    if proper_actions is not None:
        improve_until_stable(run, proper_actions)
