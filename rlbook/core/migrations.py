"""The table of migrations, which bring a checkpoint of an earlier format up to date.

A migrated agent keeps its weights, data and preprocessing: each aid that its release lacked is off.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Contents = dict[str, Any]

_UNNORMALIZED = {"normalize_observations": False, "normalize_rewards": False}
_FORMAT_1_SETTINGS: dict[str, dict[str, Any]] = {
    "DeepAgent": {"flatten_mixed": True, "layer_norm": False},
    "DQN": _UNNORMALIZED
    | {"weight_decay": 0.0, "noisy_everywhere": True, "cut_returns": False, "noisy_epsilon": 0.0},
    **dict.fromkeys(["DDPG", "TD3"], _UNNORMALIZED | {"actor_warmup": 0}),
    "SAC": _UNNORMALIZED | {"actor_warmup": 0, "policy_delay": 1},
    "Reinforce": {"normalize_rewards": False},
    "BehaviorCloning": {"normalize_observations": False},
    "GuidedCostLearning": {"normalize_cost_inputs": False},
}
"""By class name: what a format 1 checkpoint was trained with, where it lacks the setting."""


def _convert_replay(replay: Contents, gamma: float, n_step: int) -> Contents:
    """Format 1 stored each transition with its summed reward and its discount γⁿ."""
    names = "observation", "action", "reward", "continuation", "next_observation", "next_mask"
    columns = dict(zip(names, replay["columns"], strict=False))
    discount = np.asarray(columns["continuation"])
    columns["continuation"] = discount / np.float32(gamma or 1)
    columns["successor_offset"] = np.zeros(len(discount), np.int32)
    columns["env_index"] = np.zeros(len(discount), np.int32)
    locked = {"n_step": n_step} | ({"gamma": gamma} if n_step > 1 or not gamma else {})
    locks = {name: (value, replay["added"]) for name, value in locked.items() if len(discount)}
    return replay | {"columns": columns, "new_count": 0, "locks": locks}


def _convert_moments(moments: list[Any], min_std: float = 0.0) -> list[Any]:
    """Format 1 had a floor on the standard deviation, and used 1 for a constant."""
    mean, variance, count = moments
    std = np.maximum(np.sqrt(variance), min_std)
    return [mean, np.where(std > 1e-6 * np.abs(mean) + 1e-12, std, 1.0) ** 2, count]


def _split_sac_optimizer(components: Contents) -> None:
    step_count, *moments = components.pop("optimizer")
    actor_size = len(components["actor"][0])
    components["actor_optimizer"] = [step_count, *(x[:actor_size] for x in moments)]
    components["critic_optimizer"] = [step_count, *(x[actor_size:] for x in moments)]


def _migrate_format_1(contents: Contents, class_names: set[str]) -> None:
    """Move a batched agent's state into components, and its replay into named columns."""
    settings, state = contents["settings"], contents.get("state", {})
    if "MPC" in class_names:
        state["replay"] = _convert_replay(state["replay"], gamma=1, n_step=1)
    if "BatchedAgent" not in class_names:
        return
    for name in class_names & _FORMAT_1_SETTINGS.keys():
        settings |= _FORMAT_1_SETTINGS[name] | settings
    state["components"] = components = state.pop("networks", {})
    if "DeepAgent" in class_names:
        statistics = state.pop("statistics", {})
        components["normalizer"] = []
        settings["normalize_observations"] = "normalizer" in statistics
        if moments := statistics.get("normalizer"):
            min_std = 0.5 ** (moments[2] / 10_000)
            components["normalizer"] = [*_convert_moments(moments, min_std), moments[0]]
        if moments := statistics.get("value_scale"):
            components["value_scale"] = _convert_moments(moments)
    if "replay" in state:
        gamma, n_step = settings["gamma"], settings["n_step"]
        components["buffer"] = _convert_replay(state.pop("replay"), gamma, n_step)
        components["reward_scale"] = []
    if "rollout" in state:
        components["buffer"] = state.pop("rollout")
    if state.get("priorities"):
        components["priorities"] = state.pop("priorities")
    if "C51" in class_names:
        components["return_support"] = {"atoms": state["atoms"], "ranges": state["returns"]}
    if "SAC" in class_names:
        _split_sac_optimizer(components)
        factor = state["temperature"] / settings["temperature"]
        components["log_temperature_factor"] = [np.log([factor], dtype=np.float32)]
    if "Reinforce" in class_names:
        components["squared_weights"] = [np.zeros(()), np.zeros(()), 0]
    if "BehaviorCloning" in class_names:
        components["buffer"] = {"added": state["examples"], "columns": state["columns"]}
    if "MVE" in class_names:
        components["dynamics"] = state.pop("model")


MIGRATIONS: dict[int, Callable[[Contents, set[str]], None]] = {1: _migrate_format_1}
"""By format version: the function that converts its contents, in place, to the next version."""


def migrate(contents: Contents, version: int, agent_class: type) -> None:
    """Convert checkpoint contents of format `version` to the current format, in place."""
    class_names = {cls.__name__ for cls in agent_class.__mro__}
    while version in MIGRATIONS:
        MIGRATIONS[version](contents, class_names)
        version += 1
