"""Running statistics against values worked by hand, and on degenerate data."""

import gymnasium as gym
import numpy as np
import pytest

import rlbook
from rlbook import dqn, nn, pg
from rlbook.nn.batch_norm import BatchNormMLP
from rlbook.nn.normalizers import ImageNormalizer, VectorNormalizer


def test_moments_merged_in_pieces_equal_those_of_all_samples():
    samples = np.random.default_rng(0).normal(1e6, 3, (100, 2))
    moments = nn.RunningMoments((2,))
    for piece in np.split(samples, [1, 8, 60]):
        moments.update(piece)
    assert moments.mean == pytest.approx(samples.mean(axis=0), rel=1e-12)
    assert moments.std == pytest.approx(samples.std(axis=0), rel=1e-8)


def test_constant_entry_becomes_zero_and_one_hot_entry_is_unchanged():
    normalizer = VectorNormalizer(nn.load_backend(), np.array([True, True, False]))
    normalizer.update(np.float32([[1e-9, 0.1, 0], [3e-9, 0.1, 0], [2e-9, 0.1, 0], [2e-9, 0.1, 1]]))
    outputs = normalizer(np.float32([[3e-9, 0.1, 1], [1.0, 5.0, 0]]))
    np.testing.assert_allclose(outputs, [[2**0.5, 0, 1], [10, 0, 0]], rtol=1e-5)


@pytest.mark.parametrize(("background", "foreground"), [(0, 2), (200, 255), (255, 250)])
def test_static_background_of_any_brightness_becomes_zero(background, foreground):
    images = np.full((2, 1, 5, 5), background, np.uint8)
    images[0, 0, 1, 1] = foreground
    normalizer = ImageNormalizer(nn.load_backend(), (1, 5, 5))
    normalizer.update(images)
    expected = np.zeros((5, 5))
    expected[1, 1] = 2 * np.sign(foreground - background)
    np.testing.assert_allclose(normalizer(images)[0, 0], expected, atol=1e-6)


def test_reward_scale_by_hand():
    scale = nn.RewardScale(nn.load_backend(), enabled=True)
    scale.update(np.zeros(2), np.full(2, 0.5), np.array([0, 1]))
    assert scale.value == 1
    # G is 4, then 0 in the other environment, then 2 + 4 at termination, then 2 after it.
    scale.update(np.array([4.0, 0, 4, 2]), np.array([0.5, 0.5, 0, 0.5]), np.array([0, 1, 0, 0]))
    assert scale.value == pytest.approx(np.std([0, 0, 4, 0, 6, 2]))


def test_per_step_scale_is_the_root_mean_square_of_single_rewards():
    scale = nn.RewardScale(nn.load_backend(), enabled=True, per_step=True)
    scale.update(np.array([1.0, 7.0]), np.full(2, 0.99), np.zeros(2, int))
    assert scale.value == pytest.approx(5)


def test_rare_reward_sets_the_scale_by_its_size():
    scale, rewards = nn.RewardScale(nn.load_backend(), enabled=True), np.zeros(10_000)
    rewards[0] = 1e-6
    scale.update(rewards, np.zeros(10_000), np.zeros(10_000, int))
    assert scale.value == pytest.approx(1e-6 / 5)


def test_batch_normalization_by_hand():
    layers, one = BatchNormMLP((1, 1, 1), copies=1), np.ones((1, 1, 1))
    weights, x = [one, 0 * one, 2 * one, 10 * one, one, 0 * one], np.array([[1.0], [5.0]])
    outputs, statistics = layers(iter(weights), x)
    assert statistics.ravel().tolist() == [3, 4]
    assert outputs.ravel() == pytest.approx([8, 12], abs=1e-3)
    assert layers(iter(weights), np.array([[7.0]]), statistics)[0].item() == pytest.approx(
        14, abs=1e-3
    )


class FindTheCode(gym.Env):
    """A uint8 board of small codes. The side that holds the 2 yields a reward of 1."""

    observation_space = gym.spaces.Box(0, 255, (7, 7, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.board = self.np_random.integers(2), np.ones((7, 7, 3), np.uint8)
        self.board[self.np_random.integers(7), 1 + 4 * self.side, 0] = 2
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.side), True, False, {}


@pytest.mark.parametrize(("agent_class", "steps"), [(dqn.DQN, 1800), (pg.PPO, 2048)])
def test_board_of_small_codes_is_learned(agent_class, steps):
    (agent := agent_class(FindTheCode, seed=400)).learn(steps)
    assert rlbook.evaluate(agent, episodes=50, seed=0).mean > 0.95


def test_center_moves_only_to_stay_within_tolerance_of_mean():
    normalizer = VectorNormalizer(nn.load_backend(), np.array([True]), tolerance=1.0)
    normalizer.update(np.array([[9.0], [11.0]]))
    normalizer.update(np.array([[10.0], [12.0]]))  # Mean 10.5, standard deviation 1.12.
    assert normalizer.offset == 10
    normalizer.update(np.full((36, 1), 20.5))  # Mean 19.5, variance 0.125 + 9.
    assert normalizer.offset == pytest.approx(19.5 - 9.125**0.5)
    restored = VectorNormalizer(nn.load_backend(), np.array([True]))
    restored.restore(normalizer.state())
    assert restored.offset == normalizer.offset
