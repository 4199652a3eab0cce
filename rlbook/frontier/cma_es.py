"""Covariance matrix adaptation, with the `cmaes` library."""

from typing import Any

import numpy as np

from rlbook.frontier.population import PopulationAgent
from rlbook.planning.shapes import require_shape

MAX_WEIGHT_COUNT = 1000  # Each generation decomposes a matrix of shape (weights, weights).

# The mutable attributes of `cmaes.CMA`, which the library can serialize only with pickle.
_STATE_ATTRIBUTES = ("_mean", "_sigma", "_C", "_B", "_D", "_p_sigma", "_pc", "_g")


def new_search(mean: np.ndarray, sigma: float, population: int) -> Any:
    """Create a CMA-ES search.

    Args:
        mean: Initial mean, shape (size,).
        sigma: Initial standard deviation.
        population: Number of candidates in a generation.

    Returns:
        A `cmaes.CMA`.

    Raises:
        ValueError: If `mean` has more than 1,000 elements.
    """
    if len(mean) > MAX_WEIGHT_COUNT:
        raise ValueError(
            f"The policy has {len(mean):,} weights, and CMA-ES takes at most {MAX_WEIGHT_COUNT:,}. "
            "Use fewer inputs or hidden units, or EvolutionStrategies."
        )
    from cmaes import CMA

    return CMA(mean, sigma, population_size=population)


def ask(search: Any, rng: np.random.Generator) -> np.ndarray:
    """Sample a generation from the search's N(m, σ² C), shape (population, size)."""
    search.reseed_rng(int(rng.integers(2**31)))
    return np.array([search.ask() for _ in range(search.population_size)])


def tell(search: Any, candidates: np.ndarray, fitness: np.ndarray) -> None:
    """Update m, σ and C from `candidates` (population, size) and their `fitness` (population,)."""
    require_shape((len(candidates),), fitness=fitness)
    search.tell(list(zip(candidates, -fitness, strict=True)))  # The library minimizes.


def get_search_state(search: Any) -> dict[str, Any]:
    """Return the search's state as arrays and numbers."""
    return {name: getattr(search, name) for name in _STATE_ATTRIBUTES}


def restore_search_state(search: Any, state: dict[str, Any]) -> None:
    """Restore what `get_search_state` returned."""
    for name in _STATE_ATTRIBUTES:
        setattr(search, name, state[name])


class CMAES(PopulationAgent):
    """Like CEM, but it also adapts the full covariance matrix (Hansen and Ostermeier, 2001).

    The mean moves to a rank-weighted average of the better half. The covariance grows along
    successful steps, and σ grows while successive steps are positively correlated.
    """

    def initialize_search(self) -> None:
        self.search = new_search(self.mean, self.sigma, self.population)

    def sample_population(self) -> None:
        self.candidates = ask(self.search, self.rng)
        self.seeds[:] = self.rng.integers(2**31)

    def get_candidate(self, index: int) -> np.ndarray:
        return self.candidates[index]

    def update_search(self, fitness: np.ndarray) -> None:
        tell(self.search, self.candidates, fitness)
        self.mean = self.search.mean.copy()

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"candidates": self.candidates}

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"search": get_search_state(self.search)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        restore_search_state(self.search, state["search"])
