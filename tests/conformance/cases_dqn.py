from functools import partial

import gymnasium as gym

from rlbook import Schedule, dqn
from tests.conformance.case import Case

SMALL = {"hidden": (16,), "warmup": 8, "batch_size": 16, "buffer_size": 500, "train_every": 2}
QUICK = {"lr": 0.01, "tau": 0.2}


def make_case(agent, variant="", observations="bounded finite unbounded mixed image", **settings):
    return Case(
        agent,
        SMALL | settings,
        observations=observations,
        variant=variant,
        learn_steps=600,
        learn_settings=QUICK,
    )


SAME_CODECS = "bounded ?finite ?unbounded ?mixed ?image"

CASES = [
    make_case(dqn.DQN),
    make_case(dqn.DQN, "rank", SAME_CODECS, double=True, prioritized="rank", n_step=3, kappa=1.0),
    make_case(dqn.DQN, "side_by_side", SAME_CODECS, n_envs=3, n_step=2, adam_epsilon=1e-4),
    make_case(dqn.C51, observations=SAME_CODECS),
    make_case(dqn.QRDQN, observations=SAME_CODECS, persistence=0.5),
    make_case(dqn.Rainbow),
    Case(
        dqn.PQN,
        {"hidden": (16,), "n_envs": 2, "rollout_steps": 16, "batch_size": 8, "epochs": 2},
        observations="bounded finite unbounded mixed image",
        learn_steps=1200,
        learn_settings={"lr": 0.01, "lam": 0.5, "epsilon": Schedule.linear(1.0, 0.05, 600)},
    ),
    Case(dqn.HER, SMALL, env=partial(gym.make, "rlbook/BitFlip-v0", n_bits=4)),
]
