from rlbook import ac
from tests.conformance.case import Case

SMALL = {"hidden": (16,), "warmup": 8, "batch_size": 16, "buffer_size": 500}
QUICK = {"lr": 0.01, "tau": 0.2, "warmup": 100, "train_every": 1}


def make_case(agent, **learn_settings):
    return Case(
        agent,
        SMALL,
        observations="bounded finite unbounded mixed image",
        actions="bounded",
        learn_steps=400,
        learn_settings=QUICK | learn_settings,
    )


CASES = [
    make_case(ac.DDPG),
    make_case(ac.TD3),
    make_case(ac.SAC, temperature=0.001),
    make_case(ac.CrossQ, temperature=0.001, batch_size=128, lr=0.02),
]
