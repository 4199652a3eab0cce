"""Each checker accepts a correct solution, and rejects each common mistake with its hint."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

from rlbook import planning
from rlbook.exercises import EXERCISES, TrainingExercise, check
from tests.exercises import solutions

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks" / "exercises").glob("*.ipynb"))
TRAINING_NAMES = [name for name in EXERCISES if isinstance(EXERCISES[name], TrainingExercise)]
MISTAKES = [
    (name, hint)
    for name, exercise in EXERCISES.items()
    if name not in TRAINING_NAMES
    for hint in exercise.mistakes
]


def rename_function(name, function):
    def answer(*arguments):
        return function(*arguments)

    answer.__name__ = name
    return answer


@pytest.mark.parametrize("name", EXERCISES)
def test_an_independent_solution_is_accepted(name):
    verdict = check(getattr(solutions, name))
    assert verdict, verdict.message


@pytest.mark.parametrize("name", TRAINING_NAMES)
def test_incorrect_solution_scores_below_the_target(name):
    verdict = check(rename_function(name, getattr(solutions, f"{name}_incorrectly")))
    assert not verdict and verdict.message.startswith("Not passed."), verdict.message


@pytest.mark.parametrize(("offset", "passed"), [(1.0, True), (0.9, False), (np.nan, False)])
def test_training_verdict_compares_the_mean_over_seeds_with_the_target(offset, passed):
    exercise = TrainingExercise(lambda solution, seed: solution(seed), 2.0, "The hint.")
    verdict = exercise.judge(lambda seed: seed + offset)
    assert bool(verdict) == passed and verdict.message.endswith("The hint.") != passed


@pytest.mark.parametrize(("name", "hint"), MISTAKES)
def test_known_mistake_gets_its_hint(name, hint):
    verdict = check(rename_function(name, EXERCISES[name].mistakes[hint]))
    assert not verdict and verdict.message.startswith(hint)


@pytest.mark.parametrize(
    ("answer", "hint"),
    [
        (lambda d, p: None, "`return`"),
        (lambda d, p: [[1], [2, 3]], "numbers"),
        (lambda d, p: d[None] @ p, "shape is (1, 3)"),
        (lambda d, p: d * np.nan, "NaN"),
        (lambda d, p: -d @ p, "sign"),
        (lambda d, p: d, "numbers differ"),
        (lambda d, p: d[9], "IndexError"),
        (lambda d, p: np.matmul(d, p, out=d), "changes its arguments"),
    ],
)
def test_unknown_mistake_gets_a_generic_hint(answer, hint):
    verdict = check(rename_function("next_distribution", answer))
    assert not verdict and hint in verdict.message


def test_unknown_name_or_non_callable_raises():
    with pytest.raises(ValueError, match="'q_target'"):
        check(rename_function("q_targets", np.sum))
    with pytest.raises(TypeError, match="function itself"):
        check(3.0)


def test_notebooks_cover_every_exercise_with_one_known_bug_each():
    exercise_names = []
    for path in NOTEBOOKS:
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        code = ast.parse("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))
        code.body = [node for node in code.body if isinstance(node, ast.FunctionDef)]
        exec(ast.unparse(code), names := {"np": np, "GAME": planning.TicTacToe()})
        *stubs, buggy = (names[node.name] for node in code.body if node.name not in TRAINING_NAMES)
        assert [check(function).message for function in stubs] == ["Not written yet."] * 3
        assert check(buggy).message.startswith(tuple(EXERCISES[buggy.__name__].mistakes))
        for name in names.keys() & TRAINING_NAMES:
            assert check(names[name]).message == "Not written yet."
        exercise_names += [node.name for node in code.body]
    assert sorted(exercise_names) == sorted(EXERCISES)
