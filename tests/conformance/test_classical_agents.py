"""Overrides, assignments, schedules and observation bounds of tabular, linear and bandit agents."""

import copy
import functools
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from rlbook import Schedule, approx, dp, envs, mc_td, mdp, planning
from rlbook.core.settings import get_fixed_names, get_hyperparameter_types
from rlbook.experiments.registry import get_chapter_agents

TABULAR = [
    *(cls for cls in get_chapter_agents("mc_td").values() if cls is not mc_td.TabularAgent),
    planning.DynaQ,
    planning.DynaQPlus,
    planning.PrioritizedSweeping,
]
LINEAR = [approx.LinearSarsa, approx.LinearSarsaLambda, approx.GradientQ]
BATCH = [approx.LSPI, approx.FittedQIteration]
BANDITS = [
    planning.RandomArm,
    planning.EpsilonGreedy,
    planning.UCB,
    planning.Thompson,
    planning.GaussianThompson,
    planning.LinUCB,
]
AGENTS = [*TABULAR, *LINEAR, *BATCH, *BANDITS]
STEP_COUNT = 120

NEW_VALUES = {
    "gamma": 0.5,
    "alpha": 0.02,
    "alpha_start": 0.05,
    "alpha_half_life": 0.5,
    "epsilon": 0.9,
    "initial_q": 3.0,
    "n_step": 7,
    "lam": 0.2,
    "trace": "accumulating",
    "batch_size": 3,
    "first_visit": False,
    "exploring_starts": True,
    "sampling": "ordinary",
    "planning_steps": 1,
    "memory": 2.0,
    "expected": False,
    "kappa": 0.5,
    "threshold": 0.7,
    "beta_ratio": 2.0,
    "ridge": 30.0,
    "train_every": 45,
    "refit_iterations": 4,
    "trees": 3,
    "exploration": 9.0,
    "noise": 6.0,
}
RATES = {"alpha", "alpha_start", "epsilon", "lam", "kappa", "threshold", "beta_ratio", "ridge"}
RATES |= {"gamma", "exploration", "noise"}


def make_grid():
    return gym.wrappers.TimeLimit(envs.GridWorld(["S..", "..G"], slip=0.3), 12)


def make_agent(agent_class, env=None, **settings):
    if issubclass(agent_class, planning.BanditAgent):
        has_context = issubclass(agent_class, planning.LinUCB)
        env = envs.ContextualBandit if has_context else envs.BernoulliBandit
    if issubclass(agent_class, tuple(BATCH)):
        settings = {"train_every": 30, "refit_iterations": 1} | settings
    if issubclass(agent_class, approx.FittedQIteration):
        settings = {"trees": 1} | settings
    return agent_class(env or make_grid, seed=0, **settings)


def get_outcome(agent):
    """Return the learned values and the training returns as one list."""
    is_bandit = isinstance(agent, planning.BanditAgent)
    values = agent.means if is_bandit else [agent.q_values(state) for state in range(6)]
    return [*np.ravel(values), *agent.history.returns]


def train(agent):
    agent.learn(STEP_COUNT)
    return get_outcome(agent)


def list_assignable_names(agent_class):
    names = get_hyperparameter_types(agent_class).keys() - get_fixed_names(agent_class)
    # `compiled` never changes a result, a bandit's gamma is always 0, and a regressor is code.
    return sorted(names - {"compiled", "regressor", "gamma" if agent_class in BANDITS else ""})


def make_agent_sensitive_to(agent_class, name, **settings):
    if name.startswith("alpha_"):
        settings["alpha"] = None
    return make_agent(agent_class, **settings)


ASSIGNABLE = [(cls, name) for cls in AGENTS for name in list_assignable_names(cls)]


