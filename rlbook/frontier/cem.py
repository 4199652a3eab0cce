"""The cross-entropy method."""

import numpy as np

from rlbook.core.schedules import Schedule
from rlbook.core.settings import NonNegative, StepSize
from rlbook.frontier.population import Population, PopulationAgent
from rlbook.planning.shapes import require_shape


def fit_elite(
    candidates: np.ndarray, fitness: np.ndarray, elite: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the diagonal Gaussian with minimum cross-entropy to the fittest candidates (F10-10).

    Args:
        candidates: Weights, shape (population, size).
        fitness: Fitness of each candidate, shape (population,).
        elite: Fraction of the candidates to keep. At least one is kept.

    Returns:
        The elite's mean and variance, each of shape (size,).

    Raises:
        ValueError: If the shapes do not match.
    """
    require_shape((len(candidates),), fitness=fitness)
    elite_count = max(1, round(elite * len(fitness)))
    elites = candidates[np.argsort(-fitness, kind="stable")[:elite_count]]
    return elites.mean(axis=0), elites.var(axis=0)


class CEM(PopulationAgent):
    """Samples policy weights from a Gaussian, and fits the next Gaussian to the elite.

    Args:
        elite: Fraction of each generation that is kept.
        extra_noise: Standard deviation added to the fitted one, against premature convergence.

    References:
        Szita and Lőrincz (2006), Learning Tetris Using the Noisy Cross-Entropy Method.
    """

    population: Population = 24
    elite: StepSize | Schedule = 0.25
    extra_noise: NonNegative | Schedule = 0.3

    def initialize_search(self) -> None:
        self.variance = np.full_like(self.mean, self.sigma**2)

    def sample_population(self) -> None:
        noise = self.rng.standard_normal((self.population, len(self.mean)))
        self.candidates = self.mean + np.sqrt(self.variance) * noise
        self.seeds[:] = self.rng.integers(2**31)

    def get_candidate(self, index: int) -> np.ndarray:
        return self.candidates[index]

    def update_search(self, fitness: np.ndarray) -> None:
        self.mean, variance = fit_elite(self.candidates, fitness, self._now(self.elite))
        self.variance = variance + self._now(self.extra_noise) ** 2

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"variance": self.variance, "candidates": self.candidates}
