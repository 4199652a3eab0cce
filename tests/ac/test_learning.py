"""The targets and temperature of chapter 8's agents, and which networks each update changes."""

import gymnasium as gym
import numpy as np
import pytest

import rlbook
from rlbook import ac

QUICK = {"hidden": (16,), "warmup": 20, "train_every": 1, "batch_size": 16, "seed": 0}


def test_td3_updates_actor_and_targets_on_every_second_update():
    (agent := ac.TD3("Pendulum-v1", policy_delay=2, target_every=2, **QUICK)).learn(20)
    change_counts = dict.fromkeys(agent.weights(), 0)
    for _ in range(6):
        before = agent.weights()
        agent.learn(1)
        for name, after in agent.weights().items():
            change_counts[name] += not np.array_equal(after, before[name])
    assert change_counts == {"critic": 6, "actor": 3, "target_critic": 3, "target_actor": 3}


@pytest.mark.parametrize(("target_entropy", "increases"), [(0.69, True), (-5.0, False)])
def test_temperature_adapts_to_the_target_entropy(target_entropy, increases):
    (agent := ac.SAC("Pendulum-v1", temperature=1.0, target_entropy=target_entropy, **QUICK)).learn(
        80
    )
    assert (agent.current_temperature > agent.temperature) == increases


def test_a_fixed_temperature_stays_and_a_higher_one_keeps_more_entropy():
    entropies = []
    for temperature in (0.001, 10.0):
        settings = QUICK | {"learn_temperature": False, "policy_delay": 1}
        agent = ac.SAC("Pendulum-v1", temperature=temperature, **settings)
        entropies.append(agent.learn(300).metrics["entropy"].values[-1])
        assert agent.current_temperature == temperature
    assert entropies[0] < 0 < 0.5 < entropies[1]


@pytest.mark.parametrize("agent_class", [ac.DDPG, ac.TD3, ac.SAC])
def test_the_critics_target_comes_from_the_target_network(agent_class):
    """With a target critic of zeros and no entropy term, the target is the reward."""
    settings = {"temperature": 1e-12} if agent_class is ac.SAC else {}
    (agent := agent_class("Pendulum-v1", n_step=1, **QUICK | settings)).learn(20)
    batch = agent.buffer[np.arange(16)]
    agent.target_critic.set_weights(np.zeros(agent.critic.size, np.float32))
    error = (
        agent.critic(batch.observation, batch.action) - batch.reward
    ) / agent.reward_scale.value
    loss = agent.framework.compile(agent.compute_critic_loss)(batch)
    assert loss == pytest.approx(np.mean(error**2), rel=1e-4)


class ZeroReward(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, False, {}


@pytest.mark.parametrize("n_step", [1, 3])
def test_soft_q_value_is_the_discounted_entropy_of_later_steps(n_step):
    """Q = γ H / (1 − γ) = 6.15, where H = 0.684 is the largest entropy of a squashed Gaussian."""
    settings = {"gamma": 0.9, "temperature": 1.0, "learn_temperature": False, "tau": 0.5}
    settings |= {"batch_size": 64, "policy_delay": 1}
    lr = rlbook.Schedule.linear(0.02, 0.001, 800)
    agent = ac.SAC(ZeroReward, n_step=n_step, lr=lr, **QUICK | settings)
    agent.learn(800)
    assert agent.value(np.zeros(1)) == pytest.approx(6.15, abs=0.1)
