"""The agents of chapter 6 on tasks with known values."""

import numpy as np
import pytest

import rlbook
from rlbook import dqn, envs, mdp

QUICK = {"hidden": (16,), "lr": 0.01, "warmup": 50, "train_every": 1, "batch_size": 64}


@pytest.mark.parametrize("q", [90, 110])  # CartPole's values cannot exceed 100.
@pytest.mark.parametrize(
    ("weight_decay", "expected"),
    [(None, 0), (0.0, 0), (0.2, 0.2), (rlbook.Schedule.linear(0, 1, 20), 0.5)],
)
def test_weight_decay_does_not_depend_on_the_values(q, weight_decay, expected):
    def update_once(weight_decay):
        settings = QUICK | {"hidden": (), "warmup": 10, "weight_decay": weight_decay}
        agent = dqn.DQN("CartPole-v1", seed=0, gamma=0.99, normalize_rewards=False, **settings)
        agent.online.set_weights(np.float32([0] * 8 + [q, q]))
        agent.learn(10)
        assert agent.updates == 1
        return agent.online.get_weights()[8:]

    decrease = update_once(0.0) - update_once(weight_decay)
    assert decrease == pytest.approx([QUICK["lr"] * expected * q] * 2, abs=1e-4)


@pytest.mark.parametrize(("persistence", "repeat_fraction"), [(0.0, 1 / 3), (0.7, 0.7 + 0.3 / 3)])
def test_fraction_of_repeated_random_actions(persistence, repeat_fraction):
    agent = dqn.DQN("MountainCar-v0", persistence=persistence, warmup=3000, seed=0)
    agent.learn(3000)
    actions = agent.buffer[np.arange(3000)].action
    assert np.mean(actions[1:] == actions[:-1]) == pytest.approx(repeat_fraction, abs=0.03)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_relabeled_transitions_have_their_own_reward_and_termination(strategy):
    agent = dqn.HER(envs.BitFlip(6), strategy=strategy, seed=0, warmup=250, rescale=False)
    agent.learn(300)
    batch = agent.buffer[np.arange(len(agent.buffer))]
    bits, goal = np.split(batch.next_observation, 2, axis=1)
    reached = (bits == goal).all(axis=1)
    assert 0.1 < reached.mean() < 0.9
    assert np.array_equal(batch.reward, reached - 1.0)
    assert np.array_equal(batch.discount == 0, reached)
    assert np.array_equal(batch.observation[:, 6:], goal)


def test_hindsight_stores_an_episode_that_the_callers_loop_abandons():
    unflagged, flagged = (dqn.HER(envs.BitFlip(20), seed=0) for _ in range(2))
    for agent in unflagged, flagged:
        env = envs.BitFlip(20)
        for episode, length in enumerate([3, 3, 1]):
            observation, _ = env.reset(seed=episode)
            for bit in range(length):
                next_observation, reward, terminated, _, _ = env.step(bit)
                truncated = agent is flagged and bit == 2
                agent.update(observation, bit, reward, next_observation, terminated, truncated)
                observation = next_observation
    assert len(unflagged.buffer) == 6 * (1 + unflagged.k)
    assert len(flagged.buffer) == len(unflagged.buffer)
    indices = np.arange(len(flagged.buffer))
    np.testing.assert_equal(unflagged.buffer[indices], flagged.buffer[indices])


def test_future_goals_never_come_from_the_past():
    steps, goals = dqn.hindsight_steps("future", 5, 200, np.random.default_rng(0))
    assert set(zip(steps, goals, strict=True)) == {(s, g) for s in range(5) for g in range(s, 5)}


@pytest.mark.parametrize(
    ("agent_class", "settings"),
    [(dqn.C51, {"support": (-5, 20)}), (dqn.QRDQN, {"kappa": 0.1}), (dqn.QRDQN, {})],
)
def test_return_distribution_of_a_stochastic_reward(agent_class, settings):
    lottery = mdp.MDP.from_rows([(0, 0, 1, 0.75, 0), (0, 0, 1, 0.25, 4)], terminal=1)
    (agent := agent_class(lottery.to_env(), seed=0, **QUICK | settings)).learn(1500)
    (returns,), (probabilities,) = agent.distribution(0)
    assert probabilities[abs(returns) < 0.5].sum() == pytest.approx(0.75, abs=0.1)
    assert probabilities[abs(returns - 4) < 0.5].sum() == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize("everywhere", [False, True])
def test_noisy_everywhere_adds_noise_to_hidden_layers_and_target_network(everywhere):
    env = mdp.MDP.from_rows([(0, action, 0, 1, 0) for action in (0, 1)]).to_env()
    settings = {"noisy": True, "noisy_everywhere": everywhere, "warmup": 1, "train_every": 1}
    assert (
        dqn.DQN(env, hidden=(3,), layer_norm=False, **settings).online.size
        == (1 + everywhere) * 6 + 2 * 8
    )
    agent = dqn.DQN(env, hidden=(), seed=0, **settings)
    agent.online.set_weights(np.zeros(8, np.float32))
    agent.target.set_weights(np.float32([0] * 4 + [1] * 4))  # Means, then noise scales.
    agent.update(0, 1, 0.0, 0, False)
    assert (agent.history.metrics["loss"].values[0] > 0) == everywhere