@pytest.mark.filterwarnings("ignore:.*too few for a first update")
@pytest.mark.parametrize(("agent_class", "name"), ASSIGNABLE)
def test_assignment_takes_effect_as_at_construction_and_at_load(agent_class, name, tmp_path):
    value, path = NEW_VALUES[name], tmp_path / "agent"
    assigned = make_agent_sensitive_to(agent_class, name)
    setattr(assigned, name, value)
    constructed = make_agent_sensitive_to(agent_class, name, **{name: value})
    assert train(assigned) == pytest.approx(train(constructed))

    agent = make_agent_sensitive_to(agent_class, name)
    agent.learn(35)
    agent.save(path)
    unchanged = copy.deepcopy(agent)
    setattr(agent, name, value)
    assert train(agent) != train(unchanged)

    load = functools.partial(agent_class.load, path, agent._source)
    setattr(loaded := load(), name, value)
    assert train(load(**{name: value})) == train(loaded) != train(load())


@pytest.mark.parametrize(("agent_class", "name"), [pair for pair in ASSIGNABLE if pair[1] in RATES])
def test_rate_follows_schedule(agent_class, name):
    # A scheduled gamma requires another compilation, so most tabular agents run it as Python.
    is_python = name == "gamma" and agent_class in TABULAR and agent_class is not mc_td.Sarsa
    settings = {"compiled": False} if is_python else {}

    def train_with(value):
        return train(make_agent_sensitive_to(agent_class, name, **settings, **{name: value}))

    start, end = NEW_VALUES[name], NEW_VALUES[name] / 20
    assert train_with(Schedule.linear(start, start, 10)) == train_with(start)
    scheduled = train_with(Schedule.exponential(start, 0.9, end))
    assert train_with(start) != scheduled != train_with(end)


@pytest.mark.parametrize("agent_class", AGENTS)
def test_structural_hyperparameters_reject_assignment(agent_class):
    agent = make_agent(agent_class)
    for name in agent.settings.keys() & {"bins", "bounds", "buffer_size", "features", "seed"}:
        with pytest.raises(AttributeError, match=f"{name} is structural"):
            setattr(agent, name, getattr(agent, name))


@pytest.mark.parametrize(
    "features",
    [approx.TileCoding(), approx.Fourier(), approx.RadialBasis(), approx.CoarseCoding()],
)
def test_feature_hyperparameters_reject_assignment(features):
    assert get_fixed_names(type(features)) == features.settings.keys()


@pytest.mark.parametrize(
    ("agent_class", "settings", "changes"),
    [
        (mc_td.QLearning, {"bins": (2, 3)}, {"bins": (3, 2)}),
        (mc_td.QLearning, {"bins": 3}, {"bounds": [(-1, 0), None]}),
        (approx.LinearSarsa, {"features": approx.Fourier()}, {"features": approx.Polynomial()}),
    ],
)
def test_load_rejects_structural_change(agent_class, settings, changes, tmp_path):
    agent_class("MountainCar-v0", **settings).save(tmp_path / "agent")
    agent_class.load(tmp_path / "agent", **settings)
    with pytest.raises(ValueError, match="is structural"):
        agent_class.load(tmp_path / "agent", **changes)


@pytest.mark.parametrize("agent_class", [mc_td.ReplayQLearning, planning.DynaQ])
@pytest.mark.parametrize("initial_gamma", [0, 0.9])
def test_gamma_assignment_applies_to_stored_transitions(agent_class, initial_gamma):
    agent = agent_class(make_grid, gamma=initial_gamma, alpha=1, compiled=False, seed=0)
    agent.update(0, 0, 1.0, 0, False, True)
    agent.gamma = 0.5
    for _ in range(100):
        agent.update(1, 0, 0.0, 2, True)
    assert agent.q[0, 0] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("agent_class", [mc_td.NStepSarsa, approx.LinearSarsa])
@pytest.mark.parametrize(
    ("before", "after", "expected"), [(2, 4, [2, 4, 3, 2, 1]), (4, 1, [3, 2, 1, 1, 1])]
)
def test_n_step_assignment_keeps_pending_steps(agent_class, before, after, expected):
    agent = agent_class(make_grid, gamma=1, alpha=1, n_step=before)
    for state in range(5):
        if state == 3:
            agent.n_step = after
        agent.update(state, 0, 1.0, state + 1, state == 4)
    assert [agent.q_values(state)[0] for state in range(5)] == expected


