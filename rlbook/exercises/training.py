"""Checking a solution by the score of the agent that it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rlbook.exercises.exercise import Solution, Verdict


@dataclass(frozen=True)
class TrainingExercise:
    """An exercise in which the solution is one part of an agent, which must reach a score.

    Attributes:
        train: Takes the solution and a seed, trains an agent that calls the solution, and returns
            its score. Higher is better.
        target_score: The minimum mean score over `seeds`.
        hint: What to examine if the score is too low.
        metric: The name of the score in the verdict.
        seeds: One training run for each.
    """

    train: Callable[[Solution, int], float]
    target_score: float
    hint: str
    metric: str = "return"
    seeds: Sequence[int] = (0, 1, 2)

    def judge(self, answer: Solution) -> Verdict:
        """Train with a solution on every seed.

        An exception from the solution propagates, so that its traceback shows the line at fault.

        Args:
            answer: The solution, with the signature that the exercise's notebook states.

        Returns:
            A verdict that reports the scores.
        """
        try:
            scores = [float(self.train(answer, seed)) for seed in self.seeds]
        except NotImplementedError:
            return Verdict(False, "Not written yet.")
        mean_score = float(np.mean(scores))
        report = (
            f"Mean {self.metric}: {mean_score:.4g} "
            f"(by seed: {', '.join(f'{score:.4g}' for score in scores)}). "
            f"The target is at least {self.target_score:g}."
        )
        if mean_score >= self.target_score:
            return Verdict(True, f"Passed. {report}")
        return Verdict(False, f"Not passed. {report}\n{self.hint}")
