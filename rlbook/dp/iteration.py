"""Value iteration and modified policy iteration."""

import numpy as np

from rlbook.core.settings import Natural, check
from rlbook.dp.backups import (
    allocate_process,
    expectation_sweep,
    improvement_sweep,
    optimality_sweep,
    pad_transition_rows,
    select_policy_rows,
)
from rlbook.dp.improvement import verify_optimality
from rlbook.dp.run import Model, SolverRun
from rlbook.dp.solution import Solution


def value_iteration(
    model: Model,
    gamma: float = 0.99,
    *,
    tol: float = 1e-8,
    in_place: bool = False,
    trace: bool = False,
) -> Solution:
    """Find the optimal values by v(s) ← max [r(s, a) + γ Σ p(s′ | s, a) v(s′)] (L3-4).

    Args:
        model: An MDP, or an environment or id that follows a transition table.
        gamma: Discount factor in [0, 1].
        tol: Upper bound on the absolute error of each value.
        in_place: Whether a backup reads the values updated earlier in the same sweep.
        trace: Whether to keep the values after each sweep.

    Returns:
        A `Solution` with the optimal values and policy.

    Raises:
        ValueError: If an argument is invalid, or `gamma` is 1 and the optimal policy does not
            terminate.
    """
    run = SolverRun(model, gamma, tol, trace)
    with verify_optimality(run):
        dynamics = pad_transition_rows(run.dynamics)
        old = run.values if check("in_place", in_place, bool) else run.values.copy()
        while not run.record_sweep(*optimality_sweep(dynamics, old, run.values), in_place):
            old, run.values = run.values, old
    return run.build_solution()


def modified_policy_iteration(
    model: Model, gamma: float = 0.99, *, tol: float = 1e-8, sweeps: int = 20, trace: bool = False
) -> Solution:
    """Alternate greedy improvement and truncated policy evaluation.

    Args:
        model: An MDP, or an environment or id that follows a transition table.
        gamma: Discount factor in [0, 1].
        tol: Upper bound on the absolute error of each value.
        sweeps: The maximum number of evaluation sweeps per improvement. 0 is value iteration, and a
            large number approaches policy iteration.
        trace: Whether to keep the values after each improvement.

    Returns:
        A `Solution` with the optimal values and policy.

    Raises:
        ValueError: If an argument is invalid, or `gamma` is 1 and the optimal policy does not
            terminate.
    """
    run, sweeps = SolverRun(model, gamma, tol, trace), check("sweeps", sweeps, Natural)
    with verify_optimality(run):
        dynamics, gain = pad_transition_rows(run.dynamics), 0.0
        old, process = run.values.copy(), allocate_process(dynamics)
        actions, cached_actions = np.full((2, len(old)), -1, np.int32)
        while True:
            # Policy improvement, which is also one sweep of value iteration.
            gains = improvement_sweep(dynamics, old, run.values, actions)
            if run.record_sweep(*gains):
                break
            old, run.values = run.values, old

            # Truncated evaluation of the greedy policy.
            select_policy_rows(dynamics, actions, cached_actions, process)
            previous_gain, gain = gain, run.compute_residual_bound(*gains)
            evaluation_tolerance = compute_evaluation_tolerance(run, gain, previous_gain)
            for _ in range(sweeps):
                changes = expectation_sweep(process, old, run.values)
                old, run.values = run.values, old
                run.backups += len(old)
                if run.compute_residual_bound(*changes) < evaluation_tolerance:
                    break
    return run.build_solution()


def compute_evaluation_tolerance(run: SolverRun, gain: float, previous_gain: float) -> float:
    """Return the residual at which an evaluation stops, given the last two improvements' gains.

    It is coarse while the policy is changing, and precise once the gains fall quickly, as in
    inexact Newton methods (Eisenstat and Walker, 1996).
    """
    ratio = gain / previous_gain if gain < previous_gain else 1
    return max(0.1 * gain * ratio**2, run.tol / run.horizon / 2)
