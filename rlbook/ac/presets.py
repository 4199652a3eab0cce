"""Named settings for `from_preset`."""

from typing import Any

from rlbook.core.schedules import Schedule

# Chapter 8's listings, for 20,000 steps.
_BOOK = {
    "hidden": (256, 256),
    "lr": 1e-3,
    "batch_size": 100,
    "warmup": 1000,
    "random_steps": 10_000,
    "train_every": 50,
    "gradient_steps": 50,
    "n_step": 1,
    "tau": 0.005,
    "actor_warmup": 0,
    "layer_norm": False,
    "normalize_observations": False,
    "normalize_rewards": False,
}

# Long episodes with late rewards, such as the lunar lander's. With a shorter view it often hovers.
_LARGE = {
    "gamma": 0.998,
    "hidden": (128, 128),
    "lr": Schedule.linear(7e-4, 1e-4, 200_000),
    "buffer_size": 200_000,
    "warmup": 5000,
    "train_every": 1,
    "n_step": 5,
    "tau": 0.01,
}

# Strong noise finds the late reward, and weak noise then lets the policy collect it.
_LARGE_DETERMINISTIC = _LARGE | {
    "gamma": 0.995,
    "lr": Schedule.linear(1e-3, 5e-5, 300_000),
    "buffer_size": 100_000,
    "warmup": 10_000,
    "train_every": 2,
    "action_noise": Schedule.linear(0.6, 0.1, 120_000),
}

DDPG: dict[str, dict[str, Any]] = {
    "book": _BOOK | {"action_noise": 0.1},
    "large": _LARGE_DETERMINISTIC,
}

# Its targets move half as often, so they move twice as far.
TD3 = DDPG | {"large": _LARGE_DETERMINISTIC | {"tau": 0.02}}

SAC: dict[str, dict[str, Any]] = {
    "book": _BOOK | {"temperature": 0.2, "learn_temperature": False, "policy_delay": 1},
    "large": _LARGE | {"temperature": 1.0, "temperature_lr": 3e-4, "policy_delay": 1},
}

CROSSQ: dict[str, dict[str, Any]] = {}  # The book has no listing for it.
