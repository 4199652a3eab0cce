"""Checking a solution by its return values."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Solution = Callable[..., Any]


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of a check. It is true if the solution is correct, and displays as `message`.

    Attributes:
        right: Whether the solution is correct.
        message: The result, with a hint after a known mistake.
    """

    right: bool
    message: str

    def __bool__(self) -> bool:
        return self.right

    def __repr__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Exercise:
    """The reference solution and the test cases of one exercise.

    Attributes:
        reference: The correct solution, implemented with the library.
        cases: Argument tuples to test.
        mistakes: Common incorrect solutions, keyed by the hint for each.
    """

    reference: Solution
    cases: Sequence[tuple[Any, ...]]
    mistakes: Mapping[str, Any]

    def judge(self, answer: Solution) -> Verdict:
        """Run a solution on every test case.

        Args:
            answer: The solution, with the signature of `reference`.

        Returns:
            A verdict that describes the first failure, if there is one.
        """
        results = []
        for case in self.cases:
            arguments = copy.deepcopy(case)
            try:
                results.append(answer(*arguments))
            except NotImplementedError:
                return Verdict(False, "Not written yet.")
            except Exception as error:
                return Verdict(False, f"It raised {error!r}{self._format_inputs(case)}")
            if not all(map(np.array_equal, arguments, case)):
                return Verdict(False, "It changes its arguments. Modify a copy.")
        for case, result in zip(self.cases, results, strict=True):
            if not _is_close(result, expected := np.asarray(self.reference(*case))):
                hint = self._find_known_mistake(results) or _describe_difference(result, expected)
                comparison = f"it returned\n{result}\ninstead of\n{expected}"
                return Verdict(False, f"{hint}{self._format_inputs(case)}\n{comparison}")
        return Verdict(True, f"Correct on all {len(self.cases)} cases.")

    def _find_known_mistake(self, results: list[Any]) -> str | None:
        for hint, mistake in self.mistakes.items():
            if all(map(_is_close, results, [mistake(*case) for case in self.cases])):
                return hint
        return None

    def _format_inputs(self, case: tuple[Any, ...]) -> str:
        names = inspect.signature(self.reference).parameters
        pairs = zip(names, case, strict=False)
        return "\nFor " + ", ".join(f"{name}={np.asarray(x).tolist()}" for name, x in pairs)


def _is_numeric(result: Any) -> bool:
    return np.asarray(result, dtype=object).size > 0 and all(
        isinstance(x, int | float | np.number) for x in np.asarray(result, dtype=object).flat
    )


def _is_close(result: Any, expected: Any) -> bool:
    comparable = _is_numeric(result) and np.shape(result) == np.shape(expected)
    return comparable and np.allclose(result, expected, rtol=1e-4, atol=1e-5)


def _describe_difference(result: Any, expected: np.ndarray) -> str:
    if not _is_numeric(result):
        return "It must return numbers. Is a `return` missing?"
    if np.shape(result) != expected.shape:
        return f"The shape is {np.shape(result)}, not {expected.shape}. Check each axis."
    if np.isnan(result).any():
        return "There is a NaN. Look for 0 / 0, or the logarithm of 0 or less."
    return "The sign is wrong." if _is_close(result, -expected) else "The numbers differ."
