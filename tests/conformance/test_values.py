"""Every agent learns the exact values, on environments small enough to solve by hand."""

import pytest

import rlbook
from tests.conformance import tiny
from tests.conformance.runs import applies_to, uses_tiny_envs


def train_to_convergence(case, env_class, **changes):
    agent = case.build(lambda: case.make_env(env_class), **dict(case.learn_settings) | changes)
    agent.learn(case.learn_steps)
    return agent, case.make_env(env_class)


def supports_masks(case):
    return uses_tiny_envs(case) and "discrete" in case.actions.split()


def make_masked_env(case):
    return case.make_env(tiny.Masked, actions="discrete")


@applies_to(uses_tiny_envs)
def test_values(case):
    """A time limit bootstraps from the true last observation, and termination does not."""
    agent, env = train_to_convergence(case, tiny.Boundaries, gamma=tiny.GAMMA)
    values = [case.get_state_value(agent, env.show(state)) for state in range(tiny.N_STATES)]
    assert values == pytest.approx(env.values, abs=0.1)


@applies_to(uses_tiny_envs)
def test_best_action(case):
    agent, env = train_to_convergence(case, tiny.Choice)
    assert env.push(agent.act(env.show(0))) < -0.5
    assert env.push(agent.act(env.show(2))) > 0.5


@applies_to(lambda case: supports_masks(case) and "masks" not in case.exempt)
def test_masks(case):
    """The environment raises on a masked action, while exploring and while greedy."""
    agent = case.build(lambda: make_masked_env(case), action_mask=True)
    agent.learn(case.steps)
    for explore in (False, True):
        assert rlbook.evaluate(agent, episodes=5, seed=0, explore=explore).mean == 0
    start = make_masked_env(case).show(0)
    for only in range(3):
        assert agent.act(start, mask=[action == only for action in range(3)]) == 2 + only
    with pytest.raises(ValueError, match="mask="):
        agent.act(start)


@applies_to(lambda case: supports_masks(case) and not {"masks", "values"} & case.exempt.keys())
def test_masked_targets(case):
    settings = {**case.learn_settings, "gamma": tiny.GAMMA, "action_mask": True}
    agent, env = case.build(lambda: make_masked_env(case), **settings), make_masked_env(case)
    agent.learn(case.learn_steps)
    if case.value or not hasattr(agent, "q_values"):
        value = case.get_state_value(agent, env.show(0))
    else:
        value = agent.q_values(env.show(0))[1:].max()
    assert value == pytest.approx(env.values[0], abs=0.15)


@applies_to(
    lambda case: uses_tiny_envs(case) and ("masks" in case.exempt or not supports_masks(case))
)
def test_unsupported_mask_raises(case):
    """An agent that cannot obey a mask says so, and does not ignore it."""
    with pytest.raises(ValueError, match="mask"):
        case.build(action_mask=True)


def has_multi_step_credit(case):
    """Agents that pass credit back along an episode, and that keep discrete states apart."""
    fields = case.agent.__dataclass_fields__.keys()
    is_exact = uses_tiny_envs(case) and case.observations.startswith("finite") and not case.is_deep
    return is_exact and fields & {"n_step", "lam"} and "values" not in case.exempt


@applies_to(has_multi_step_credit)
@pytest.mark.parametrize("terminated", [False, True])
def test_credit_stops_at_the_episode_boundary(case, terminated):
    agent, env = case.build(), case.make_env()
    action = agent.act(env.show(0))
    agent.update(env.show(2), action, 0.0, env.show(1), terminated, not terminated)
    for _ in range(case.steps):
        agent.update(env.show(0), action, 1.0, env.show(1), True)
    assert case.get_state_value(agent, env.show(0)) > 0.1
    assert case.get_state_value(agent, env.show(2)) == pytest.approx(0, abs=1e-9)
