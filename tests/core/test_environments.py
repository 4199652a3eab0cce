"""Making and copying environments, stepping them, and evaluating on them."""

import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest

import rlbook
from rlbook.core.environment import has_time_limit, make_env, separate_env
from tests.conformance import tiny
from tests.conformance.runs import FaultInjector
from tests.core.own_agent import MyQLearning


class OldReset(tiny.Walk):
    def reset(self):
        return 0


class OldStep(tiny.Walk):
    def step(self, action):
        return 0, 0.0, False, {}


@pytest.mark.parametrize("env", [OldReset(), OldStep(), gym.wrappers.TimeLimit(OldStep(), 5)])
def test_old_gym_api_raises(env):
    with pytest.raises(TypeError, match="old `gym` API"):
        MyQLearning(env).learn(5)
    with pytest.raises(TypeError, match="old `gym` API"):
        rlbook.evaluate(lambda _: 2, env)


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_non_environment_raises_and_names_the_fix(monkeypatch):
    with pytest.raises(gym.error.DeprecatedEnv, match="Pendulum-v1"):
        make_env("Pendulum-v0")
    with pytest.raises(TypeError, match="deep agents train on a VectorEnv"):
        make_env(gym.make_vec("CartPole-v1", 2))
    with pytest.raises(TypeError, match=r"subclass gymnasium\.Env"):
        make_env(object())
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[atari\]"):
        make_env("ALE/Pong-v5")


@pytest.mark.parametrize("reward", [2, np.float32(2), np.array([2.0]), np.array(2)])
def test_reward_accepts_any_numeric_type(reward):
    agent = MyQLearning(lambda: gym.wrappers.TransformReward(tiny.Choice(), lambda _: reward))
    assert agent.learn(1).returns[0] == rlbook.evaluate(agent, episodes=1).mean == 2


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda o, r, *rest: (o, None, *rest), TypeError, "Step 1: the reward must be one number"),
        (lambda o, r, *rest: (o, np.ones(2), *rest), TypeError, "must be one number"),
        (lambda o, *rest: (7, *rest), ValueError, "Step 1: 7 is outside the declared space"),
        (lambda *step: (*step[:4], {}), ValueError, r'needs info\["action_mask"\]'),
        (lambda *step: (*step[:4], {"action_mask": [0, 0, 0]}), ValueError, "allows no action"),
        (lambda *step: (*step[:4], {"action_mask": [1]}), ValueError, r"needs shape \(3,\)"),
    ],
)
def test_invalid_step_result_raises_with_step_number(fault, error, message):
    injector = FaultInjector(tiny.Masked)
    injector.fault = fault
    with pytest.raises(error, match=message):
        MyQLearning(injector, action_mask=True).learn(1)


def test_evaluate_and_play_on_known_returns():
    result = rlbook.evaluate(lambda observation: 3 + observation, tiny.Choice, episodes=6, seed=0)
    assert (result.mean, result.std, list(result.lengths)) == (1, 0, [1] * 6)
    time_steps = rlbook.play(lambda _: 2, tiny.Endless(), seed=0, max_steps=4)
    assert [time_step.action for time_step in time_steps] == [None, 2, 2, 2, 2]
    with pytest.raises(ValueError, match="Pass env="):
        rlbook.evaluate(lambda _: 2)


def test_episode_cap_equals_documented_value():
    with pytest.warns(UserWarning, match="10,000 steps"):
        assert rlbook.evaluate(lambda _: 2, tiny.Endless, episodes=1).lengths[0] == 10_000


def test_copy_has_independent_random_state():
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    assert separate_env(env, env).reset()[0][0] != separate_env(env, env).reset()[0][0]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi-v4"])
def test_rendered_environment_can_be_copied(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    picture, twin = env.render(), separate_env(env, env)
    twin.reset(seed=0)
    np.testing.assert_array_equal(twin.render(), picture)


def test_lander_copy_keeps_parameters_and_leaves_original_unchanged():
    pytest.importorskip("Box2D")

    def run_free_fall(env, steps):
        return [env.step(0)[0].tolist() for _ in range(steps)]

    env = make_env("LunarLander-v3")
    env.unwrapped.gravity = -2.0
    env.reset(seed=0)
    expected = run_free_fall(env, 6)
    env.reset(seed=0)
    first_half, twin = run_free_fall(env, 3), separate_env(env, env)
    twin.reset(seed=0)
    assert run_free_fall(twin, 6) == first_half + run_free_fall(env, 3) == expected


def test_atari_game_and_its_copy_have_a_time_limit():
    pytest.importorskip("ale_py")
    env = make_env("ALE/Breakout-v5")
    twin = separate_env(env, env)
    assert twin.unwrapped.ale is not env.unwrapped.ale
    assert has_time_limit(env) and has_time_limit(twin)
    assert not has_time_limit(make_env("CliffWalking-v1"))


def test_uncopyable_environment_raises_and_names_the_fix():
    env = tiny.Choice()
    env.device = threading.Lock()
    agent = MyQLearning(env, seed=0, epsilon=1)
    agent.learn(100)
    with pytest.raises(TypeError, match=r"evaluate\(agent\.act, env\)"):
        rlbook.evaluate(agent, env)
    assert rlbook.evaluate(agent.act, env).mean == 1


def test_import_loads_no_large_dependency():
    heavy = "{'torch', 'tensorflow', 'numba', 'matplotlib', 'pandas', 'scipy'}"
    script = f"import sys, rlbook; print(*{heavy} & set(sys.modules), end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


@pytest.mark.parametrize("game", ["Breakout", "BreakoutNoFrameskip-v4"])
def test_breakout_continues_after_lost_life_without_fire_from_policy(game):
    pytest.importorskip("ale_py")
    result = rlbook.evaluate(
        lambda _: 0, rlbook.envs.atari(game), episodes=6, seed=0, max_steps=400
    )
    assert result.lengths.max() < 400
