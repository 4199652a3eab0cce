import functools
import multiprocessing
import os
import signal
import sys
import threading
import time
import types
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import FrozenLakeEnv
from scipy import stats

import rlbook
from rlbook import mc_td
from rlbook.experiments import workers
from rlbook.experiments.comparison import bootstrap_interval, interquartile_mean
from tests.core.own_agent import MyQLearning

AGENTS = {"default": MyQLearning, "exploring": functools.partial(MyQLearning, epsilon=0.9)}
LAKE = "FrozenLake-v1"


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([1000, 2, 3, 7, -50]) == 4
    assert np.isnan(interquartile_mean([1, 2, 3, np.nan]))
    for size in range(1, 12):
        scores = np.random.default_rng(size).normal(size=size)
        assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_the_interval_agrees_with_scipy():
    scores = np.random.default_rng(0).exponential(size=30)
    statistic = functools.partial(stats.trim_mean, proportiontocut=0.25)
    expected = stats.bootstrap([scores], statistic, method="percentile", rng=1).confidence_interval
    assert bootstrap_interval(scores) == pytest.approx(expected, abs=0.03)
    assert np.isnan(bootstrap_interval([1.0])).all()


def test_each_run_equals_direct_training():
    result = rlbook.compare(
        AGENTS, "Taxi-v4", seeds=[7, 3], steps=400, test_episodes=1, keep_agents=True, workers=1
    )
    reference = AGENTS["exploring"]("Taxi-v4", seed=3)
    assert np.array_equal(result.histories["exploring"][1].returns, reference.learn(400).returns)
    assert np.array_equal(result.agents["exploring"][1].q, reference.q)
    assert result.scores["exploring"][1] == rlbook.evaluate(reference, episodes=1, seed=3).mean


def test_summary_frame_and_plot_agree():
    result = rlbook.compare(AGENTS, "Taxi-v4", seeds=[5, 6], episodes=3, workers=1)
    frame, summary = result.to_frame(), result.summary()
    assert list(frame) == ["agent", "seed", "episode", "step", "return", "length"]
    last = frame.query("agent == 'exploring' and episode == 3")
    assert last["seed"].tolist() == [5, 6]
    assert summary.loc["exploring", "iqm"] == last["return"].mean()
    assert summary.loc["exploring", "worst"] == last["return"].min()
    assert [text.get_text() for text in result.plot().get_legend().texts] == [
        "default",
        "exploring",
    ]
    plt.close()


def run_comparison_with_local_state(**placement):
    """Use local classes, closures and ids, and mutable state that runs must not share."""

    class Drifting(gym.Wrapper):
        drift = 0

        def reward(self):
            self.drift += 1
            return self.drift

        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, self.reward(), *rest

    class Local(MyQLearning):
        pass

    class UnpicklableError(Exception):
        def __init__(self, one, two):
            super().__init__("bad seed")

    made = []

    def make_failing_agent(env, seed):
        made.append(seed)
        if seed == 1:
            raise UnpicklableError(1, 2)
        warnings.warn(f"made {made}", stacklevel=1)
        return Local("Custom-v0", seed=seed)

    gym.register("Custom-v0", lambda: Drifting(gym.make(LAKE).unwrapped), max_episode_steps=9)
    try:
        with pytest.warns(Warning) as caught_warnings:
            result = rlbook.compare(
                {"lambda": lambda env, seed: Local(env, seed=seed), "failing": make_failing_agent},
                Drifting(gym.make(LAKE)),
                seeds=range(3),
                steps=100,
                callback=rlbook.Evaluate(50, episodes=2),
                keep_agents=True,
                **placement,
            )
    finally:
        del gym.registry["Custom-v0"]
    ((name, seed, error),) = result.failures
    assert (name, seed) == ("failing", 1) and "bad seed" in str(error)
    messages = [str(warning.message) for warning in caught_warnings]
    assert {"made [0]", "made [2]"} <= set(messages) and "failed on seed 1" in messages[-1]
    return [
        result.to_frame().to_csv(),
        result.summary().to_csv(),
        [run.metrics["evaluation"].values.tolist() for run in result.histories["failing"]],
        [agent.q.tolist() for agent in result.agents["lambda"]],
    ]


def test_results_are_independent_of_workers_and_executor():
    expected = run_comparison_with_local_state(workers=1)
    assert run_comparison_with_local_state(workers=2) == expected
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as spawned:
        assert run_comparison_with_local_state(executor=spawned) == expected
    with ThreadPoolExecutor(2) as threads:
        assert run_comparison_with_local_state(executor=threads) == expected


@pytest.mark.parametrize("worker_count", [None, 2])
def test_crashed_process_fails_only_its_own_run(worker_count):
    def make_crashing_agent(env, seed):
        if seed == 0:
            psutil.Process().kill()
        return sys.exit(3) if seed == 2 else MyQLearning(env, seed=seed)

    agents = {"a": make_crashing_agent}
    with pytest.warns(RuntimeWarning, match="seed [02]"):
        result = rlbook.compare(agents, LAKE, seeds=range(4), steps=50, workers=worker_count)
    assert result.seeds == {"a": [1, 3]}
    assert result.summary().loc["a", ["runs", "failed"]].tolist() == [2, 2]


def test_an_agent_that_always_fails_keeps_its_row_and_all_failing_is_an_error():
    broken = {"broken": functools.partial(MyQLearning, alpha=7)}
    with pytest.warns(RuntimeWarning, match="alpha"):
        result = rlbook.compare(broken | AGENTS, LAKE, seeds=[0], steps=50, workers=1)
    assert result.summary()["runs"].tolist() == [0, 1, 1]
    assert len(result.plot().get_legend().texts) == 2
    plt.close()
    with pytest.raises(ValueError, match="alpha"):
        rlbook.compare(broken, LAKE, steps=50, workers=1)


