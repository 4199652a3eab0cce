import functools

import gymnasium as gym

from rlbook import planning
from tests.conformance.case import Case

ANY = "finite bounded unbounded mixed"
NO_FUTURE = {"values": "A bandit has no next state to bootstrap from."}
NO_CONTEXT = NO_FUTURE | {"best_action": "It ignores the context, which decides the best arm."}


def make_bandit_case(agent, settings=None):
    return Case(agent, settings or {}, f"{ANY} image", exempt=NO_CONTEXT)


def make_mpc_case(variant, observations, actions, **settings):
    small = {"horizon": 3, "candidates": 10, "rounds": 2, "warmup": 16, "train_every": 16}
    return Case(
        planning.MPC,
        small | {"buffer_size": 200} | settings,
        observations,
        actions,
        steps=16,
        learn_steps=60,
        learn_settings={"warmup": 60, "gradient_steps": 200, "candidates": 30},
        variant=variant,
        exempt={"masks": "The model does not predict masks."},
    )


NO_IMAGES = "bounded finite unbounded mixed"

CASES = [
    Case(planning.DynaQ, {"planning_steps": 3}),
    Case(planning.DynaQ, {"planning_steps": 3, "expected": False}, variant="sampled"),
    Case(planning.DynaQPlus, {"planning_steps": 3}),
    Case(planning.PrioritizedSweeping, {"planning_steps": 3}),
    make_bandit_case(planning.RandomArm),
    make_bandit_case(planning.EpsilonGreedy, {"epsilon": 0.2}),
    make_bandit_case(planning.UCB),
    make_bandit_case(planning.GaussianThompson),
    Case(planning.Thompson, env=functools.partial(gym.make, "rlbook/BernoulliBandit-v0")),
    Case(planning.LinUCB, {}, f"{ANY} ?image", exempt=NO_FUTURE),
    make_mpc_case(
        "", NO_IMAGES, "bounded discrete multi_discrete", hidden=(16,), lr=0.01, gradient_steps=3
    ),
    make_mpc_case("process", NO_IMAGES, "discrete bounded multi_discrete", model="process"),
    make_mpc_case(
        "mixture", NO_IMAGES, "bounded discrete multi_discrete", model="mixture", planner="shooting"
    ),
]
