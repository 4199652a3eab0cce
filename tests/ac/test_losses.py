"""Each critic loss of chapter 8 against the paper's target, computed from the same networks."""

import numpy as np
import pytest

from rlbook import ac
from rlbook.nn import namespace

SMALL = {"hidden": (16,), "warmup": 64, "batch_size": 8, "n_step": 1, "gamma": 0.9, "seed": 0}
NOISE = 0.5


def make_agent_and_batch(agent_class, **settings):
    """Return an agent whose networks all differ and whose noise is constant, and a batch."""
    agent = agent_class("Pendulum-v1", normalize_rewards=False, **SMALL | settings)
    agent.learn(64)
    rng = np.random.default_rng(0)
    for name, weights in agent.weights().items():
        getattr(agent, name).set_weights(rng.normal(0, 0.3, weights.shape).astype(np.float32))
    agent.sample_normal = lambda like: NOISE + namespace(like).zeros_like(like)
    batch = agent.buffer[np.arange(64)]
    # Consecutive observations are too similar to tell which of the two a network receives.
    next_observation = rng.normal(0, 4, batch.observation.shape).astype(np.float32)
    return agent, batch._replace(reward=batch.reward / 10, next_observation=next_observation)


def assert_critic_loss(agent, batch, next_action, entropy_term=0.0):
    next_q = agent.target_critic(batch.next_observation, next_action)
    assert len(set(next_q.argmin(axis=0))) == len(next_q)  # Each critic is the lowest somewhere.
    target = batch.reward + 0.9 * (next_q.min(axis=0) + entropy_term)
    expected = np.mean((agent.critic(batch.observation, batch.action) - target) ** 2)
    loss = agent.framework.compile(agent.compute_critic_loss)(batch)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_ddpg_target_uses_the_target_actor():
    agent, batch = make_agent_and_batch(ac.DDPG)
    assert_critic_loss(agent, batch, np.tanh(agent.target_actor(batch.next_observation)))


def test_td3_target_uses_the_smoothed_target_actor_and_the_lower_critic():
    agent, batch = make_agent_and_batch(ac.TD3, target_noise=0.4, target_noise_limit=0.5)
    next_action = np.tanh(agent.target_actor(batch.next_observation)) + 0.4 * NOISE
    assert_critic_loss(agent, batch, next_action.clip(-1, 1))


def test_sac_target_samples_at_the_next_observation_and_adds_entropy():
    agent, batch = make_agent_and_batch(ac.SAC, temperature=0.3, learn_temperature=False)
    mean, log_std = np.hsplit(agent.actor(batch.next_observation), 2)
    next_action, log_prob = ac.squashed_gaussian(mean, log_std, np.full_like(mean, NOISE))
    assert_critic_loss(agent, batch, next_action, -0.3 * log_prob)
