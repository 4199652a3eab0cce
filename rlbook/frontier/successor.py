"""Successor features and generalized policy improvement (Barreto et al., 2017)."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlbook.core.memory import require_memory
from rlbook.core.runner import Mask, Transition
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Finite, Fixed, Probability, StepSize
from rlbook.core.spaces import Indexer, recommend_agent
from rlbook.mc_td.assignment import AssignOnLoad
from rlbook.planning.shapes import require_shape

PRIOR_VARIANCE = 1e6  # Of a reward weight, relative to its feature's first nonzero value.


def improved_q(psi: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute Q(s, a) = maxᵢ ψᵢ(s, a) · w, whose greedy policy is at least as good as each πᵢ.

    Args:
        psi: Successor features, shape (policies, ..., features).
        weights: Reward weights w, shape (features,).

    Returns:
        Action values, shape (...).

    Raises:
        ValueError: If the shapes do not match.
    """
    require_shape(psi.shape[-1:], weights=weights)
    return (psi @ weights).max(axis=0)


def successor_target(
    phi: np.ndarray, discount: float, next_psi: np.ndarray, tasks: np.ndarray, mask: Mask = None
) -> np.ndarray:
    """Compute φ + γ ψᵢ(s′, a′), where policy i selects the a′ that is greedy for its task wᵢ.

    Args:
        phi: Features of the transition, shape (features,).
        discount: γ, or 0 after termination.
        next_psi: ψᵢ(s′, ·), shape (policies, actions, features).
        tasks: Reward weights wᵢ, shape (policies, features).
        mask: The legal next actions, shape (actions,).

    Returns:
        TD targets, shape (policies, features).

    Raises:
        ValueError: If the shapes do not match.
    """
    policy_count, action_count, feature_count = next_psi.shape
    require_shape((feature_count,), phi=phi)
    require_shape((policy_count, feature_count), tasks=tasks)
    next_q = np.vecdot(next_psi, tasks[:, None])
    if mask is not None:
        require_shape((action_count,), mask=mask)
        next_q = np.where(mask, next_q, -np.inf)
    return phi + discount * next_psi[np.arange(policy_count), next_q.argmax(axis=1)]


