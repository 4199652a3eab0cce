"""The base class of tabular agents: a table of action values and an ε-greedy policy."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from rlbook.core.memory import require_memory
from rlbook.core.runner import Mask, Runner, Transition
from rlbook.core.schedules import Schedule, Terms, compute_scheduled_value, convert_to_terms
from rlbook.core.settings import Count, Finite, Fixed, Positive, Probability, StepSize
from rlbook.core.spaces import Indexer, recommend_agent
from rlbook.envs.table import Reading
from rlbook.jit import bind_instance, build_representation, compilable, constant, is_overridden
from rlbook.mc_td import loop
from rlbook.mc_td.assignment import AssignOnLoad
from rlbook.mc_td.discretizer import Discretizer, MonitoredDiscretizer
from rlbook.mc_td.loop import EPISODES, STEPS, Step
from rlbook.mc_td.policies import compute_max_value, epsilon_greedy, expected_value
from rlbook.mc_td.table_runner import TableRunner, read_compilable_table

compilable(compute_scheduled_value)

_COMPILED_ATTRIBUTES = ("_compiled_agent", "_choose_action", "_observe_step")


@compilable
def require_finite(value: float) -> float:
    """Return `value`, or raise `FloatingPointError` if it is NaN or infinite."""
    if not math.isfinite(value):
        raise FloatingPointError("A Q-value is not finite. Lower alpha, or scale the rewards.")
    return value


class TabularAgent(AssignOnLoad):
    """Stores `q[state, action]` and acts ε-greedily. An algorithm implements `backup`.

    Args:
        alpha: The step size. With None, each entry has its own, which decays with its update count.
        alpha_start: The initial step size of an entry, if `alpha` is None.
        alpha_half_life: The number of updates after which that step size has halved. With
            `alpha_start` and `alpha_half_life` at 1, an entry is the sample mean of its targets.
        epsilon: The probability of a random action during training.
        initial_q: The value of each entry before its first update. A high one encourages
            exploration.
        bins: The number of intervals per observation dimension. See `Discretizer`.
        bounds: The discretized range of each dimension. By default, the bounds of the space.
        compiled: False runs the same methods as Python, where print and breakpoints work.

    Attributes:
        q: Action values, shape (states, actions).
        visits: The update count of each entry, shape (states, actions).

    Raises:
        ValueError: If the spaces are not finite or discretized. Also during training, if the bounds
            do not fit the observations.
        MemoryError: If the table would not fit in memory.
    """

    gamma: Probability | Schedule = 0.99  # type: ignore[assignment]
    alpha: StepSize | Schedule | None = None
    alpha_start: StepSize | Schedule = 1.0
    alpha_half_life: Positive = 10.0
    epsilon: Probability | Schedule = 0.1
    initial_q: Finite = 0.0
    bins: Fixed[Count | tuple[Count, ...] | None] = None
    bounds: Fixed[tuple[tuple[Finite, Finite] | None, ...] | None] = None
    compiled: bool = True

    needs_next_action: ClassVar[bool] = False  # Whether `backup` reads `step.next_action`.
    bytes_per_entry: ClassVar[int] = 17  # Summed over all arrays with the shape of q.
    unsaved: ClassVar[tuple[str, ...]] = ("counters", "pending_step")  # Per-episode arrays.

    _update_count_offset = 0
    _range_monitor = None

    def __post_init__(self) -> None:
        super().__post_init__()
        states, actions = self.observations.n, self.actions.n
        require_memory(
            min(states * actions, 10**30) * self.bytes_per_entry,
            f"A table of {min(states, 10**30):.3g} states and {actions:.3g} actions",
            "Use fewer bins, or an agent from approx or dqn.",
        )
        self.q = np.full((states, self._get_column_count()), self.initial_q)
        self.visits = np.zeros(self.q.shape, dtype=np.int64)  # Updates of each entry.
        self.legal = np.ones((states, actions), dtype=bool)  # Each state's latest action mask.
        self.counters = np.zeros(3, dtype=np.int64)  # Indexed by `loop.TIME`, `STEPS`, `EPISODES`.
        self.pending_step = np.zeros(3)  # S, A and R of a step whose A′ is not yet known.
        self._table_runner = TableRunner(self.runners[0])

    # The algorithm. These methods run on the agent's compiled representation (`rlbook.jit`).

    @abstractmethod
    def backup(self, step: Step) -> None:
        """Update the table from one transition."""

    @compilable
    def choose(self, state: int, legal: np.ndarray, rng: np.random.Generator) -> int:
        """Sample an action from the behavior policy.

        Args:
            state: The state index.
            legal: Boolean action mask, shape (actions,).
            rng: The only source of randomness.

        Returns:
            The action index.
        """
        return epsilon_greedy(self.q[state], legal, self.evaluate_schedule(self.epsilon_terms), rng)

    @compilable
    def update_q_value(self, state: int, action: int, target: float) -> None:
        """Apply Q(s, a) ← Q(s, a) + α [target − Q(s, a)].

        Args:
            state: The state index.
            action: The action index.
            target: The estimate of the return.

        Raises:
            FloatingPointError: If the new value is not finite. The entry keeps its old value.
        """
        self.visits[state, action] += 1
        alpha, old = self.compute_step_size(self.visits[state, action]), self.q[state, action]
        self.q[state, action] = require_finite(old + alpha * (target - old))

    @compilable
    def compute_max_q(self, state: int) -> float:
        """Return max_a Q(s, a) over the legal actions."""
        return compute_max_value(self.q[state], self.legal[state])

    @compilable
    def compute_expected_q(self, state: int) -> float:
        """Return Σ_a π(a | s) Q(s, a) under the ε-greedy policy."""
        return expected_value(
            self.q[state], self.legal[state], self.evaluate_schedule(self.epsilon_terms)
        )

    @compilable
    def compute_step_size(self, visits: int) -> float:
        """Return α for the update number `visits` of an entry, counted from 1."""
        alpha = self.evaluate_schedule(self.alpha_terms)
        if not self.decays_per_entry:
            return alpha
        return alpha * self.alpha_half_life / (self.alpha_half_life + (visits - 1))

    @compilable
    def get_gamma(self) -> float:
        """Return the current discount factor."""
        return self.evaluate_schedule(self.gamma_terms)

    @compilable
    def evaluate_schedule(self, terms: Terms) -> float:
        """Return the current value of a compiled schedule, such as `epsilon_terms`."""
        if terms[0] == terms[1]:
            return terms[0]
        return compute_scheduled_value(terms, self.counters[STEPS], self.counters[EPISODES])

    @constant
    def gamma_terms(self) -> Terms:
        """`gamma` in the form that compiled code reads."""
        return convert_to_terms(self.gamma)

    @constant
    def alpha_terms(self) -> Terms:
        """`alpha`, or `alpha_start` if that is None, in the form that compiled code reads."""
        return convert_to_terms(self.alpha_start if self.alpha is None else self.alpha)

    @constant
    def decays_per_entry(self) -> bool:
        """Whether each entry's step size decays with its update count."""
        return self.alpha is None

    @constant
    def epsilon_terms(self) -> Terms:
        """`epsilon` in the form that compiled code reads."""
        return convert_to_terms(self.epsilon)

    @constant
    def defers_backup(self) -> bool:
        """`needs_next_action`, for compiled code."""
        return self.needs_next_action

    # The learned values.

    def q_values(self, observation: Any) -> np.ndarray:
        """Return a copy of Q(s, ·) for one observation, shape (actions,)."""
        return self.q[self.observations.encode(observation)].copy()

    def value(self, observation: Any) -> float:
        """Return max_a Q(s, a) for one observation."""
        return float(self.compute_max_q(self.observations.encode(observation)))

    @property
    def values(self) -> np.ndarray:
        """max_a Q(s, a) of each state, shape (states,)."""
        return self.q.max(axis=1, where=self.legal, initial=-np.inf)

    @property
    def policy(self) -> np.ndarray:
        """The greedy policy, uniform over tied actions, shape (states, actions)."""
        best = self.legal & (self.q == self.values[:, None])
        return best / best.sum(axis=1, keepdims=True)

    @property
    def updates(self) -> int:
        """The cumulative number of table updates."""
        return int(self.visits.sum()) + self._update_count_offset

    @updates.setter
    def updates(self, count: int) -> None:
        if hasattr(self, "visits"):  # An override of `_observe` may count its own updates.
            self._update_count_offset = count - int(self.visits.sum())

    @property
    def plays_from_table(self) -> bool:
        """Whether `learn` runs the environment's transition table compiled, without `env.step`."""
        return self._read_table() is not None

    # The rest connects the algorithm to `Agent`.

    def _codecs(self) -> tuple[Indexer | Discretizer, Indexer]:
        actions = Indexer(self.action_space, recommend_agent(self.action_space))
        if self.bins is not None:
            return Discretizer(self.observation_space, self.bins, self.bounds), actions
        if self.bounds is not None:
            raise ValueError(
                f"bounds={self.bounds!r} requires bins, but bins is None. "
                "Set bins to the number of discretization intervals per observation dimension."
            )
        hint = "Pass bins= to discretize it, or use an agent from approx or dqn."
        return Indexer(self.observation_space, hint), actions

    def _get_column_count(self) -> int:
        return self.actions.n

    def _choose(self, observation: int, mask: Mask, explore: bool, rng: np.random.Generator) -> int:
        legal = self.legal[observation] if mask is None else mask
        if explore:
            return self.choose(observation, legal, rng)
        return int(np.where(legal, self.q[observation], -np.inf).argmax())

    def _observe(self, transition: Transition) -> None:
        state, action, reward, next_state, terminated, truncated, mask, next_mask = transition
        if terminated and self._range_monitor:
            self._range_monitor.discard_last()
        self._reserve_steps(1)
        if mask is not None:
            self.legal[state] = mask
            if not terminated:
                self.legal[next_state] = next_mask
        try:
            self._observe_step(state, action, reward, next_state, terminated, truncated)
        except FloatingPointError as error:
            raise FloatingPointError(f"Step {self.steps}: {error}") from None

    def _advance(self, until_step: int, until_episode: int) -> None:
        runner = self.runners[0]
        steps, episodes = until_step - self.steps, until_episode - self.episodes
        state, mask = runner.current()
        # Validating a large transition table costs more than a few calls of `env.step`.
        expected_steps = min(steps, episodes * (self.steps + 1000) / (self.episodes + 1))
        if 1000 * expected_steps > self.legal.size and (reading := self._read_table()):
            self.legal[state] = True if mask is None else mask
            try:
                return self._table_runner.advance(self._compiled_agent, reading, steps, episodes)
            except FloatingPointError as error:
                raise FloatingPointError(f"Step {self.steps + 1}: {error}") from None
        has_overrides = is_overridden(self, TabularAgent, "_choose", "_observe")
        for _ in range(min(steps, 256)):
            state, mask = runner.current()
            if mask is not None:
                self.legal[state] = mask
            if has_overrides:
                # Schedules must advance even if the override does not call this class's `_observe`.
                self.counters[STEPS], self.counters[EPISODES] = self.steps, self.episodes
                action = self._choose(state, mask, True, self.rng)
            else:
                action = self._choose_action(state)
            self._observe(runner.step(action))
            if runner.observation is None and self.episodes >= until_episode:
                break

    def _reserve_steps(self, step_count: int) -> None:
        """Grow any array that the next `step_count` backups append to. Compiled code cannot."""

    def _make_runner(self, env: gym.Env) -> Runner:
        runner = super()._make_runner(env)
        if isinstance(self.observations, Discretizer):
            self._range_monitor = self._range_monitor or self.observations.create_monitor()
            runner.observations = MonitoredDiscretizer(self.observations, self._range_monitor)
        return runner

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if name == "initial_q":
            self.q[(self.visits == 0) & (self.q == previous)] = self.initial_q

    def _read_table(self) -> Reading | None:
        # The table loop calls neither `_observe` nor the codecs.
        requires_python_step = self._compiled_agent is None or is_overridden(
            self, TabularAgent, "_observe", "_codecs"
        )
        env = self.runners[0].env
        reading = None if requires_python_step else read_compilable_table(env, self.action_mask)
        return reading if reading and reading.table.legal.shape == self.legal.shape else None

    @functools.cached_property
    def _compiled_agent(self) -> Any:
        if self.q.shape != self.visits.shape:  # Compiled code does not check its indices.
            raise ValueError(f"q needs shape {self.visits.shape}, not {self.q.shape}.")
        if not self.compiled or is_overridden(self, TabularAgent, "_choose"):
            return None
        return build_representation(self, ("alpha", "alpha_start", "epsilon", "seed", "bins"))

    @functools.cached_property
    def _choose_action(self) -> Callable[[int], int]:
        return bind_instance(loop.choose, self._compiled_agent or self)

    @functools.cached_property
    def _observe_step(self) -> Callable[[int, int, float, int, bool, bool], None]:
        return bind_instance(loop.process_step, self._compiled_agent or self)

    def __setattr__(self, name: str, value: Any) -> None:
        # The compiled representation would keep the old value.
        if name == "_choose" or not (name.startswith("_") or name == "updates"):
            for cached in _COMPILED_ATTRIBUTES:
                vars(self).pop(cached, None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in _COMPILED_ATTRIBUTES
        }

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self.counters[:] = 0, self.steps, self.episodes

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: item for name, item in vars(self).items() if isinstance(item, np.ndarray)}
        return {name: array for name, array in arrays.items() if name not in self.unsaved}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.updates = state["updates"]  # Again, now that `visits` is restored.
        self._restart_episodes()
