"""Bandit agents: strategies for the exploration-exploitation trade-off (L9-3 to L9-6).

Every array has a leading axis of independent trials. An agent on its own is one trial, and `regret`
vectorizes many through the same code.
"""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np

from rlbook.core.memory import require_memory
from rlbook.core.runner import Mask, Transition
from rlbook.core.schedules import Schedule
from rlbook.core.settings import NonNegative, Positive, Probability, Range
from rlbook.core.spaces import Flattener, Indexer, recommend_agent
from rlbook.mc_td.assignment import AssignOnLoad

ZeroDiscount = Annotated[float, Range("0, as a bandit has no next state", lambda x: x == 0)]


def ucb_scores(means: np.ndarray, pulls: np.ndarray, exploration: float) -> np.ndarray:
    """Compute the UCB1 score Q(a) + c·√(ln t / N(a)).

    Args:
        means: Q, shape (..., arms).
        pulls: N, of the same shape.
        exploration: c.

    Returns:
        Scores of the same shape. Infinite for an untried arm.

    Raises:
        ValueError: If the shapes differ.
    """
    if np.shape(means) != np.shape(pulls):
        raise ValueError(
            f"means and pulls need the same shape, not {np.shape(means)} and {np.shape(pulls)}."
        )
    total = np.maximum(pulls.sum(axis=-1, keepdims=True), 1)
    bonus = exploration * np.sqrt(np.log(total) / np.maximum(pulls, 1))
    return np.where(pulls > 0, means + bonus, np.inf)


def best_arms(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the argmax, (trials,), of scores (trials, arms). Ties are broken at random."""
    tied = scores == scores.max(axis=1, keepdims=True)
    return (tied + rng.random(scores.shape)).argmax(axis=1)


class BanditAgent(AssignOnLoad):
    """Pulls the arm with the highest score. A strategy is a subclass that implements `scores`.

    Attributes:
        pulls: The pull count of each arm, shape (trials, arms).
        means: The mean reward of each arm, shape (trials, arms).
    """

    gamma: ZeroDiscount = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.forget(trials=1)

    def forget(self, trials: int) -> None:
        """Reset the statistics, for `trials` independent trials."""
        require_memory(16 * trials * self.actions.n, "This bandit", "Use fewer arms or trials.")
        self.pulls = np.zeros((trials, self.actions.n))
        self.means = np.zeros((trials, self.actions.n))

    @abstractmethod
    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Score each arm for selection.

        Args:
            contexts: Shape (trials, features).
            rng: The only source of randomness.

        Returns:
            Scores, shape (trials, arms).
        """

    def estimates(self, contexts: np.ndarray) -> np.ndarray:
        """Return each arm's expected reward, with no exploration bonus, (trials, arms)."""
        return self.means.copy()

    def record(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        """Apply Q(a) ← Q(a) + (r − Q(a)) / N(a) in every trial.

        Args:
            contexts: Shape (trials, features).
            arms: The pulled arms, shape (trials,).
            rewards: Shape (trials,).

        Raises:
            ValueError: If `arms` or `rewards` has another shape.
        """
        if not np.shape(arms) == np.shape(rewards) == (len(self.pulls),):
            raise ValueError(
                f"arms and rewards must have shape (trials,) = ({len(self.pulls)},), not "
                f"{np.shape(arms)} and {np.shape(rewards)}."
            )
        pulled = np.arange(len(arms)), arms
        self.pulls[pulled] += 1
        self.means[pulled] += (rewards - self.means[pulled]) / self.pulls[pulled]

    def q_values(self, observation: Any) -> np.ndarray:
        """Return the estimated reward of each arm for one observation, shape (arms,)."""
        return self.estimates(self.observations.encode(observation)[None])[0]

    def _codecs(self) -> tuple[Flattener, Indexer]:
        fix = f"A bandit agent chooses among arms. {recommend_agent(self.action_space)}"
        return Flattener(self.observation_space, np.float64), Indexer(self.action_space, fix)

    def _choose(self, observation: Any, mask: Mask, explore: bool, rng: np.random.Generator) -> int:
        contexts = observation[None]
        scores = self.scores(contexts, rng) if explore else self.estimates(contexts)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf)
        return int(best_arms(scores, rng)[0] if explore else scores.argmax())

    def _observe(self, transition: Transition) -> None:
        context, arm, reward = transition[:3]
        self.record(context[None], np.array([arm]), np.array([reward]))
        self.updates += 1

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"pulls": self.pulls, "means": self.means}


class RandomArm(BanditAgent):
    """Pulls a uniformly random arm."""

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.zeros_like(self.means)


class EpsilonGreedy(BanditAgent):
    """Pulls a random arm with probability `epsilon`, and otherwise the best so far.

    Args:
        epsilon: The probability of a uniformly random arm.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        2.2.
    """

    epsilon: Probability | Schedule = 0.01

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        exploring = rng.random((len(self.means), 1)) < self._now(self.epsilon)
        return np.where(exploring, 0.0, self.means)  # Equal scores select uniformly.


