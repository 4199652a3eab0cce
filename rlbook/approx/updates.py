"""The compiled updates of every linear method: q̂(s, a) = Σᵢ w[i, a] · xᵢ(s).

`w` has shape (features, actions), and `x` is an array of `ACTIVE` records. A state value is the
case of the single action 0. `discount` is γ, or 0 after termination. The cost of an update is
proportional to the number of active features. These functions share a file because Numba's cache
does not detect changes to a callee in another file.
"""

import numpy as np

from rlbook.approx.features import Active
from rlbook.jit import cached_njit

DIVERGENCE_LIMIT = 1e100
MIN_TRACE = 1e-6

# An update that allocates nothing needs no reference counting, which is a third of its cost.
njit_without_allocation = cached_njit(_nrt=False)


@njit_without_allocation
def compute_value(w: np.ndarray, x: Active, action: int) -> float:
    """q̂ = wₐ·x."""
    total = 0.0
    for feature in x:
        total += w[feature["index"], action] * feature["value"]
    return total


@cached_njit
def action_values(w: np.ndarray, x: Active) -> np.ndarray:
    """q̂ for each action: (actions,)."""
    q = np.empty(w.shape[1])
    for action in range(len(q)):
        q[action] = compute_value(w, x, action)
    return q


@njit_without_allocation
def epsilon_greedy(q: np.ndarray, mask: np.ndarray | None, epsilon: float, uniform: float) -> int:
    """Select an ε-greedy action, with ties broken at random.

    Args:
        q: Action values, shape (actions,).
        mask: Boolean action mask, shape (actions,), or None if all are legal.
        epsilon: The probability of a uniformly random legal action.
        uniform: A sample from [0, 1), the only source of randomness.

    Returns:
        The action index.
    """
    exploring = uniform < epsilon
    uniform = uniform / epsilon if exploring else (uniform - epsilon) / (1 - epsilon)
    best, tie_count, selected = -np.inf, 0, 0
    for action in range(len(q)):
        if mask is None or mask[action]:
            score = 0.0 if exploring else q[action]
            if score > best:
                best, tie_count, selected = score, 0, action
            tie_count += score == best
    skip = min(int(uniform * tie_count), tie_count - 1)
    while skip > 0:
        selected += 1
        skip -= (mask is None or mask[selected]) and (exploring or q[selected] == best)
    return selected


@cached_njit
def choose(
    w: np.ndarray, x: Active, mask: np.ndarray | None, epsilon: float, uniform: float
) -> int:
    """Select an ε-greedy action under q̂. See `epsilon_greedy`."""
    return epsilon_greedy(action_values(w, x), mask, epsilon, uniform)


@njit_without_allocation
def add_features(w: np.ndarray, x: Active, action: int, amount: float) -> None:
    """wₐ ← wₐ + amount · x. The gradient of a linear q̂ is x itself."""
    for feature in x:
        w[feature["index"], action] += amount * feature["value"]


@njit_without_allocation
def td_error(
    w: np.ndarray,
    x: Active,
    action: int,
    reward: float,
    discount: float,
    next_x: Active,
    next_action: int,
) -> float:
    """δ = r + γ q̂(s′, a′) − q̂(s, a).

    Raises:
        FloatingPointError: If δ has diverged. No weight has changed yet.
    """
    error = reward + discount * compute_value(w, next_x, next_action) - compute_value(w, x, action)
    if not abs(error) < DIVERGENCE_LIMIT:
        raise FloatingPointError("The weights have diverged. Use a smaller alpha.")
    return error


@njit_without_allocation
def semi_gradient_step(
    w: np.ndarray,
    x: Active,
    action: int,
    reward: float,
    discount: float,
    next_x: Active,
    next_action: int,
    alpha: float,
) -> None:
    """w ← w + α δ x. It is a semi-gradient, because it ignores the target's dependence on w."""
    error = td_error(w, x, action, reward, discount, next_x, next_action)
    add_features(w, x, action, alpha * error)


@njit_without_allocation
def trace_step(
    w: np.ndarray,
    x: Active,
    action: int,
    reward: float,
    discount: float,
    next_x: Active,
    next_action: int,
    alpha: float,
    lam: float,
    replacing: bool,
    z: np.ndarray,
    nonzero_indices: np.ndarray,
    count: int,
) -> int:
    """z ← z + x (or z ← x where x is active); w ← w + α δ z; z ← γλ z.

    `z` has shape (w.size,), in the layout of `w`. Only the traces listed in nonzero_indices[:count]
    are visited.

    Returns:
        The new `count`.
    """
    change = alpha * td_error(w, x, action, reward, discount, next_x, next_action)
    for feature in x:
        i = feature["index"] * w.shape[1] + action
        if z[i] == 0:
            nonzero_indices[count] = i
            count += 1
        z[i] = feature["value"] if replacing else z[i] + feature["value"]
    kept_count, flat = 0, w.reshape(-1)
    for k in range(count):
        i = nonzero_indices[k]
        flat[i] += change * z[i]
        z[i] *= discount * lam
        if abs(z[i]) > MIN_TRACE:
            nonzero_indices[kept_count] = i
            kept_count += 1
        else:
            z[i] = 0.0
    return kept_count


@njit_without_allocation
def gradient_td_step(
    w: np.ndarray,
    h: np.ndarray,
    x: Active,
    action: int,
    reward: float,
    discount: float,
    next_x: Active,
    next_action: int,
    alpha: float,
    beta: float,
    gtd2: bool,
) -> None:
    """True gradient descent on the projected Bellman error. h·x learns to predict δ.

    TDC:   w ← w + α (δ x − γ (h·x) x′)
    GTD2:  w ← w + α (h·x) (x − γ x′)
    both:  h ← h + β (δ − h·x) x
    """
    error = td_error(w, x, action, reward, discount, next_x, next_action)
    expected_error = compute_value(h, x, action)
    add_features(w, x, action, alpha * (expected_error if gtd2 else error))
    add_features(w, next_x, next_action, -alpha * discount * expected_error)
    add_features(h, x, action, beta * (error - expected_error))
