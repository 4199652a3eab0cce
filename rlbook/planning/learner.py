"""Callbacks, checkpoints and cleanup for learners that do not run the `Agent` loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

from rlbook.core import checkpoint
from rlbook.core.history import History
from rlbook.core.persistence import get_checkpoint_name
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Configurable, Fixed, Natural
from rlbook.core.training import Callback, train, validate_learn_arguments
from rlbook.nn import load_backend
from rlbook.nn.backend import BackendName

Callbacks = Callback | Sequence[Callback] | None


class Learner(Configurable, ABC):
    """The base class of `AlphaZero`, `WorldModel` and `MetaLearner`.

    Training is an iterator that records its progress in `history`. Callbacks run between its
    iterations, and schedules read `steps` and `episodes`.

    Args:
        seed: Seed of the initial weights and of all randomness in training.
        backend: "torch" or "tensorflow".
        device: "cpu", "cuda", or "auto" for a GPU if there is one.
    """

    seed: Fixed[Natural | None] = None
    backend: Fixed[BackendName] = "torch"
    device: Fixed[str] = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.framework = load_backend(self.backend, self.device, owner=self)
        self.history = History()
        self._generators = self._make_generators()
        self.rng = self._generators[0]
        self._iterations: Iterator[None] = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def steps(self) -> int:
        """The cumulative number of training steps."""
        return self.history.total_steps

    @property
    def episodes(self) -> int:
        """Equal to `steps`, so that per-episode callbacks and schedules follow the iterations."""
        return self.steps

    def close(self) -> None:
        """Close any environment that the learner created."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything needed to resume training into one file. See `rlbook.load`.

        Args:
            path: The checkpoint file, which is replaced atomically.
        """
        settings = checkpoint.omit_code(self.settings)
        contents = {name: part.state() for name, part in self._get_components().items()}
        contents |= {"settings": settings, "rng": [g.bit_generator.state for g in self._generators]}
        checkpoint.write(path, get_checkpoint_name(type(self)), contents | self._get_state())

    @classmethod
    def load(cls, path: str | PathLike[str], env: Any = None, **changes: Any) -> Self:
        """Open a checkpoint of this class or of one of its base classes.

        Args:
            path: A file written by `save`.
            env: The game or environment, if the checkpoint cannot rebuild it.
            **changes: Hyperparameters to replace. A new `seed` restarts the random streams.

        Returns:
            The learner, ready to resume training.

        Raises:
            ValueError: If the file holds another class, does not fit `env` or `changes`, or lacks
                a hyperparameter that is code and is not in `changes`.
        """
        if (name := checkpoint.read_agent_name(path)) not in map(get_checkpoint_name, cls.__mro__):
            raise ValueError(
                f"{path} holds a {name}, not a {get_checkpoint_name(cls)}. Use rlbook.load(path)."
            )
        saved = checkpoint.read(path)
        settings = checkpoint.merge_settings(saved["settings"], changes)
        learner = cls._construct(saved, env, settings)
        try:
            for key, part in learner._get_components().items():
                part.restore(saved[key])
            learner._restore_state(saved)
        except BaseException:
            learner.close()
            raise
        if learner.seed == saved["settings"]["seed"]:
            for generator, state in zip(learner._generators, saved["rng"], strict=True):
                generator.bit_generator.state = state
        return learner

    @classmethod
    @abstractmethod
    def _construct(cls, saved: dict[str, Any], env: Any, settings: dict[str, Any]) -> Self:
        """Return an untrained learner for the checkpoint contents `saved`."""

    def _get_components(self) -> dict[str, Any]:
        """Return the objects with `state` and `restore` methods, by checkpoint key."""
        return {"history": self.history}

    def _get_state(self) -> dict[str, Any]:
        """Return the remaining checkpoint contents."""
        return {}

    def _restore_state(self, saved: dict[str, Any]) -> None:
        """Restore what `_get_state` returned."""

    def _make_generators(self) -> list[np.random.Generator]:
        """Return the random streams. The first is `rng`."""
        return [np.random.default_rng(self.seed)]

    def _get_current(self, hyperparameter: float | Schedule) -> float:
        """Evaluate a number or a schedule at the current `steps` and `episodes`."""
        if isinstance(hyperparameter, Schedule):
            return hyperparameter(self.steps, self.episodes)
        return hyperparameter

    def _record_step(self, **metrics: float) -> None:
        """Count one training step and log its metrics."""
        self.history.total_steps += 1
        self.history.log(**metrics)

    def _run_training(
        self,
        iterations: Iterator[None],
        steps: int | None,
        episodes: int | None,
        callback: Callbacks,
        progress: bool | None,
    ) -> dict[str, np.ndarray]:
        """Consume `iterations` until a limit or a callback stops it. Return the new metrics."""
        first_step, outer_iterations = self.steps, self._iterations
        self._iterations = iterations
        try:
            if not train(self, *validate_learn_arguments(steps, episodes, callback, progress)):
                raise KeyboardInterrupt
        finally:
            self._iterations = outer_iterations  # A callback may itself call a training method.
        metrics = self.history.metrics.items()
        return {name: series.values[series.steps > first_step] for name, series in metrics}

    def _advance(self, until_step: int, until_episode: int) -> None:
        with self.framework.training():
            next(self._iterations)
