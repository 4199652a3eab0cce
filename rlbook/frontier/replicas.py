"""Replicas of an evolution strategy on an executor's workers, synchronized by seeds and returns."""

import threading
import uuid
from collections import deque
from concurrent.futures import Executor
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlbook.core.environment import EnvLike, serialize_env
from rlbook.core.environment.making import is_library_layer, list_layers
from rlbook.core.history import History

MAX_RETAINED_GENERATIONS = 8  # A worker that is further behind receives the weights again.
MAX_RETAINED_RUNS = 8  # A worker that serves more runs evicts the least recently used replica.

TrialResult = tuple[float, float, int]
"""One episode's discounted return, undiscounted return and length."""

_worker = threading.local()


class GenerationResult(NamedTuple):
    """The inputs of one update. `seeds` and `fitness` have shape (population,)."""

    seeds: np.ndarray
    fitness: np.ndarray
    sigma: float
    lr: float


class WorkerRequest(NamedTuple):
    """Everything that a worker receives. Its size does not depend on the number of weights."""

    run_id: str
    generation: int
    results: tuple[GenerationResult, ...]  # Of the most recent generations, oldest first.
    pair_index: int
    seed: int
    sigma: float


class Replicas:
    """The learner's side: distributes pairs, and sends weights to workers without a replica."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.run_id, self.settings = agent, "", None
        self.results: deque[GenerationResult] = deque(maxlen=MAX_RETAINED_GENERATIONS)

    def evaluate_generation(self, executor: Executor) -> list[TrialResult]:
        """Return the result of every trial of the current generation, in order."""
        import cloudpickle

        agent, settings = self.agent, self.agent.settings | {"executor": None}
        if settings != self.settings:  # Existing replicas have the previous hyperparameters.
            self.run_id, self.settings = uuid.uuid4().hex, settings
        header = self.run_id, agent.updates, tuple(self.results)
        requests = [
            WorkerRequest(*header, pair_index, int(seed), agent._generation_sigma)
            for pair_index, seed in enumerate(agent.seeds[::2])
        ]
        replies = dict(enumerate(executor.map(evaluate_pair, requests)))
        if missing := [pair_index for pair_index, reply in replies.items() if reply is None]:
            snapshot = cloudpickle.dumps(
                (type(agent), _get_env_source(agent), settings, agent.mean)
            )
            retries = [requests[pair_index] for pair_index in missing]
            retry_replies = executor.map(evaluate_pair, retries, [snapshot] * len(missing))
            replies.update(zip(missing, retry_replies, strict=True))
        return [trial for reply in replies.values() for trial in reply or ()]


def evaluate_pair(
    request: WorkerRequest, snapshot: bytes | None = None
) -> list[TrialResult] | None:
    """On a worker: apply missed updates and evaluate θ ± σε. None requests a `snapshot`."""
    replicas = vars(_worker).setdefault("replicas", {})
    replica = replicas.pop(request.run_id, None)
    if replica is None or not 0 <= request.generation - replica.updates <= len(request.results):
        if snapshot is None:
            return None
        replica = _create_replica(snapshot, request.generation)
    missed_count = request.generation - replica.updates
    for result in request.results[len(request.results) - missed_count :]:
        replica.update_mean(result)
        replica.updates += 1

    replica.seeds[:], replica._generation_sigma = request.seed, request.sigma
    first = 2 * request.pair_index * replica.trials
    trials = [_run_trial(replica, index) for index in range(first, first + 2 * replica.trials)]
    replicas[request.run_id] = replica
    if len(replicas) > MAX_RETAINED_RUNS:
        replicas.pop(next(iter(replicas))).close()
    return trials


def _get_env_source(agent: Any) -> EnvLike:
    # A copy keeps modified attributes, but would share a custom environment's simulator handle.
    if isinstance(agent._source, gym.Env) or all(map(is_library_layer, list_layers(agent.env))):
        return serialize_env(agent.env)
    return agent._source


def _create_replica(snapshot: bytes, generation: int) -> Any:
    import cloudpickle

    agent_class, env, settings, mean = cloudpickle.loads(snapshot)
    replica = agent_class(env, **settings)
    replica.mean, replica.updates = mean, generation
    return replica


def _run_trial(replica: Any, trial_index: int) -> TrialResult:
    runner, score, discount = replica.runners[0], 0.0, 1.0
    runner.history = History()  # Only the learner keeps a history.
    replica._start_trial(trial_index)
    replica._begin_episode()
    while runner.observation is not None:
        transition = runner.step(replica._choose(*runner.current(), True, replica.rng))
        score += discount * transition.reward
        discount *= replica.gamma
    return score, runner.episode_return, runner.episode_length