def test_hard_target_update_follows_target_every():
    agent = dqn.DQN("CartPole-v1", seed=0, tau=1.0, target_every=10, **QUICK)
    first = agent.weights()["target"]
    agent.learn(58)  # Nine updates.
    assert np.array_equal(agent.weights()["target"], first)
    agent.learn(1)
    assert np.array_equal(agent.weights()["target"], agent.weights()["online"])
    assert not np.array_equal(agent.weights()["target"], first)


@pytest.mark.parametrize(("double", "target"), [(False, 1 + 0.5 * 6), (True, 1 + 0.5 * 2)])
def test_the_update_takes_its_target_from_the_target_network(double, target):
    env = mdp.MDP.from_rows([(0, action, 0, 1, 1) for action in (0, 1)]).to_env()
    settings = {"hidden": (), "warmup": 1, "train_every": 1, "normalize_rewards": False}
    agent = dqn.DQN(env, gamma=0.5, double=double, kappa=None, n_step=1, **settings)
    agent.online.set_weights(np.float32([0, 0, 5, 3]))  # Weights, then Q for each action.
    agent.target.set_weights(np.float32([0, 0, 2, 6]))
    agent.update(0, 1, 1.0, 0, False)
    assert agent.history.metrics["loss"].values[0] == pytest.approx((target - 3) ** 2)


def make_user_network(backend):
    if backend == "torch":
        from torch import manual_seed, nn

        manual_seed(0)
        return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    pytest.importorskip("tensorflow")
    import keras

    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense
    return keras.Sequential([keras.Input((2,)), dense(8, "tanh"), dense(2)])


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_user_network_is_trained_and_saved(backend, tmp_path):
    env = mdp.MDP.from_rows([(0, 0, 1, 1, -1), (0, 1, 1, 1, 2)], terminal=1).to_env()
    agent = dqn.DQN(env, network=make_user_network(backend), backend=backend, seed=0, **QUICK)
    agent.learn(400)
    assert agent.q_values(0) == pytest.approx([-1, 2], abs=0.1)
    agent.save(path := tmp_path / "agent")
    with pytest.raises(ValueError, match="network="):
        rlbook.load(path, env)
    loaded = rlbook.load(path, env, network=make_user_network(backend))
    assert loaded.q_values(0) == pytest.approx(agent.q_values(0))


def test_network_with_wrong_output_shape_raises():
    env = mdp.MDP.from_rows([(0, action, 1, 1, 0) for action in range(3)], terminal=1).to_env()
    with pytest.raises(ValueError, match=r"\(batch, 3\)"):
        dqn.DQN(env, network=make_user_network("torch"))


def test_atari_preset_keeps_filters_active_on_a_bright_background():
    """A filter whose output is never positive gets no gradient, and stays inactive."""
    pytest.importorskip("ale_py")
    settings = {"seed": 400, "warmup": 400, "buffer_size": 1000, "train_every": 2, "n_envs": 2}
    agent = dqn.DQN.from_preset("atari_cpu", envs.atari("Pong"), **settings)
    agent.learn(800)
    start = agent.weights()["online"]
    agent.learn(2)
    filter_weight_count = 16 * 8 * 8 * 4
    change = (agent.weights()["online"] - start)[:filter_weight_count].reshape(16, -1)
    assert np.abs(change).max(axis=1).min() > 1e-6


def test_atari_reports_unclipped_returns_and_stores_clipped_rewards(tmp_path):
    pytest.importorskip("ale_py")
    settings = {"seed": 0, "warmup": 680, "buffer_size": 1000, "n_envs": 1}
    agent = dqn.DQN.from_preset("atari", envs.atari("SpaceInvaders"), **settings)
    history = agent.learn(episodes=1) if agent.learn(700).returns.size == 0 else agent.history
    rewards = agent.buffer[np.arange(len(agent.buffer))].reward
    assert set(rewards) == {0, 1}
    assert history.returns[0] >= 5 * rewards[: history.lengths[0]].sum()
    assert agent.buffer.nbytes < 8000 * 1000
    agent.save(path := tmp_path / "agent")
    assert path.stat().st_size < 7200 * agent.steps + 20 * agent.online.size
    assert np.array_equal(rlbook.load(path).weights()["online"], agent.weights()["online"])


@pytest.mark.parametrize(("beta", "biased"), [(1.0, False), (0.0, True)])
def test_importance_weights_correct_the_bias_of_priorities(beta, biased):
    """The rare reward has the larger TD error, so it is replayed more often than it occurs."""
    lottery = mdp.MDP.from_rows([(0, 0, 1, 0.9, 0), (0, 0, 1, 0.1, 10)], terminal=1)
    settings = {"prioritized": True, "priority_alpha": 1.0, "priority_beta": beta, "lr": 0.002}
    history = (agent := dqn.DQN(lottery.to_env(), seed=0, **QUICK | settings)).learn(1500)
    assert (abs(agent.value(0) - history.returns.mean()) > 0.5) == biased