class UCB(BanditAgent):
    """Pulls the arm with the highest upper confidence bound.

    Args:
        exploration: c in `ucb_scores`. UCB1's √2 assumes rewards in [0, 1]; scale it with the
            rewards.

    References:
        Auer et al. (2002), Finite-Time Analysis of the Multiarmed Bandit Problem.
    """

    exploration: NonNegative | Schedule = 2**0.5

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return ucb_scores(self.means, self.pulls, self._now(self.exploration))


class Thompson(BanditAgent):
    """Thompson sampling for rewards in [0, 1]: samples from Beta(1 + successes, 1 + failures).

    References:
        Thompson (1933), On the Likelihood that One Unknown Probability Exceeds Another in View
        of the Evidence of Two Samples.
    """

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        successes = self.means * self.pulls
        return rng.beta(1 + successes, 1 + self.pulls - successes)

    def record(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        if (outside := (rewards < 0) | (rewards > 1)).any():
            raise ValueError(
                f"Thompson needs rewards from 0 to 1, not {rewards[outside][0]:g}. "
                "For other rewards, use GaussianThompson."
            )
        super().record(contexts, arms, rewards)


class GaussianThompson(BanditAgent):
    """Thompson sampling with a flat prior: samples from N(Q(a), noise² / N(a)).

    Args:
        noise: The standard deviation of one reward.

    References:
        Russo et al. (2018), A Tutorial on Thompson Sampling.
    """

    noise: Positive | Schedule = 1.0

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        standard_error = self._now(self.noise) / np.sqrt(np.maximum(self.pulls, 1))
        samples = self.means + standard_error * rng.standard_normal(self.means.shape)
        return np.where(self.pulls > 0, samples, np.inf)


class LinUCB(BanditAgent):
    """UCB with a ridge regression for each arm: θₐ·x + c·√(xᵀAₐ⁻¹x) (Li et al., 2010).

    x is the context with a 1 appended, and Aₐ = ridge·I + Σ xxᵀ over the pulls of arm a.

    Args:
        exploration: c.
        ridge: The coefficient of L2 regularization.

    Attributes:
        weights: θ, shape (trials, arms, features).
        inverse: A⁻¹, shape (trials, arms, features, features).
    """

    exploration: NonNegative | Schedule = 1.0
    ridge: Positive | Schedule = 1.0

    def forget(self, trials: int) -> None:
        super().forget(trials)
        shape = trials, self.actions.n, self.observations.size + 1
        size = 8 * trials * shape[1] * shape[2] ** 2
        require_memory(size, "LinUCB", "Use a shorter context, or fewer arms or trials.")
        self.weights = np.zeros(shape)
        self._applied_ridge = self._now(self.ridge)
        self.inverse = np.tile(np.eye(shape[2]) / self._applied_ridge, (*shape[:2], 1, 1))

    def estimates(self, contexts: np.ndarray) -> np.ndarray:
        return np.einsum("taf,tf->ta", self.weights, _append_bias(contexts))

    def scores(self, contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        x = _append_bias(contexts)
        variance = np.einsum("taf,tf->ta", np.einsum("tafg,tg->taf", self.inverse, x), x)
        bonus = self._now(self.exploration) * np.sqrt(np.maximum(variance, 0))
        return self.estimates(contexts) + bonus

    def record(self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        """Update θ and A⁻¹ by recursive least squares, with the Sherman-Morrison formula."""
        super().record(contexts, arms, rewards)
        x, pulled = _append_bias(contexts), (np.arange(len(arms)), arms)
        direction = np.einsum("tfg,tg->tf", self.inverse[pulled], x)
        gain = direction / (1 + np.vecdot(direction, x))[:, None]
        self.weights[pulled] += gain * (rewards - np.vecdot(self.weights[pulled], x))[:, None]
        self.inverse[pulled] -= gain[:, :, None] * direction[:, None, :]
        self._apply_ridge()

    def _apply_ridge(self) -> None:
        """Add Δ·I to each A when ridge changes by Δ: (A + Δ·I)⁻¹ = (I + Δ·A⁻¹)⁻¹ A⁻¹."""
        ridge = self._now(self.ridge)
        if ridge != self._applied_ridge:
            factor = np.eye(self.weights.shape[-1]) + (ridge - self._applied_ridge) * self.inverse
            self.weights[:] = np.linalg.solve(factor, self.weights[..., None])[..., 0]
            self.inverse[:] = np.linalg.solve(factor, self.inverse)
            self._applied_ridge = ridge

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if name == "ridge":
            self._applied_ridge = self._now(previous)
            self._apply_ridge()

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._applied_ridge = self._now(self.ridge)

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"weights": self.weights, "inverse": self.inverse}


def _append_bias(contexts: np.ndarray) -> np.ndarray:
    return np.concatenate([contexts, np.ones((len(contexts), 1))], axis=1)
