"""What the agents of chapter 6 learn with their default hyperparameters."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rlbook
from rlbook import dqn, mdp
from tests.solving import SEED, assert_solves, reaches_target

VARIANTS = {
    "plain": dqn.DQN,
    "double, dueling": partial(dqn.DQN, double=True, dueling=True),
    "prioritized, 3-step": partial(dqn.DQN, prioritized=True, n_step=3),
    "C51": dqn.C51,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_cartpole_is_solved(name):
    assert_solves(VARIANTS[name], "CartPole-v1", 475, steps=50_000)


def test_quantile_agent_reaches_the_cartpole_target():
    """With one-step targets, its policy does not stay at the target."""
    assert reaches_target(dqn.QRDQN, "CartPole-v1", 475, max_steps=50_000, interval=1024)


def test_dqn_solves_acrobot():
    assert reaches_target(dqn.DQN, "Acrobot-v1", -100, max_steps=60_000, interval=4000)


def test_noise_solves_acrobot_on_three_of_five_seeds():
    trial = partial(reaches_target, partial(dqn.DQN, noisy=True), "Acrobot-v1", -100, 60_000, 4000)
    successful_seeds = filter(trial, range(SEED, SEED + 5))
    assert len(list(itertools.islice(successful_seeds, 3))) == 3


def test_persistent_exploration_solves_mountain_car():
    sparse = partial(dqn.DQN.from_preset, "sparse")
    assert reaches_target(sparse, "MountainCar-v0", -115, max_steps=60_000, interval=6000)


def test_the_convolutional_path_learns():
    assert_solves(partial(dqn.DQN, hidden=(64,)), "rlbook/Catch-v0", 0.9, steps=12_000)


def test_hindsight_solves_bit_flip_and_plain_replay_does_not():
    def measure_success_rate(**settings):
        agent = dqn.HER(gym.make("rlbook/BitFlip-v0", n_bits=12), seed=400, **settings)
        agent.learn(16_000)
        evaluation = rlbook.evaluate(agent, episodes=50, seed=0)
        return np.mean(evaluation.returns > -evaluation.lengths)

    assert measure_success_rate() > 0.8
    assert measure_success_rate(k=0) < 0.2


@pytest.mark.parametrize("unit", [0.1, 1, 10])
def test_quantiles_prefer_the_higher_mean_to_the_higher_maximum(unit):
    rows = [(0, 0, 1, 0.75, 0), (0, 0, 1, 0.25, 4 * unit), (0, 1, 1, 1, 1.2 * unit)]
    env = mdp.MDP.from_rows(rows, terminal=1).to_env()
    (agent := dqn.QRDQN(env, epsilon=1.0, seed=400)).learn(20_000)
    assert agent.q_values(0) / unit == pytest.approx([1, 1.2], abs=0.12)
    assert agent.act(0) == 1


@pytest.mark.parametrize("prioritized", ["proportional", "rank"])
def test_default_priorities_converge_without_bias(prioritized):
    model = mdp.MDP.from_rows([(0, 0, 1, 0.9, 0), (0, 0, 1, 0.1, 10)], terminal=1)
    agent = dqn.DQN(model.to_env(), prioritized=prioritized, hidden=(16,), seed=400)
    agent.learn(55_000)
    assert agent.value(0) == pytest.approx(1, abs=0.1)


# A sure 1 at once, or a ledge that yields 2 for the right step and −4 for the wrong one.
LEDGE = mdp.MDP.from_rows(
    [(0, 0, 2, 1, 1), (0, 1, 1, 1, 0), (1, 0, 2, 1, 2), (1, 1, 2, 1, -4)], terminal=2, start=0
)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("agent_class", [dqn.C51, dqn.QRDQN, dqn.Rainbow])
def test_default_values_exclude_the_cost_of_exploration(agent_class, n_envs):
    def learn_q_values(**settings):
        agent = agent_class(LEDGE.to_env, seed=SEED, gamma=1, n_envs=n_envs, **settings)
        agent.learn(2500)
        return agent.q_values(0)

    assert learn_q_values() == pytest.approx([1, 2], abs=0.25)
    assert learn_q_values(n_step=3) == pytest.approx([1, 2], abs=0.25)
    assert learn_q_values(n_step=3, cut_returns=False)[1] < 1


@pytest.mark.parametrize(
    ("sure", "rare", "usual", "expected"), [(1, 100, 0, [1, 3]), (0, -100, 1, [0, -2.03])]
)
def test_quantiles_count_an_outcome_with_a_probability_of_3_percent(sure, rare, usual, expected):
    rows = [(0, 0, 1, 1, sure), (0, 1, 1, 0.03, rare), (0, 1, 1, 0.97, usual)]
    (agent := dqn.QRDQN(mdp.MDP.from_rows(rows, terminal=1).to_env, seed=SEED)).learn(8000)
    assert agent.q_values(0) == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize("agent_class", [dqn.C51, dqn.Rainbow])
def test_categorical_agents_find_the_shortest_route_along_the_cliff(agent_class):
    env = partial(gym.make, "CliffWalking-v1", max_episode_steps=200)
    assert reaches_target(agent_class, env, -13, max_steps=30_000, interval=5000)