def test_linucb_ridge_assignment_equals_ridge_from_start():
    agents = [planning.LinUCB(envs.ContextualBandit(), ridge=ridge) for ridge in (1, 5)]
    for context in np.random.default_rng(0).uniform(-1, 1, (10, 3)):
        for agent in agents:
            agent.update(context, 1, context.sum(), context, True)
    agents[0].ridge = 5
    assert agents[0].weights == pytest.approx(agents[1].weights)
    assert agents[0].inverse == pytest.approx(agents[1].inverse)


@pytest.mark.parametrize("agent_class", AGENTS)
@pytest.mark.parametrize("method", ["_choose", "_observe"])
def test_delegating_override_is_called_and_preserves_result(agent_class, method):
    calls = []

    def delegate(self, *args):
        calls.append(args)
        return getattr(agent_class, method)(self, *args)

    names = {"alpha", "epsilon"} & get_hyperparameter_types(agent_class).keys()
    settings = dict.fromkeys(names, Schedule(0.9, 0.1, steps=300, decay=0.9))
    subclass = type("Subclass", (agent_class,), {method: delegate})
    expected = train(make_agent(agent_class, **settings))
    assert train(make_agent(subclass, **settings)) == pytest.approx(expected, rel=1e-9)
    assert len(calls) >= STEP_COUNT


@pytest.mark.parametrize("agent_class", AGENTS)
def test_instance_overrides_determine_actions_and_updates(agent_class):
    agent, transitions = make_agent(agent_class), []
    agent.learn(35)
    update_count = agent.updates

    def observe(transition):
        transitions.append(transition)
        agent.updates += 1

    agent._choose, agent._observe = lambda *_: 1, observe
    agent.learn(20)
    assert [transition.action for transition in transitions] == [1] * 20
    assert agent.updates == update_count + 20


@pytest.mark.parametrize("agent_class", [mc_td.Sarsa, approx.LinearSarsa, approx.LinearSarsaLambda])
def test_sarsa_bootstraps_from_overridden_choice_at_truncation(agent_class):
    subclass = type("Subclass", (agent_class,), {"_choose": lambda *_: 2})
    agent = subclass(make_grid, gamma=1, alpha=1, epsilon=0)
    (agent.q if agent_class is mc_td.Sarsa else agent.weights)[1] = 9, 9, 4, 9
    agent.update(0, 0, 1.0, 1, False, True)
    assert agent.q_values(0)[0] == 5


@pytest.mark.parametrize("agent_class", [*TABULAR, *LINEAR, *BATCH])
def test_codec_override_determines_encoding(agent_class):
    class Constant:
        n = 6

        def __init__(self, codec):
            self.encode = lambda _: codec.encode(0)

    class Subclass(agent_class):
        def _codecs(self):
            observations, actions = super()._codecs()
            return Constant(observations), actions

    agent = make_agent(Subclass)
    agent.learn(STEP_COUNT)
    assert agent.q_values(0).any()
    assert np.array_equal(agent.q_values(3), agent.q_values(0))
    for table in (getattr(agent, name) for name in ("q", "weights") if hasattr(agent, name)):
        assert not table[1:].any()


@pytest.mark.parametrize("agent_class", AGENTS)
def test_advance_and_checkpoint_overrides_take_effect(agent_class, tmp_path):
    class Subclass(agent_class):
        def __post_init__(self):
            super().__post_init__()
            self._counts = np.zeros(2)

        def _advance(self, until_step, until_episode):
            self._counts[0] += 1
            self._observe(self._collect_transition())

        def _restart_episodes(self):
            super()._restart_episodes()
            self._counts[1] = 1

        def _arrays(self):
            return super()._arrays() | {"counts": self._counts}

    agent = make_agent(Subclass)
    agent.learn(40)
    agent.save(tmp_path / "agent")
    assert Subclass.load(tmp_path / "agent", agent._source)._counts.tolist() == [40, 1]


