"""The exercises of chapters 6 to 8 in which the solution is part of an agent."""

from typing import Any

import numpy as np

from rlbook import ac, dqn, mdp, pg
from rlbook.core.evaluation import evaluate
from rlbook.core.masks import Mask
from rlbook.exercises.exercise import Solution
from rlbook.exercises.training import TrainingExercise
from rlbook.nn import Array
from rlbook.pg.policy_agent import Batch

RISK_LEVEL = 0.25
# The probability of each reward. The actions have the best mean, worst case and CVaR, in turn.
REWARD_PROBABILITIES = ({20: 0.8, -10: 0.2}, {2: 1.0}, {10: 0.9, 0: 0.1})
STATE_COUNT = 3


def train_risk_averse_agent(select_cvar_actions: Solution, seed: int) -> float:
    """Train QR-DQN with the solution as its greedy policy, and return the CVaR of its returns."""
    rows = [
        (state, (state + index) % 3, STATE_COUNT, probability, reward)
        for state in range(STATE_COUNT)
        for index, outcomes in enumerate(REWARD_PROBABILITIES)
        for reward, probability in outcomes.items()
    ]
    env = mdp.MDP.from_rows(rows, terminal=STATE_COUNT).to_env
    settings: dict[str, Any] = {
        "hidden": (32,),
        "lr": 0.01,
        "batch_size": 64,
        "warmup": 400,
        "train_every": 8,
    }
    agent = dqn.QRDQN.from_preset(
        "book", env, n_envs=8, n_quantiles=20, kappa=0.1, epsilon=0.5, seed=seed, **settings
    )

    def select_actions(
        observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        actions = np.array(select_cvar_actions(agent.online(observations), RISK_LEVEL))
        return agent.exploration.randomize(actions, masks, rng) if explore else actions

    agent.select_actions = select_actions  # type: ignore[method-assign]
    agent.framework.compiles = True  # The update does not call the solution.
    agent.learn(5000, progress=False)
    returns = np.sort(evaluate(agent, episodes=1000, seed=seed).returns)
    return float(returns[: round(RISK_LEVEL * len(returns))].mean())


def train_penalized_ppo(kl_penalty_loss: Solution, seed: int) -> float:
    """Train PPO on CartPole with the solution as its actor's loss, and return the greedy return."""
    settings: dict[str, Any] = {
        "hidden": (32,),
        "layer_norm": False,
        "lr": 0.03,
        "max_grad_norm": None,
    }
    agent = pg.PPO(
        "CartPole-v1", rollout_steps=256, batch_size=256, epochs=20, seed=seed, **settings
    )

    def compute_loss(batch: Batch) -> Array:
        policy, value = agent.compute_policy_and_value(batch)
        old_log_p = batch.old_log_prob
        losses = kl_penalty_loss(policy.log_p, old_log_p, batch.action, batch.advantage, 3.0)
        return batch.mean(losses + pg.value_loss(value, batch.target))

    estimate_advantages = agent.estimate_advantages

    def attach_old_policy(rollout: pg.Rollout) -> Batch:
        # The exact divergence needs log π_old of every action, not only of the selected one.
        log_p = agent.compute_policy(rollout.observation, None).log_p
        return estimate_advantages(rollout)._replace(old_log_prob=log_p)

    agent.compute_loss = compute_loss  # type: ignore[method-assign]
    agent.estimate_advantages = attach_old_policy  # type: ignore[method-assign]
    agent.learn(7000, progress=False)
    return evaluate(agent, episodes=3, seed=seed).mean


def train_ddpg_with_noise(advance_noise: Solution, seed: int) -> float:
    """Train DDPG on the mountain car with the solution's noise, and return the greedy return."""
    settings: dict[str, Any] = {
        "hidden": (32, 32),
        "lr": 3e-3,
        "batch_size": 64,
        "tau": 0.05,
        "n_step": 5,
    }
    settings |= {"warmup": 4000, "train_every": 8, "actor_warmup": 200}
    agent = ac.DDPG("MountainCarContinuous-v0", n_envs=8, seed=seed, **settings)
    select_greedy_actions, noise = agent.select_actions, np.zeros((8, 1))

    def select_actions(
        observations: np.ndarray, masks: Mask, explore: bool, rng: np.random.Generator
    ) -> np.ndarray:
        nonlocal noise
        actions = select_greedy_actions(observations, masks, False, rng)
        if explore:
            noise = advance_noise(noise, rng.standard_normal(noise.shape), 0.97, 0.7)
            actions += noise
        return actions.clip(-1, 1)

    agent.select_actions = select_actions  # type: ignore[method-assign]
    agent.framework.compiles = True  # The update does not call the solution.
    agent.learn(10_000, progress=False)
    return evaluate(agent, episodes=2, seed=seed).mean


EXERCISES = {
    "select_cvar_actions": TrainingExercise(
        train_risk_averse_agent,
        target_score=4.5,
        metric="CVaR of the return",
        hint="Average only the lowest quantiles of each action. The network does not sort them.",
    ),
    "kl_penalty_loss": TrainingExercise(
        train_penalized_ppo,
        target_score=250,
        hint="Examine both signs: the loss must fall with ρ A, and rise with the divergence.",
    ),
    "advance_noise": TrainingExercise(
        train_ddpg_with_noise,
        target_score=50,
        hint="Iterate your function, and measure the noise's standard deviation and correlation.",
    ),
}