class SuccessorFeatures(AssignOnLoad):
    """Learns ψ(s, a), the expected discounted features, which gives Q for any reward φ · w.

    Args:
        features: Maps (observation, action, next observation) to the vector φ. By default φ is
            one-hot over state-action pairs, which expresses any reward but needs a large table.
        tasks: Weights w to learn a policy for, in parallel and off-policy. One more policy
            follows the environment's reward, whose w is estimated by regression.
        alpha: Step size of ψ and of that w. By default w is the least-squares solution, and ψ
            moves to the mean target of all the pair's transitions so far, which has no step noise.
        epsilon: Probability of a random action.

    Attributes:
        psi: Shape (tasks + 1, states, actions, features).
        weights: Shape (tasks + 1, features). The environment's w is last.

    References:
        Barreto et al. (2017), Successor Features for Transfer in Reinforcement Learning.
    """

    features: Fixed[Callable | None] = None
    tasks: Fixed[tuple[tuple[Finite, ...], ...]] = ()
    alpha: StepSize | Schedule | None = None
    epsilon: Probability | Schedule = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        states, actions = self.observations.n, self.actions.n
        size = len(self._call_features(0, 0, 0)) if self.features else states * actions
        if any(len(task) != size for task in self.tasks):
            raise ValueError(f"Each of tasks needs {size} weights, one for each feature.")
        shape = len(self.tasks) + 1, states, actions, size
        covariance_size = size if self.features else 0  # One-hot features are uncorrelated.
        byte_count = 8 * ((shape[0] + 1) * states * actions * size + covariance_size**2)
        require_memory(byte_count, "The table of successor features", "Use fewer features.")
        self.psi, self.weights = np.zeros(shape), np.array([*self.tasks, np.zeros(size)])
        self.visits, self._phi_sums = np.zeros((states, actions), np.int64), np.zeros(shape[1:])
        self._next_state_counts: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        self._legal_actions = np.ones((states, actions), bool)
        self._covariance = np.zeros((covariance_size, covariance_size))

    def q_values(self, observation: Any, weights: ArrayLike | None = None) -> np.ndarray:
        """Compute `improved_q` for one observation.

        Args:
            observation: An observation of the environment.
            weights: Reward weights, shape (features,); by default the environment's.

        Returns:
            Action values, shape (actions,).

        Raises:
            ValueError: If `weights` has another shape or is not finite.
        """
        psi = self.psi[:, self.observations.encode(observation)]
        return improved_q(psi, self._validate_task(weights))

    def policy_for(self, weights: ArrayLike) -> Callable[..., Any]:
        """Build the greedy policy for the reward φ · weights, without further learning.

        Args:
            weights: Reward weights, shape (features,).

        Returns:
            A function from an observation, and optionally a mask, to an action.

        Raises:
            ValueError: If `weights` has another shape or is not finite.
        """
        task = self._validate_task(weights)

        def policy(observation: Any, mask: Any = None) -> Any:
            q = self.q_values(observation, task)
            legal = self._encode_mask(mask)
            return self.actions.decode(
                np.where(True if legal is None else legal, q, -np.inf).argmax()
            )

        return policy

    def _choose(self, state: int, mask: Mask, explore: bool, rng: np.random.Generator) -> int:
        choices = np.arange(self.actions.n) if mask is None else np.flatnonzero(mask)
        if not (explore and rng.random() < self._now(self.epsilon)):
            q = improved_q(self.psi[:, state], self.weights[-1])[choices]
            choices = choices[q == q.max()]
        return choices[int(rng.random() * len(choices)) if explore else 0]

    def _observe(self, transition: Transition) -> None:
        phi, pair = self._compute_phi(transition), (transition.observation, transition.action)
        self.updates += 1
        self.visits[pair] += 1
        self._update_reward_weights(phi, transition.reward, self.visits[pair])
        self._phi_sums[pair] += phi
        if not transition.terminated:
            self._next_state_counts[pair][transition.next_observation] += 1
            if transition.next_mask is not None:
                self._legal_actions[transition.next_observation] = transition.next_mask
        self.update_psi(transition, phi)

    def update_psi(self, transition: Transition, phi: np.ndarray) -> None:
        """Update ψᵢ(s, a) of every policy, for a transition with features `phi`."""
        pair = transition.observation, transition.action
        psi = self.psi[:, *pair]
        if self.alpha is None:
            psi[...] = self._compute_mean_target(pair)
            return
        discount = 0.0 if transition.terminated else self.gamma
        next_psi = self.psi[:, transition.next_observation]
        target = successor_target(phi, discount, next_psi, self.weights, transition.next_mask)
        psi += self._now(self.alpha) * (target - psi)

    def _compute_mean_target(self, pair: tuple[int, int]) -> np.ndarray:
        """Return the mean of `successor_target` over every transition seen from a pair."""
        counts = self._next_state_counts.get(pair, Counter())
        next_states, policies = list(counts), np.arange(len(self.psi))[:, None]
        next_q = np.vecdot(self.psi[:, next_states], self.weights[:, None, None])
        greedy = np.where(self._legal_actions[next_states], next_q, -np.inf).argmax(axis=2)
        next_psi_sum = np.array(list(counts.values())) @ self.psi[policies, next_states, greedy]
        return (self._phi_sums[pair] + self.gamma * next_psi_sum) / self.visits[pair]

    def _update_reward_weights(self, phi: np.ndarray, reward: float, visit_count: int) -> None:
        if self.alpha is not None:
            gain = self._now(self.alpha) * phi / max(phi @ phi, 1.0)
        elif self.features:
            gain = self._compute_least_squares_gain(phi)
        else:
            gain = phi / visit_count  # With one-hot features, least squares is the sample mean.
        self.weights[-1] += gain * (reward - phi @ self.weights[-1])

    def _compute_least_squares_gain(self, phi: np.ndarray) -> np.ndarray:
        """Return the recursive least-squares gain Pφ / (1 + φᵀPφ), and update the covariance P."""
        covariance, active = self._covariance, np.flatnonzero(phi)
        new = active[covariance[active, active] == 0]
        covariance[new, new] = PRIOR_VARIANCE / phi[new] ** 2
        projection = phi[active] @ covariance[active]
        denominator, rows = 1 + phi @ projection, np.flatnonzero(projection)
        covariance[rows] -= np.outer(projection[rows], projection) / denominator
        return projection / denominator

    def _compute_phi(self, transition: Transition) -> np.ndarray:
        state, action = transition.observation, transition.action
        if not self.features:
            phi = np.zeros(self.psi.shape[-1])
            phi[state * self.actions.n + action] = 1
            return phi
        phi = self._call_features(state, action, transition.next_observation)
        if phi.shape != self.psi.shape[-1:] or not np.isfinite(phi).all():
            raise ValueError(
                f"Step {self.steps}: features must return {self.psi.shape[-1]} finite numbers, "
                f"not {phi}."
            )
        return phi

    def _call_features(self, state: int, action: int, next_state: int) -> np.ndarray:
        decode, features = self.observations.decode, self.features
        assert features is not None
        phi = features(decode(state), self.actions.decode(action), decode(next_state))
        return np.asarray(phi, float).ravel()

    def _validate_task(self, weights: ArrayLike | None) -> np.ndarray:
        task = self.weights[-1] if weights is None else np.array(weights, float)
        if task.shape != self.psi.shape[-1:] or not np.isfinite(task).all():
            raise ValueError(f"weights needs {self.psi.shape[-1]} finite numbers, not {weights!r}.")
        return task

    def _codecs(self) -> tuple[Indexer, Indexer]:
        observations = Indexer(self.observation_space, "Discretize it with mc_td.Discretizer.")
        return observations, Indexer(self.action_space, recommend_agent(self.action_space))

    def _arrays(self) -> dict[str, np.ndarray]:
        statistics = {"visits": self.visits, "covariance": self._covariance}
        statistics |= {"phi_sums": self._phi_sums, "legal_actions": self._legal_actions}
        return {"psi": self.psi, "weights": self.weights[-1]} | statistics

    def _state(self) -> dict[str, Any]:
        counts = self._next_state_counts.items()
        rows = [(*pair, *item) for pair, counter in counts for item in counter.items()]
        return super()._state() | {"next_state_counts": np.array(rows, np.int64)}

    def _restore(self, state: dict[str, Any]) -> None:
        state = self._state() | state  # Checkpoints up to 0.7.0 have no transition statistics.
        super()._restore(state)
        for source, action, next_state, count in state["next_state_counts"].tolist():
            self._next_state_counts[source, action][next_state] = count
