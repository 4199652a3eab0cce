"""Bandit scores by hand, and how regret grows."""

from functools import partial

import numpy as np
import pytest

from rlbook import envs, planning


def test_ucb_scores():
    scores = planning.ucb_scores(np.array([20.0, 10.0, 0.0]), np.array([1, 1, 0]), 2.0)
    assert scores.round(2).tolist() == [21.67, 11.67, np.inf]


@pytest.mark.parametrize(
    ("agent", "bandit", "sublinear"),
    [
        (planning.RandomArm, envs.BernoulliBandit([0.2, 0.8]), False),
        (partial(planning.EpsilonGreedy, epsilon=0.2), envs.BernoulliBandit([0.2, 0.8]), False),
        (planning.UCB, envs.BernoulliBandit([0.2, 0.8]), True),
        (planning.Thompson, envs.BernoulliBandit(), True),
        (planning.GaussianThompson, envs.GaussianBandit(), True),
        (planning.LinUCB, envs.ContextualBandit(), True),
        (planning.UCB, envs.ContextualBandit(), False),
    ],
)
def test_regret_growth_when_pulls_double(agent, bandit, sublinear):
    regret = planning.regret(agent, bandit, steps=3000, trials=30, seed=400).mean(axis=0)
    growth = regret[-1] / regret[1499]
    assert growth < 1.4 if sublinear else growth > 1.8


def test_random_arm_regret_equals_mean_gap():
    regret = planning.regret(planning.RandomArm, envs.BernoulliBandit([0.2, 0.8]), seed=0)
    assert regret[:, -1].mean() == pytest.approx(0.3 * 10_000, rel=0.02)


def test_linucb_is_ridge_regression():
    agent, rng = planning.LinUCB(envs.ContextualBandit(), ridge=2.0), np.random.default_rng(0)
    contexts, rewards = rng.uniform(-1, 1, (20, 3)), rng.normal(size=20)
    for context, reward in zip(contexts, rewards, strict=True):
        agent.record(context[None], np.array([1]), np.array([reward]))
    x = np.column_stack([contexts, np.ones(20)])
    expected = np.linalg.solve(2 * np.eye(4) + x.T @ x, x.T @ rewards)
    assert agent.weights[0, 1] == pytest.approx(expected)
