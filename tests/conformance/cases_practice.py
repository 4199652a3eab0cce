"""Cases for a policy with memory, and for spaces that the groups of `tiny` omit."""

from functools import partial

import gymnasium as gym
import numpy as np

from rlbook import ac, dqn, frontier, pg
from tests.conformance import cases_ac, cases_dqn, cases_frontier, cases_pg, tiny
from tests.conformance.case import Case

CAMERA = partial(tiny.Walk, "camera")


def compute_recurrent_value(agent, observation):
    """No episode starts in state 1, so its value is read after state 0."""
    env = agent.env.unwrapped
    agent.reset_state()
    if np.array_equal(observation, env.show(1)):
        agent.act(env.show(0))
    return agent.value(observation)


def make_continuous_goal_env():
    """BitFlip, in which the largest entry of a continuous action selects the bit."""
    env = gym.make("rlbook/BitFlip-v0", n_bits=4)
    return gym.wrappers.TransformAction(env, np.argmax, gym.spaces.Box(-1, 1, (4,)))


CASES = [
    Case(
        ac.SAC,
        cases_ac.SMALL | {"hindsight": True},
        env=make_continuous_goal_env,
        variant="hindsight",
    ),
    Case(dqn.DQN, cases_dqn.SMALL | {"n_step": 2}, env=CAMERA, variant="camera"),
    Case(ac.SAC, cases_ac.SMALL, env=partial(CAMERA, "box"), variant="camera"),
    Case(pg.PPO, cases_pg.SMALL | cases_pg.PPO, env=CAMERA, variant="camera"),
    cases_pg.make_case(
        pg.RecurrentPPO,
        cases_pg.PPO | {"memory_size": 4, "sequence_length": 4},
        value=compute_recurrent_value,
    ),
    Case(
        frontier.DAgger,
        lambda env: {
            "hidden": (8,),
            "buffer_size": 50,
            "expert": cases_frontier.make_constant_expert(env),
        },
        env=CAMERA,
        variant="camera",
        exempt=cases_frontier.NO_REWARDS,
    ),
]
