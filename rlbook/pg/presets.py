"""Named settings for `from_preset`."""

from typing import Any

from rlbook.core.schedules import Schedule
from rlbook.nn.layers import NATURE_CONVOLUTIONS

Presets = dict[str, dict[str, Any]]

_PLAIN = {"activation": "relu", "lr": 1e-3, "normalize_observations": False}

# CartPole as in L7-1 to L7-5: one episode for each update.
REINFORCE: Presets = {
    "book": _PLAIN
    | {
        "hidden": (192,),
        "rollout_episodes": 1,
        "baseline": None,
        "entropy_bonus": 0.01,
        "normalize_rewards": False,
    }
}

# Every step's reward says how things stand, as in Pendulum, so a long view adds only noise.
_DENSE = {"gamma": 0.95}
_DENSE_A2C = _DENSE | {
    "hidden": (64, 64),
    "lam": 0.9,
    "shared": False,
    "lr": Schedule.linear(1e-3, 1e-4, 400_000),
}

# The network of Mnih et al. (2015), shared by actor and critic. For a GPU and 10 million steps.
_ATARI = {
    "convolutions": NATURE_CONVOLUTIONS,
    "hidden": (512,),
    "activation": "relu",
    "layer_norm": False,
    "shared": True,
    "normalize_observations": False,
    "center_images": True,
    "clip_rewards": True,
    "end_at_lost_life": True,
    "gamma": 0.99,
    "entropy_bonus": 0.01,
    "value_weight": 0.5,
    "adam_epsilon": 1e-5,
    "max_grad_norm": 0.5,
    "n_envs": 64,
}

A2C: Presets = {
    "atari": _ATARI
    | {"rollout_steps": 320, "lam": 1.0, "lr": Schedule.linear(7e-4, 1e-5, 10_000_000)},
    # CartPole as in L7-6 and L7-7.
    "book": _PLAIN | {"hidden": (128,), "shared": True, "rollout_episodes": 1, "advantage": "mc"},
    "dense": _DENSE_A2C,
}

A3C: Presets = {"dense": _DENSE_A2C}  # "book" waits for whole episodes, which a worker does not.

# Long episodes with late rewards, such as the lunar lander's.
_LARGE = {"rollout_steps": 2048}

TRPO: Presets = {
    "dense": _DENSE
    | {
        "lam": 0.9,
        "rollout_steps": 1600,  # So that each of 8 environments runs a whole Pendulum episode.
        "max_kl": Schedule.linear(0.05, 0.002, 100_000),
        "critic_steps": 24,
    },
    "large": _LARGE
    | {
        "gamma": 0.993,
        "lam": 0.97,
        "n_envs": 2,  # So that a rollout holds whole episodes.
        "activation": "relu",
        "initial_std": 1.0,
        "max_kl": 0.01,
        "damping": 0.1,
        "cg_iterations": 10,
        "critic_steps": 60,
    },
}

PPO: Presets = {
    "atari": _ATARI
    | {
        "rollout_steps": 2048,
        "batch_size": 512,
        "epochs": 4,
        "lam": 0.9,
        "clip": 0.2,
        "lr": Schedule.linear(7e-4, 1e-5, 10_000_000),
    },
    "dense": _DENSE
    | {"lam": 0.9, "rollout_steps": 1024, "lr": Schedule.linear(2e-3, 5e-5, 100_000)},
    "large": _LARGE
    | {
        "gamma": 0.999,
        "lam": 0.98,
        "n_envs": 16,
        "lr": Schedule.linear(1e-3, 2e-5, 1_000_000),
        "batch_size": 256,
        "epochs": 8,
    },
    # For the best final policy, in a million steps.
    "thorough": {
        "lam": 0.9,
        "n_envs": 16,
        "rollout_steps": 4096,
        "lr": Schedule.linear(2e-3, 5e-5, 1_000_000),
        "batch_size": 256,
        "epochs": 6,
    },
}

# CartPole as in the article, with the plain gradient and no limit on its length.
LINEAR_REINFORCE: Presets = {
    "article": {
        "gamma": 0.95,
        "alpha": 0.1,
        "rollout_episodes": 20,
        "baseline": "mean",
        "max_grad_norm": None,
    }
}
