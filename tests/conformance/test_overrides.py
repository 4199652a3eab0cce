"""A user's code takes effect in every deep agent: pasted files, subclasses and replaced methods."""

import ast
import functools
import importlib
import inspect
import pickle
import sys
import types
import warnings

import gymnasium as gym
import numpy as np
import pytest

from rlbook import ac, dqn, frontier, nn, pg
from rlbook.core.batched_agent import RENAMED_METHODS
from rlbook.dqn.equations import q_target, td_error
from tests.conformance import tiny
from tests.conformance.case import Case
from tests.conformance.runs import (
    applies_to,
    assert_same,
    copy_weights,
    get_agent_state,
    get_reference_state,
    restart_episodes,
    train_agent,
)
from tests.conformance.test_values import test_values as assert_learns_exact_values
from tests.pg.executors import SynchronousExecutor

# For each flat algorithm file: a fragment of its source, and a replacement that changes the update.
EDITS = {
    dqn.DQN: ("mean(error * error, batch.weight)", "mean(error * error * error * error)"),
    pg.Reinforce: ("return batch.mean(", "return -batch.mean("),
    pg.A2C: ("return batch.mean(", "return -batch.mean("),
    pg.TRPO: ("BACKTRACK_FACTOR**attempt * step", "0.1 * BACKTRACK_FACTOR**attempt * step"),
    pg.PPO: ("return batch.mean(", "return -batch.mean("),
    ac.DDPG: ("return -self.reward_scale", "return self.reward_scale"),
    ac.TD3: ("return -self.reward_scale", "return self.reward_scale"),
    ac.SAC: ("return -self.reward_scale", "return self.reward_scale"),
}
PUBLIC_UNDERSCORE_NAMES = {"_codecs", "_replace"}  # A documented hook, and NamedTuple's method.
TOLERANCE = 1e-4  # Between compiled and eager updates.


def is_flat_algorithm(case):
    return case.agent in EDITS and not case.variant


def is_deep_class(case):
    return issubclass(case.agent, nn.DeepAgent) and not case.variant


def is_batched_class(case):
    return hasattr(case.agent, "select_actions") and not case.variant


def replace_class(case, agent_class):
    return Case(**vars(case) | {"agent": agent_class})


def make_subclass(case, **methods):
    namespace = methods | {"__module__": "notebook"}
    return replace_class(case, type(case.agent)("Subclass", (case.agent,), namespace))


def get_source(agent_class):
    return inspect.getsource(sys.modules[agent_class.__module__])


def run_as_cell(case, source):
    exec(source, namespace := {"__name__": "__main__"})
    return replace_class(case, namespace[case.agent.__name__])


def get_loss_name(case):
    return "compute_loss" if hasattr(case.agent, "compute_loss") else "compute_critic_loss"


def assert_different(actual, expected):
    assert max(np.abs(actual[name] - expected[name]).max() for name in expected) > 2 * TOLERANCE


@functools.cache
def get_eager_weights(case):
    agent = case.build()
    agent.framework.compiles = False
    agent.learn(2 * case.steps)
    return copy_weights(agent)


@applies_to(is_flat_algorithm)
def test_pasted_file_trains_saves_and_loads(case, tmp_path):
    pasted = run_as_cell(case, get_source(case.agent))
    agent = train_agent(pasted)
    assert_same(copy_weights(agent), copy_weights(train_agent(case)))
    restart_episodes(agent)
    agent.save(path := tmp_path / "agent.safetensors")
    loaded = pasted.load(path)
    assert type(loaded) is pasted.agent
    for each in agent, loaded:
        each.learn(case.steps)
    assert_same(get_agent_state(loaded), get_agent_state(agent))


@applies_to(is_flat_algorithm)
def test_edited_line_of_pasted_file_takes_effect(case):
    source, (original, replacement) = get_source(case.agent), EDITS[case.agent]
    assert source.count(original) == 1
    edited = run_as_cell(case, source.replace(original, replacement))
    assert_different(copy_weights(train_agent(edited)), get_eager_weights(case))


@pytest.mark.parametrize("agent_class", EDITS)
def test_algorithm_file_uses_only_public_names_of_other_modules(agent_class):
    fields = "attr", "name", "module"
    nodes = ast.walk(ast.parse(get_source(agent_class)))
    names = {getattr(node, field, None) or "" for node in nodes for field in fields}
    parts = {part for name in names for part in name.split(".")}
    parts |= {name for name in vars(agent_class) if not name.startswith(("__", "_abc"))}
    assert {part for part in parts if part.startswith("_")} <= PUBLIC_UNDERSCORE_NAMES