def test_regret_uses_overridden_choice():
    subclass = type("Subclass", (planning.UCB,), {"_choose": lambda *_: 0})
    regret = planning.regret(subclass, envs.BernoulliBandit([0.2, 0.7]), steps=3, trials=2)
    assert regret == pytest.approx(np.array([[0.5, 1, 1.5]] * 2))


def test_bandit_equations_reject_mismatched_shapes():
    with pytest.raises(ValueError, match="same shape"):
        planning.ucb_scores(np.zeros((4, 1)), np.ones(4), 1.0)
    agent = planning.UCB(envs.BernoulliBandit())
    agent.forget(4)
    with pytest.raises(ValueError, match="must have shape"):
        agent.record(np.ones((4, 1)), np.zeros((4, 1), int), np.ones(4))


class ThresholdTask(gym.Env):
    """One-step episodes that declare [0, 1]² and sample dimension 1 from [low, high]."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, low, high, declared_high=1.0):
        self.low, self.high = low, high
        self.observation_space = gym.spaces.Box(0, declared_high, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform([0, self.low], [1, self.high])
        return self.point, {}

    def step(self, action):
        is_correct = action == (self.point[1] > (self.low + self.high) / 2)
        return np.full(2, -99.0), float(is_correct), True, False, {}


def train_on_threshold_task(agent_class, env, bounds=None):
    if agent_class in TABULAR:
        settings = {"bins": 4, "bounds": bounds and [None, bounds], "compiled": False}
    else:
        low, high = bounds or (None, None)
        settings = {"features": approx.TileCoding(tiles=4, low=[None, low], high=[None, high])}
    agent = agent_class(env, seed=0, **settings)
    agent.learn(1100)
    return agent


CLIPPING = [mc_td.QLearning, mc_td.MonteCarloControl, planning.DynaQ, *LINEAR, approx.LSPI]


@pytest.mark.parametrize("agent_class", CLIPPING)
@pytest.mark.parametrize("actual", [(100, 101), (-1000, 1000), (0, 3)])
def test_observations_outside_declared_bounds_raise_until_range_is_given(agent_class, actual):
    with pytest.raises(ValueError, match=r"dimension 1, .* outside the bounds \[0, 1\]"):
        train_on_threshold_task(agent_class, ThresholdTask(*actual))
    agent = train_on_threshold_task(agent_class, ThresholdTask(*actual), bounds=actual)
    assert [agent.act([0.5, np.interp(x, [0, 1], actual)]) for x in (0.1, 0.9)] == [0, 1]


@pytest.mark.parametrize("agent_class", CLIPPING)
def test_range_that_contains_no_observation_raises(agent_class):
    with pytest.raises(ValueError, match=r"outside the bounds \[0, 1\].*observed range is \[5"):
        train_on_threshold_task(agent_class, ThresholdTask(5, 6, declared_high=9), bounds=(0, 1))


@pytest.mark.parametrize("agent_class", CLIPPING)
def test_rare_violations_and_deliberately_narrow_ranges_are_clipped(agent_class):
    for env, bounds in [(ThresholdTask(-0.05, 1.05), None), (ThresholdTask(0, 1), (0.45, 0.55))]:
        agent = train_on_threshold_task(agent_class, env, bounds)
        assert [agent.act([0.5, x]) for x in (-7, 7)] == [0, 1]


@pytest.mark.parametrize("agent_class", CLIPPING)
@pytest.mark.parametrize("declared_high", [12, 1e6])
def test_far_too_wide_declared_bounds_raise(agent_class, declared_high):
    with pytest.raises(ValueError, match=r"dimension 0, the declared bounds .* far wider"):
        train_on_threshold_task(agent_class, ThresholdTask(0, 1, declared_high))


@pytest.mark.parametrize("agent_class", CLIPPING)
def test_one_far_too_wide_dimension_raises_until_range_is_given(agent_class):
    with pytest.raises(ValueError, match=r"dimension 1, the declared bounds \[0, 1\] are far"):
        train_on_threshold_task(agent_class, ThresholdTask(0.3, 0.31))
    agent = train_on_threshold_task(agent_class, ThresholdTask(0.3, 0.31), bounds=(0.3, 0.31))
    assert [agent.act([0.5, x]) for x in (0.301, 0.309)] == [0, 1]


@pytest.mark.parametrize(
    "features", [approx.Fourier(), approx.Polynomial(), approx.RadialBasis(), approx.CoarseCoding()]
)
def test_linear_prediction_raises_for_far_too_wide_declared_bounds(features):
    data = approx.collect(ThresholdTask(0, 1, declared_high=1000), steps=1100, seed=0)
    with pytest.raises(ValueError, match="far wider"):
        approx.lstd(data, features, gamma=1)


def test_constant_growing_and_ignored_dimensions_are_not_reported_as_too_wide():
    time, noise = np.arange(5000), np.random.default_rng(0).random(5000)
    points = np.column_stack([1e6 * noise, 0 * time, time, noise * (time > 300), noise])
    space = gym.spaces.Box(0, 1e6, (5,), np.float64)
    monitor = mc_td.Discretizer(space, bins=(4, 4, 4, 4, 1)).create_monitor()
    monitor.check(points[:3999])
    with pytest.raises(ValueError, match="dimension 3"):  # It has stopped growing by now.
        monitor.check(points[3999:])


@pytest.mark.parametrize("agent_class", [mc_td.QLearning, approx.LinearSarsa, approx.LSPI])
@pytest.mark.parametrize("name", ["terminated", "truncated"])
def test_update_rejects_flags_that_are_not_boolean(agent_class, name):
    agent, flags = agent_class(make_grid, seed=0), {"terminated": False, "truncated": False}
    for flag in ("False", "0", "", b"no", np.str_("False"), np.nan, None, 2, [False, False], {}):
        with pytest.raises(TypeError, match=f"{name} must be True or False"):
            agent.update(1, 0, -1.0, 1, **flags | {name: flag})
    assert agent.steps == 0
    for flag in (False, 0, 0.0, np.array([False]), True, 1, np.True_):
        agent.update(1, 0, -1.0, 1, **flags | {name: flag})
    assert (agent.steps, agent.episodes) == (7, 3)


def test_linear_prediction_raises_for_data_outside_declared_bounds():
    data = approx.collect(ThresholdTask(100, 101), steps=60, seed=0)
    for method in (approx.lstd, approx.semi_gradient_td):
        with pytest.raises(ValueError, match="60 of 60 observations lie outside"):
            method(data, approx.Fourier(), gamma=1)


def summarize_runs():
    """Run each agent, game and solver that has compiled code, and return the results."""
    results = [train(make_agent(agent_class)) for agent_class in (*TABULAR, *LINEAR, *BATCH)]
    hashed = approx.TileCoding(table_size=512)
    for features in (hashed, approx.Fourier(), approx.RadialBasis(), approx.CoarseCoding()):
        results.append(train(make_agent(approx.LinearSarsaLambda, features=features)))
    data = approx.collect(make_grid, steps=50, seed=0)
    for method in (approx.lstd, approx.incremental_lstd):
        results.append(method(data, approx.Polynomial(), gamma=0.9).weights)
    results.append(mc_td.td_prediction(make_grid, episodes=5, seed=0).values)
    real_time_dp = functools.partial(dp.real_time_dp, seed=0)
    for solve in (dp.modified_policy_iteration, dp.prioritized_sweeping, real_time_dp):
        results.append(solve(make_grid, gamma=0.9).values)
    results.append(mdp.student_rewards().sample_returns("Study", 0.9, episodes=3, seed=0))
    for game in (planning.TicTacToe(), planning.ConnectFour()):
        results.append(planning.MCTS(game, simulations=20, seed=0).search().visits)
    return np.concatenate(results)


def test_results_are_equal_with_jit_disabled(tmp_path):
    script = f"import sys, numpy, {__name__} as m; numpy.save(sys.argv[1], m.summarize_runs())"
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script, tmp_path / "results"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    assert np.load(tmp_path / "results.npy") == pytest.approx(summarize_runs(), abs=1e-6)
