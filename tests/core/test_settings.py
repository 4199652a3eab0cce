from typing import Literal

import numpy as np
import pytest

from rlbook import Schedule
from rlbook.core.settings import Count, Probability, StepSize, check
from tests.core.own_agent import MyQLearning


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (1e5, Count, 100_000),
        (np.int64(3), Count | None, 3),
        (1, Probability, 1.0),
        ([64, 64.0], tuple[Count, ...], (64, 64)),
        (np.True_, bool, True),
    ],
)
def test_check_converts_equivalent_types(value, annotation, expected):
    assert repr(check("x", value, annotation)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        (1.5, Count, "a whole number, 1 or more"),
        (True, Count, "a whole number"),
        (np.inf, Count, "a whole number"),
        (np.nan, Probability, "a number from 0 to 1"),
        ("0.5", Probability, "a number from 0 to 1"),
        ("no", bool, "True or False"),
        ("jax", Literal["torch", "tensorflow"], "'torch' or 'tensorflow'"),
        ((1, 2, 3), tuple[int, int], "a tuple of 2"),
        (Schedule.linear(2, 0, 10), Probability | Schedule, "a number from 0 to 1"),
        (Schedule.linear(1, -1, 10), StepSize | Schedule, "a number above 0"),
    ],
)
def test_invalid_value_raises_and_describes_valid_values(value, annotation, message):
    with pytest.raises(ValueError, match=f"x must be {message}"):
        check("x", value, annotation)


def test_preset_accepts_changes_and_unknown_preset_raises():
    class WithPreset(MyQLearning):
        presets = {"book": {"alpha": 0.25, "gamma": 0.5}}  # noqa: RUF012

    agent = WithPreset.from_preset("book", "FrozenLake-v1", gamma=0.9)
    assert (agent.alpha, agent.gamma) == (0.25, 0.9)
    with pytest.raises(ValueError, match=r"only \['book'\]"):
        WithPreset.from_preset("boko", "FrozenLake-v1")


def test_schedules_against_values_worked_by_hand():
    assert [Schedule.linear(1, 0.2, 100)(steps) for steps in (0, 50, 999)] == pytest.approx(
        [1, 0.6, 0.2]
    )
    assert Schedule.exponential(1, 0.5, end=0.2)(episodes=2) == pytest.approx(0.4)
    assert [Schedule.harmonic()(episodes=k) for k in range(3)] == pytest.approx([1, 1 / 2, 1 / 3])


@pytest.mark.parametrize(
    "terms", [{"steps": 0}, {"decay": 1.1}, {"half_life": -1}, {"end": np.nan}]
)
def test_invalid_schedule_raises(terms):
    with pytest.raises(ValueError, match="schedule needs"):
        Schedule(**{"start": 1, "end": 0} | terms)
