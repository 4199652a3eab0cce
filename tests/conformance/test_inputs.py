"""Every agent accepts the spaces it declares, and rejects bad input with a specific error."""

import functools
import pickle
import sys
import warnings

import numpy as np
import pytest
from gymnasium import spaces

import rlbook
from rlbook.core.settings import check, get_hyperparameter_types
from tests.conformance import tiny
from tests.conformance.runs import (
    FaultInjector,
    SharedObservationBuffer,
    applies_to,
    assert_same,
    copy_weights,
    get_agent_state,
    get_reference_state,
    map_arrays,
    train_agent,
    uses_tiny_envs,
)


def is_continuous(case):
    space = case.make_env().observation_space
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return all(isinstance(part, spaces.Box) and part.dtype.kind == "f" for part in parts)


def make_agent_with_faulty_env(case, fault):
    """Return a trained agent whose environment now applies `fault`, and the injector."""
    injector = FaultInjector(case.make_env)
    agent = case.build(injector)
    agent.learn(case.steps)
    injector.fault = fault
    return agent, injector


@applies_to(uses_tiny_envs)
def test_spaces(case):
    """The environment raises on an action outside its space."""
    for role, groups in [("observations", tiny.OBSERVATIONS), ("actions", tiny.ACTIONS)]:
        claimed = getattr(case, role).split()
        assert {group.lstrip("?") for group in claimed} <= groups.keys()
        for group, forms in groups.items():
            for form in forms:
                make_env = functools.partial(case.make_env, **{role: form})
                if group in claimed:
                    agent = case.build(make_env)
                    agent.learn(case.steps)
                    assert agent.updates, f"no update with {form} {role}"
                    assert rlbook.evaluate(agent, episodes=1, seed=0).lengths[0] >= 1
                elif f"?{group}" not in claimed:
                    with pytest.raises((ValueError, MemoryError), match=r"(?s)\. .*\w"):
                        case.build(make_env)  # Two sentences: what is wrong, what would work.
                        pytest.fail(f"{form} {role} were accepted")


@applies_to(lambda case: uses_tiny_envs(case) and not case.variant)
def test_unsupported_space_reason(case):
    """`rlbook.diagnose` and `rlbook list` ask without building, and must get the same answer."""
    for group, forms in tiny.ACTIONS.items():
        env = case.make_env(actions=forms[0])
        is_supported = group in case.actions.replace("?", "").split()
        assert (
            case.agent.get_unsupported_space_reason(env.observation_space, env.action_space) is None
        ) == is_supported


def test_reused_array(case):
    if isinstance(case.make_env().observation_space, spaces.Discrete) and uses_tiny_envs(case):
        make_env = functools.partial(case.make_env, observations="multi_discrete")
        expected = get_agent_state(train_agent(case, make_env))
    else:
        make_env, expected = case.make_env, get_reference_state(case)
    assert_same(
        get_agent_state(train_agent(case, lambda: SharedObservationBuffer(make_env()))), expected
    )


def assert_stops_immediately(case, fault, cause):
    agent, injector = make_agent_with_faulty_env(case, fault)
    before, updates = case.is_deep and copy_weights(agent), agent.updates
    steps = agent.steps
    with pytest.raises(FloatingPointError, match=rf"(?i)step {steps + 1}\b.*{cause}"):
        agent.learn(case.steps)
    assert (agent.steps, agent.updates) == (steps, updates)
    if before:
        assert_same(copy_weights(agent), before)
    injector.fault = None
    agent.learn(case.steps)
    assert not any(
        np.isnan(x).any() for x in get_agent_state(agent).values() if x.dtype.kind == "f"
    )


def test_bad_reward(case):
    assert_stops_immediately(case, lambda obs, _, *rest: (obs, np.nan, *rest), "reward")


@applies_to(is_continuous)
def test_bad_observation(case):
    def fault(observation, *rest):
        return map_arrays(lambda array, _: np.full_like(array, np.inf), observation), *rest

    assert_stops_immediately(case, fault, "observation")


@applies_to(lambda case: case.is_deep)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_loss(case):
    """A finite reward that no float32 can hold."""
    agent, _ = make_agent_with_faulty_env(case, lambda obs, _, *rest: (obs, 1e300, *rest))
    with pytest.raises(FloatingPointError, match=r"(?i)step \d+"):
        agent.learn(4 * case.steps)
    assert all(np.isfinite(array).all() for array in copy_weights(agent).values())


def test_bad_settings(case):
    with pytest.raises(TypeError, match="Did you mean 'seed'"):
        case.build(sead=1)
    for name, value in case.build().settings.items():
        if isinstance(value, float | int) and not isinstance(value, bool):
            with pytest.raises(ValueError, match=f"{name} must be"):
                case.build(**{name: np.nan})


@applies_to(lambda case: case.agent.presets)
def test_presets(case):
    """Every preset names real settings, with values in range."""
    types = get_hyperparameter_types(case.agent)
    for settings in case.agent.presets.values():
        assert settings.keys() <= types.keys()
        for name, value in settings.items():
            check(name, value, types[name])


@applies_to(uses_tiny_envs)
@pytest.mark.filterwarnings("ignore:.*too few for a first update")
def test_endless(case, monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("rlbook.") and "EPISODE_CAP" in vars(module):
            monkeypatch.setattr(module, "EPISODE_CAP", 7)
    agent = case.build(lambda: case.make_env(tiny.Endless))
    with pytest.warns(UserWarning, match="truncated at the cap"):
        assert agent.learn(2000, episodes=1).lengths[0] == 7
    with pytest.warns(UserWarning, match="truncated at the cap"):
        assert rlbook.evaluate(agent, episodes=1).lengths[0] == 7


def test_too_short(case):
    """`learn` warns exactly when no weights and no optimizer state have changed."""
    agent = case.build()
    before = hasattr(agent, "framework") and pickle.dumps(agent.framework.copy_state())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent.learn(1)
    warned = any("too few" in str(warning.message) for warning in caught)
    assert warned == (agent.updates == 0)
    if before:
        assert warned == (pickle.dumps(agent.framework.copy_state()) == before)


def has_buffer(case):
    return "buffer_size" in case.agent.__dataclass_fields__


@applies_to(
    lambda case: has_buffer(case) or (uses_tiny_envs(case) and case.observations == "finite")
)
def test_sizes(case):
    def make_huge_env():
        env = case.make_env()
        env.observation_space = spaces.Discrete(10**14)
        return env

    with pytest.raises(MemoryError, match=r"needs .* GB"):
        case.build(buffer_size=10**14) if has_buffer(case) else case.build(make_huge_env)
