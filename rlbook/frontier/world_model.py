"""World Models (Ha and Schmidhuber, 2018): vision, memory, and a controller trained in dreams."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlbook.core.evaluation import Evaluation, evaluate
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, Positive, check
from rlbook.frontier import cma_es
from rlbook.frontier.densities import sample_mixture
from rlbook.frontier.latent_model import LatentModel
from rlbook.frontier.population import Population
from rlbook.planning.learner import Callbacks


def select_actions(controllers: np.ndarray, z: np.ndarray, h: np.ndarray) -> np.ndarray:
    """Return argmax W [z, h] + b. Each controller acts on an equal slice of the batch."""
    inputs = np.concatenate([z, h], axis=1).reshape(len(controllers), -1, z.shape[1] + h.shape[1])
    return (inputs @ controllers[:, :-1] + controllers[:, -1:]).argmax(axis=-1).ravel()


class WorldModel(LatentModel):
    """A controller for image observations that is trained entirely in a `LatentModel`.

    The controller is linear in (z, h). `steps` counts updates and generations.

    Args:
        temperature: Sampling temperature of dreams. A controller can exploit a low one.
        population: Controllers in a generation.
        dreams: Dream episodes for each controller.

    References:
        Ha and Schmidhuber (2018), World Models.
    """

    temperature: Positive | Schedule = 1.0
    population: Fixed[Population] = 32
    dreams: Count = 24

    def __post_init__(self) -> None:
        super().__post_init__()
        self.controller = np.zeros((self.latent + self.units + 1, self.actions.n))
        self._search = cma_es.new_search(self.controller.ravel(), 0.5, self.population)

    def learn(
        self,
        episodes: int = 2000,
        updates: int = 2000,
        generations: int = 100,
        *,
        progress: bool | None = None,
        callback: Callbacks = None,
    ) -> dict[str, np.ndarray]:
        """Run `collect`, `fit_vision`, `fit_memory` and `evolve`.

        Args:
            episodes: Number of random episodes to collect.
            updates: Number of gradient updates for the vision, and again for the memory.
            generations: Number of CMA-ES generations.
            progress: Whether to show a progress bar.
            callback: Called with the model after each step. Returning True stops all stages.

        Returns:
            This call's curves "vision", "memory" and "dream return", which `history` also holds.

        Raises:
            FloatingPointError: If a loss is not finite.
        """
        updates = check("updates", updates, Count)
        step_count = 2 * updates + check("generations", generations, Count)
        self.collect(episodes)
        stages = self._train_vision(updates), self._train_memory(updates), self._train_controller()
        curves = self._run_training(itertools.chain(*stages), step_count, None, callback, progress)
        return {
            name: curves.get(name, np.empty(0)) for name in ("vision", "memory", "dream return")
        }

    def evolve(self, generations: int, *, callback: Callbacks = None) -> np.ndarray:
        """Train the controller, and return each generation's mean dream return. See `learn`."""
        stage, count = self._train_controller(), check("generations", generations, Count)
        return self._run_training(stage, count, None, callback, None)["dream return"]

    def dream(self, controllers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run episodes in the memory's predictions. Only the first frame of each is real.

        Args:
            controllers: Weights, shape (n, latent + units + 1, actions).

        Returns:
            Returns, shape (n, dreams), and latent codes, shape (steps + 1, n, dreams, latent).
        """
        z = np.tile(self.sample_initial_codes(self.dreams), (len(controllers), 1))
        h, codes = np.zeros((len(z), self.units), np.float32), [z]
        returns, continuation = np.zeros(len(z)), np.ones(len(z))
        for _ in range(self.max_episode_length):
            action = select_actions(controllers, z, h)
            mixture, reward, termination, h = self.predict_step(z, h, action)
            z = sample_mixture(*mixture, self._get_current(self.temperature), self.rng)
            returns += continuation * reward
            continuation *= 1 - termination
            codes.append(z)
        shape = len(controllers), self.dreams
        return returns.reshape(shape), np.reshape(codes, (-1, *shape, self.latent))

    def policy(self) -> Callable[[Any], Any]:
        """Return a function from a frame to an action. It holds h, so use it for one episode."""
        h = np.zeros((1, self.units), np.float32)

        def act(observation: Any) -> Any:
            nonlocal h
            z = self.encode(observation)[None]
            action = select_actions(self.controller[None], z, h)
            h = self.predict_step(z, h, action)[-1]
            return self.actions.decode(action[0])

        return act

    def evaluate(self, episodes: int = 100, seed: int | None = None) -> Evaluation:
        """Return the controller's results over `episodes` episodes of the real environment."""
        seeds = np.random.default_rng(seed).integers(2**31, size=check("episodes", episodes, Count))
        with self._env_manager.open_evaluation_env(None, ()) as env:
            runs = [evaluate(self.policy(), env, episodes=1, seed=each) for each in seeds]
        return Evaluation(*np.concatenate([(run.returns, run.lengths) for run in runs], axis=1))

    def _train_controller(self) -> Iterator[None]:
        while True:
            candidates = cma_es.ask(self._search, self.rng)
            fitness = self.dream(candidates.reshape(-1, *self.controller.shape))[0].mean(axis=1)
            cma_es.tell(self._search, candidates, fitness)
            self.controller = self._search.mean.reshape(self.controller.shape).copy()
            self._record_step(**{"dream return": fitness.mean()})
            yield

    def _get_state(self) -> dict[str, Any]:
        search = cma_es.get_search_state(self._search)
        return super()._get_state() | {"controller": self.controller, "search": search}

    def _restore_state(self, saved: dict[str, Any]) -> None:
        super()._restore_state(saved)
        self.controller = saved["controller"]
        cma_es.restore_search_state(self._search, saved["search"])