def test_default_workers_exit_after_the_comparison():
    def log_process_id(agent):
        agent.history.log(process_id=os.getpid())

    result = rlbook.compare(AGENTS, LAKE, seeds=[0], episodes=1, callback=log_process_id)
    for (history,) in result.histories.values():
        assert not psutil.pid_exists(int(history.metrics["process_id"].values[0]))


@pytest.mark.parametrize("worker_count", [1, None])
def test_keyboard_interrupt_returns_the_finished_runs(worker_count, monkeypatch):
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 1)
    caller_id = os.getpid()

    def interrupt_fourth_run(agent):
        if agent.seed == 3:
            if os.getpid() == caller_id:
                raise KeyboardInterrupt
            os.kill(caller_id, signal.SIGINT)
            time.sleep(600)  # The caller must kill this worker, and not wait for it.

    run = functools.partial(
        rlbook.compare, {"q": MyQLearning}, LAKE, episodes=2, callback=interrupt_fourth_run
    )
    with pytest.warns(RuntimeWarning, match="seed 3, 4 .*Ctrl-C"):
        result = run(workers=worker_count, keep_agents=True)
    assert result.interrupted and result.seeds == {"q": [0, 1, 2]} and len(result.agents["q"]) == 3
    assert result.summary().loc["q", ["runs", "failed"]].tolist() == [3, 2]
    with pytest.raises(KeyboardInterrupt):
        run(workers=1, seeds=[3, 4])


def test_run_without_finished_episode_is_reported_and_keeps_its_history():
    with pytest.warns(RuntimeWarning, match="No episode finished in 5 steps"):
        result = rlbook.compare(AGENTS, "Taxi-v4", seeds=[0, 1], steps=5, workers=1)
    assert result.summary().loc["default", ["runs", "failed"]].tolist() == [0, 2]
    assert "No episode finished" in repr(result)
    assert [history.total_steps for history in result.histories["default"]] == [5, 5]


def test_default_workers_find_code_and_ids_that_only_the_caller_has(monkeypatch):
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 1)
    module = types.ModuleType("not_on_disk")
    module.Agent = type("Agent", (MyQLearning,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    lake_class = type("Lake", (FrozenLakeEnv,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Lake", lake_class, raising=False)
    for env_id, entry_point in [("A-v0", "__main__:Lake"), ("B-v0", gym.spec(LAKE).entry_point)]:
        monkeypatch.setitem(gym.registry, env_id, EnvSpec(env_id, entry_point, max_episode_steps=5))
    agents = {
        "module": module.Agent,
        "__main__": lambda _, seed: MyQLearning("A-v0", seed=seed),
        "builtin class": lambda _, seed: MyQLearning("B-v0", seed=seed),
    }
    assert not rlbook.compare(agents, LAKE, seeds=[0], episodes=1).failures


def test_compare_closes_its_environments_after_success_and_failure(tmp_path):
    class TrackedEnv(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make(LAKE))
            self.marker = tmp_path / uuid.uuid4().hex
            self.marker.write_text("open")

        def close(self):
            self.marker.write_text("closed")

    def fail_on_seed_1(agent):
        assert agent.seed != 1

    with pytest.warns(RuntimeWarning, match="seed 1"):
        options = {"seeds": [0, 1], "episodes": 1, "test_episodes": 1, "workers": 1}
        rlbook.compare(AGENTS, TrackedEnv, callback=fail_on_seed_1, **options)
    assert {marker.read_text() for marker in tmp_path.iterdir()} == {"closed"}


@pytest.mark.parametrize("worker_count", [1, 2])
def test_runs_keep_attributes_changed_after_gym_make(worker_count):
    pytest.importorskip("Box2D")
    env = gym.make("LunarLander-v3", max_episode_steps=5)
    env.unwrapped.gravity = -1.6

    def make_agent(env, seed):
        return mc_td.QLearning(env, bins=2, compiled=False, seed=seed)

    def log_gravity(agent):
        agent.history.log(gravity=agent.env.unwrapped.world.gravity[1])

    agents = {"argument": make_agent, "closure": lambda _, seed: make_agent(env, seed)}
    options = {"seeds": [0], "episodes": 1, "callback": log_gravity, "workers": worker_count}
    result = rlbook.compare(agents, env, **options)
    for (history,) in result.histories.values():
        assert history.metrics["gravity"].values == pytest.approx([-1.6])


def test_single_instance_environment_runs_sequentially_in_this_process():
    class SingleLake(FrozenLakeEnv):
        metadata = FrozenLakeEnv.metadata | {"single_instance": True}

    def log_process_id(agent):
        agent.history.log(process_id=os.getpid())

    result = rlbook.compare(AGENTS, SingleLake, seeds=[0], episodes=1, callback=log_process_id)
    assert result.histories["default"][0].metrics["process_id"].values == [os.getpid()]


def test_copy_job_preserves_local_class_identity():
    class Local:
        def method(self): ...

    method = Local.method
    assert type(workers.copy_job(Local())) is Local
    assert Local.method is method


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": [MyQLearning]}, "must be a dict"),
        ({"agents": {"a": MyQLearning(LAKE)}}, "new agent"),
        ({"seeds": 5}, r"range\(5\)"),
        ({"seeds": [1, 1]}, "no repeats"),
        ({"steps": None}, "steps= or episodes="),
        ({"workers": 0}, "workers"),
        ({"workers": 2, "executor": ThreadPoolExecutor()}, "not both"),
        ({"callback": functools.partial(print, threading.Lock())}, "cannot be copied"),
    ],
)
def test_invalid_argument_raises_with_its_cause(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rlbook.compare(**{"agents": AGENTS, "env": LAKE, "steps": 10} | changes)
