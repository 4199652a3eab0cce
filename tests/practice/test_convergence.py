"""With default hyperparameters, agents beat the baseline policies of the example environments."""

import numpy as np
import pytest

import rlbook
from environments import inventory, thermostat
from rlbook import Schedule, ac, dp, dqn, mc_td, mdp, pg

GAMMA = 0.9


def train_and_reload(agent, steps, directory):
    agent.learn(steps)
    agent.save(directory / "agent.safetensors")
    return rlbook.load(directory / "agent.safetensors")


@pytest.mark.parametrize(
    ("agent_class", "settings", "steps"),
    [(mc_td.QLearning, {}, 100_000), (dqn.DQN, {"lr": Schedule.linear(2e-3, 0, 15_000)}, 15_000)],
)
def test_inventory_policy_is_near_optimal(agent_class, settings, steps, tmp_path):
    model = mdp.MDP.from_arrays(*inventory.Inventory().model())

    def compute_value(policy):
        orders = np.array([policy(stock) for stock in range(13)])
        return dp.policy_evaluation(model, orders, gamma=GAMMA).values.mean()

    optimum = dp.policy_iteration(model, gamma=GAMMA).values.mean()
    agent = agent_class("Inventory-v0", gamma=GAMMA, epsilon=0.5, seed=11, **settings)
    assert max(compute_value(agent.act), compute_value(inventory.top_up)) < 0.9 * optimum
    assert (
        0.9 * optimum
        < compute_value(train_and_reload(agent, steps, tmp_path).act)
        <= optimum + 1e-6
    )


@pytest.mark.parametrize(("agent_class", "steps"), [(pg.PPO, 30_000), (ac.SAC, 6000)])
def test_thermostat_policy_beats_the_timer(agent_class, steps, tmp_path):
    def compute_score(policy):
        return rlbook.evaluate(policy, "Thermostat-v0", episodes=50, seed=1).mean

    agent, timer = (
        agent_class("Thermostat-v0", gamma=0.95, seed=11),
        compute_score(thermostat.on_a_timer),
    )
    assert compute_score(agent) < timer < compute_score(train_and_reload(agent, steps, tmp_path))
