"""An agent accepts Dict and Tuple actions, or its error recommends only agents that do."""

import re
from functools import partial

from gymnasium import spaces

import rlbook
from rlbook.experiments.registry import find_agent
from tests.conformance import tiny
from tests.conformance.runs import applies_to, uses_tiny_envs

SPACES = [
    *map(tiny.make_action_space, ["discrete", "multi_discrete", "box", "unbounded", "hybrid"]),
    spaces.Tuple([spaces.Box(-1, 1), spaces.Box(0, 1, (2, 2))]),
    spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiBinary(2)),
]


def accepts_hybrid_actions(case):
    return uses_tiny_envs(case) and "unbounded" in case.actions


@applies_to(lambda case: uses_tiny_envs(case) and not case.variant)
def test_recommended_agents_accept_the_actions(case):
    observation_space = case.make_env().observation_space
    for space in SPACES:
        if reason := case.agent.get_unsupported_space_reason(observation_space, space):
            names = re.findall(r"(?:\buse|\bor|Use) ([a-z_]*\.?[A-Z]\w+)", reason)
            assert names, reason
            for name in names:
                assert not find_agent(name).get_unsupported_space_reason(observation_space, space)
    if accepts_hybrid_actions(case):
        assert "wrapper" in case.agent.get_unsupported_space_reason(
            observation_space, spaces.Text(3)
        )


@applies_to(lambda case: accepts_hybrid_actions(case) and not case.variant)
def test_hybrid_actions(case):
    """Both parts must be near their best for `push` to pass 0.6."""
    make_env = partial(case.make_env, tiny.Choice, actions="hybrid")
    agent, env = case.build(make_env, **case.learn_settings), make_env()
    is_learning = "best_action" not in case.exempt
    agent.learn(case.learn_steps if is_learning else case.steps)
    assert agent.updates and rlbook.evaluate(agent, episodes=1, seed=0).lengths[0] == 1
    for state in (0, 2) if is_learning else ():
        agent.reset_state()
        assert (state - 1) * env.push(agent.act(env.show(state))) > 0.6
