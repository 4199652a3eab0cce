"""Prediction: the state values of a fixed policy, estimated from sampled episodes."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rlbook.core.environment import EnvLike
from rlbook.core.history import History
from rlbook.core.memory import require_memory
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, check
from rlbook.core.spaces import Codec, Indexer
from rlbook.mc_td import predictors
from rlbook.mc_td.agent import TabularAgent
from rlbook.mc_td.importance_sampling import Sampling
from rlbook.mc_td.predictors import Predictor, V

_SAMPLE_MEAN: dict[str, Any] = {"alpha_half_life": 1}  # α = 1 / visits.


@dataclass(frozen=True)
class Prediction:
    """An estimate of v_π. An unvisited state keeps its initial value.

    Attributes:
        values: The estimates, shape (states,).
        visits: The update count of each value, shape (states,).
        recorded: The estimates at each of `record_at` in ascending order, shape
            (len(record_at), states).
        history: The episodes that were sampled.
        observations: The codec from an observation to a state index.
    """

    values: np.ndarray
    visits: np.ndarray = field(repr=False)
    recorded: np.ndarray = field(repr=False)
    history: History
    observations: Codec = field(repr=False)

    def value(self, observation: Any) -> float:
        """Return V(s) for one observation."""
        return float(self.values[self.observations.encode(observation)])


def mc_prediction(
    env: EnvLike,
    policy: Any = None,
    *,
    episodes: int,
    gamma: float = 0.99,
    first_visit: bool = True,
    seed: int | None = None,
    record_at: Iterable[int] = (),
    **settings: Any,
) -> Prediction:
    """Estimate v_π as the mean return after the visits to each state (L4-1).

    Args:
        env: A Gymnasium id, an `Env` or a factory.
        policy: None for uniformly random, probabilities of shape (states, actions), one action per
            state, a deterministic function of the observation, or a tabular agent for its greedy
            policy.
        episodes: The number of episodes to sample.
        gamma: Discount factor in [0, 1].
        first_visit: Whether to use only the first visit to a state in each episode.
        seed: Determines the whole run.
        record_at: The episode counts at which to keep a copy of the estimate.
        **settings: Hyperparameters of `TabularAgent`, such as `action_mask`, `bins` and
            `initial_q`.

    Returns:
        The estimate.

    Raises:
        ValueError: If the policy or another argument is invalid.
    """
    agent = predictors.MonteCarloPrediction(
        env, gamma=gamma, first_visit=first_visit, seed=seed, **_SAMPLE_MEAN | settings
    )
    return _predict(agent, policy, policy, episodes, record_at)


def off_policy_prediction(
    env: EnvLike,
    policy: Any,
    behavior: Any = None,
    *,
    episodes: int,
    gamma: float = 0.99,
    sampling: Sampling = "weighted",
    seed: int | None = None,
    record_at: Iterable[int] = (),
    **settings: Any,
) -> Prediction:
    """Estimate v_π from the episodes of another policy, by importance sampling (eq. 4.12).

    Args:
        env, episodes, gamma, seed, record_at, **settings: As for `mc_prediction`.
        policy: The target policy, in any form that `mc_prediction` accepts.
        behavior: The policy that selects the actions, in any such form.
        sampling: "weighted", "ordinary" or "per_decision". See `ImportanceSampler`.

    Returns:
        The estimate.

    Raises:
        ValueError: If an argument is invalid, or `behavior` never takes an action that `policy`
            can.
    """
    agent = predictors.OffPolicyPrediction(
        env, gamma=gamma, sampling=sampling, seed=seed, **_SAMPLE_MEAN | settings
    )
    return _predict(agent, policy, behavior, episodes, record_at)


def td_prediction(
    env: EnvLike,
    policy: Any = None,
    *,
    episodes: int,
    gamma: float = 0.99,
    alpha: float | Schedule | None = None,
    n_step: int = 1,
    seed: int | None = None,
    record_at: Iterable[int] = (),
    **settings: Any,
) -> Prediction:
    """Estimate v_π by TD(0) (F4-8) or n-step TD (eq. 4.13).

    Args:
        env, policy, episodes, gamma, seed, record_at, **settings: As for `mc_prediction`.
        alpha: The step size. With None, each state's step size decays with its update count.
        n_step: The number of rewards in the target.

    Returns:
        The estimate.

    Raises:
        ValueError: If the policy or another argument is invalid.
    """
    n_step = check("n_step", n_step, Count)
    n_step_td = functools.partial(predictors.NStepPrediction, n_step=n_step)
    build = predictors.TDPrediction if n_step == 1 else n_step_td
    agent = build(env, gamma=gamma, alpha=alpha, seed=seed, **settings)
    return _predict(agent, policy, policy, episodes, record_at)


def td_lambda_prediction(
    env: EnvLike,
    policy: Any = None,
    *,
    episodes: int,
    gamma: float = 0.99,
    alpha: float | Schedule | None = None,
    lam: float | Schedule = 0.8,
    trace: Literal["replacing", "accumulating"] = "replacing",
    seed: int | None = None,
    record_at: Iterable[int] = (),
    **settings: Any,
) -> Prediction:
    """Estimate v_π by TD(λ) with eligibility traces (eq. 4.14).

    Args:
        env, policy, episodes, gamma, seed, record_at, **settings: As for `mc_prediction`.
        alpha: The step size. With None, each state's step size decays with its update count.
        lam: λ, the trace decay rate.
        trace: "replacing" or "accumulating". See `SarsaLambda`.

    Returns:
        The estimate.

    Raises:
        ValueError: If the policy or another argument is invalid.
    """
    agent = predictors.TDLambdaPrediction(
        env, gamma=gamma, alpha=alpha, lam=lam, trace=trace, seed=seed, **settings
    )
    return _predict(agent, policy, policy, episodes, record_at)


def _predict(
    agent: Predictor, policy: Any, behavior: Any, episodes: int, record_at: Iterable[int]
) -> Prediction:
    episodes = check("episodes", episodes, Count)
    record_episodes = sorted(check("record_at", tuple(record_at), tuple[Count, ...]))
    if record_episodes and record_episodes[-1] > episodes:
        raise ValueError(f"record_at contains {record_episodes[-1]:,}, but episodes={episodes:,}.")
    require_memory(
        agent.q.nbytes * len(record_episodes), "The record", "Put fewer episodes in record_at."
    )
    target = _convert_to_probabilities(policy, agent)
    behavior_probabilities = (
        target if behavior is policy else _convert_to_probabilities(behavior, agent)
    )
    if len(uncovered := np.argwhere((target > 0) & (behavior_probabilities == 0))):
        state, action = uncovered[0]
        raise ValueError(
            f"The policy can take action {action} in state {state} and the behavior never does, "
            "so its value cannot be estimated. Give every such action a nonzero probability."
        )
    agent.set_policies(behavior_probabilities, target)

    recorded = np.empty((len(record_episodes), len(agent.q)))
    for index, episode_count in enumerate([*record_episodes, episodes]):
        if episode_count > agent.episodes:
            agent.learn(episodes=episode_count - agent.episodes)
        recorded[index : index + 1] = agent.q[:, V]
    return Prediction(
        agent.q[:, V], agent.visits[:, V], recorded, agent.history, agent.observations
    )


def _convert_to_probabilities(policy: Any, agent: Predictor) -> np.ndarray:
    """Convert any form of policy to π(a | s), shape (states, actions)."""
    from rlbook.mdp.names import Names  # Imports SciPy, which control does not need.
    from rlbook.mdp.policies import read_policy

    if isinstance(policy, TabularAgent):
        policy = policy.policy
    elif callable(policy):
        policy = _tabulate_policy(policy, agent)
    states, actions = agent.legal.shape
    names = Names("state", states), Names("action", actions)
    return np.ascontiguousarray(read_policy(policy, agent.legal, np.zeros(states, bool), *names))


def _tabulate_policy(policy: Any, agent: Predictor) -> list[int]:
    """Evaluate a deterministic policy function in each state."""
    states = agent.observations
    if not isinstance(states, Indexer):
        raise ValueError("With bins=, give the policy as a table over the cells, or as an agent.")
    samples = [
        [agent.actions.encode(policy(states.decode(state))) for state in range(states.n)]
        for _ in range(2 + 1000 // states.n)
    ]
    if any(actions != samples[0] for actions in samples):
        raise ValueError(
            "The policy function gave different actions for one observation. Give a random "
            "policy as probabilities (states, actions), or as None for the uniform one."
        )
    return samples[0]
