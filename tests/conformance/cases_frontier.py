import numpy as np

from rlbook import Schedule, frontier
from tests.conformance import cases_ac, cases_pg
from tests.conformance.case import Case

ALL_ACTIONS = "discrete multi_discrete bounded unbounded"
NO_VALUES = {"values": "It learns a policy and no values"}
NO_REWARDS = dict.fromkeys(["values", "best_action", "bad_loss"], "It does not learn from rewards")


def make_search_case(agent, observations="bounded finite unbounded mixed image"):
    return Case(
        agent,
        {"population": 4},
        observations,
        ALL_ACTIONS,
        learn_steps=1500,
        learn_settings={"population": 16, "trials": 6},
        exempt=NO_VALUES,
    )


def make_imitation_case(agent, expert, actions=ALL_ACTIONS):
    return Case(
        agent,
        lambda env: {"hidden": (16,), "batch_size": 16, "buffer_size": 200, "expert": expert(env)},
        cases_pg.ANY,
        actions,
        exempt=NO_REWARDS
        | dict.fromkeys(
            ["masks", "unsupported_mask_raises"], "tests/frontier has an expert that obeys them"
        ),
    )


def make_constant_expert(env):
    env.action_space.seed(0)
    action = env.action_space.sample()
    return lambda _: action


def make_constant_teacher(env):
    return lambda _: np.arange(np.prod(getattr(env.action_space, "nvec", 0)) or env.action_space.n)


def make_demonstration_settings(env):
    env.observation_space.seed(0)
    episodes = [[env.observation_space.sample() for _ in range(3)]]
    return cases_pg.SMALL | {"demonstrations": episodes, "rollout_episodes": 3, "batch_size": 16}


def predict_same_state(states, actions):
    return states, actions[:, 0], np.zeros(len(states), np.float32)


NO_IMAGES = "bounded finite unbounded mixed"

CASES = [
    make_search_case(frontier.CEM),
    make_search_case(frontier.CMAES, "bounded finite unbounded mixed"),
    make_search_case(frontier.EvolutionStrategies),
    make_imitation_case(frontier.BehaviorCloning, make_constant_expert),
    make_imitation_case(frontier.DAgger, make_constant_expert),
    make_imitation_case(frontier.Distillation, make_constant_teacher, "discrete multi_discrete"),
    Case(
        frontier.GuidedCostLearning,
        make_demonstration_settings,
        cases_pg.SAME_CODECS,
        ALL_ACTIONS,
        exempt=NO_REWARDS,
    ),
    Case(
        frontier.MVE,
        cases_ac.SMALL | {"horizon": 1, "model_steps": 5, "model_every": 8},
        NO_IMAGES,
        "bounded",
        learn_steps=400,
        learn_settings=cases_ac.QUICK | {"model_steps": 40},
    ),
    cases_pg.make_case(
        frontier.I2A,
        cases_pg.PPO | {"model": predict_same_state, "depth": 2},
        NO_IMAGES,
        "discrete multi_discrete",
        learn_settings={"lr": Schedule.linear(0.01, 0.001, 1600)},  # Lets the values settle.
    ),
    Case(frontier.SuccessorFeatures),
]
