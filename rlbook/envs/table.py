"""Environments that are nothing more than a table of transitions, and how to read that table."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv


class TransitionTable(NamedTuple):
    """p(s′, r | s, a) as flat arrays, which Numba can take as one argument.

    The outcomes of action a in state s lie at offsets[row] : offsets[row + 1], where
    row = s · actions + a. An action that does not exist in a state has none.

    Attributes:
        offsets: int64, shape (states · actions + 1,).
        probability: float64, shape (outcomes,).
        next_state: int32, shape (outcomes,).
        reward: float64, shape (outcomes,).
        terminated: bool, shape (outcomes,).
        start: The initial state distribution, float64, shape (states,).
        legal: What `info["action_mask"]` reports, bool, shape (states, actions).
    """

    offsets: np.ndarray
    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    legal: np.ndarray


def table_from_outcomes(
    outcomes: Mapping[int, Any] | Sequence[Any], start: np.ndarray, legal: np.ndarray
) -> TransitionTable:
    """Flatten Gymnasium's form, outcomes[s][a] = [(probability, s′, reward, terminated), …]."""
    states, actions = legal.shape
    rows = [outcomes[state][action] for state in range(states) for action in range(actions)]
    flat = np.array([outcome for row in rows for outcome in row], dtype=np.float64)
    probability, next_state, reward, terminated = flat.T.copy()
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    return TransitionTable(
        offsets,
        probability,
        next_state.astype(np.int32),
        reward,
        terminated.astype(bool),
        np.array(start, dtype=np.float64),
        legal.astype(bool),
    )


def draw(probability: np.ndarray, first: int, stop: int, uniform: float) -> int:
    """The index in first : stop at which the running total of `probability` passes `uniform`.

    This is Gymnasium's rule to the last bit, down to taking the first if rounding leaves none.
    """
    total = 0.0
    for index in range(first, stop):
        total += probability[index]
        if total > uniform:
            return index
    return first


class TableEnv(gym.Env):
    """Simulates a `TransitionTable`, using one random number for each reset and each step.

    Args:
        table: The transition probabilities, rewards and initial state distribution.
    """

    def __init__(self, table: TransitionTable) -> None:
        self.table = table
        self.n_states, self.n_actions = table.legal.shape
        self.observation_space = gym.spaces.Discrete(self.n_states)
        self.action_space = gym.spaces.Discrete(self.n_actions)
        self.s = 0  # The current state, under the name that Gymnasium's toy-text tasks use.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = int(np.argmax(self.table.start.cumsum() > self.np_random.random()))
        return self.s, {"action_mask": self.table.legal[self.s].astype(np.int8)}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        table = self.table
        if not 0 <= action < self.n_actions or action % 1:
            raise ValueError(f"{action!r} is outside the action space {self.action_space}.")
        row = self.s * self.n_actions + int(action)
        first, stop = table.offsets.item(row), table.offsets.item(row + 1)
        if first == stop:
            raise ValueError(
                f"State {self.s} has no action {action}. Choose among those in "
                'info["action_mask"]; an agent does so with action_mask=True.'
            )
        outcome = draw(table.probability, first, stop, self.np_random.random())
        self.s = table.next_state.item(outcome)
        info = {"action_mask": table.legal[self.s].astype(np.int8)}
        return self.s, table.reward.item(outcome), table.terminated.item(outcome), False, info


class NotATable(ValueError):
    """An environment cannot be shown to behave exactly as a table of transitions does."""


class Reading(NamedTuple):
    """What `read_table` found. has_mask: whether the environment gives info["action_mask"]."""

    table: TransitionTable
    time_limit: int | None
    has_mask: bool


_TABLE_CLASSES = (TableEnv, FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)
_TRANSPARENT_WRAPPERS = (
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.TimeLimit,
)
# What `step` and `reset` rely on. As properties, these could change from one step to the next.
_RELIED_ON = ("table", "P", "s", "initial_state_distrib", "np_random", "decode", "__setattr__")
_last_read: weakref.WeakKeyDictionary[gym.Env, tuple[Any, ...]] = weakref.WeakKeyDictionary()


def read_table(env: gym.Env) -> Reading:
    """Return the table and time limit that `env.reset` and `env.step` follow exactly.

    Raises:
        NotATable: If they might do anything else. The message gives the reason.
    """
    limits = []
    while isinstance(env, gym.Wrapper):
        if type(env) not in _TRANSPARENT_WRAPPERS:
            raise NotATable(f"The wrapper {type(env).__name__} may change what a step does.")
        _require_original(env, type(env))
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env

    name = type(env).__name__
    env_class = next(
        (env_class for env_class in _TABLE_CLASSES if isinstance(env, env_class)), None
    )
    if env_class is None:
        raise NotATable(f"{name} is not known to follow a table of transitions.")
    _require_original(env, env_class)
    if env.render_mode == "human":
        raise NotATable(f'{name} draws every step, because render_mode is "human".')
    if getattr(env, "fickle_passenger", False):
        raise NotATable("A fickle passenger is hidden state that Taxi's table leaves out.")
    table = env.table if isinstance(env, TableEnv) else _toy_text_table(env)
    return Reading(table, min(limits, default=None), env_class in (TableEnv, TaxiEnv))


def _toy_text_table(env: Any) -> TransitionTable:
    states, actions = len(env.P), len(env.P[0])
    if (env.observation_space, env.action_space) != tuple(
        map(gym.spaces.Discrete, (states, actions))
    ):
        raise NotATable(f"The spaces of {type(env).__name__} do not match its table.")
    # Compiled agents read again after every callback, and comparing is far quicker than rebuilding.
    sources = [np.asarray(env.initial_state_distrib).tobytes()]
    if isinstance(env, TaxiEnv):
        sources += [env.desc.tobytes(), repr(env.locs).encode()]
    if (last := _last_read.get(env)) and last[:2] == (env.P, sources):
        return last[2]

    if isinstance(env, TaxiEnv):
        legal = np.array([env.action_mask(state) for state in range(states)])
    else:
        legal = np.ones((states, actions))
    table = table_from_outcomes(env.P, env.initial_state_distrib, legal)
    frozen = {s: {a: list(map(tuple, env.P[s][a])) for a in range(actions)} for s in range(states)}
    _last_read[env] = frozen, sources, table
    return table


def _require_original(env: gym.Env, env_class: type) -> None:
    """Raise `NotATable` unless `env` runs the unmodified methods of `env_class`."""
    for name in ("step", "reset", "action_mask"):
        if hasattr(env_class, name):
            method = getattr(env, name)
            # A patch can copy a function's name, but not the name compiled into its code.
            written_as = getattr(getattr(method, "__code__", None), "co_qualname", None)
            if (
                written_as != f"{env_class.__name__}.{name}"
                or method.__globals__["__name__"] != env_class.__module__
                or getattr(method, "__self__", None) is not env
            ):
                raise NotATable(f"{type(env).__name__}.{name} is overridden or patched.")
    for name in _RELIED_ON:
        if getattr(type(env), name, None) is not getattr(env_class, name, None):
            raise NotATable(f"{type(env).__name__} overrides {name}.")