class MinimalDQN(nn.DeepAgent):
    """DQN from components alone, as a user would write it."""

    buffer_size: int = 500
    batch_size: int = 16
    warmup: int = 8
    train_every: int = 2
    gradient_steps: int = 1
    n_step: int = 1
    tau: float = 0.2

    def build(self):
        count = self.actions.n
        self.online = self.make_network(lambda n: nn.MLP((n, *self.hidden, count)), count, None)
        self.target = self.online.make_target()
        self.optimizer = self.make_optimizer(self.online)
        self.buffer = self.make_replay_buffer(self.buffer_size)

    def select_actions(self, observations, masks, explore, rng):
        if explore:
            return rng.integers(self.actions.n, size=len(observations))
        return self.online(observations).argmax(axis=1)

    def process_transitions(self, transitions):
        self.buffer.add(transitions)
        for _ in range(self.count_due_updates()):
            self.update_networks(self.buffer.sample(self.batch_size, self.rng))

    def compute_loss(self, batch):
        next_q_values = self.target(batch.next_observation)
        target = q_target(batch.reward, batch.discount, next_q_values)
        return nn.mean(td_error(self.online(batch.observation), batch.action, target) ** 2)

    def update_networks(self, batch):
        self.optimizer.minimize(self.compute_loss, batch)
        self.target.soft_update(self.online, self.tau)

    def value(self, observation):
        return self.online(self.observations.encode(observation)[None]).max()

    def _codecs(self):
        return self.make_observation_codec(), dqn.networks.make_action_codec(self.action_space)


class MinimalDQNSubclass(dqn.DQN):
    process_transitions = MinimalDQN.process_transitions
    compute_loss = MinimalDQN.compute_loss
    update_networks = MinimalDQN.update_networks


@pytest.mark.parametrize("agent_class", [MinimalDQN, MinimalDQNSubclass])
def test_minimal_dqn_learns_exact_values(agent_class):
    settings = {"hidden": (16,), "lr": 0.01, "tau": 0.2, "warmup": 8, "train_every": 2}
    assert_learns_exact_values(Case(agent_class, settings | {"batch_size": 32}, "bounded"))


def make_counting_loss(original, calls):
    """Return a loss that reads a changing Python value, and records it in `calls`."""

    @functools.wraps(original)
    def compute_loss(self, *batch):
        calls.append(self.steps)
        return original(self, *batch)

    return compute_loss


@functools.cache
def record_eager_loss_calls(case):
    """Return the step count at each loss evaluation of the second half of an eager run."""
    name, calls = get_loss_name(case), []
    subclass = make_subclass(case, **{name: make_counting_loss(getattr(case.agent, name), calls)})
    agent = subclass.build()
    agent.framework.compiles = False
    agent.learn(case.steps)
    calls.clear()
    agent.learn(3 * case.steps)
    assert len(set(calls)) > 1
    return calls


@applies_to(is_deep_class)
@pytest.mark.parametrize("owner", ["subclass", "class_before", "class_after", "instance"])
def test_replaced_loss_runs_on_every_update(case, owner, monkeypatch):
    expected, name, calls = record_eager_loss_calls(case), get_loss_name(case), []
    loss = make_counting_loss(getattr(case.agent, name), calls)
    if owner == "class_before":
        monkeypatch.setattr(case.agent, name, loss)
    agent = (make_subclass(case, **{name: loss}) if owner == "subclass" else case).build()
    agent.learn(case.steps)
    if owner == "class_after":
        monkeypatch.setattr(case.agent, name, loss)
    elif owner == "instance":
        setattr(agent, name, types.MethodType(loss, agent))
    calls.clear()
    agent.learn(3 * case.steps)
    assert calls == expected


@applies_to(is_deep_class)
def test_loss_that_samples_numpy_noise_is_not_frozen(case):
    def train_with_noise(sample_factor):
        name = get_loss_name(case)
        original = getattr(case.agent, name)
        subclass = make_subclass(case, **{name: lambda *batch: sample_factor() * original(*batch)})
        return copy_weights(train_agent(subclass))

    rng, factors = np.random.default_rng(0), []
    noisy = train_with_noise(lambda: factors.append(rng.normal()) or factors[-1])
    assert_different(noisy, train_with_noise(lambda: factors[0]))


