"""The loop of every derivative-free agent: evaluate a generation of policies, sample the next."""

import math
from abc import abstractmethod
from typing import Annotated, Any

import numpy as np

from rlbook.core.masks import read_mask
from rlbook.core.memory import require_memory
from rlbook.core.runner import Mask, Transition, reset_env
from rlbook.core.settings import Count, Fixed, Positive, Probability, Range
from rlbook.mc_td.assignment import AssignOnLoad
from rlbook.nn import MLP, Vectors
from rlbook.pg.actions import action_codec

Population = Annotated[int, Range("a whole number, 4 or more", lambda x: x >= 4)]


class PopulationAgent(AssignOnLoad):
    """Searches the space of policy weights, and scores each candidate by its return alone.

    A subclass implements `sample_population`, `get_candidate` and `update_search`.

    Args:
        gamma: Discount factor. Changing it starts a new generation.
        hidden: Width of each tanh layer of the policy. With none, the policy is linear.
        population: Number of candidates in a generation.
        trials: Episodes for each candidate. Its fitness is their mean discounted return.
        sigma: Standard deviation of the first candidates around `mean`. Changing it starts a new
            generation with that standard deviation.

    Attributes:
        mean: The weights that `act` uses, shape (size,). With `explore=True` it uses the candidate
            under evaluation.
    """

    gamma: Probability = 1.0
    hidden: Fixed[tuple[Count, ...]] = ()
    population: Fixed[Population] = 16
    trials: Fixed[Count] = 1
    sigma: Positive = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.layers = MLP((*self.observations.shape, *self.hidden, self.actions.outputs), "tanh")
        initial_weights = self.layers.initial_weights(self.rng)
        self._shapes = [weight.shape for weight in initial_weights]
        self.mean = np.concatenate([weight.ravel() for weight in initial_weights])
        byte_count = 8 * self.population * (len(self.mean) + self.trials)
        require_memory(byte_count, "A generation", "Lower population, trials or hidden.")
        self.scores = np.zeros((self.population, self.trials))
        self.seeds = np.zeros(self.population, np.int64)  # Each candidate's environment seed.
        self.initialize_search()
        self.sample_population()
        self._start_trial(0)

    @abstractmethod
    def initialize_search(self) -> None:
        """Center the search distribution on `mean`, with standard deviation `sigma`."""

    @abstractmethod
    def sample_population(self) -> None:
        """Sample a new generation and its `seeds`."""

    @abstractmethod
    def get_candidate(self, index: int) -> np.ndarray:
        """Return the weights of one candidate, shape (size,)."""

    @abstractmethod
    def update_search(self, fitness: np.ndarray) -> None:
        """Update the search distribution and `mean` from `fitness`, shape (population,)."""

    def _observe(self, transition: Transition) -> None:
        self._score += self._discount * transition.reward
        self._discount *= self.gamma
        if transition.terminated or transition.truncated:
            self._end_trial(self._score)

    def _end_trial(self, score: float) -> None:
        self.scores.flat[self.trial_index] = score
        if self.trial_index + 1 == self.scores.size:
            self._end_generation(self.scores.mean(axis=1))
        self._start_trial((self.trial_index + 1) % self.scores.size)

    def _end_generation(self, fitness: np.ndarray) -> None:
        self.update_search(fitness)
        self.history.log(fitness=fitness.mean(), best_fitness=fitness.max())
        self.updates += 1
        self.sample_population()

    def _start_trial(self, trial_index: int) -> None:
        self.trial_index, self._score, self._discount = trial_index, 0.0, 1.0
        self._trial_weights = self._unflatten(self.get_candidate(trial_index // self.trials))

    def _choose(self, observation: Any, mask: Mask, explore: bool, rng: np.random.Generator) -> Any:
        masks = None if mask is None else mask[None]
        return self.select_actions(observation[None], masks, explore, rng)[0]

    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the encoded action of `mean`, or with `explore` of the current candidate."""
        weights = self._trial_weights if explore else self._unflatten(self.mean)
        outputs = self.layers(iter(weights), observations)
        return self.actions.distribution(outputs, masks, None).mode()

    def _advance(self, until_step: int, until_episode: int) -> None:
        if self.runners[0].observation is None:
            self._begin_episode()
        super()._advance(until_step, self.episodes + 1)

    def _begin_episode(self) -> None:
        """Reset with the candidate's seed. Common random numbers reduce the ranking's variance."""
        candidate, trial = divmod(self.trial_index, self.trials)
        runner = self.runners[0]
        observation, info = reset_env(runner.env, int(self.seeds[candidate]) + trial)
        runner.begin(observation, read_mask(runner.env, info) if self.action_mask else None)

    def _unflatten(self, flat: np.ndarray) -> list[np.ndarray]:
        weights, start = [], 0
        for shape in self._shapes:
            end = start + math.prod(shape)
            weights.append(flat[start:end].reshape(shape))
            start = end
        return weights

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        # The current scores depend on gamma, and the current candidates on sigma.
        if name in ("gamma", "sigma") and getattr(self, name) != previous:
            if name == "sigma":
                self.initialize_search()
            self.sample_population()
            self.trial_index = 0
            self._restart_episodes()

    def _codecs(self) -> tuple[Vectors, Any]:
        actions = action_codec(self.action_space, self.action_mask, getattr(self, "env", None))
        return Vectors(self.observation_space), actions

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self._start_trial(self.trial_index)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean, "scores": self.scores, "seeds": self.seeds}

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"played": self.trial_index}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._start_trial(state["played"])
