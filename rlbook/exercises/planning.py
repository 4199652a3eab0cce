"""The exercises of chapter 9."""

import numpy as np
from numpy import ndarray

from rlbook import planning
from rlbook.core.evaluation import evaluate
from rlbook.exercises.exercise import Exercise, Solution
from rlbook.exercises.training import TrainingExercise
from rlbook.planning.boards import Board

GAME = planning.TicTacToe()


def count_model(states: ndarray, next_states: ndarray, n: int) -> ndarray:
    model = planning.TableModel(n, 1)
    for state, next_state in zip(states, next_states, strict=True):
        model.add(state, 0, 1.0, next_state)
    return model.to_mdp().continuing.toarray()


def position_value(state: Board) -> float:
    return planning.Minimax(GAME).value(state)


def _maximize_without_negation(state: Board) -> float:
    moves = [action for action in range(9) if GAME.is_legal(state, action)]
    results = [GAME.step(state, action, np.random.default_rng(0)) for action in moves]
    return max(
        reward if done else _maximize_without_negation(next_s) for next_s, reward, done in results
    )


def _count_transitions(states: ndarray, next_states: ndarray, n: int) -> ndarray:
    return np.bincount(states * n + next_states, minlength=n * n).reshape(n, n)


def train_with_combined_plans(combine_plans: Solution, seed: int) -> float:
    """Return the score on Puck of MPC whose plan is `combine_plans(plans, returns)`."""

    class CombiningMPC(planning.MPC):
        def find_best_plan(self, state: ndarray, rng: np.random.Generator) -> ndarray:
            shape = self.horizon, self.candidates, self.action_size
            plans = planning.smooth_noise(shape, 0.9, rng).clip(-1, 1)
            return np.asarray(combine_plans(plans, self.imagine(state, plans)[0]))

    with CombiningMPC("rlbook/Puck-v0", model="process", horizon=8, seed=seed) as agent:
        agent.learn(160, progress=False)
        return evaluate(agent, episodes=10, seed=0).mean


EXERCISES: dict[str, Exercise | TrainingExercise] = {
    "count_model": Exercise(
        count_model,
        [
            (np.array([0, 0, 0, 1, 2]), np.array([1, 1, 2, 0, 1]), 3),
            (np.array([0, 1, 1]), np.array([1, 0, 1]), 2),
        ],
        {
            "Divide by the visits to each state, not by all steps.": lambda s, next_s, n: (
                _count_transitions(s, next_s, n) / len(s)
            ),
            "An outcome that repeats must count each time.": lambda s, next_s, n: (
                (observed := _count_transitions(s, next_s, n) > 0)
                / observed.sum(axis=1, keepdims=True)
            ),
        },
    ),
    "ucb_scores": Exercise(
        planning.ucb_scores,
        [
            (np.array([20.0, 10.0]), np.array([1, 1]), 2.0),
            (np.array([0.5, 0.2]), np.array([9, 3]), 1.0),
        ],
        {
            "Take the logarithm of the total pull count.": lambda q, n, c: (
                q + c * np.sqrt(n.sum() / n)
            ),
            "Use the natural logarithm.": lambda q, n, c: q + c * np.sqrt(np.log10(n.sum()) / n),
            "c is outside the square root.": lambda q, n, c: planning.ucb_scores(q, n, c**0.5),
        },
    ),
    "puct": Exercise(
        planning.puct,
        [(0.5, 3, 16, 0.25, 2.0), (-0.2, 1, 9, 0.6, 1.5)],
        {
            "Add 1 to the visits, or an unvisited move divides by 0.": lambda q, n, total, p, c: (
                q + c * p * total**0.5 / n
            ),
            "The prior scales the bonus.": lambda q, n, total, p, c: planning.puct(
                q, n, total, 1.0, c
            ),
        },
    ),
    "position_value": Exercise(
        position_value,
        [(GAME.parse(text),) for text in ("XX.\nOO.\n...", "X..\n.O.\nX..", "X.X\n.O.\nO.X")],
        {"Negate the value of the opponent's position.": _maximize_without_negation},
    ),
    "combine_plans": TrainingExercise(
        train_with_combined_plans,
        -7.0,
        "A higher return needs a larger weight, and the weights must sum to 1 over the candidates.",
    ),
}
