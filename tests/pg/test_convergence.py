"""What the agents of chapter 7 learn with their default hyperparameters."""

import pytest

from rlbook import pg
from tests.solving import assert_solves


@pytest.mark.parametrize(
    ("agent_class", "env", "target", "steps"),
    [
        (pg.LinearReinforce, "CartPole-v1", 300, 60_000),
        (pg.Reinforce, "CartPole-v1", 300, 50_000),
        (pg.A2C, "CartPole-v1", 475, 50_000),
        (pg.TRPO, "CartPole-v1", 475, 30_000),
        (pg.PPO, "CartPole-v1", 475, 30_000),
        (pg.PPO, "Acrobot-v1", -100, 60_000),
        (pg.PPO, "Pendulum-v1", -200, 150_000),
    ],
)
def test_defaults_solve(agent_class, env, target, steps):
    assert_solves(agent_class, env, target, steps)
