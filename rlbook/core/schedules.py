"""Hyperparameters that change during training."""

import math
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

Terms = tuple[float, float, float, float, float]


@dataclass(frozen=True)
class Schedule:
    """A value that moves from `start` towards `end`. Build one with the class methods.

    It follows the agent's cumulative counts of steps and episodes, so it does not restart when
    `learn` is called again.

    Args:
        start: The initial value.
        end: The final value or the limit.
        steps: The number of steps of a linear decay.
        decay: The factor of an exponential decay, for each episode.
        half_life: The half-life of a harmonic decay, in episodes.
    """

    start: float
    end: float
    steps: float = math.inf
    decay: float = 1.0
    half_life: float = math.inf

    def __post_init__(self) -> None:
        if not (math.isfinite(self.start) and math.isfinite(self.end)):
            raise ValueError(f"A schedule needs a finite start and end, not {self}.")
        if not (self.steps > 0 and self.half_life > 0 and 0 < self.decay <= 1):
            raise ValueError(f"A schedule needs steps > 0, half_life > 0, 0 < decay ≤ 1: {self}.")

    def __repr__(self) -> str:
        start, end, steps, decay, half_life = astuple(self)
        match steps < math.inf, decay < 1, half_life < math.inf:
            case True, False, False:
                return f"Schedule.linear({start}, {end}, {steps})"
            case False, True, False:
                return f"Schedule.exponential({start}, {decay}, {end})"
            case False, False, True:
                return f"Schedule.harmonic({start}, {half_life}, {end})"
        terms = (f"{name}={value}" for name, value in vars(self).items() if value != math.inf)
        return f"Schedule({', '.join(terms)})"

    @classmethod
    def linear(cls, start: float, end: float, steps: float) -> "Schedule":
        """Return a linear schedule, which stays constant after it reaches `end`.

        Args:
            start: The initial value.
            end: The final value.
            steps: The number of environment steps from `start` to `end`.
        """
        return cls(start, end, steps=steps)

    @classmethod
    def exponential(cls, start: float, decay: float, end: float = 0.0) -> "Schedule":
        """Return a schedule that decays exponentially with the episode count.

        Args:
            start: The initial value.
            decay: The factor, in (0, 1], that multiplies the distance to `end` after each episode.
            end: The limit.
        """
        return cls(start, end, decay=decay)

    @classmethod
    def harmonic(cls, start: float = 1.0, half_life: float = 1.0, end: float = 0.0) -> "Schedule":
        """Return a harmonic schedule. The defaults give GLIE's 1/k in episode k (L4-2).

        Args:
            start: The initial value.
            half_life: The number of episodes after which the distance to `end` has halved.
            end: The limit.
        """
        return cls(start, end, half_life=half_life)

    def __call__(self, steps: int = 0, episodes: int = 0) -> float:
        """Return the value after these numbers of finished steps and episodes."""
        return compute_scheduled_value(convert_to_terms(self), steps, episodes)


def convert_to_terms(setting: float | Schedule) -> Terms:
    """Return a number or a schedule as five floats, which compiled loops accept."""
    if isinstance(setting, Schedule):
        start, end = float(setting.start), float(setting.end)
        return start, end, float(setting.steps), float(setting.decay), float(setting.half_life)
    return float(setting), float(setting), math.inf, 1.0, math.inf


def compute_scheduled_value(terms: Terms, steps: int, episodes: int) -> float:
    """Return end + (start − end) · the remaining fraction, for the result of `convert_to_terms`."""
    start, end, total_steps, decay, half_life = terms
    remaining = max(0.0, 1.0 - steps / total_steps) * decay**episodes / (1.0 + episodes / half_life)
    return end + (start - end) * remaining


class CurrentValues:
    """An agent's hyperparameters as attributes, with each schedule at its current value.

    Inside an update, a float is a tensor, so that a compiled update follows every change.

    Attributes:
        backend: The agent's `Backend`, if it has one.
    """

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.backend: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value, backend = self.evaluate(name), self.backend
        if backend is None or backend.active_call is None or not isinstance(value, float):
            return value
        return backend.feed(lambda: np.array(self.evaluate(name), np.float32), (self, name))

    def evaluate(self, name: str) -> Any:
        """Return the current value of a hyperparameter, never as a tensor."""
        value = getattr(self._agent, name)
        if isinstance(value, Schedule):
            history = self._agent.history
            return value(history.total_steps, len(history))
        return value
