"""Each hyperparameter of a deep agent takes effect when assigned, or is structural and raises."""

import functools
import typing
from pathlib import Path

import numpy as np
import pytest

from rlbook import Schedule, ac, dqn, frontier, nn, pg
from rlbook.core.settings import get_fixed_names, get_hyperparameter_types
from tests.conformance import tiny
from tests.conformance.runs import applies_to, assert_same
from tests.pg.executors import SynchronousExecutor

pytestmark = pytest.mark.filterwarnings("error:A compiled update differs")

# Values to assign, where scaling the current value would have no effect in a short run.
NEW_VALUES = {
    "actor_warmup": 100,
    "adam_epsilon": 0.1,
    "max_grad_norm": 1e-4,
    "kappa": 0.001,
    "temperature": 5.0,
    "target_entropy": 0.5,
    "target_kl": 1e-12,
    "clip": 0.002,
    "target_noise_limit": 0.01,
    "persistence": 0.9,
    "epsilon": 0.0,
    "noisy_epsilon": 0.9,
    "beta": 1.0,
    "warmup": 50,
    "random_steps": 60,
    "cg_iterations": 1,
    "rollout_steps": 8,
    "rollout_episodes": 2,
    "workers": 2,
}
# Settings without which a hyperparameter is unused.
PREREQUISITES = {
    "priority_alpha": {"prioritized": True},
    "priority_beta": {"prioritized": True},
    "noisy_epsilon": {"noisy": True},
    "epsilon": {"noisy": False, "epsilon": 1.0},
    "persistence": {"noisy": False, "epsilon": 1.0},
    "cut_returns": {"n_step": 3},
    "double": {"lr": 0.05, "tau": 0.01},
    "n_step": {"advantage": "n_step", "n_step": 1, "cut_returns": False},
    "rollout_episodes": {"rollout_episodes": 3},
    "beta": {"beta": 0.0, "lr": 1e-5},
    "std": {"make_env": lambda: tiny.Walk("box", "box")},
}
UNUSED = {
    ac.ActorCritic: {"k"},  # Only with `hindsight`, which needs a goal environment. HER covers it.
    frontier.BehaviorCloning: {"gamma"},
    frontier.GuidedCostLearning: {"rollout_steps"},
    dqn.C51: {"kappa"},
    dqn.HER: {"cut_returns"},  # Its returns have one step.
    pg.TRPO: {"line_search_steps"},  # The first step is accepted here. tests/pg covers it.
}


def is_batched_class(case):
    """The derivative-free agents are in test_model_hyperparameters.py."""
    return issubclass(case.agent, nn.DeepAgent | pg.LinearReinforce) and not case.variant


