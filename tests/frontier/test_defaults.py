"""Default horizons and step sizes, against exact solutions."""

import gymnasium as gym
import numpy as np
import pytest

from rlbook import dp, envs, frontier, mdp


def sample_demonstrations(model, policy, count, steps=1000):
    return [[step.state for step in model.sample(policy, steps, seed)] for seed in range(count)]


@pytest.mark.parametrize(
    "layout",
    [["S...G"], ["G.S"], ["S.#G", "..#.", "...."], ["..G", ".#.", "..."], ["G..S....G"]],
    ids="/".join,
)
@pytest.mark.parametrize("gamma", [0.9, 0.999])
def test_default_irl_horizon_recovers_the_shortest_paths(layout, gamma):
    model = mdp.MDP.from_env(envs.GridWorld(layout))
    true_model = frontier.with_reward(model, -np.ones(model.n_states))
    expert = dp.value_iteration(true_model, gamma=0.999)
    inferred = frontier.max_entropy_irl(model, sample_demonstrations(model, expert.policy, 40))
    values = true_model.values(dp.value_iteration(inferred.model, gamma=gamma).policy, gamma=0.999)
    assert model.table.start @ values == pytest.approx(model.table.start @ expert.values)


def test_irl_ignores_a_final_terminal_state():
    without, with_goal = (
        frontier.max_entropy_irl(envs.GridWorld(["S...G"]), [range(length)]) for length in (4, 5)
    )
    assert with_goal.reward.tolist() == without.reward.tolist()


def test_irl_compares_a_truncated_demonstration_over_its_own_length():
    model = mdp.MDP.from_rows([(s, a, a, 1, 0.0) for s in (0, 1) for a in (0, 1)])
    inferred = frontier.max_entropy_irl(model, [[0, 1, 1, 1, 0], [1, 1], [0, 1, 0, 1]], ridge=0)
    assert inferred.mismatch < 1e-3
    assert np.exp(np.diff(inferred.reward)) == pytest.approx(3, rel=0.01)  # 6 of 8 moves go to 1.


def with_state_reward(model, reward):
    """Return the MDP that yields reward[s] on arrival in s."""
    return mdp.MDP(model.table._replace(reward=reward[model.table.next_state]))


@pytest.mark.parametrize(("seed", "gamma", "steps"), [(400, 0.9, 20_000), (401, 0.99, 20_000)])
def test_default_successor_features_transfer_on_a_stochastic_mdp(seed, gamma, steps):
    model, rng = mdp.random_mdp(15, seed=seed), np.random.default_rng(seed)
    features = rng.standard_normal((15, 3))
    agent = frontier.SuccessorFeatures(
        gym.wrappers.TimeLimit(model.to_env(), 100),
        features=lambda state, action, next_state: features[next_state],
        tasks=np.vstack([np.eye(3), -np.eye(3)]),
        gamma=gamma,
        seed=seed,
    )
    agent.learn(steps)
    fractions = []
    for weights in rng.standard_normal((10, 3)):
        task = with_state_reward(model, features @ weights)
        found = task.values(list(map(agent.policy_for(weights), range(15))), gamma).mean()
        random, best = (
            task.values(None, gamma).mean(),
            dp.value_iteration(task, gamma).values.mean(),
        )
        fractions.append((found - random) / (best - random))
    assert np.mean(fractions) > 0.9


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_default_reward_weights_are_the_least_squares_solution(scale):
    rng = np.random.default_rng(0)
    features = rng.random((16, 3)) * (rng.random((16, 3)) < 0.6) * [scale, 1, 1]
    agent = frontier.SuccessorFeatures("FrozenLake-v1", features=lambda s, a, _: features[s])
    states, rewards = rng.integers(16, size=200), rng.normal(1, 1, 200)
    for state, reward in zip(states, rewards, strict=True):
        agent.update(state, 0, reward, 0, True)
    expected = np.linalg.lstsq(features[states], rewards)[0]
    assert agent.weights[-1] == pytest.approx(expected, rel=1e-3)


def test_default_one_hot_reward_weight_is_the_mean_reward():
    agent = frontier.SuccessorFeatures("FrozenLake-v1")
    for reward in (0.0, 9.0, 0.0):
        agent.update(2, 1, reward, 0, True)
    assert agent.q_values(2).tolist() == pytest.approx([0, 3, 0, 0])
