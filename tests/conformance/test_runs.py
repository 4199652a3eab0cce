"""Every agent's run is fixed by its seed, and survives pauses, tests, Ctrl-C and checkpoints."""

import pickle
import random
import sys
import threading

import numpy as np
import pytest

import rlbook
from rlbook.core.environment import interference
from tests.conformance.runs import (
    FaultInjector,
    assert_same,
    get_agent_state,
    get_reference_state,
    restart_episodes,
    round_up_to_vector_steps,
    train_agent,
)


def serialize_global_state():
    state = [random.getstate(), np.random.get_state(), np.geterr()]  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        state += [torch.get_rng_state().numpy(), torch.get_num_threads(), torch.is_grad_enabled()]
    return pickle.dumps(state)


def test_seed(case):
    expected = get_reference_state(case)
    assert_same(get_agent_state(train_agent(case)), expected)
    other = get_agent_state(train_agent(case, seed=case.seed + 1))
    with pytest.raises(AssertionError):
        assert_same(other, {**expected, **{p: x for p, x in other.items() if "/rng/" in p}})


def test_global_state(case):
    get_reference_state(case)  # By now, whatever the agent imports has been imported.
    before, threads = serialize_global_state(), set(threading.enumerate())
    case.build().learn(case.steps)
    assert serialize_global_state() == before
    assert set(threading.enumerate()) <= threads


def test_continuing(case):
    agent = case.build()
    first = agent.learn(case.steps)
    assert agent.updates, "`steps` in the case is too few for an update"
    agent.learn(2 * case.steps - agent.steps)
    for actual, requested in (first.total_steps, case.steps), (agent.steps, 2 * case.steps):
        if getattr(agent, "rollout_episodes", None):  # Some environments wait for the update.
            assert requested <= actual < requested + agent.n_envs
        else:
            assert actual == round_up_to_vector_steps(agent, requested)
    assert_same(get_agent_state(agent), get_reference_state(case))


def test_evaluating(case):
    """Even on the very environment that the agent is part-way through."""
    env = case.make_env()
    agent = case.agent(env, seed=case.seed, **case.get_settings(env))
    agent.learn(case.steps)
    greedy = rlbook.evaluate(agent, env, episodes=2, seed=1)
    rlbook.evaluate(agent, episodes=1, explore=True)
    agent.act(case.make_env().reset(seed=0)[0], explore=True)
    assert list(rlbook.evaluate(agent, episodes=2, seed=1).returns) == list(greedy.returns)
    agent.learn(case.steps)
    assert_same(get_agent_state(agent), get_reference_state(case))


def test_interrupt(case, monkeypatch):
    """The worst case, a second Ctrl-C, which arrives in the middle of a step."""
    # Only training steps may count down, and A3C checks its environments during `learn`.
    monkeypatch.setattr(interference, "_detect_interference", lambda *envs: False)
    injector, countdown = FaultInjector(case.make_env), iter(range(case.steps + 3))

    def interrupt(*result):
        if next(countdown, None) is None:
            raise KeyboardInterrupt
        return result

    agent, injector.fault = case.build(injector), interrupt
    with pytest.raises(KeyboardInterrupt):
        agent.learn(3 * case.steps)
    steps, updates, injector.fault = agent.steps, agent.updates, None
    assert case.steps <= steps <= case.steps + 3
    history = agent.learn(2 * case.steps)
    assert history.total_steps >= steps + 2 * case.steps >= history.lengths.sum()
    assert agent.updates > updates


def test_own_loop(case):
    agent, env = case.build(), case.make_env()
    returns, (observation, _) = [0.0], env.reset(seed=0)
    for _ in range(2 * case.steps):
        action = agent.act(observation, explore=True)
        next_observation, reward, terminated, truncated, _ = env.step(action)
        agent.update(observation, action, reward, next_observation, terminated, truncated)
        observation, returns[-1] = next_observation, returns[-1] + reward
        if terminated or truncated:
            observation, _ = env.reset()
            returns.append(0.0)
    assert agent.updates
    assert agent.steps == 2 * case.steps
    assert list(agent.history.returns) == pytest.approx(returns[:-1])


def test_checkpoint(case, tmp_path):
    """A loaded agent goes on exactly as the original does, so nothing can have been left out."""
    agent = case.build()
    agent.learn(case.steps)
    restart_episodes(agent)
    agent.save(path := tmp_path / "agent.safetensors")
    loaded = case.load(path)
    assert type(loaded) is case.agent
    assert_same(get_agent_state(loaded), get_agent_state(agent))
    for each in (agent, loaded):
        each.learn(case.steps)
    assert_same(get_agent_state(loaded), get_agent_state(agent))


@pytest.mark.filterwarnings("ignore:.*too few for a first update")
def test_checkpoint_at_any_step(case, tmp_path):
    """Before the first step, and in the middle of an episode and of a rollout."""
    agent = case.build()
    for _ in range(2):
        agent.save(path := tmp_path / "agent.safetensors")
        agent = case.load(path)
        agent.learn(case.steps // 2 + 1)
    updates = agent.updates
    assert agent.learn(case.steps).total_steps >= 2 * case.steps
    assert agent.updates > updates
