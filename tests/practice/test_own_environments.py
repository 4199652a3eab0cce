"""The example environments are valid, and match calculations by hand."""

import numpy as np
import pytest

import rlbook
from environments import inventory, template, thermostat


@pytest.mark.parametrize("env_id", ["Template-v0", "Inventory-v0", "Thermostat-v0"])
def test_diagnose_reports_no_problem(env_id):
    assert rlbook.diagnose(env_id, steps=500).problems == {}


def test_the_template_ends_near_zero():
    env = template.Template(wobble=0)
    env.reset(seed=0)
    env.position = 0.25
    assert env.step(-1)[1:3] == (pytest.approx(-0.15), False)
    assert env.step(-1)[1:3] == (pytest.approx(-0.05), True)


def test_inventory_step_by_hand():
    # Of 5 ordered, 2 fit. Revenue 1.5, less 0.4 for the items, 0.6 for delivery and 0.18 to hold 9.
    assert inventory.Inventory().day(stock=10, order=5, demand=3) == (9, pytest.approx(0.32))
    assert inventory.Inventory().day(stock=2, order=0, demand=7) == (0, 1.0)


def test_inventory_model_matches_step():
    env, outcomes = inventory.Inventory(), []
    env.reset(seed=0)
    for _ in range(20_000):
        env.stock = 2
        outcomes.append(env.step(3)[:2])
    next_stock, profits = np.transpose(outcomes)
    transitions, rewards = env.model()
    assert np.bincount(next_stock.astype(int), minlength=13) / 20_000 == pytest.approx(
        transitions[2, 3], abs=0.015
    )
    assert profits.mean() == pytest.approx(rewards[2, 3], abs=0.03)


def test_thermostat_step_by_hand():
    env = thermostat.Thermostat()
    env.reset(seed=0)
    env.hour, env.room, env.daily_mean = 9, 15.0, 5.0  # At 9:00, outdoors is at its daily mean.
    observation, reward, *_ = env.step(np.array([2.0]))
    room, hour = thermostat.read(observation)
    assert (room, hour) == (pytest.approx(15 + 1.8 - 1, abs=0.4), 10)
    assert reward == pytest.approx(-0.2 - 0.3 * (20 - room))
