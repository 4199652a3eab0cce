from rlbook import pg
from tests.conformance.case import Case
from tests.pg.executors import SynchronousExecutor

ANY = "bounded finite unbounded mixed image"
SAME_CODECS = "bounded ?finite ?unbounded ?mixed ?image"
ACTIONS = "discrete multi_discrete bounded unbounded"
SMALL = {"hidden": (16,), "n_envs": 2}
NO_CRITIC = {"values": "it learns no values"}


def make_case(agent, settings, observations=SAME_CODECS, actions=ACTIONS, **rest):
    rest = {"learn_steps": 1600, "learn_settings": {"lr": 0.01}} | rest
    return Case(agent, SMALL | settings, observations=observations, actions=actions, **rest)


PPO = {"rollout_steps": 32, "batch_size": 16, "epochs": 2}

CASES = [
    Case(pg.LinearReinforce, {"rollout_episodes": 3, "n_envs": 2}, ANY, ACTIONS, exempt=NO_CRITIC),
    make_case(pg.Reinforce, {"rollout_episodes": 3}, exempt=NO_CRITIC),
    make_case(pg.A2C, {"rollout_steps": 16}),
    # With one synchronous worker there is no race, so every guarantee can be checked.
    make_case(pg.A3C, {"rollout_steps": 16, "workers": 1, "executor": SynchronousExecutor()}),
    make_case(pg.TRPO, {"rollout_steps": 32}),
    make_case(pg.PPO, PPO, ANY),
    make_case(
        pg.PPO,
        PPO | {"shared": True},
        actions="bounded ?discrete ?multi_discrete ?unbounded",
        variant="gaussian",
    ),
]
