"""Checks for the exercises of chapters 2 to 10. Write a function, then call `check` on it."""

import difflib
from collections.abc import Callable
from typing import Any

from rlbook.exercises import (
    classical_training,
    deep,
    deep_training,
    frontier,
    linear,
    planning,
    tabular,
)
from rlbook.exercises.exercise import Exercise, Verdict
from rlbook.exercises.training import TrainingExercise

__all__ = ["EXERCISES", "Exercise", "TrainingExercise", "Verdict", "check"]

EXERCISES: dict[str, Exercise | TrainingExercise] = {
    **tabular.EXERCISES,
    **linear.EXERCISES,
    **classical_training.EXERCISES,
    **deep.EXERCISES,
    **deep_training.EXERCISES,
    **planning.EXERCISES,
    **frontier.EXERCISES,
}


def check(function: Callable[..., Any]) -> Verdict:
    """Check the solution of an exercise.

    An `Exercise` compares its return values with the library's. A `TrainingExercise` trains an
    agent with it, and compares the score with a target.

    Args:
        function: The solution. Its `__name__` selects the exercise.

    Returns:
        A verdict that is true if the solution passes, and otherwise describes the error.

    Raises:
        TypeError: If `function` is not a named callable.
        ValueError: If no exercise has that name.
    """
    name = getattr(function, "__name__", None)
    if not (callable(function) and name):
        raise TypeError(f"Pass the function itself, as in check(q_target), not {function!r}.")
    if name not in EXERCISES:
        closest = difflib.get_close_matches(name, EXERCISES, 1, cutoff=0)[0]
        raise ValueError(f"No exercise is called {name!r}. The closest is {closest!r}.")
    return EXERCISES[name].judge(function)