@applies_to(lambda case: is_deep_class(case) and case.agent is not pg.A3C)
def test_update_networks_can_be_wrapped_on_an_instance(case):
    agent, update_counts = case.build(), []
    original = agent.update_networks
    agent.update_networks = lambda batch: update_counts.append(agent.updates) or original(batch)
    agent.learn(2 * case.steps)
    assert update_counts == list(range(agent.updates))
    assert_same(copy_weights(agent), get_eager_weights(case))


def test_update_networks_replaced_on_an_instance_keeps_the_bookkeeping():
    agents = [dqn.DQN("CartPole-v1", seed=0, hidden=(8,), warmup=8, train_every=2) for _ in "ab"]
    agents[0].update_networks = types.MethodType(dqn.DQN.update_networks, agents[0])
    for agent in agents:
        agent.learn(32)
    assert_same(*map(get_agent_state, agents), TOLERANCE)


@applies_to(is_deep_class)
def test_subclass_can_opt_in_to_compilation(case):
    name, calls = get_loss_name(case), []
    subclass = make_subclass(case, **{name: make_counting_loss(getattr(case.agent, name), calls)})
    agent = subclass.build()
    assert not agent.framework.compiles
    agent.framework.compiles = True
    with warnings.catch_warnings(action="error"):
        agent.learn(2 * case.steps)
        assert_same(copy_weights(agent), copy_weights(train_agent(case)))
        agent.learn(2 * case.steps)
        calls.clear()
        agent.learn(2 * case.steps)
    assert not calls or hasattr(agent, "cost_network")  # Its minibatch sizes keep changing.


def test_program_that_differs_from_eager_falls_back_with_a_warning():
    class Annealed(dqn.DQN):
        def compute_loss(self, batch):
            return (self.updates + 1) * super().compute_loss(batch)

    settings = {"seed": 0, "hidden": (8,), "warmup": 8, "train_every": 2}
    compiled, eager = (Annealed("CartPole-v1", **settings) for _ in range(2))
    compiled.framework.compiles = True
    with pytest.warns(UserWarning, match="differs from its eager result") as caught:
        compiled.learn(32)
    eager.learn(32)
    assert len(caught) == 1
    assert_same(copy_weights(compiled), copy_weights(eager), TOLERANCE)


@applies_to(is_batched_class)
def test_choose_and_observe_overrides_take_effect(case):
    chosen, observed = [], []

    def choose(self, observation, mask, explore, rng):
        chosen.append(case.agent._choose(self, observation, mask, explore, rng))
        return chosen[0]

    def observe(self, transition):
        observed.append(transition.action)
        case.agent._observe(self, transition)

    settings = {"beta": 0.0} if issubclass(case.agent, frontier.DAgger) else {}
    agent = make_subclass(case, _choose=choose, _observe=observe).build(**settings)
    agent.learn(case.steps)
    assert agent.updates
    assert len(chosen) == len(observed) == agent.steps
    if case.agent is not frontier.BehaviorCloning:  # Its expert selects every training action.
        np.testing.assert_array_equal(observed, [chosen[0]] * agent.steps)
    action = agent.act(case.make_env().reset(seed=0)[0], explore=True)
    np.testing.assert_array_equal(action, agent.actions.decode(chosen[0]))


@applies_to(is_batched_class)
def test_pass_through_observe_override_changes_nothing(case):
    subclass = make_subclass(case, _observe=lambda *arguments: case.agent._observe(*arguments))
    actual, expected = get_agent_state(train_agent(subclass)), get_reference_state(case)
    assert_same(actual, expected, 10 * TOLERANCE)


# The methods of release 0.7.0 that its notebooks overrode or listed.
RELEASED_OVERRIDE_POINTS = [
    "dqn.DQN._update",
    "dqn.C51._losses",
    "dqn.HER._store_episode",
    "pg.LinearReinforce._learn_from",
    "pg.Reinforce.loss",
    "pg.A2C.loss",
    "pg.A3C._play",
    "pg.A3C._take",
    "pg.TRPO._natural_step",
    "pg.TRPO._line_search",
    "pg.PPO.loss",
    "ac.DDPG._update",
    "ac.DDPG._critic_target",
    "ac.DDPG._explore",
    "ac.TD3._critic_target",
    "ac.SAC._update",
    "ac.SAC._learn_from_replay",
    "frontier.BehaviorCloning.loss",
    "frontier.BehaviorCloning._play",
    "frontier.DAgger._expert_drives",
    "frontier.GuidedCostLearning._learn_from",
]


