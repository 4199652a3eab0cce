"""Stable-Baselines3 with RL Zoo's tuned settings, as the peer of the deep agents."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize
from timing import time_interleaved

_VALUE_BASED = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
_DETERMINISTIC = {
    "learning_rate": 1e-3,
    "gamma": 0.98,
    "buffer_size": 200_000,
    "learning_starts": 10_000,
    "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
    "policy_kwargs": {"net_arch": [400, 300]},
}
_PPO = {
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": lambda remaining: 1e-3 * remaining,
    "clip_range": lambda remaining: 0.2 * remaining,
}
_TRPO = {
    "n_steps": 512,
    "batch_size": 512,
    "cg_damping": 1e-3,
    "gae_lambda": 0.98,
    "learning_rate": 1e-3,
    "n_critic_updates": 20,
}
_QUANTILE_NETWORK = {"net_arch": [256, 256], "n_quantiles": 10}

CORE, CONTRIB = "stable_baselines3", "sb3_contrib"

# name: (package, parallel environments, settings)
ZOO: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "DQN": (CORE, 1, _VALUE_BASED | {"policy_kwargs": {"net_arch": [256, 256]}}),
    "QRDQN": (CONTRIB, 1, _VALUE_BASED | {"policy_kwargs": _QUANTILE_NETWORK}),
    "A2C": (CORE, 8, {}),
    "PPO": (CORE, 8, _PPO),
    "TRPO": (CONTRIB, 2, _TRPO),
    "DDPG": (CORE, 1, _DETERMINISTIC),
    "TD3": (CORE, 1, _DETERMINISTIC),
    "SAC": (CORE, 1, {"learning_rate": 1e-3}),
}


def build(name: str, env_id: str, seed: int, library: Any = None, **changes: Any) -> Any:
    """The named algorithm with its tuned settings. library: SBX, which has the same interface."""
    package, n_envs, settings = ZOO[name]
    algorithm = getattr(library or import_module(package), name)
    env = make_vec_env(env_id, n_envs, seed=seed)
    return algorithm("MlpPolicy", env, seed=seed, device="cpu", **settings | changes)


def _decay_linearly(start: float, zoo_steps: int, steps: int) -> Callable[[float], float]:
    """Return RL Zoo's schedule over `zoo_steps`, for a run that stops after `steps`."""
    return lambda remaining: start * (1 - (1 - remaining) * steps / zoo_steps)


def _make_mujoco_ppo_settings(**settings: Any) -> dict[str, Any]:
    network = {"log_std_init": -2, "ortho_init": False, "activation_fn": torch.nn.ReLU}
    return {"n_steps": 512, "policy_kwargs": network | {"net_arch": [256, 256]}} | settings


_PPO_KEYS = (
    "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm vf_coef"
)
_MUJOCO_PPO = {
    "HalfCheetah-v4": (64, 0.98, 2.0633e-5, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
    "Hopper-v4": (32, 0.999, 9.80828e-5, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
    "Walker2d-v4": (32, 0.99, 5.05041e-5, 0.000585045, 0.1, 20, 0.95, 1, 0.871923),
}


def get_standard_settings(name: str, env_id: str, steps: int) -> tuple[int, dict[str, Any]] | None:
    """Return RL Zoo's environment count and settings, or None where we run no peer."""
    if name == "PPO" and env_id in _MUJOCO_PPO:
        settings = dict(zip(_PPO_KEYS.split(), _MUJOCO_PPO[env_id], strict=True))
        return 1, settings if env_id == "Walker2d-v4" else _make_mujoco_ppo_settings(**settings)
    if name == "PPO" and env_id == "LunarLander-v3":
        return 16, {
            "n_steps": 1024,
            "gae_lambda": 0.98,
            "gamma": 0.999,
            "n_epochs": 4,
            "ent_coef": 0.01,
        }
    if name == "DQN":
        return 1, {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "target_update_interval": 250,
            "gradient_steps": -1,
            "exploration_fraction": 0.12 * 100_000 / steps,
            "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        }
    if name == "SAC" and env_id == "LunarLanderContinuous-v3":
        settings = {"learning_rate": _decay_linearly(7.3e-4, 500_000, steps), "tau": 0.01}
        return 1, settings | {"learning_starts": 10_000, "policy_kwargs": {"net_arch": [400, 300]}}
    if name in ("SAC", "PPO"):
        return 1, {"learning_starts": 10_000} if name == "SAC" else {}
    return None


def train_on_standard_task(
    name: str, env_id: str, seed: int, steps: int, checkpoints: list[int], record: Callable
) -> None:
    """Train with RL Zoo's settings, and call `record(steps, policy)` at each of `checkpoints`."""
    if (zoo := get_standard_settings(name, env_id, steps)) is None:
        return
    env: Any = make_vec_env(env_id, zoo[0], seed=seed)
    if is_normalized := name == "PPO" and env_id.endswith("-v4"):
        env = VecNormalize(env, gamma=zoo[1].get("gamma", 0.99))
    model = getattr(import_module(CORE), name)("MlpPolicy", env, seed=seed, device="cpu", **zoo[1])

    def act(observation: np.ndarray) -> Any:
        inputs = env.normalize_obs(observation) if is_normalized else observation
        return model.predict(inputs, deterministic=True)[0]

    def record_if_due(*_: Any) -> bool:
        if model.num_timesteps >= checkpoints[0]:
            checkpoints.pop(0)
            record(model.num_timesteps, act)
        return bool(checkpoints)

    model.learn(steps, callback=record_if_due)


def on_threads(threads: int, learn: Callable[[int], object], steps: int) -> None:
    torch.set_num_threads(threads)
    learn(steps)


def use_best_thread_count(model: Any, steps: int) -> None:
    """Leave PyTorch on one thread or two, whichever trains `model` faster over several turns."""
    learn = partial(model.learn, reset_num_timesteps=False)
    learn(steps)
    rivals = (partial(on_threads, threads, learn, steps) for threads in (1, 2))
    (on_one, _), (on_two, _) = time_interleaved(*rivals, min_seconds=10.0)
    torch.set_num_threads(1 if on_one < on_two else 2)
