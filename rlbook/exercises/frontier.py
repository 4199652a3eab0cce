"""The exercises of chapter 10."""

import numpy as np
from numpy import ndarray

from rlbook import frontier
from rlbook.core.evaluation import evaluate
from rlbook.exercises.exercise import Exercise, Solution
from rlbook.exercises.training import TrainingExercise
from rlbook.frontier.replicas import GenerationResult

CANDIDATES = np.array([[0.0, 1.0], [2.0, 5.0], [4.0, -1.0], [8.0, 2.0]])
PSI = np.array([[[1.0, 0.0], [0.5, 0.25], [0.0, 0.5]], [[0.0, 2.0], [0.25, 1.0], [1.0, 0.5]]])


def compute_expanded_target(rewards: ndarray, final_value: float, gamma: float) -> float:
    return float(np.polynomial.polynomial.polyval(gamma, [*rewards, final_value]))


def train_with_search_step(compute_search_step: Solution, seed: int) -> float:
    """Return the score on Puck of a linear policy that moves along `compute_search_step`."""

    class RandomSearch(frontier.EvolutionStrategies):
        def update_mean(self, result: GenerationResult) -> None:
            noise = np.array([self.generate_noise(seed) for seed in result.seeds[::2]])
            plus, minus = result.fitness[::2], result.fitness[1::2]
            self.mean += result.lr * compute_search_step(noise, plus, minus)

    with RandomSearch("rlbook/Puck-v0", lr=0.2, sigma=0.3, seed=seed) as agent:
        agent.learn(episodes=640, progress=False)
        return evaluate(agent, episodes=10, seed=0).mean


EXERCISES: dict[str, Exercise | TrainingExercise] = {
    "fit_elite": Exercise(
        frontier.fit_elite,
        [
            (CANDIDATES, np.array([1.0, 7.0, 3.0, 0.0]), 0.5),
            (CANDIDATES, np.array([-1.0, -7.0, -3.0, -2.0]), 0.75),
        ],
        {
            "Keep the highest fitness, not the lowest.": lambda x, fitness, elite: (
                frontier.fit_elite(x, -fitness, elite)
            ),
            "Return the variance, not the standard deviation.": lambda *arguments: (
                np.array(frontier.fit_elite(*arguments)) ** [[1], [0.5]]
            ),
        },
    ),
    "antithetic_gradient": Exercise(
        frontier.antithetic_gradient,
        [
            (CANDIDATES[:3], np.array([3.0, 1.0, 2.0]), np.array([1.0, 4.0, 0.5]), 0.1),
            (CANDIDATES[2:], np.array([-1.0, 2.0]), np.array([1.0, 1.0]), 2.0),
        ],
        {
            "Subtract the two returns of a pair.": lambda noise, plus, minus, sigma: (
                frontier.antithetic_gradient(noise, plus, -minus, sigma)
            ),
            "The two candidates of a pair are 2σ apart.": lambda *arguments: (
                2 * frontier.antithetic_gradient(*arguments)
            ),
        },
    ),
    "improved_q": Exercise(
        frontier.improved_q,
        [(PSI, np.array([1.0, -1.0])), (PSI, np.array([2.0, 1.0]))],
        {
            "Multiply by the weights before the maximum.": lambda psi, w: psi.max(axis=0) @ w,
            "Take the maximum over policies, not the mean.": lambda psi, w: psi.mean(axis=0) @ w,
        },
    ),
    "compute_expanded_target": Exercise(
        compute_expanded_target,
        [(np.array([1.0, 1.0, 1.0]), 10.0, 0.9), (np.array([2.0, -1.0]), 4.0, 0.5)],
        {
            "The final value comes one step after the last reward.": lambda rewards, value, gamma: (
                compute_expanded_target(rewards, value / gamma, gamma)
            )
        },
    ),
    "compute_search_step": TrainingExercise(
        train_with_search_step,
        -8.0,
        "Weight each direction by the difference of its returns, over the returns' deviation.",
    ),
}