@pytest.mark.parametrize("path", RELEASED_OVERRIDE_POINTS)
def test_released_override_point_raises_and_names_its_replacement(path):
    chapter, class_name, method = path.split(".")
    base = getattr(importlib.import_module(f"rlbook.{chapter}"), class_name)
    assert hasattr(base, RENAMED_METHODS[method])
    mixin = type("Mixin", (), {method: lambda *_: None})
    for bases, namespace in ((base,), {method: lambda *_: None}), ((mixin, base), {}):
        with pytest.raises(TypeError, match=f"{method} .* Override {RENAMED_METHODS[method]}"):
            type(base)("Old", bases, namespace)


@pytest.mark.parametrize("agent_class", [pg.PPO, pg.A3C])
@pytest.mark.parametrize("on_class", [False, True])
def test_assigning_a_released_override_point_raises(agent_class, on_class, monkeypatch):
    agent = agent_class("CartPole-v1")
    monkeypatch.setattr(agent_class if on_class else agent, "loss", print, raising=False)
    with pytest.raises(TypeError, match="Override compute_loss"):
        agent.learn(1)


def test_old_name_is_allowed_as_a_helper_of_the_new_method():
    class Doubled(pg.PPO):
        def loss(self, batch):
            return super().compute_loss(batch)

        def compute_loss(self, batch):
            return 2 * self.loss(batch)

    (agent := Doubled("CartPole-v1", rollout_steps=16, n_envs=2)).learn(16)
    assert agent.updates == 1


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "box"])
@pytest.mark.parametrize("has_user_network", [False, True])
def test_ppo_old_log_probabilities_are_those_of_the_acting_policy(actions, has_user_network):
    import torch

    acted, trained_on = [], []

    class RecordingPPO(pg.PPO):
        def select_actions(self, observations, masks, explore, rng):
            selected = super().select_actions(observations, masks, explore, rng)
            acted.append(self.compute_policy(observations, masks).log_prob(selected))
            return selected

        def update_networks(self, batch):
            trained_on.append(batch.old_log_prob)
            super().update_networks(batch)

    output_count = {"discrete": 3, "multi_discrete": 4, "box": 2}[actions]
    network = torch.nn.Linear(2, output_count) if has_user_network else None
    settings = {"n_envs": 2, "rollout_steps": 16, "lr": 0.05, "normalize_observations": True}
    RecordingPPO(lambda: tiny.Walk("matrix", actions), network=network, seed=0, **settings).learn(
        64
    )
    by_rollout_and_env = np.reshape(acted, (4, 8, 2)).transpose(0, 2, 1).reshape(4, 16)
    np.testing.assert_allclose(trained_on, by_rollout_and_env, atol=1e-5)


def test_a3c_subclass_and_replaced_method_take_effect_in_a_worker_process():
    class ConstantLoss(pg.A3C):
        def update_networks(self, batch):
            self.optimizer.minimize(lambda tensors: self.compute_loss(tensors) + 1, batch)

    def compute_loss(self, batch):
        return 0 * pg.A2C.compute_loss(self, batch) + self.steps

    agent = ConstantLoss("CartPole-v1", workers=1, n_envs=1, rollout_steps=8, seed=0)
    agent.compute_loss = types.MethodType(compute_loss, agent)
    assert agent.learn(32).metrics["loss"].values.tolist() == [9, 17, 25, 33]


def test_a3c_rejects_a_replacement_that_is_tied_to_the_learner():
    agent = pg.A3C("CartPole-v1", executor=SynchronousExecutor())
    original = agent.compute_loss
    agent.compute_loss = lambda batch: 2 * original(batch)
    with pytest.raises(TypeError, match="compute_loss must take the agent"):
        agent.learn(1)


@pytest.mark.parametrize("agent_class", [ac.SAC, pg.PPO])
def test_pickled_agent_keeps_a_modified_mujoco_env(agent_class):
    pytest.importorskip("mujoco")
    env = gym.make("Hopper-v5")
    env.unwrapped.model.opt.gravity[2] = -1.6
    agent = agent_class(env, hidden=(8,), seed=0)
    copy = pickle.loads(pickle.dumps(agent))
    assert copy.env.unwrapped.model.opt.gravity[2] == -1.6
    assert_same(copy_weights(copy), copy_weights(agent))
