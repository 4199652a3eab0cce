"""Incremental learning of v̂(s) = w·x(s) from the transitions of a policy."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rlbook.approx.features import Features
from rlbook.approx.linear_value import LinearValue, read_importance_ratios
from rlbook.approx.traces import Traces
from rlbook.approx.transitions import Transitions
from rlbook.approx.updates import gradient_td_step, semi_gradient_step, trace_step
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Probability, StepSize, check

Method = Literal["tdc", "gtd2"]


def gradient_mc(
    data: Transitions,
    features: Features,
    *,
    gamma: float,
    alpha: float | Schedule = 0.01,
    weights: ArrayLike | None = None,
    record_every: int | None = None,
) -> LinearValue:
    """Apply w ← w + α (G − w·x) x for every visit (eq. 5.13).

    The return of a truncated episode is completed with v̂ of its last state.

    Args:
        data: Transitions in time order, for example from `collect`.
        features: The feature map.
        gamma: Discount factor in [0, 1].
        alpha: The step size. It is divided by `features.overlap`: for tiles, the number of tilings.
        weights: Initial weights, shape (size,). By default, zero.
        record_every: The number of transitions between entries of the result's `path`.

    Returns:
        The learned value function.

    Raises:
        ValueError: If an argument is invalid.
        FloatingPointError: If the weights diverge.
    """
    value = LinearValue(data, features, weights, record_every)
    w, step_sizes = value.w, compute_step_sizes("alpha", alpha, data, value)
    rewards, discounts = get_rewards_and_discounts(data, gamma)
    for rows in data.episodes():
        x, returns, partial_return, discount = value.compute_vectors(data, rows), [], 0.0, 1.0
        for t in reversed(rows):
            partial_return = rewards[t] + discounts[t] * partial_return
            discount *= discounts[t]
            returns.append((partial_return, discount))
        for i, t in enumerate(rows):
            partial_return, discount = returns.pop()
            semi_gradient_step(w, x[i], 0, partial_return, discount, x[-1], 0, step_sizes[t])
            value.record(t)
    return value


def semi_gradient_td(
    data: Transitions,
    features: Features,
    *,
    gamma: float,
    alpha: float | Schedule = 0.1,
    n_step: int = 1,
    ratios: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    record_every: int | None = None,
) -> LinearValue:
    """Apply w ← w + α ρ (R₁ + … + γⁿ⁻¹ Rₙ + γⁿ w·xₙ − w·x) x. n = 1 is TD(0) (eq. 5.14).

    Args:
        data, features, gamma, alpha, weights, record_every: As for `gradient_mc`.
        n_step: n, the number of rewards in the target.
        ratios: ρ = π(a|s) / b(a|s), shape (steps,), to evaluate π from the data of b.

    Returns:
        The learned value function.

    Raises:
        ValueError: If an argument is invalid.
        FloatingPointError: If the weights diverge.
    """
    n = check("n_step", n_step, Count)
    value = LinearValue(data, features, weights, record_every)
    w, step_sizes = value.w, compute_step_sizes("alpha", alpha, data, value)
    rewards, discounts = get_rewards_and_discounts(data, gamma)
    rho = read_importance_ratios(ratios, data).tolist()
    for rows in data.episodes():
        x = value.compute_vectors(data, rows)
        for i, t in enumerate(rows):
            window = rows[i : i + n]
            partial_return, discount, ratio = 0.0, 1.0, 1.0
            for k in window:
                partial_return += discount * rewards[k]
                discount, ratio = discount * discounts[k], ratio * rho[k]
            semi_gradient_step(
                w, x[i], 0, partial_return, discount, x[i + len(window)], 0, ratio * step_sizes[t]
            )
            value.record(t)
    return value


def td_lambda(
    data: Transitions,
    features: Features,
    *,
    gamma: float,
    alpha: float | Schedule = 0.05,
    lam: float | Schedule = 0.8,
    weights: ArrayLike | None = None,
    record_every: int | None = None,
) -> LinearValue:
    """Apply z ← γλ z + x and w ← w + α δ z, so that each TD error also updates earlier states.

    Args:
        data, features, gamma, alpha, weights, record_every: As for `gradient_mc`.
        lam: λ, the trace decay rate.

    Returns:
        The learned value function.

    Raises:
        ValueError: If an argument is invalid.
        FloatingPointError: If the weights diverge.
    """
    lambdas = evaluate_schedule(check("lam", lam, Probability | Schedule), data)
    value = LinearValue(data, features, weights, record_every)
    w, step_sizes = value.w, compute_step_sizes("alpha", alpha, data, value)
    rewards, discounts = get_rewards_and_discounts(data, gamma)
    traces = Traces(w.size)
    for rows in data.episodes():
        x = value.compute_vectors(data, rows)
        for i, t in enumerate(rows):
            transition = x[i], 0, rewards[t], discounts[t], x[i + 1], 0
            trace_state = traces.z, traces.nonzero_indices, traces.count
            alpha_t, lam_t = step_sizes[t], lambdas[t]
            traces.count = trace_step(w, *transition, alpha_t, lam_t, False, *trace_state)
            value.record(t)
        traces.clear()
    return value


def gradient_td(
    data: Transitions,
    features: Features,
    *,
    gamma: float,
    alpha: float | Schedule = 0.05,
    beta: float | Schedule = 0.05,
    method: Method = "tdc",
    ratios: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    record_every: int | None = None,
) -> LinearValue:
    """Run TDC or GTD2, which converge to the TD fixed point off-policy too.

    Args:
        data, features, gamma, alpha, weights, record_every: As for `gradient_mc`.
        beta: The step size of the auxiliary weights h, which predict the TD error.
        method: "tdc" or "gtd2". See `updates.gradient_td_step`.
        ratios: ρ = π(a|s) / b(a|s), shape (steps,), to evaluate π from the data of b.

    Returns:
        The learned value function.

    Raises:
        ValueError: If an argument is invalid.
        FloatingPointError: If the weights diverge.
    """
    gtd2 = check("method", method, Method) == "gtd2"
    value = LinearValue(data, features, weights, record_every)
    w, h, rho = value.w, np.zeros_like(value.w), read_importance_ratios(ratios, data).tolist()
    w_step_sizes = compute_step_sizes("alpha", alpha, data, value)
    h_step_sizes = compute_step_sizes("beta", beta, data, value)
    rewards, discounts = get_rewards_and_discounts(data, gamma)
    for rows in data.episodes():
        x = value.compute_vectors(data, rows)
        for i, t in enumerate(rows):
            steps = rho[t] * w_step_sizes[t], rho[t] * h_step_sizes[t]
            gradient_td_step(w, h, x[i], 0, rewards[t], discounts[t], x[i + 1], 0, *steps, gtd2)
            value.record(t)
    return value


def get_rewards_and_discounts(data: Transitions, gamma: float) -> tuple[list[float], list[float]]:
    """Return the reward of each transition, and its discount: γ, or 0 at a termination."""
    return data.rewards.tolist(), data.discounts(check("gamma", gamma, Probability)).tolist()


def compute_step_sizes(
    name: str, setting: float | Schedule, data: Transitions, value: LinearValue
) -> list[float]:
    """Return the step size at each transition, divided by the feature overlap."""
    setting, overlap = check(name, setting, StepSize | Schedule), value.features.overlap
    return [step_size / overlap for step_size in evaluate_schedule(setting, data)]


def evaluate_schedule(setting: float | Schedule, data: Transitions) -> list[float]:
    """Return the value of a number or a schedule at each transition."""
    if not isinstance(setting, Schedule):
        return [setting] * len(data)
    return [setting(t, episode) for episode, rows in enumerate(data.episodes()) for t in rows]