def get_member_types(annotation):
    """Return the plain types in an annotation, such as {float, Schedule}."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return get_member_types(arguments[0])
    if origin is typing.Literal or not arguments:
        return {annotation}
    return set().union(*map(get_member_types, arguments))


def list_assignable_names(agent_class, *types):
    unused = [names for base, names in UNUSED.items() if issubclass(agent_class, base)]
    excluded = get_fixed_names(agent_class).union(*unused)
    return [
        name
        for name, annotation in get_hyperparameter_types(agent_class).items()
        if name not in excluded and get_member_types(annotation) & set(types)
    ]


def choose_new_value(agent, name):
    value = agent.current.evaluate(name)
    if name in NEW_VALUES:
        return NEW_VALUES[name]
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value / 4 if value else 0.5


def train_and_assign(case, settings, get_assignments, compiles=True):
    """Assign after enough updates to trace and verify the programs, and return the result."""
    agent = case.build(**settings)
    if case.is_deep:
        assert agent.framework.compiles
        agent.framework.compiles = compiles
    agent.learn(case.steps)
    assert agent.updates
    for name, value in get_assignments(agent).items():
        setattr(agent, name, value)
    agent.learn(case.steps)
    weights = agent.weights() if case.is_deep else {"theta": agent.theta}
    return weights | {"returns": agent.history.returns}


@functools.cache
def train_unassigned(case, settings):
    return train_and_assign(case, dict(settings), lambda _: {})


@applies_to(is_batched_class)
def test_each_assignment_changes_training(case):
    ignored, known = [], {"make_env", *get_hyperparameter_types(case.agent)}
    for name in list_assignable_names(case.agent, float, int, bool):
        settings = {key: x for key, x in PREREQUISITES.get(name, {}).items() if key in known}
        expected = train_unassigned(case, tuple(settings.items()))
        actual = train_and_assign(case, settings, lambda a, n=name: {n: choose_new_value(a, n)})
        if all(np.array_equal(actual[key], expected[key]) for key in expected):
            ignored.append(name)
    assert not ignored


def choose_new_rates(agent):
    names = list_assignable_names(type(agent), float)
    # These two stop the learning that the other rates must affect.
    return {n: choose_new_value(agent, n) for n in names if n not in ("max_grad_norm", "target_kl")}


@applies_to(lambda case: is_batched_class(case) and case.is_deep)
def test_compiled_update_equals_eager_update_after_assignments(case):
    def choose_schedules(agent):
        rates = choose_new_rates(agent) | {"max_grad_norm": 1.0}
        return {name: Schedule.linear(x, x / 10, 2 * case.steps) for name, x in rates.items()}

    settings = {"adam_epsilon": 1e-4}  # A smaller one amplifies rounding in gradients of 0.
    for choose in choose_new_rates, choose_schedules:
        compiled, eager = (train_and_assign(case, settings, choose, x) for x in (True, False))
        assert_same(compiled, eager, 2e-4)


@applies_to(is_batched_class)
def test_every_rate_accepts_a_schedule(case):
    def choose_finished_schedules(agent):
        rates = choose_new_rates(agent).items()
        return {name: Schedule.linear(x / 10, x, case.steps // 2) for name, x in rates}

    assert {*list_assignable_names(case.agent, float)} <= {
        *list_assignable_names(case.agent, Schedule)
    }
    scheduled = train_and_assign(case, {}, choose_finished_schedules)
    assert_same(scheduled, train_and_assign(case, {}, choose_new_rates))


@applies_to(is_batched_class)
def test_structural_hyperparameter_raises_on_assignment(case):
    agent, fixed = case.build(), get_fixed_names(case.agent)
    layout = {"seed", "n_envs", "hidden", "buffer_size", "backend", "n_atoms", "shared", "noisy"}
    assert layout & agent.settings.keys() <= fixed
    for name in fixed:
        with pytest.raises(AttributeError, match=f"{name} is structural"):
            setattr(agent, name, getattr(agent, name))


def test_conflicting_assignment_raises_and_keeps_the_previous_value():
    sac, a2c = ac.SAC("Pendulum-v1", target_entropy=-1.0), pg.A2C("CartPole-v1")
    with pytest.raises(ValueError, match="target_entropy"):
        sac.target_entropy = 5.0
    with pytest.raises(AttributeError, match="rollout_episodes"):
        a2c.rollout_episodes = 2
    assert (sac.target_entropy, a2c.rollout_episodes) == (-1.0, None)


def test_a3c_workers_follow_a_schedule_that_depends_on_episodes():
    class LossIsValueWeight(pg.A3C):
        def compute_loss(self, batch):
            return 0 * super().compute_loss(batch) + self.current.value_weight

    settings = {"workers": 1, "n_envs": 1, "rollout_steps": 4, "executor": SynchronousExecutor()}
    agent = LossIsValueWeight(tiny.Choice, value_weight=Schedule.exponential(1.0, 0.5), **settings)
    assert agent.learn(12).metrics["loss"].values.tolist() == [1, 0.5**4, 0.5**8]


def has_replay(case):
    return "tau" in case.agent.__dataclass_fields__


def read_replay(agent):
    return agent.buffer[np.arange(len(agent.buffer))]


@applies_to(has_replay)
def test_load_with_new_gamma_changes_the_replay_discount(case, tmp_path):
    (agent := case.build(gamma=0.9)).learn(case.steps)
    agent.save(path := tmp_path / "agent.safetensors")
    saved, loaded = read_replay(agent), read_replay(case.load(path, gamma=0.5))
    continues = saved.discount > 0
    step_count = np.round(np.log(saved.discount[continues]) / np.log(0.9))
    assert step_count.max() == agent.n_step
    assert loaded.discount[continues] == pytest.approx(0.5**step_count)
    assert not loaded.discount[~continues].any()
    assert np.array_equal(loaded.reward, saved.reward) == (agent.n_step == 1)


@pytest.mark.parametrize("n_step", [1, 3])
def test_values_converge_to_the_gamma_passed_to_load(n_step, tmp_path):
    class ConstantReward(tiny.Endless):
        def move(self, action):
            return (self.state + 1) % tiny.N_STATES, 1.0, False, False

    settings = {"hidden": (16,), "lr": 0.01, "tau": 0.2, "warmup": 8, "batch_size": 16}
    agent = dqn.DQN(ConstantReward, gamma=0.9, n_step=n_step, train_every=1, seed=0, **settings)
    agent.learn(300)
    agent.save(path := tmp_path / "agent.safetensors")
    (loaded := dqn.DQN.load(path, ConstantReward, gamma=0.5)).learn(300)
    assert loaded.value(0) == pytest.approx(2, abs=0.1)


def find_format_1_checkpoints(case):
    return sorted((Path(__file__).parent / "releases").glob(f"0.[17].0/{case.name}.safetensors"))


@applies_to(lambda case: has_replay(case) and find_format_1_checkpoints(case))
def test_format_1_replay_follows_a_change_or_raises(case):
    """Format 1 holds summed n-step rewards, and no links between consecutive transitions."""
    for path in find_format_1_checkpoints(case):
        agent = case.load(path)
        saved, gamma, n_step = read_replay(agent), agent.gamma, agent.n_step
        impossible = [("n_step", n_step + 1)] + [("gamma", 0.5)] * (n_step > 1)
        for name, value in impossible:
            with pytest.raises(ValueError, match=name):
                case.load(path, **{name: value})
            with pytest.raises(ValueError, match=name):
                setattr(agent, name, value)
        assert (agent.gamma, agent.n_step) == (gamma, n_step)
        if n_step == 1:
            agent.gamma = 0.5
            for batch in read_replay(agent), read_replay(case.load(path, gamma=0.5)):
                assert batch.discount == pytest.approx(0.5 * (saved.discount > 0))
                assert np.array_equal(batch.reward, saved.reward)
