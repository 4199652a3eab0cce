"""Maximum-entropy inverse reinforcement learning on a known model (F10-8).

This is the causal form (Ziebart, Bagnell and Dey, 2010), which holds for stochastic transitions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from rlbook.core.environment import EnvLike
from rlbook.core.memory import require_memory
from rlbook.core.settings import Count, NonNegative, check
from rlbook.mdp import MDP
from rlbook.planning.shapes import require_shape

# By default the learner has time for a detour of one step and back. The last action of a horizon
# has no effect, so with no extra step the reward could not explain why the expert terminated.
EXTRA_STEPS = 2


def soft_value_iteration(
    model: MDP, reward: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the finite-horizon soft Bellman equations.

        Q(s, a) = r(s) + E V(s′)      V(s) = log Σₐ exp Q(s, a)      π(a | s) = exp(Q − V)

    Args:
        model: Provides the transition probabilities.
        reward: r(s), shape (states,).
        horizon: Number of time steps.

    Returns:
        V at the first time step, shape (states,), and π, shape (horizon, states, actions).

    Raises:
        ValueError: If `reward` has another shape.
    """
    require_shape((model.n_states,), reward=reward)
    values, policy = np.zeros(model.n_states), np.empty((horizon, *model.available.shape))
    for time in reversed(range(horizon)):
        q = reward[:, None] + (model.continuing @ values).reshape(model.available.shape)
        q[~model.available] = -np.inf
        values = special.logsumexp(q, axis=1)
        policy[time] = np.exp(q - values[:, None])
    return values, policy


def expected_visits(model: MDP, policy: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Compute the expected number of time steps in which an episode acts in each state.

    Args:
        model: Provides the transition probabilities.
        policy: π at each time step, shape (horizon, states, actions).
        start: The initial state distribution, shape (states,).

    Returns:
        Expected visit counts, shape (states,).

    Raises:
        ValueError: If the shapes do not match `model`.
    """
    require_shape((len(policy), *model.available.shape), policy=policy)
    require_shape((model.n_states,), start=start)
    visits, distribution, incoming = np.zeros(model.n_states), start, model.continuing.T
    for probabilities in policy:
        visits += distribution
        distribution = incoming @ (distribution[:, None] * probabilities).ravel()
    return visits


def with_reward(model: MDP, reward: ArrayLike) -> MDP:
    """Replace the rewards of an MDP, to solve it with `rlbook.dp`.

    Args:
        model: Provides the transition probabilities.
        reward: The reward of each step taken from a state, shape (states,).

    Returns:
        A new MDP.

    Raises:
        ValueError: If `reward` has another shape.
    """
    reward = np.asarray(reward, float)
    require_shape((model.n_states,), reward=reward)
    outcome_counts = np.diff(model.table.offsets[:: model.n_actions])
    table = model.table._replace(reward=reward.repeat(outcome_counts), legal=model.available)
    return MDP(table, model.states, model.actions, action_mask=True)


@dataclass(frozen=True, eq=False)
class InferredReward:
    """A reward function that explains a set of demonstrations.

    Attributes:
        weights: θ, shape (features,).
        reward: θ · f(s), shape (states,).
        model: The MDP with that reward, for `rlbook.dp` to solve.
        mismatch: The largest difference between the expert's and the learner's feature counts.
    """

    weights: np.ndarray
    reward: np.ndarray = field(repr=False)
    model: MDP = field(repr=False)
    mismatch: float


def max_entropy_irl(
    model: MDP | EnvLike,
    demonstrations: Iterable[Sequence[Any]],
    features: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    ridge: float = 0.001,
) -> InferredReward:
    """Find the reward θ · f(s) whose soft-optimal policy matches the expert's feature counts.

        maximize θ · f̄ − E V_θ(s₀) − ridge |θ|² / 2,   whose gradient is f̄ − E_θ Σₜ f(sₜ) − ridge θ

    Args:
        model: Provides the transition probabilities. Its rewards are not read.
        demonstrations: For each episode, the states in which the expert acted. A final terminal
            state is ignored.
        features: f(s), shape (states, features). By default one-hot states.
        horizon: Maximum length of an episode. By default two more than the longest demonstration,
            except that a demonstration whose last state cannot terminate was truncated, and its
            own length is its horizon.
        ridge: L2 coefficient, which keeps θ finite for a deterministic expert.

    Returns:
        The weights, the reward, the MDP with that reward, and the remaining mismatch.

    Raises:
        ValueError: If a demonstration is empty or longer than `horizon`, or `features` is invalid.
    """
    model = model if isinstance(model, MDP) else MDP.from_env(model)
    ridge = check("ridge", ridge, NonNegative)
    episodes = read_demonstrations(model, demonstrations)
    horizons = select_horizons(model, episodes, check("horizon", horizon, Count | None))
    require_memory(8 * max(horizons) * model.available.size, "The policy", "Lower horizon.")
    f = validate_features(features, model.n_states)

    def count_per_episode(states: Any) -> np.ndarray:
        return np.bincount(states, minlength=model.n_states) / len(episodes)

    first_states = np.array([episode[0] for episode in episodes])
    starts = {length: count_per_episode(first_states[horizons == length]) for length in {*horizons}}
    expert_counts = f.T @ count_per_episode(np.concatenate(episodes))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss = ridge * (weights @ weights) / 2 - weights @ expert_counts
        gradient = ridge * weights - expert_counts
        for length, start in starts.items():
            values, policy = soft_value_iteration(model, f @ weights, length)
            loss += start @ values
            gradient += f.T @ expected_visits(model, policy, start)
        return loss, gradient

    initial_weights = np.zeros(f.shape[1])
    best = optimize.minimize(
        compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B"
    )
    mismatch = float(np.abs(best.jac - ridge * best.x).max())
    return InferredReward(best.x, f @ best.x, with_reward(model, f @ best.x), mismatch)


def read_demonstrations(model: MDP, demonstrations: Iterable[Sequence[Any]]) -> list[list[int]]:
    """Return the indices of the states in which the expert acted, for each episode."""
    episodes = [[model.states.number(state) for state in episode] for episode in demonstrations]
    if not episodes or not all(episodes):
        raise ValueError("demonstrations needs at least one episode, each of at least one state.")
    is_entered = model.continuing.sum(axis=0) > 0  # By a transition that does not terminate.
    return [e if len(e) == 1 or is_entered[e[-1]] else e[:-1] for e in episodes]


def select_horizons(model: MDP, episodes: list[list[int]], horizon: int | None) -> np.ndarray:
    """Return the horizon over which the learner is compared with each demonstration."""
    lengths = np.array([len(episode) for episode in episodes])
    longest = lengths.max()
    if horizon is not None:
        if horizon < longest:
            raise ValueError(f"horizon is {horizon}, but a demonstration takes {longest} steps.")
        return np.full(len(episodes), horizon)
    continuation = model.continuing.sum(axis=1).reshape(model.available.shape)
    can_terminate = (model.available & (continuation < 1 - 1e-6)).any(axis=1)
    is_complete = can_terminate[[episode[-1] for episode in episodes]]
    return np.where(is_complete, longest + EXTRA_STEPS, lengths)


def validate_features(features: ArrayLike | None, state_count: int) -> Any:
    """Return the feature matrix, shape (states, features). For None, the sparse identity."""
    if features is None:
        return sparse.eye_array(state_count, format="csr")
    table = np.asarray(features, float)
    if table.ndim != 2 or len(table) != state_count or not table.size:
        raise ValueError(f"features must have shape ({state_count}, n), not {table.shape}.")
    if not np.isfinite(table).all():
        raise ValueError("features must be finite.")
    return table
