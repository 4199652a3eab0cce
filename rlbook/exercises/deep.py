"""The exercises of chapters 6 to 8 that are checked by their results on NumPy arrays."""

import numpy as np
from numpy import ndarray

from rlbook import ac, dqn, pg
from rlbook.exercises.exercise import Exercise

REWARD, DISCOUNT = np.array([1.0, -1.0, 2.0]), np.array([0.9, 0.9, 0.0])
Q = np.array([[1.0, 4.0], [3.0, 2.0], [7.0, 5.0]])
OTHER_Q = np.array([[6.0, 2.0], [0.0, 8.0], [1.0, 9.0]])
ACTION = np.array([1, 0, 1])
STEPS = np.array([1.0, 2.0, 3.0, 4.0, 5.0]), np.array([False, True, False, False, True])
NO_BOUNDARY = np.arange(5) == 4
LOG_RATIO = np.log([0.5, 1.0, 1.5, 0.5, 1.5])


def td_loss(q: ndarray, action: ndarray, target: ndarray) -> float:
    return np.mean(dqn.td_error(q, action, target) ** 2)


def squashed_log_prob(mean: ndarray, log_std: ndarray, noise: ndarray) -> ndarray:
    return ac.squashed_gaussian(mean, log_std, noise)[1]


def _compute_gaussian_log_prob(mean: ndarray, log_std: ndarray, noise: ndarray) -> ndarray:
    return pg.Gaussian(mean, log_std).log_prob(mean + np.exp(log_std) * noise)


EXERCISES = {
    "q_target": Exercise(
        dqn.q_target,
        [(REWARD, DISCOUNT, Q), (REWARD, DISCOUNT, -Q)],
        {
            "Take the maximum for each transition.": lambda r, d, q: r + d * q.max(),
            "That is the best action, not its value.": lambda r, d, q: r + d * q.argmax(axis=1),
            "Use each transition's discount, 0 at termination.": lambda r, d, q: (
                r + d[0] * q.max(axis=1)
            ),
        },
    ),
    "double_q_target": Exercise(
        dqn.double_q_target,
        [(REWARD, DISCOUNT, Q, OTHER_Q), (REWARD, DISCOUNT, OTHER_Q, Q)],
        {
            "The networks have swapped roles.": lambda r, d, q, target_q: dqn.double_q_target(
                r, d, target_q, q
            ),
            "That is plain DQN. The online network selects the action.": lambda r, d, q, target_q: (
                dqn.q_target(r, d, target_q)
            ),
        },
    ),
    "dueling_q": Exercise(
        dqn.dueling_q,
        [(REWARD[:, None], Q), (REWARD[:1, None], OTHER_Q[:1])],
        {
            "Average over one state's actions, not the whole batch.": lambda v, a: v + a - a.mean(),
            "Subtract the mean advantage.": lambda v, a: v + a,
        },
    ),
    "td_loss": Exercise(
        td_loss,
        [(Q, ACTION, REWARD), (OTHER_Q, 1 - ACTION, REWARD)],
        {
            "Broadcasting pairs each value with every target.": lambda q, a, y: np.mean(
                (q[np.arange(3), a][:, None] - y) ** 2
            ),
            "Use the action that was taken.": lambda q, a, y: np.mean((q.max(axis=1) - y) ** 2),
        },
    ),
    "reward_to_go": Exercise(
        pg.reward_to_go,
        [(*STEPS, 0.5), (*STEPS, 1.0)],
        {
            "A return crosses an episode boundary.": lambda r, last, g: pg.reward_to_go(
                r, NO_BOUNDARY, g
            ),
            "Sum only the rewards from time step t on.": pg.returns.whole_return,
        },
    ),
    "softmax_score": Exercise(
        pg.softmax_score,
        [(Q / Q.sum(axis=1, keepdims=True), action) for action in (ACTION, 1 - ACTION)],
        {
            "The other logits have a nonzero gradient too.": lambda p, a: np.eye(2)[a] * (1 - p),
            "That is the gradient of π, not of log π.": lambda p, a: (
                pg.softmax_score(p, a) * p[np.arange(3), a, None]
            ),
        },
    ),
    "clipped_loss": Exercise(
        pg.clipped_loss,
        [(LOG_RATIO - 1, -np.ones(5), np.array([1.0, 1, 1, -2, -2]), clip) for clip in (0.2, 0.1)],
        {
            "Clip only where it lowers the objective.": lambda new, old, a, c: (
                -np.exp(new - old).clip(1 - c, 1 + c) * a
            ),
            "Take the minimum after multiplying by A.": lambda new, old, a, c: (
                -np.minimum(np.exp(new - old), np.exp(new - old).clip(1 - c, 1 + c)) * a
            ),
            "A loss is minus the objective.": lambda *arguments: -pg.clipped_loss(*arguments),
        },
    ),
    "gae": Exercise(
        pg.gae,
        [(*STEPS, 0.9, 0.5), (*STEPS, 0.5, 1.0)],
        {
            "An advantage crosses an episode boundary.": lambda d, last, g, lam: pg.gae(
                d, NO_BOUNDARY, g, lam
            ),
            "The TD errors decay by γλ.": lambda d, last, g, lam: pg.gae(d, last, 1.0, lam),
        },
    ),
    "clipped_double_q_target": Exercise(
        ac.clipped_double_q_target,
        [(REWARD, DISCOUNT, Q.T), (REWARD, DISCOUNT, OTHER_Q.T)],
        {
            "Take the minimum over the critics.": lambda r, d, q: r + d * q.max(axis=0),
            "Use both critics.": lambda r, d, q: r + d * q[0],
            "Take the minimum for each transition.": lambda r, d, q: r + d * q.min(),
        },
    ),
    "smoothed_action": Exercise(
        ac.smoothed_action,
        [
            (np.array([[0.0, 0.1, 0.9]]), np.array([[1.0, -9.0, 2.0]]), std, 0.5)
            for std in (0.2, 0.4)
        ],
        {
            "The noise must be clipped.": lambda a, e, s, c: (a + s * e).clip(-1, 1),
            "The action must stay within ±1.": lambda a, e, s, c: a + (s * e).clip(-c, c),
            "Scale the noise by σ, not σ².": lambda a, e, s, c: ac.smoothed_action(a, e, s * s, c),
        },
    ),
    "soft_value": Exercise(
        ac.soft_value,
        [(Q.T, REWARD, 0.2), (OTHER_Q.T, -REWARD, 1.0)],
        {
            "Entropy is minus the log-probability.": lambda q, log_p, t: ac.soft_value(
                q, log_p, -t
            ),
            "Take the minimum over the critics.": lambda q, log_p, t: q.mean(axis=0) - t * log_p,
        },
    ),
    "squashed_log_prob": Exercise(
        squashed_log_prob,
        [(Q / 4, -OTHER_Q / 9, sign * Q / 7) for sign in (1, -1)],
        {
            "The log-Jacobian correction for tanh is missing.": _compute_gaussian_log_prob,
            "The correction for tanh has the wrong sign.": lambda *arguments: (
                2 * _compute_gaussian_log_prob(*arguments) - squashed_log_prob(*arguments)
            ),
        },
    ),
}
