"""The loop of every agent that acts in several environments at once."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from rlbook.core.agent import Agent
from rlbook.core.collection import Collector, Vectorization, make_stepper
from rlbook.core.collection.collector import copy_raw_step
from rlbook.core.collection.vector_env import VectorEnvManager
from rlbook.core.environment import is_single_instance, serialize_env
from rlbook.core.environment.manager import EnvManager
from rlbook.core.masks import Mask
from rlbook.core.overrides import is_package_code
from rlbook.core.schedules import CurrentValues, Schedule
from rlbook.core.settings import Count, Fixed, Probability
from rlbook.core.transitions import Transition, Transitions

STEPS_BETWEEN_PAUSES = 256  # For the progress bar and Ctrl-C.

RENAMED_METHODS = {
    "loss": "compute_loss",
    "_losses": "compute_loss",
    "_critic_target": "compute_critic_loss",
    "_critic_loss": "compute_critic_loss",
    "_update": "update_networks",
    "_improve": "update_networks",
    "_learn_from": "update_networks",
    "_learn_from_replay": "process_transitions",
    "_remember": "process_transitions",
    "_store": "process_transitions",
    "_store_episode": "process_transitions",
    "_play": "process_transitions",
    "_take": "apply_report",
    "_expert_drives": "is_expert_acting",
    "_sample": "sample_batch",
    "_explore": "select_actions",
    "_explore_each": "select_actions",
    "_advantage": "estimate_advantages",
    "_natural_step": "compute_natural_step",
    "_line_search": "search_line",
}
"""Override points of earlier releases. Defining one raises, since it would never be called."""


class _InheritedCount(int):
    """An `n_envs` from a preset or a checkpoint, which yields to an environment of fixed size."""


class BatchedAgent(Agent):
    """An agent that runs this loop, for one environment or for many:

        actions = agent.select_actions(collector.observations, collector.masks, True, agent.rng)
        transitions = collector.step(actions)
        agent.process_transitions(transitions)

    A subclass implements `build`, `select_actions`, `process_transitions` and `_codecs`. Every
    attribute with `state` and `restore` methods is a component, and is saved in checkpoints.

    Args:
        env: A Gymnasium id, an `Env`, a `VectorEnv` in any autoreset mode, or a factory of either.
        n_envs: Number of parallel environments. Steps are counted over all of them, and `learn`
            rounds up to a whole step of all. With a `VectorEnv`, omit it or give its size.
        vectorization: How the environments step: "sync" in turn, on "threads", or in "processes".
            By default, on threads if `env.metadata["threads"]` is true, and otherwise in turn.
            A `VectorEnv` steps its environments by itself.

    Attributes:
        collector: Steps the environments.
        current: The hyperparameters with schedules evaluated, as in `self.current.gamma`.
    """

    gamma: Probability | Schedule = 0.99  # type: ignore[assignment]
    n_envs: Fixed[Count | None] = None
    vectorization: Fixed[Vectorization | None] = None

    default_env_count: ClassVar[int] = 1  # For an id or a factory. An `Env` is not copied unasked.
    # Components that `load` may add or remove by changing a hyperparameter.
    optional_components: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        reject_renamed_methods(cls, cls)
        super().__init_subclass__()

    def __post_init__(self) -> None:
        is_count_inherited = isinstance(self.n_envs, _InheritedCount)
        super().__post_init__()
        self.runners, self.current = [], CurrentValues(self)
        self._observed_batch: Transitions | None = None
        self._own_loop_step: Any = None
        try:
            self.n_envs = self._resolve_env_count(is_count_inherited)
            env, count = self._env_manager.env, self._limit_env_count(self.n_envs)
            stepper = make_stepper(self._source, env, count, self.vectorization, self.action_mask)
        except BaseException:
            self._env_manager.close(())
            raise
        codecs = self.observations, self.actions
        self.collector = Collector(stepper, codecs, self.history, self.rng, self.action_mask)
        try:
            self._prepare_build()
            self.build()
            self.validate_hyperparameters()
        except BaseException:
            self.close()
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying field by field would separate the weights from the views that act on them.
        source = serialize_env(self._source) if isinstance(self._source, gym.Env) else self._source
        return _rebuild_agent, (type(self), source, self.settings, self._state())

    @abstractmethod
    def build(self) -> None:
        """Create the components, such as networks, optimizers and buffers, as attributes."""

    @abstractmethod
    def select_actions(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Select one encoded action for each observation, without changing the agent.

        Args:
            observations: Encoded observations, shape (batch, *observation_shape).
            masks: The legal actions, shape (batch, mask_size), or None.
            explore: Whether to sample from the behavior policy instead of acting greedily.
            rng: The only source of randomness.
        """

    @abstractmethod
    def process_transitions(self, transitions: Transitions) -> None:
        """Store one transition of each environment, and update the networks when that is due."""

    def validate_hyperparameters(self) -> None:
        """Raise if the hyperparameters conflict. It runs after `build` and each assignment."""

    def act_batch(
        self, observations: Iterable[Any], *, explore: bool = False, masks: Any = None
    ) -> Any:
        """Select an action for each observation, like `act`.

        Args:
            observations: A sequence of observations, or a batch as a `VectorEnv` returns it.
            explore: Whether to sample from the behavior policy instead of acting greedily.
            masks: A sequence of action masks, required if `action_mask=True`.

        Returns:
            An array with a leading batch axis, or a list if the actions are tuples or dicts.
        """
        space = self.observation_space
        is_tuple_batch = isinstance(observations, tuple) and isinstance(space, gym.spaces.Tuple)
        if isinstance(observations, dict) or is_tuple_batch:
            observations = iterate(batch_space(space), observations)
        members = observations if isinstance(observations, np.ndarray) else list(observations)
        encoded = self.observations.encode_batch(members)
        legal = (
            self._encode_mask(None)
            if masks is None
            else np.array([self._encode_mask(m) for m in masks])
        )
        actions = self._select_for_each(encoded, legal, explore, self._act_rng)
        return self.actions.decode_batch(np.asarray(actions))

    def update(self, *step: Any, info: dict[str, Any] | None = None, **named: Any) -> None:  # type: ignore[override]
        """Learn from one transition of the caller's loop. See `Agent.update`.

        Args:
            info: The info that `env.step` returned, for hindsight rewards that read it.
        """
        next_observation = step[3] if len(step) > 3 else named.get("next_observation")
        self._own_loop_step = next_observation, info or {}
        super().update(*step, **named)

    def close(self) -> None:
        if not self._env_manager.is_closed:
            self.collector.stepper.close()
        super().close()

    def _advance(self, until_step: int, until_episode: int) -> None:
        reject_renamed_methods(self, type(self))
        collector, history = self.collector, self.history
        until_step = min(until_step, history.total_steps + STEPS_BETWEEN_PAUSES)
        select, process = self.select_actions, self.process_transitions
        if self._is_overridden("_choose"):
            select = self._select_for_each
        if self._is_overridden("_observe"):
            process = self._observe_each
        while history.total_steps < until_step and len(history) < until_episode:
            actions = select(collector.observations, collector.masks, True, self.rng)
            transitions = collector.step(actions)
            if len(transitions.reward):
                process(transitions)

    # `Agent`'s per-step protocol, in terms of the batched one. An override of it takes effect.

    def _choose(self, observation: Any, mask: Mask, explore: bool, rng: np.random.Generator) -> Any:
        masks = None if mask is None else mask[None]
        return self.select_actions(observation[None], masks, explore, rng)[0]

    def _observe(self, transition: Transition) -> None:
        batch = Transitions.from_single(transition)
        if (original := self._observed_batch) is not None:
            batch = Transitions._make(batch[: len(Transition._fields)] + original[-3:])
        else:
            batch = self._complete_own_loop_step(batch)
        self.process_transitions(batch)

    def _complete_own_loop_step(self, batch: Transitions) -> Transitions:
        """Add what the collector would have known about a step of the caller's loop."""
        if not (self.collector.keeps_raw and self._own_loop_step):
            return batch
        return batch._replace(raw=np.fromiter([copy_raw_step(*self._own_loop_step)], object, 1))

    def _is_overridden(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(BatchedAgent, name)

    def _select_for_each(
        self, observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        if not self._is_overridden("_choose"):
            return self.select_actions(observations, masks, explore, rng)
        each = zip(
            observations, [None] * len(observations) if masks is None else masks, strict=True
        )
        return np.array([self._choose(*pair, explore, rng) for pair in each])

    def _observe_each(self, transitions: Transitions) -> None:
        try:
            for row in range(len(transitions.reward)):
                self._observed_batch = transitions.select(slice(row, row + 1))
                self._observe(transitions.get_single(row))
        finally:
            self._observed_batch = None

    # Plumbing.

    def _prepare_build(self) -> None:
        """Create what every `build` of a family of agents relies on."""

    def _resolve_env_count(self, is_inherited: bool) -> int:
        env: Any = self.env
        if isinstance(env, VectorEnv):
            if not is_inherited and self.n_envs not in (None, env.num_envs):
                raise ValueError(
                    f"n_envs={self.n_envs} contradicts the VectorEnv, which has {env.num_envs} "
                    "environments. Omit n_envs."
                )
            return env.num_envs
        if is_single_instance(env) and (is_inherited or self.n_envs is None):
            return 1
        return self.n_envs or (1 if env is self._source else self.default_env_count)

    @classmethod
    def _inherit_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        count = settings.get("n_envs")
        return dict(settings) | ({"n_envs": _InheritedCount(count)} if count else {})

    def _limit_env_count(self, count: int) -> int:
        """Return how many of `count` environments the algorithm can keep busy."""
        return count

    def _make_env_manager(self) -> Any:
        source: Any = self._source
        env = source() if callable(source) and not isinstance(source, gym.Env) else source
        if isinstance(env, VectorEnv):
            return VectorEnvManager(source, env, self.action_mask)
        return EnvManager(source, env)

    def _apply_assignment(self, name: str, previous: Any) -> None:
        self.validate_hyperparameters()
        super()._apply_assignment(name, previous)

    def _get_envs(self) -> list[gym.Env]:
        return self.collector.stepper.envs

    def _get_position_markers(self) -> list[Any]:
        # Never empty, because `learn` records an interrupted step as an empty list.
        is_vector = isinstance(self.env, VectorEnv)
        return [
            *super()._get_position_markers(),
            is_vector and self._env_manager.get_position_marker(),
        ]

    def _apply_checkpoint(self, saved: dict[str, Any], path: str | PathLike[str]) -> None:
        super()._apply_checkpoint(saved, path)
        if isinstance(self.env, VectorEnv):
            self._env_manager.restore_statistics(saved.get("env_statistics", {}))

    def _has_episodes(self) -> bool:
        return super()._has_episodes() or self.collector.has_episodes

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self.collector.restart()
        for component in vars(self).values():
            if hasattr(type(component), "end_episode") and component is not self.env:
                component.end_episode()

    def _get_components(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name != "history"
            and name not in self.__dataclass_fields__
            and all(hasattr(type(value), method) for method in ("state", "restore"))
        }

    def _state(self) -> dict[str, Any]:
        components = {name: part.state() for name, part in self._get_components().items()}
        return super()._state() | {"components": components}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        components, saved = self._get_components(), state["components"]
        if mismatched := sorted((components.keys() ^ saved.keys()) - self.optional_components):
            raise ValueError(f"The checkpoint does not fit these settings, in {mismatched}.")
        for name in components.keys() & saved.keys():
            components[name].restore(saved[name])


def reject_renamed_methods(owner: Any, cls: type) -> None:
    """Raise `TypeError` if `owner`, which is `cls` or an instance, defines an old override point.

    A class that overrides the new method may use the old name for a helper.
    """
    for old, new in RENAMED_METHODS.items():
        if callable(getattr(owner, old, None)) and is_package_code(getattr(cls, new, None)):
            raise TypeError(f"{cls.__name__}.{old} would never be called. Override {new}.")


def _rebuild_agent(cls: type[BatchedAgent], env: Any, settings: Any, state: Any) -> BatchedAgent:
    agent = cls(env, **settings)
    agent._restore(state)
    return agent
