"""The interface that every agent has, and the loop that most of them use."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from os import PathLike
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np

from rlbook.core import checkpoint, environment, persistence
from rlbook.core.environment import EnvLike
from rlbook.core.environment.manager import EnvManager
from rlbook.core.history import History
from rlbook.core.masks import Mask, encode_mask
from rlbook.core.memory import require_memory
from rlbook.core.runner import Runner, convert_flag
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Configurable, Finite, Fixed, Natural, Probability, check
from rlbook.core.spaces import Indexer
from rlbook.core.training import Callback, train, validate_learn_arguments
from rlbook.core.transitions import Transition

STOP_WINDOW = 20


class Agent(Configurable, ABC):
    """An algorithm that acts in an environment and learns from its transitions.

    A subclass implements `_codecs`, `_choose` and `_observe`, and lists its `_arrays`.

    Args:
        env: A Gymnasium id, an `Env`, or a factory that returns a new `Env` on each call.
        gamma: Discount factor in [0, 1].
        seed: Determines the whole run, including the environment's randomness.
        action_mask: Whether `info["action_mask"]` restricts action selection and bootstrapping.
    """

    env: EnvLike = field(kw_only=False)
    gamma: Probability = 0.99
    seed: Fixed[Natural | None] = None
    action_mask: Fixed[bool] = False

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    has_memory: ClassVar[bool] = False  # Whether `act` depends on the earlier observations.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._source = self.env
        self._env_manager = self._make_env_manager()
        self.env = env = self._env_manager.env
        prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
        self.observation_space = getattr(env, f"{prefix}observation_space")
        self.action_space = getattr(env, f"{prefix}action_space")
        try:
            self.observations, self.actions = self._codecs()
        except Exception:
            self._env_manager.close(())
            raise
        if self.action_mask and not hasattr(self.actions, "mask_size"):
            raise ValueError(f"action_mask=True needs discrete actions, not {self.action_space}.")
        # `act` has its own generator, so that calling it cannot change what `learn` does.
        self.rng, self._act_rng = np.random.default_rng(self.seed).spawn(2)
        self.history = History()
        self.updates = 0
        self.runners = [self._make_runner(env)]
        self._own_loop_runner = self._make_runner(
            env
        )  # Counts for `update`; never steps the environment.
        self._position_markers: list[Any] = []

    @classmethod
    def from_preset(cls, preset: str, env: EnvLike, **changes: Any) -> Self:
        """Construct an agent from an entry of `presets`, such as "book", with `changes` to it."""
        return cls(env, **cls.preset(preset) | changes)

    @classmethod
    def preset(cls, name: str) -> dict[str, Any]:
        """Return the hyperparameters of one preset.

        Raises:
            ValueError: If `name` is not in `presets`.
        """
        if name not in cls.presets:
            raise ValueError(f"{cls.__name__} has no preset {name!r}, only {list(cls.presets)}.")
        return cls._inherit_settings(cls.presets[name])

    @classmethod
    def get_unsupported_space_reason(
        cls, observation_space: gym.Space, action_space: gym.Space
    ) -> str | None:
        """Return why the default hyperparameters do not support these spaces, or None."""
        probe = cls.__new__(cls)  # Has the default settings, and builds no table or network.
        probe.observation_space, probe.action_space = observation_space, action_space
        try:
            observations, _ = probe._codecs()
            if isinstance(observations, Indexer):
                require_memory(8 * observations.n, "A table", "Use an agent from approx or dqn.")
        except (ValueError, MemoryError) as error:
            return str(error)
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._env_manager.env.unwrapped}, {self.steps:,} steps)"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @property
    def steps(self) -> int:
        """The cumulative number of environment steps of training."""
        return self.history.total_steps

    @property
    def episodes(self) -> int:
        """The cumulative number of finished training episodes."""
        return len(self.history)

    def act(
        self,
        observation: Any,
        *,
        explore: bool = False,
        mask: Any = None,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Select an action for one observation.

        Args:
            observation: An observation as the environment returns it.
            explore: Whether to sample from the behavior policy instead of acting greedily.
            mask: `info["action_mask"]`, required if `action_mask=True`.
            rng: The source of randomness. By default, a generator that `learn` does not use.

        Returns:
            An action that `env.step` accepts.
        """
        encoded, legal = self.observations.encode(observation), self._encode_mask(mask)
        return self.actions.decode(self._choose(encoded, legal, explore, rng or self._act_rng))

    def reset_state(self, ended: Any = None) -> None:
        """Start a new episode for `act`. This has an effect only on a policy with memory.

        Args:
            ended: For `act_batch`, a flag for each observation. Only flagged episodes start anew.
        """

    def learn(
        self,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        progress: bool | None = None,
        callback: Callback | Sequence[Callback] | None = None,
        stop_at_return: float | None = None,
    ) -> History:
        """Train for a further number of steps or episodes, whichever is reached first.

        Args:
            steps: The number of additional environment steps.
            episodes: The number of additional episodes.
            progress: Whether to show a progress bar. By default, on a screen after one second.
            callback: Called with the agent after each episode (see also `Every`). True stops.
            stop_at_return: Stop when the mean return of the last 20 episodes reaches this value.

        Returns:
            A snapshot of the cumulative history.

        Raises:
            ValueError: If neither `steps` nor `episodes` is given.
            RuntimeError: If the agent is closed.
        """
        if self._env_manager.is_closed:
            raise RuntimeError("This agent is closed. To continue training, save it and load it.")
        steps, episodes, callbacks, progress = validate_learn_arguments(
            steps, episodes, callback, progress
        )
        if (target := check("stop_at_return", stop_at_return, Finite | None)) is not None:
            recent = self.history.recent_return
            callbacks.append(
                lambda _: self.episodes >= STOP_WINDOW and recent(STOP_WINDOW) >= target
            )

        has_moved = self._position_markers != self._get_position_markers()
        if has_moved or self._own_loop_runner.observation is not None:
            self._restart_episodes()  # Other code has stepped the environment.
        self._position_markers = []  # After an error in a step, the next call restarts episodes.
        finished = train(self, steps, episodes, callbacks, progress)
        self._position_markers = self._get_position_markers()
        if not finished:
            raise KeyboardInterrupt
        if not self.updates:
            message = f"{self.steps:,} steps are too few for a first update. Learn for longer."
            warnings.warn(message, stacklevel=2)
        return self.history.snapshot()

    def update(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Learn from one transition of the caller's own loop.

        Args:
            observation: The observation in which `action` was selected, as `env` returned it.
            action: The action as passed to `env.step`.
            reward: The reward that `env.step` returned.
            next_observation: The observation that `env.step` returned.
            terminated: Whether `next_observation` is terminal, which stops bootstrapping.
            truncated: Whether the episode ends here for another reason, such as a time limit.
            mask: `info["action_mask"]` for `observation`, if `action_mask=True`.
            next_mask: `info["action_mask"]` for `next_observation`.

        Raises:
            TypeError: If `terminated` or `truncated` is not a Boolean, 0 or 1.
        """
        terminated = convert_flag("terminated", terminated)
        truncated = convert_flag("truncated", truncated)
        runner = self._own_loop_runner
        if not np.array_equal(self.observations.encode(observation), runner.observation):
            if self._has_episodes():
                self._restart_episodes()  # This step does not follow the last one.
            runner.begin(observation, mask)
        encoded = self.actions.encode(action)
        self._observe(
            runner.record(encoded, reward, next_observation, terminated, truncated, next_mask)
        )

    def spare_env(self, source: EnvLike | None = None) -> gym.Env:
        """Return an environment whose use does not affect training. The caller closes it.

        Args:
            source: An id, a factory or an `Env`, which is copied if training uses it. By default,
                a new instance with the current attributes of the training environment.

        Raises:
            SharedStateError: If instances of the environment share state.
            TypeError: If an `Env` cannot be copied exactly.
        """
        with self._restart_if_disturbed():
            return self._env_manager.make_spare_env(source, self._get_envs())

    @contextlib.contextmanager
    def open_evaluation_env(self, source: EnvLike | None = None) -> Iterator[gym.Env]:
        """Yield `spare_env(source)`, and close it on exit unless it is `source` itself.

        Its normalization wrappers use the training statistics, frozen. If only one instance may
        exist, it yields the training environment, and the training episode restarts afterwards.
        """
        with (
            self._restart_if_disturbed(),
            self._env_manager.open_evaluation_env(source, self._get_envs()) as env,
        ):
            yield env

    def close(self) -> None:
        """Close every environment that the agent created. An `Env` passed as `env` stays open.

        A closed agent can still act, be evaluated and be saved. Closing it again does nothing.
        """
        self._env_manager.close(self._get_envs())

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything that is required to resume training to one file. See `rlbook.load`.

        Raises:
            OSError: If the file cannot be written. An existing file is left unchanged.
        """
        persistence.save_agent(self, path)

    @classmethod
    def load(cls, path: str | PathLike[str], env: EnvLike | None = None, **changes: Any) -> Self:
        """Load a checkpoint of this class, which may be user-defined.

        Args:
            path: The checkpoint file.
            env: The environment. By default, it is rebuilt from the checkpoint.
            **changes: Hyperparameters that replace the saved ones.

        Raises:
            ValueError: If the file is damaged, holds another class, does not match `env` or
                `changes`, or does not describe its environment completely and `env` is None.
        """
        return persistence.load_agent(cls, path, env, changes)

    def _apply_checkpoint(self, saved: dict[str, Any], path: str | PathLike[str]) -> None:
        persistence.restore_agent(self, saved, path)

    # What a subclass implements.

    @abstractmethod
    def _codecs(self) -> tuple[Any, Any]:
        """Return the observation and action codecs. Raise `ValueError` for unsupported spaces."""

    @abstractmethod
    def _choose(self, observation: Any, mask: Mask, explore: bool, rng: np.random.Generator) -> Any:
        """Return the encoded action for an encoded observation, without changing the agent."""

    @abstractmethod
    def _observe(self, transition: Transition) -> None:
        """Learn from one transition, and count each parameter update in `updates`."""

    def _advance(self, until_step: int, until_episode: int) -> None:
        """Train for a few steps, until at most the given cumulative step or episode count."""
        for _ in range(min(until_step - self.steps, 100)):
            self._observe(self._collect_transition())
            if len(self.history) >= until_episode:
                break

    def _get_envs(self) -> list[gym.Env]:
        """Return the training environments in this process, for `close`, `load` and `spare_env`."""
        return [runner.env for runner in self.runners]

    @classmethod
    def _inherit_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the hyperparameters of a preset or another agent, for use on any environment."""
        return dict(settings)

    def _isolate_state(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which `act` starts a new episode, and after which it resumes."""
        return contextlib.nullcontext()

    def _make_env_manager(self) -> Any:
        return EnvManager(self._source)

    def _has_episodes(self) -> bool:
        return any(
            runner.observation is not None for runner in (self._own_loop_runner, *self.runners)
        )

    def _collect_transition(self) -> Transition:
        runner = self.runners[0]
        observation, mask = runner.current()
        return runner.step(self._choose(observation, mask, True, self.rng))

    def _restart_episodes(self) -> None:
        """Discard the episodes in progress. Extend this to clear traces or pending returns."""
        for runner in (self._own_loop_runner, *self.runners):
            runner.observation = None

    def _arrays(self) -> dict[str, np.ndarray]:
        """Return the fixed-shape arrays that a checkpoint holds. Loading fills them in place."""
        return {}

    def _state(self) -> dict[str, Any]:
        """Return the training state, as nested dicts and lists of arrays and plain values."""
        generators = [rng.bit_generator.state for rng in (self.rng, self._act_rng)]
        counts = {"history": self.history.state(), "updates": self.updates, "rng": generators}
        return counts | self._arrays()

    def _restore(self, state: dict[str, Any]) -> None:
        """Apply the result of `_state` to a newly constructed agent."""
        self.history.restore(state["history"])
        self.updates = state["updates"]
        self.rng.bit_generator.state, self._act_rng.bit_generator.state = state["rng"]
        for name, array in self._arrays().items():
            checkpoint.restore_array(array, state[name])

    # Shared helpers.

    def _now(self, setting: float | Schedule) -> float:
        """Return the current value of a hyperparameter that may be a schedule."""
        return setting(self.steps, self.episodes) if isinstance(setting, Schedule) else setting

    def _encode_mask(self, mask: Any) -> Mask:
        if mask is None and self.action_mask:
            raise ValueError('This agent has action_mask=True: pass mask=info["action_mask"].')
        return None if mask is None else encode_mask(mask, self.actions)

    def _make_runner(self, env: gym.Env) -> Runner:
        mask_size = self.actions.mask_size if self.action_mask else 0
        return Runner(env, self.observations, self.actions, self.history, self.rng, mask_size)

    @contextlib.contextmanager
    def _restart_if_disturbed(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._env_manager.is_disturbed:
                self._env_manager.is_disturbed = False
                self._restart_episodes()

    def _get_position_markers(self) -> list[Any]:
        return [environment.get_position_marker(env) for env in self._get_envs()]
