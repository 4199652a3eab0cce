"""The training exercises of chapters 2 to 5. Each notebook states its solution's signature."""

import gymnasium as gym
import numpy as np

from rlbook import approx, dp, envs, mc_td, mdp
from rlbook.approx.features import ACTIVE, Active
from rlbook.core.evaluation import evaluate
from rlbook.exercises.exercise import Solution
from rlbook.exercises.training import TrainingExercise

MAX_FEATURE_COUNT = 15


def score_gambler_model(list_transitions: Solution, seed: int) -> float:
    """Solve the solution's MDP, and return its policy's win rate in the real game."""
    goal, win_probability, game_count = 20, 0.4, 4000
    model = mdp.MDP.from_rows(list_transitions(goal, win_probability), terminal=[0, goal])
    solution, rng = dp.value_iteration(model, gamma=1), np.random.default_rng(seed)
    stakes, win_count = {capital: solution.act(capital) for capital in range(1, goal)}, 0
    for _ in range(game_count):
        capital = 13
        while 0 < capital < goal:
            stake = min(max(stakes[capital], 1), capital)
            capital += stake if rng.random() < win_probability else -stake
        win_count += capital >= goal
    return win_count / game_count


def score_finite_horizon_policy(plan: Solution, seed: int) -> float:
    """Return the exact probability that the planned policy crosses FrozenLake within 40 steps."""
    model, horizon = mdp.MDP.from_env("FrozenLake8x8-v1"), 40
    p = model.continuing.toarray().reshape(64, 4, 64)
    actions = np.asarray(plan(p.copy(), model.rewards.copy(), horizon))
    if actions.shape != (horizon, 64):
        raise ValueError(f"The actions must have shape {(horizon, 64)}, not {actions.shape}.")
    distribution, states, probability = model.table.start, np.arange(64), 0.0
    for step_actions in actions:
        probability += distribution @ model.rewards[states, step_actions]
        distribution = distribution @ p[states, step_actions]
    return probability


def score_reward_shaping(shape_reward: Solution, seed: int) -> float:
    """Train Q-learning on shaped rewards, and return its greedy return on the original ones."""
    layout = np.full((20, 20), ".")
    layout[0, 0], layout[-1, -1], layout[10, 4:16] = "S", "G", "#"
    maze = envs.GridWorld(["".join(row) for row in layout])
    env, gamma = gym.wrappers.TimeLimit(maze, 200), 0.99
    distances = (38 - np.indices((20, 20)).sum(axis=0)).ravel().tolist()
    agent = mc_td.QLearning(env, alpha=0.5, gamma=gamma, compiled=False, seed=seed)
    state, _ = env.reset(seed=seed)
    for _ in range(3000):
        action = agent.act(state, explore=True)
        next_state, reward, terminated, truncated, _ = env.step(action)
        shaped_reward = shape_reward(reward, distances[state], distances[next_state], gamma)
        agent.update(state, action, shaped_reward, next_state, terminated, truncated)
        state = env.reset()[0] if terminated or truncated else next_state
    return evaluate(agent, env, episodes=1, seed=seed).mean


def score_cartpole_features(compute_features: Solution, seed: int) -> float:
    """Fit LSPI with the solution's features to random transitions, and return its greedy return."""
    size = len(compute_features(np.zeros(4)))
    if size > MAX_FEATURE_COUNT:
        raise ValueError(f"Return at most {MAX_FEATURE_COUNT} features, not {size}.")

    class SolutionFeatures(approx.Features):
        def _build(self, dimensions: int) -> None:
            self.size = size

        def active(self, point: np.ndarray) -> Active:
            x = np.empty(size, ACTIVE)
            x["index"], x["value"] = np.arange(size), compute_features(point.copy())
            return x

    features = SolutionFeatures(low=-1, high=1)  # The ranges are required, and unused.
    agent = approx.LSPI("CartPole-v1", features=features, gamma=0.95, ridge=1e-6, seed=seed)
    agent.fit(approx.collect("CartPole-v1", steps=5000, seed=seed), iterations=10)
    return evaluate(agent, episodes=5, seed=seed).mean


EXERCISES = {
    "list_gambler_transitions": TrainingExercise(
        score_gambler_model,
        0.49,
        "Check which outcome has win_probability, and that every stake is listed.",
        metric="win rate",
    ),
    "plan_finite_horizon": TrainingExercise(
        score_finite_horizon_policy,
        0.12,
        "Row t is the policy with horizon − t steps left, so the last row is computed first.",
        metric="success probability",
        seeds=(0,),
    ),
    "shape_reward": TrainingExercise(
        score_reward_shaping,
        -45,
        "The shaping term is γ Φ(s′) − Φ(s), and the potential Φ must rise towards the goal.",
        metric="greedy return",
    ),
    "compute_cartpole_features": TrainingExercise(
        score_cartpole_features,
        250,
        "The value is highest in the middle of each range. Add products of the components.",
        metric="greedy return",
    ),
}
