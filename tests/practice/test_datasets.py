from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rlbook
from rlbook import ac, approx, dqn, frontier, pg
from tests.conformance import tiny

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def dataset_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def record_random(make_env, episodes=5, dataset_id="test/random-v0"):
    space = make_env().action_space
    space.seed(0)
    return rlbook.record_dataset(
        lambda _: space.sample(), dataset_id, make_env, episodes=episodes, seed=0
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_recorded_episodes_are_those_of_evaluate():
    agent = pg.PPO("CartPole-v1", seed=0)
    options = {"episodes": 6, "seed": 1, "explore": True, "max_steps": 20}
    rlbook.record_dataset(agent, "cartpole/untrained-v0", **options)
    dataset, expected = (
        minari.load_dataset("cartpole/untrained-v0"),
        rlbook.evaluate(agent, **options),
    )
    assert [episode.rewards.sum() for episode in dataset] == expected.returns.tolist()
    assert {bool(episode.truncations[-1]) for episode in dataset} == {False, True}
    assert all((x.terminations ^ x.truncations).nonzero()[0] == len(x) - 1 for x in dataset)
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    with pytest.raises(ValueError, match="already exists"):
        rlbook.record_dataset(agent, "cartpole/untrained-v0", episodes=1)
    assert minari.load_dataset("cartpole/untrained-v0").total_episodes == 6


@pytest.mark.parametrize("name", [name for group in tiny.OBSERVATIONS.values() for name in group])
def test_replay_holds_the_transitions_of_the_episode(name):
    make_env = partial(tiny.Walk, name, "box")
    action, agent = np.float32([3, -2]), ac.SAC(make_env, buffer_size=10, hidden=(4,), gamma=0.5)
    rlbook.record_dataset(lambda _: action, "walk-v0", make_env, episodes=1, seed=1)
    rlbook.fill_replay_buffer(agent, "walk-v0")
    observations, _, rewards = zip(*rlbook.play(lambda _: action, make_env, seed=1), strict=True)
    batch = agent.buffer[np.arange(len(agent.buffer))]
    encoded = agent.observations.encode_batch(observations)
    np.testing.assert_array_equal(batch.observation, encoded[:-1])
    np.testing.assert_array_equal(batch.next_observation, encoded[1:])
    np.testing.assert_allclose(batch.reward, rewards[1:])
    assert (
        (batch.action == [-0.5, 1]).all()
        and batch.discount.tolist() == [0.5, 0]
        and not agent.steps
    )


def test_n_step_returns_end_at_logged_episode_boundaries():
    agent = dqn.DQN(tiny.Boundaries, n_step=3, gamma=tiny.GAMMA, warmup=0, seed=0)
    rlbook.fill_replay_buffer(agent, record_random(tiny.Boundaries, 20))
    batch = agent.buffer[np.arange(len(agent.buffer))]
    state = batch.observation.argmax(axis=1)
    np.testing.assert_allclose(batch.reward, np.array([tiny.GAMMA - 1, 1, 0])[state], atol=1e-6)
    np.testing.assert_allclose(batch.discount, np.array([0, 0, tiny.GAMMA])[state], atol=1e-6)
    assert len(agent.learn(agent.train_every).metrics["loss"].values) == 1


def test_hindsight_relabels_logged_episodes():
    make_env = partial(gym.make, "rlbook/BitFlip-v0", n_bits=4)
    agent, dataset = dqn.HER(make_env, k=2), record_random(make_env)
    rlbook.fill_replay_buffer(agent, dataset)
    assert len(agent.buffer) == 3 * dataset.total_steps


def test_fitted_q_iteration_finds_the_exact_values():
    agent = approx.FittedQIteration(tiny.Boundaries, gamma=tiny.GAMMA, seed=0)
    agent.fit(record_random(tiny.Boundaries, 40), iterations=4)
    values = [agent.q_values(state - 1).max() for state in range(3)]
    assert values == pytest.approx(tiny.Boundaries.values)


def test_logged_masks_restrict_bootstrapping():
    rlbook.record_dataset({-1: 3, 0: 2}.get, "masked-v0", tiny.Masked, episodes=2)
    agent = dqn.DQN(tiny.Masked, action_mask=True)
    rlbook.fill_replay_buffer(agent, "masked-v0")
    assert agent.buffer[np.array([0, 2])].next_mask.tolist() == [[True, False, False]] * 2
    agent = approx.FittedQIteration(tiny.Masked, action_mask=True).fit("masked-v0", iterations=1)
    assert agent.data.next_masks[0].tolist() == [True, False, False]


def test_behavior_cloning_pairs_each_observation_with_its_action():
    make_env = partial(tiny.Walk, "mixed")
    dataset = rlbook.record_dataset(lambda x: 3 - x["a"], "walk-v0", make_env, episodes=10, seed=0)
    agent = frontier.BehaviorCloning(make_env, seed=0)
    agent.fit(dataset, updates=60)
    assert [agent.act(make_env().show(state)) for state in range(3)] == [4, 3, 2]


@pytest.mark.parametrize(
    ("make_agent", "error", "message"),
    [
        (lambda: dqn.DQN("CartPole-v1"), ValueError, "observation_space is Discrete"),
        (lambda: dqn.DQN(tiny.Walk, buffer_size=4), ValueError, "raise buffer_size"),
        (lambda: dqn.DQN(tiny.Masked, action_mask=True), ValueError, "action_mask"),
        (lambda: pg.PPO(tiny.Walk), TypeError, "no replay buffer"),
    ],
)
def test_unsuitable_dataset_is_rejected_and_nothing_is_stored(make_agent, error, message):
    agent, dataset = make_agent(), record_random(tiny.Walk)
    with pytest.raises(error, match=message):
        rlbook.fill_replay_buffer(agent, dataset)
    assert not len(agent.buffer)


def test_invalid_id_or_arguments_name_the_cause():
    agent = frontier.BehaviorCloning(tiny.Walk)
    for dataset_id in "unversioned", "two words-v0":
        with pytest.raises(ValueError, match="dataset_id must be like"):
            rlbook.record_dataset(agent, dataset_id)
    with pytest.raises(FileNotFoundError, match="no dataset at"):
        agent.fit("missing-v0")
    with pytest.raises(ValueError, match="observations and actions"):
        agent.fit([0, 1])
