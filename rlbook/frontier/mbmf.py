"""Model-based learning with model-free fine-tuning (Nagabandi and others, 2018)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlbook.core.environment import EnvLike
from rlbook.core.settings import Count, check
from rlbook.frontier.dagger import DAgger
from rlbook.nn.backend import BackendName
from rlbook.pg import PPO
from rlbook.planning.mpc import MPC


class Stages(NamedTuple):
    """The three agents of `mbmf`. The last one's history counts the steps of all three.

    Attributes:
        planner: The model-based agent.
        clone: The network that imitates it.
        policy: The model-free agent that starts from that network.
    """

    planner: MPC
    clone: DAgger
    policy: PPO


def mbmf(
    env: EnvLike,
    *,
    planning_steps: int = 400,
    cloning_steps: int = 600,
    planner_settings: Mapping[str, Any] | None = None,
    policy_settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    backend: BackendName = "torch",
) -> Stages:
    """A PPO agent that starts as a copy of a planner. Call `.policy.learn` to fine-tune it.

    1. MPC learns a model of state differences, and plans in it by random shooting.
    2. DAgger copies the planner into a network, which acts without planning.
    3. That network becomes PPO's actor, which real rewards can take past the model's errors.

    Args:
        env: A Gymnasium id, an `Env` or a factory.
        planning_steps: Environment steps of stage 1.
        cloning_steps: Environment steps of stage 2.
        planner_settings: Hyperparameters of `planning.MPC`.
        policy_settings: Hyperparameters of `pg.PPO`.
        seed: Seed of all three agents.
        backend: "torch" or "tensorflow".
    """
    planning_steps = check("planning_steps", planning_steps, Count)
    cloning_steps = check("cloning_steps", cloning_steps, Count)
    common: dict[str, Any] = {"seed": seed, "backend": backend}
    # The clone's weights fit only an actor with the same layers and inputs.
    clone_settings: dict[str, Any] = common | {"activation": "relu"}
    # Little noise and small steps, so that the first updates do not undo the copy.
    fine_tuning_settings: dict[str, Any] = {"initial_std": 0.3, "lr": 1e-3}
    fine_tuning_settings |= policy_settings or {}
    policy = PPO(env, shared=False, **clone_settings, **fine_tuning_settings)

    shooting: dict[str, Any] = {"planner": "shooting", "horizon": 10}
    planner = MPC(policy.spare_env, **common, **shooting | dict(planner_settings or {}))
    if planning_steps < planner.warmup:
        raise ValueError(f"planning_steps must reach the planner's warmup, {planner.warmup}.")
    planner.learn(planning_steps)

    names = "hidden", "layer_norm", "rescale", "normalize_observations", "network", "device"
    layers = {name: getattr(policy, name) for name in names}
    clone = DAgger(policy.spare_env, expert=planner, train_every=1, **layers, **common)
    clone.learn(cloning_steps)

    policy.actor.set_weights(clone.policy.get_weights())
    policy.normalizer.restore(clone.normalizer.state())
    for stage in (planner.history, clone.history):
        ends = policy.steps + stage.steps
        policy.history.add_episodes(np.column_stack([stage.returns, stage.lengths, ends]))
        policy.history.total_steps += stage.total_steps
    return Stages(planner, clone, policy)
