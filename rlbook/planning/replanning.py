"""Executing several actions of each MPC plan, to measure the benefit of replanning."""

from typing import NamedTuple

import numpy as np

from rlbook.core.runner import convert_reward, reset_env, step_env
from rlbook.core.settings import Count, check
from rlbook.planning.mpc import MPC


class Trip(NamedTuple):
    """One episode, with the model's predictions for it.

    Attributes:
        observations: The flattened observation after each action, shape (steps, size).
        foreseen: The current plan's prediction of that observation, shape (steps, size).
        rewards: Shape (steps,).
    """

    observations: np.ndarray
    foreseen: np.ndarray
    rewards: np.ndarray


def drive(agent: MPC, steps: int, *, replan_every: int = 1, seed: int | None = None) -> Trip:
    """Run one episode without learning, and replan at a fixed interval.

    Args:
        agent: An agent whose model is fitted.
        steps: Maximum number of steps.
        replan_every: Steps between plans. 1 is MPC, and `agent.horizon` is open-loop control.
        seed: Seed of the environment and the planner.

    Returns:
        The observations, predictions and rewards.

    Raises:
        ValueError: If `replan_every` exceeds `agent.horizon`.
    """
    steps, replan_every = check("steps", steps, Count), check("replan_every", replan_every, Count)
    if replan_every > agent.horizon:
        raise ValueError(f"replan_every={replan_every} exceeds the horizon of {agent.horizon}.")
    rng = np.random.default_rng(seed).spawn(1)[0]
    with agent.open_evaluation_env() as env:
        observation, records = reset_env(env, seed)[0], []
        for step in range(steps):
            if (plan_index := step % replan_every) == 0:
                plan = agent.plan(observation, rng=rng)
            observation, reward, terminated, truncated, _ = step_env(env, plan.actions[plan_index])
            encoded = agent.observations.encode(observation)
            records.append(
                (encoded, plan.observations[plan_index], convert_reward(reward, step + 1))
            )
            if terminated or truncated:
                break
    return Trip(*map(np.array, zip(*records, strict=True)))
