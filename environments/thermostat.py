"""Heating a room: a continuous problem with delayed rewards."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

COMFORT = 20.0  # °C


@dataclass(eq=False)
class Thermostat(gym.Env):
    """Keep an office warm from 8:00 to 18:00 for little money. A step is an hour.

    Observation: room and outdoor temperature, scaled, and the hour as a point on a circle, so that
        23:00 lies next to 0:00.
    Action: the heater's power, 0 … max_power kW.
    Reward: minus the bill, and minus a penalty for each degree away from 20 °C in office hours.
    """

    max_power: float = 4.0
    leak: float = 0.1  # The fraction of the difference from outdoors that is lost in an hour.
    warming: float = 0.9  # °C for each kWh.
    price: float = 0.1  # For each kWh.
    discomfort: float = 0.3  # For each degree and hour.

    def __post_init__(self) -> None:
        high = np.array([np.inf, np.inf, 1, 1], dtype=np.float32)
        self.observation_space = gym.spaces.Box(-high, high)
        self.action_space = gym.spaces.Box(0.0, self.max_power, shape=(1,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour = 0
        self.room = self.np_random.uniform(10, 16)
        self.daily_mean = self.np_random.uniform(0, 10)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        power = min(max(float(action[0]), 0.0), self.max_power)
        draught = self.np_random.normal(0, 0.1)
        self.room += self.warming * power - self.leak * (self.room - self.outdoors) + draught
        self.hour = (self.hour + 1) % 24
        penalty = self.discomfort * abs(self.room - COMFORT) if 8 <= self.hour <= 18 else 0.0
        return self._observation(), -self.price * power - penalty, False, False, {}

    @property
    def outdoors(self) -> float:
        """Coldest at 3:00 and mildest at 15:00."""
        return self.daily_mean - 3 * math.cos(2 * math.pi * (self.hour - 3) / 24)

    def _observation(self) -> np.ndarray:
        angle = 2 * math.pi * self.hour / 24
        temperatures = (self.room - COMFORT) / 4, (self.outdoors - 5) / 4
        return np.array([*temperatures, math.sin(angle), math.cos(angle)], dtype=np.float32)


def read(observation: np.ndarray) -> tuple[float, int]:
    """The room's temperature in °C and the hour."""
    hour = round(math.atan2(observation[2], observation[3]) * 24 / (2 * math.pi)) % 24
    return COMFORT + 4 * float(observation[0]), hour


def on_a_timer(observation: np.ndarray, start: int = 4, power: float = 4.0) -> np.ndarray:
    """An ordinary thermostat: from `start` until closing time, heat whenever the room is cold."""
    room, hour = read(observation)
    return np.array([power if start <= hour < 18 and room < COMFORT else 0.0], dtype=np.float32)


gym.register("Thermostat-v0", Thermostat, max_episode_steps=24)
