"""Evolution strategies with antithetic sampling and rank-based fitness (Salimans et al., 2017)."""

from concurrent.futures import Executor
from typing import Annotated, Any

import numpy as np

from rlbook.core.schedules import Schedule
from rlbook.core.settings import Positive, Range
from rlbook.frontier.population import PopulationAgent
from rlbook.frontier.replicas import GenerationResult, Replicas
from rlbook.planning.shapes import require_shape

Pairs = Annotated[int, Range("an even number, 4 or more", lambda x: x >= 4 and x % 2 == 0)]


def centered_ranks(fitness: np.ndarray) -> np.ndarray:
    """Rank the candidates from −½ for the worst to ½ for the best. Ties get their mean rank.

    Args:
        fitness: Fitness of each candidate, shape (population,).

    Returns:
        Ranks, shape (population,).

    Raises:
        ValueError: If `fitness` is not a vector.
    """
    require_shape((len(fitness),), fitness=fitness)
    ordered = np.sort(fitness)
    below, up_to = ordered.searchsorted(fitness), ordered.searchsorted(fitness, "right")
    return (below + up_to - 1) / (2 * (len(fitness) - 1)) - 0.5


def antithetic_gradient(
    noise: np.ndarray, plus: np.ndarray, minus: np.ndarray, sigma: float
) -> np.ndarray:
    """Estimate ∇ E[R(θ + σε)] as the mean of (R(θ + σε) − R(θ − σε)) ε / 2σ (after eq. 10.2).

    Args:
        noise: Standard normal ε, shape (pairs, size).
        plus: R(θ + σε), shape (pairs,).
        minus: R(θ − σε), shape (pairs,).
        sigma: The standard deviation σ.

    Returns:
        The gradient estimate, shape (size,).

    Raises:
        ValueError: If the shapes do not match.
    """
    require_shape((len(noise), noise.shape[-1]), noise=noise)
    require_shape((len(noise),), plus=plus, minus=minus)
    return ((plus - minus)[:, None] * noise).mean(axis=0) / (2 * sigma)


class EvolutionStrategies(PopulationAgent):
    """Gradient ascent on an estimate from the returns of antithetic pairs θ ± σε (F10-11).

    A seed determines each ε. A worker with a copy of θ therefore needs only a seed to evaluate a
    pair, and only a generation's seeds and returns to repeat the update.

    Args:
        sigma: Standard deviation σ of the perturbations. A schedule is read once a generation.
        lr: θ ← θ + lr · gradient. Ranks replace returns, so it is independent of the reward scale.
        executor: Evaluates the pairs on workers, such as a Dask cluster's. The run is the same as
            without one, except that `learn` ends on a whole generation. A subclass that overrides
            `_observe` evaluates in this process, since workers return no transitions.

    References:
        Salimans et al. (2017), Evolution Strategies as a Scalable Alternative to Reinforcement
        Learning.
    """

    population: Pairs = 16
    sigma: Positive | Schedule = 0.5  # type: ignore[assignment]
    lr: Positive | Schedule = 1.0
    executor: Executor | None = None

    def initialize_search(self) -> None:
        self._replicas = Replicas(self)

    def sample_population(self) -> None:
        self.seeds[:] = self.rng.integers(2**31, size=self.population // 2).repeat(2)
        self._generation_sigma = self._now(self.sigma)

    def generate_noise(self, seed: int) -> np.ndarray:
        """Return the ε that `seed` determines, shape (size,)."""
        # A different stream from the environment's, which is seeded with `seed` itself.
        return np.random.default_rng([seed, 1]).standard_normal(len(self.mean))

    def get_candidate(self, index: int) -> np.ndarray:
        noise = self.generate_noise(self.seeds[index])
        return self.mean + (-1) ** index * self._generation_sigma * noise

    def update_search(self, fitness: np.ndarray) -> None:
        lr = self._now(self.lr)
        result = GenerationResult(self.seeds.copy(), fitness, self._generation_sigma, lr)
        self._replicas.results.append(result)
        self.update_mean(result)

    def update_mean(self, result: GenerationResult) -> None:
        """Take one gradient step from a generation's seeds and returns."""
        if result.sigma:  # A schedule can end at 0, where the candidates are identical.
            noise = np.array([self.generate_noise(seed) for seed in result.seeds[::2]])
            ranks = centered_ranks(result.fitness)
            gradient = antithetic_gradient(noise, ranks[::2], ranks[1::2], result.sigma)
            self.mean += result.lr * gradient

    def _advance(self, until_step: int, until_episode: int) -> None:
        overrides_observe = getattr(self._observe, "__func__", None) is not PopulationAgent._observe
        if self.executor is None or self.trial_index or overrides_observe:
            super()._advance(until_step, until_episode)
            return
        for score, episode_return, length in self._replicas.evaluate_generation(self.executor):
            self.history.total_steps += length
            self.history.add_episode(episode_return, length, self.steps)
            self._end_trial(score)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"generation_sigma": self._generation_sigma}

    def _restore(self, state: dict[str, Any]) -> None:
        self._generation_sigma = state.get("generation_sigma", self._generation_sigma)
        super()._restore(state)
        self.initialize_search()  # Any replicas on workers are now out of date.
