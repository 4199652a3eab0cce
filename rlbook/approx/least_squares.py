"""Direct solutions for the weights that the gradient methods converge to, with no step size.

`ridge` · I is added to the matrix, so that the solution is unique even if some features are never
active or, like tilings, are linearly dependent.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rlbook.approx.features import Active, Features
from rlbook.approx.linear_value import LinearValue, read_importance_ratios
from rlbook.approx.transitions import Transitions
from rlbook.core.settings import Positive, Probability, check
from rlbook.jit import cached_njit

MAX_UNKNOWN_COUNT = 10_000


def require_solvable(unknowns: int) -> None:
    """Raise `ValueError` if a dense system with this many unknowns is too large."""
    if unknowns > MAX_UNKNOWN_COUNT:
        raise ValueError(
            f"Least squares takes at most {MAX_UNKNOWN_COUNT:,} weights, and these features need "
            f"{unknowns:,}. Use fewer features, or a gradient method."
        )


def sum_outer_products(left: sparse.csr_array, right: sparse.csr_array) -> sparse.sparray:
    """Return Σₜ leftₜ rightₜᵀ over the rows of two matrices of shape (steps, size)."""
    if left.nnz < 0.1 * left.shape[0] * left.shape[1]:
        return left.T @ right
    chunks = [slice(start, start + 4096) for start in range(0, left.shape[0], 4096)]
    # Matrices with many nonzero entries multiply far faster as dense arrays.
    return sparse.csc_array(sum(left[rows].toarray().T @ right[rows].toarray() for rows in chunks))


def lsmc(
    data: Transitions, features: Features, *, gamma: float, ridge: float = 1e-4
) -> LinearValue:
    """Regress returns on features: w = (Σ x xᵀ)⁻¹ Σ x G.

    Args:
        data: Complete episodes.
        features: The feature map.
        gamma: Discount factor in [0, 1].
        ridge: The coefficient of L2 regularization.

    Returns:
        The fitted value function.

    Raises:
        ValueError: If an episode is truncated, or there are more than 10,000 features.
    """
    value, matrix = initialize_solver(data, features, ridge)
    if (data.ends & ~data.terminated).any():
        raise ValueError(
            "An episode is truncated, so its returns are unknown. Collect whole episodes, or use "
            "lstd(lam=1), which bootstraps at a truncation."
        )
    discounts, returns = data.discounts(check("gamma", gamma, Probability)), data.rewards.copy()
    for t in reversed(range(len(data) - 1)):
        returns[t] += discounts[t] * returns[t + 1]
    x = value.features.matrix(map(value.features.active, data.observations))
    value.weights[:] = np.linalg.solve(matrix + sum_outer_products(x, x), x.T @ returns)
    return value


def lstd(
    data: Transitions,
    features: Features,
    *,
    gamma: float,
    lam: float = 0.0,
    ridge: float = 1e-4,
    ratios: ArrayLike | None = None,
) -> LinearValue:
    """Solve w = A⁻¹ b, with A = Σ z (x − γx′)ᵀ, b = Σ z r and z ← ρ (γλ z + x) (eq. 5.26).

    At this w, the TD(λ) updates on the data sum to zero.

    Args:
        data: The transitions.
        features: The feature map.
        gamma: Discount factor in [0, 1].
        lam: λ, the trace decay rate.
        ridge: The coefficient of L2 regularization.
        ratios: ρ = π(a|s) / b(a|s), shape (steps,), to evaluate π from the data of b.

    Returns:
        The fitted value function.

    Raises:
        ValueError: If an argument is invalid, or there are more than 10,000 features.
    """
    value, a_transposed = initialize_solver(data, features, ridge)
    discounts = data.discounts(check("gamma", gamma, Probability)).tolist()
    lam, rho = check("lam", lam, Probability), read_importance_ratios(ratios, data).tolist()
    b, rewards = np.zeros_like(value.weights), data.rewards.tolist()
    for rows in data.episodes():
        x, z = value.compute_vectors(data, rows), np.zeros_like(b)
        for i, t in enumerate(rows):
            advance_trace(z, x[i], discounts[t - 1] * lam, rho[t])
            accumulate(a_transposed, b, z, x[i], rewards[t], discounts[t], x[i + 1])
    value.weights[:] = np.linalg.solve(a_transposed.T, b)
    return value


def incremental_lstd(
    data: Transitions,
    features: Features,
    *,
    gamma: float,
    lam: float = 0.0,
    ridge: float = 1e-4,
    ratios: ArrayLike | None = None,
    record_every: int | None = None,
) -> LinearValue:
    """Update the solution of `lstd` after each transition, in O(size²) instead of O(size³).

    Args:
        data, features, gamma, lam, ridge, ratios: As for `lstd`.
        record_every: The number of transitions between entries of the result's `path`.

    Returns:
        The fitted value function.

    Raises:
        ValueError: If an argument is invalid, or there are more than 10,000 features.
    """
    value, inverse = initialize_solver(data, features, ridge, record_every)
    np.fill_diagonal(inverse, 1 / ridge)
    discounts = data.discounts(check("gamma", gamma, Probability)).tolist()
    lam, rho = check("lam", lam, Probability), read_importance_ratios(ratios, data).tolist()
    w, rewards = value.weights, data.rewards.tolist()
    for rows in data.episodes():
        x, z = value.compute_vectors(data, rows), np.zeros_like(w)
        for i, t in enumerate(rows):
            advance_trace(z, x[i], discounts[t - 1] * lam, rho[t])
            sherman_morrison(inverse, w, z, x[i], rewards[t], discounts[t], x[i + 1])
            value.record(t)
    return value


def td_fixed_point(
    x: ArrayLike, p: ArrayLike, r: ArrayLike, visits: ArrayLike, *, gamma: float, lam: float = 0.0
) -> np.ndarray:
    """Solve Xᵀ D (I − γλP)⁻¹ (r + γ P X w − X w) = 0, the limit of TD(λ) and LSTD(λ).

    Args:
        x: Features, shape (states, size).
        p: Nonterminating transition probabilities, shape (states, states).
        r: Expected rewards, shape (states,).
        visits: The diagonal of D in any scale, shape (states,).
        gamma: Discount factor in [0, 1].
        lam: λ, the trace decay rate.

    Returns:
        The weights, shape (size,).

    Raises:
        ValueError: If the shapes are inconsistent.
    """
    x, p, r, visits = (np.asarray(array, dtype=np.float64) for array in (x, p, r, visits))
    gamma, lam = check("gamma", gamma, Probability), check("lam", lam, Probability)
    if not (x.ndim == 2 and p.shape == (len(x), len(x)) and r.shape == visits.shape == (len(x),)):
        shapes = x.shape, p.shape, r.shape, visits.shape
        raise ValueError(f"x, p, r and visits need one row per state, and have shapes {shapes}.")
    z = np.linalg.solve(np.eye(len(x)) - gamma * lam * p.T, visits[:, None] * x)
    return np.linalg.lstsq(z.T @ (x - gamma * p @ x), z.T @ r)[0]


@cached_njit
def advance_trace(z: np.ndarray, x: Active, decay: float, ratio: float) -> None:
    """z ← ρ (γλ z + x)."""
    for i in range(len(z)):
        z[i] *= ratio * decay
        if abs(z[i]) < 1e-100:  # Arithmetic on subnormal floats is many times slower.
            z[i] = 0.0
    for feature in x:
        z[feature["index"]] += ratio * feature["value"]


@cached_njit
def add_rows(matrix: np.ndarray, x: Active, amount: float, z: np.ndarray) -> None:
    """matrix ← matrix + amount · x zᵀ."""
    for feature in x:
        row, scale = matrix[feature["index"]], amount * feature["value"]
        for i in range(len(z)):
            row[i] += scale * z[i]


@cached_njit
def accumulate(
    a_transposed: np.ndarray,
    b: np.ndarray,
    z: np.ndarray,
    x: Active,
    reward: float,
    discount: float,
    next_x: Active,
) -> None:
    """A ← A + z (x − γx′)ᵀ and b ← b + z r."""
    add_rows(a_transposed, x, 1.0, z)
    add_rows(a_transposed, next_x, -discount, z)
    for i in range(len(z)):
        b[i] += z[i] * reward


@cached_njit(fastmath={"reassoc"})
def sherman_morrison(
    inverse: np.ndarray,
    w: np.ndarray,
    z: np.ndarray,
    x: Active,
    reward: float,
    discount: float,
    next_x: Active,
) -> None:
    """With d = x − γx′ and k = A⁻¹z / (1 + dᵀA⁻¹z): w ← w + k δ and A⁻¹ ← A⁻¹ − k dᵀA⁻¹."""
    d_inverse, error, denominator = np.zeros(len(w)), reward, 1.0
    for vector, sign in ((x, 1.0), (next_x, -discount)):
        for feature in vector:
            error -= sign * feature["value"] * w[feature["index"]]
            for j in range(len(w)):
                d_inverse[j] += sign * feature["value"] * inverse[feature["index"], j]
    for j in range(len(w)):
        denominator += d_inverse[j] * z[j]
    for i in range(len(w)):
        gain = 0.0
        for j in range(len(w)):
            gain += inverse[i, j] * z[j]
        gain /= denominator
        w[i] += gain * error
        for j in range(len(w)):
            inverse[i, j] -= gain * d_inverse[j]


def initialize_solver(
    data: Transitions, features: Features, ridge: float, record_every: int | None = None
) -> tuple[LinearValue, np.ndarray]:
    """Return a value function with zero weights, and ridge · I."""
    value = LinearValue(data, features, None, record_every)
    require_solvable(value.features.size)
    return value, check("ridge", ridge, Positive) * np.eye(value.features.size)
