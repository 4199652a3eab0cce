"""Inventory ordering: a discrete problem, small enough to be solved exactly."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np


@dataclass(eq=False)
class Inventory(gym.Env):
    """Each morning a shop sees its stock and orders more, which arrives before the customers do.

    Observation: the stock, 0 … capacity.
    Action: how many items to order, 0 … capacity. Only as many as fit are delivered.
    Reward: the day's profit. A customer who finds the shelf empty is a lost sale.
    The shop never closes for good, so only the time limit ends an episode.
    """

    capacity: int = 12
    mean_demand: float = 3.0  # Customers a day, Poisson distributed.
    price: float = 0.5
    item_cost: float = 0.2
    delivery_cost: float = 0.6  # For an order of any size.
    holding_cost: float = 0.02  # For each item kept overnight.

    def __post_init__(self) -> None:
        self.observation_space = gym.spaces.Discrete(self.capacity + 1)
        self.action_space = gym.spaces.Discrete(self.capacity + 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = int(self.np_random.integers(self.capacity + 1))
        return self.stock, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        demand = self.np_random.poisson(self.mean_demand)
        self.stock, profit = self.day(self.stock, int(action), demand)
        return self.stock, profit, False, False, {}

    def day(self, stock: int, order: int, demand: int) -> tuple[int, float]:
        """The stock left at night, and the profit."""
        delivered = min(order, self.capacity - stock)
        sold = min(demand, stock + delivered)
        left = stock + delivered - sold
        ordering = self.item_cost * delivered + (self.delivery_cost if order else 0.0)
        return left, self.price * sold - ordering - self.holding_cost * left

    def model(self) -> tuple[np.ndarray, np.ndarray]:
        """P[s, a, s′] and R[s, a], for dynamic programming. Agents do not need this."""
        size, mean = self.capacity + 1, self.mean_demand
        probabilities = [
            math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(size)
        ]
        probabilities[-1] += 1 - sum(probabilities)  # Any greater demand also empties the stock.
        transitions, rewards = np.zeros((size, size, size)), np.zeros((size, size))
        for stock, order, demand in np.ndindex(size, size, size):
            left, profit = self.day(stock, order, demand)
            transitions[stock, order, left] += probabilities[demand]
            rewards[stock, order] += probabilities[demand] * profit
        return transitions, rewards


def top_up(stock: int, reorder_at: int = 4, level: int = 8) -> int:
    """A shopkeeper's rule: when a busy day would empty the shelf, stock up for two busy days."""
    return level - stock if stock <= reorder_at else 0


gym.register("Inventory-v0", Inventory, max_episode_steps=50)
