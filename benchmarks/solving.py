"""One timed run of one library, until 20 greedy episodes average the target.

rlbook runs with its constructor defaults, and the peers with RL Zoo's settings. All get the same
evaluation at the same steps, on Gymnasium's own environment. Libraries are imported lazily.
"""

import importlib
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

FIRST_SEED = 100  # Defaults were tuned on lower seeds.


class Task(NamedTuple):
    chapter: str
    env_id: str
    target: float
    budget: int  # RL Zoo's, because its schedules are fractions of it
    evaluation_interval: int


TASKS = {
    "DQN": Task("dqn", "CartPole-v1", 475, 50_000, 1024),
    "QRDQN": Task("dqn", "CartPole-v1", 475, 50_000, 1024),
    "A2C": Task("pg", "CartPole-v1", 475, 500_000, 1024),
    "PPO": Task("pg", "CartPole-v1", 475, 100_000, 1024),
    "TRPO": Task("pg", "CartPole-v1", 475, 100_000, 1024),
    "DDPG": Task("ac", "Pendulum-v1", -200, 20_000, 512),
    "TD3": Task("ac", "Pendulum-v1", -200, 20_000, 512),
    "SAC": Task("ac", "Pendulum-v1", -200, 20_000, 512),
}


class SolveTimer:
    """Times one run, and excludes the time spent evaluating the greedy policy."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.envs = gym.make_vec(task.env_id, 20, vectorization_mode="sync")
        self.seconds = self.steps = math.inf
        self.evaluation_seconds = 0.0
        self.started = time.perf_counter()

    def check_solved(self, act: Callable[[Any], Any], steps: int) -> bool:
        paused = time.perf_counter()
        observations, _ = self.envs.reset(seed=10_000)
        returns, running = np.zeros(20), np.ones(20, dtype=bool)
        while running.any():
            observations, rewards, terminated, truncated, _ = self.envs.step(act(observations))
            returns += rewards * running
            running &= ~(terminated | truncated)
        if returns.mean() >= self.task.target:
            self.seconds, self.steps = paused - self.started - self.evaluation_seconds, steps
        self.evaluation_seconds += time.perf_counter() - paused
        return self.steps == steps


def run_rlbook(name: str, task: Task, seed: int) -> SolveTimer:
    from rlbook import Every

    agent_class = getattr(importlib.import_module(f"rlbook.{task.chapter}"), name)
    timer = SolveTimer(task)

    def evaluate_policy(agent: Any) -> bool:
        return timer.check_solved(
            lambda batch: np.array([agent.act(o) for o in batch]), agent.steps
        )

    agent = agent_class(task.env_id, seed=seed)
    agent.learn(
        task.budget, callback=Every(task.evaluation_interval, evaluate_policy), progress=False
    )
    return timer


def run_sb3(name: str, task: Task, seed: int, library: Any = None) -> SolveTimer:
    import sb3_peer

    timer = SolveTimer(task)
    model = sb3_peer.build(name, task.env_id, seed, library)
    # The peer calls back before the update that a step triggers, so evaluate one step later.
    step_offset = model.n_envs

    def should_continue(*_: Any) -> bool:
        steps = model.num_timesteps - step_offset
        if steps == 0 or steps % task.evaluation_interval:
            return True
        return not timer.check_solved(
            lambda batch: model.predict(batch, deterministic=True)[0], steps
        )

    model.learn(task.budget, callback=should_continue)
    return timer


def run_sbx(name: str, task: Task, seed: int) -> SolveTimer:
    import sbx

    return run_sb3(name, task, seed, sbx)


# The nearest that rejax's settings come to RL Zoo's, and the steps in each of its iterations.
REJAX: dict[str, tuple[int, dict[str, Any]]] = {
    "DQN": (
        2,
        {
            "learning_rate": 2.3e-3,
            "num_envs": 2,
            "batch_size": 64,
            "fill_buffer": 1000,
            "target_update_freq": 256,
            "polyak": 0.0,
            "eps_end": 0.04,
            "exploration_fraction": 0.16,
            "max_grad_norm": 10,
        },
    ),
    "PPO": (
        256,
        {
            "learning_rate": 1e-3,
            "num_envs": 8,
            "num_steps": 32,
            "num_minibatches": 1,
            "num_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "ent_coef": 0.0,
            "max_grad_norm": 0.5,
        },
    ),
    "SAC": (1, {"learning_rate": 1e-3, "fill_buffer": 100, "polyak": 0.995}),
}


def run_rejax(name: str, task: Task, seed: int) -> SolveTimer:
    import jax
    import rejax

    timer, (steps_per_iteration, settings) = SolveTimer(task), REJAX[name]
    algorithm = getattr(rejax, name).create(
        env=task.env_id, total_timesteps=task.budget, **settings
    )
    state = algorithm.init_state(jax.random.PRNGKey(seed))
    iterations = task.evaluation_interval // steps_per_iteration

    @jax.jit
    def train(state: Any) -> Any:
        return jax.lax.fori_loop(0, iterations, lambda _, s: algorithm.train_iteration(s), state)

    @jax.jit
    def act(state: Any, observations: Any) -> Any:
        """Return greedy actions, as for the other libraries. rejax's `make_act` samples."""
        if name == "DQN":
            return algorithm.agent.apply(state.q_ts.params, observations).argmax(axis=1)
        policy = algorithm.actor.apply(state.actor_ts.params, observations, method="_action_dist")
        return policy.mode() if name == "PPO" else 2 * jax.numpy.tanh(policy.mode())

    for steps in range(task.evaluation_interval, task.budget + 1, task.evaluation_interval):
        state = jax.block_until_ready(train(state))
        if timer.check_solved(lambda batch, state=state: np.array(act(state, batch)), steps):
            break
    return timer


RUNS = {"rlbook": run_rlbook, "SB3": run_sb3, "SBX": run_sbx, "rejax": run_rejax}

if __name__ == "__main__":
    library, name, seed = sys.argv[1:]
    timer = RUNS[library](name, TASKS[name], int(seed))
    # The Unix time at which the task was solved, minus the time spent in evaluation.
    print(
        json.dumps(time.time() - timer.evaluation_seconds if timer.steps < math.inf else math.inf)
    )
