"""Least-squares policy iteration (Lagoudakis and Parr, 2003)."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from rlbook.approx import updates
from rlbook.approx.batch_agent import BatchAgent
from rlbook.approx.feature_choice import make_default_rbf_features
from rlbook.approx.least_squares import require_solvable, sum_outer_products
from rlbook.approx.linear_agent import LinearAgent
from rlbook.approx.transitions import Transitions
from rlbook.core.runner import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Positive


def expand_to_action_blocks(
    x: sparse.csr_array, actions: np.ndarray, n_actions: int
) -> sparse.csr_array:
    """Convert x(s) to x(s, a) in the layout of the weights, shape (steps, size · n_actions)."""
    columns = x.indices * n_actions + np.repeat(actions, np.diff(x.indptr))
    return sparse.csr_array((x.data, columns, x.indptr), (x.shape[0], x.shape[1] * n_actions))


class LSPI(BatchAgent, LinearAgent):
    """Policy iteration that evaluates each policy π by one least-squares solve.

    w = (Σ x(s, a) (x(s, a) − γ x(s′, π(s′)))ᵀ + ridge · I)⁻¹ Σ x(s, a) r

    The data may come from any policy. A fit ends early once π is stable.

    Args:
        features: By default, one-hot for a small finite space and radial bases for any other.
        ridge: The coefficient of L2 regularization.

    References:
        Lagoudakis and Parr (2003), Least-Squares Policy Iteration.
    """

    ridge: Positive | Schedule = 0.1

    _default_features = staticmethod(make_default_rbf_features)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_solvable(self.weights.size)

    def _fit(self, data: Transitions, iterations: int) -> None:
        features, n_actions, w = self.features, self.actions.n, self.weights
        if monitor := features.create_monitor(self.observation_space):
            monitor.check(data.observations)
        next_points = np.where(data.terminated[:, None], data.observations, data.next_observations)
        x = features.matrix(map(features.active, data.observations))
        next_x = features.matrix(map(features.active, next_points))
        x = expand_to_action_blocks(x, data.actions.astype(np.int64), n_actions)
        next_x = sparse.diags_array(data.discounts(self._now(self.gamma))) @ next_x
        regularizer = self._now(self.ridge) * sparse.eye_array(w.size)
        policy_independent_term = sum_outer_products(x, x) + regularizer
        b, policy = x.T @ data.rewards, np.full(len(data), -1)
        for _ in range(iterations):
            # Policy improvement: the greedy action in each next state.
            greedy = np.where(data.next_masks, next_x @ w, -np.inf).argmax(axis=1)
            if np.array_equal(greedy, policy):
                break
            policy = greedy
            # Policy evaluation: solve A w = b (LSTDQ).
            next_policy_x = expand_to_action_blocks(next_x, policy, n_actions)
            a = policy_independent_term - sum_outer_products(x, next_policy_x)
            w = spsolve(a.tocsc(), b, permc_spec="MMD_AT_PLUS_A").reshape(w.shape)
            if not np.abs(w).max() < updates.DIVERGENCE_LIMIT:
                raise FloatingPointError("The weights have diverged. Use a larger ridge.")
        self.weights[:] = w

    def _choose(
        self, point: np.ndarray, mask: Mask, explore: bool, rng: np.random.Generator
    ) -> int:
        epsilon, uniform = (self._now(self.epsilon), rng.random()) if explore else (0.0, 0.0)
        return updates.choose(self.weights, self.features.peek(point), mask, epsilon, uniform)
