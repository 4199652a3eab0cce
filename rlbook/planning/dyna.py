"""Dyna: learning from each real step, and then from steps simulated by a learned model."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rlbook.core.schedules import Schedule, Terms, convert_to_terms
from rlbook.core.settings import Natural, NonNegative, StepSize
from rlbook.jit import compilable, constant
from rlbook.mc_td.agent import TabularAgent, require_finite
from rlbook.mc_td.loop import Step
from rlbook.mc_td.policies import sample_index
from rlbook.planning.model import (
    NEXT_STATE,
    NONE,
    PROBABILITY,
    REWARD,
    SAME_PAIR,
    TERMINATED,
    Memory,
    TableModel,
)

_MAX_CHUNK_STEPS = 65_536  # Real steps between resizes of the model's arrays.


class ModelBasedAgent(TabularAgent, TableModel):
    """A table of action values and a `TableModel`, which `to_mdp` exports.

    Args:
        planning_steps: The number of model-based updates after each real step.
        memory: See `TableModel`. By default, all samples have equal weight.
    """

    planning_steps: Natural = 20
    memory: Memory = math.inf

    bytes_per_entry = 17 + 32 + 128

    def __post_init__(self) -> None:
        super().__post_init__()
        TableModel.__init__(self, self.observations.n, self.actions.n, self.memory)

    @compilable
    def add_to_model(self, step: Step) -> int:
        """Add a real transition to the model, and return the index of its (state, action) pair."""
        pair = step.state * self.n_actions + step.action
        self.record(pair, step.reward, step.next_state, step.terminated)
        return pair

    @compilable
    def compute_sample_target(self, outcome: int) -> float:
        """r̂ + γ max_a Q(s′, a) for one outcome."""
        row = self.outcomes[outcome]
        next_value = 0.0 if row[TERMINATED] else self.compute_max_q(row[NEXT_STATE])
        return self.estimates[outcome, REWARD] + self.get_gamma() * next_value

    @compilable
    def compute_expected_target(self, pair: int) -> float:
        """Σ p̂(s′ | s, a) [r̂ + γ max_a Q(s′, a)] over all of a pair's outcomes."""
        total, outcome = 0.0, self.first_outcome[pair]
        while outcome != NONE:
            total += self.estimates[outcome, PROBABILITY] * self.compute_sample_target(outcome)
            outcome = self.outcomes[outcome, SAME_PAIR]
        return total

    @compilable
    def set_q_value(self, state: int, action: int, target: float) -> None:
        """Q(s, a) ← target. An expected update has no sampling variance, so it needs no α."""
        self.q[state, action] = require_finite(target)
        self.visits[state, action] += 1

    def _reserve_steps(self, step_count: int) -> None:
        self.reserve_outcomes(step_count)

    def _advance(self, until_step: int, until_episode: int) -> None:
        steps = min(
            until_step - self.steps, _MAX_CHUNK_STEPS, max(1, 2**24 // (1 + self.planning_steps))
        )
        self._reserve_steps(steps)
        super()._advance(self.steps + steps, until_episode)

    def _state(self) -> dict[str, Any]:
        used = self.n_outcomes[0]
        model = {"outcomes": self.outcomes[:used], "estimates": self.estimates[:used]}
        return super()._state() | model

    def _restore(self, state: dict[str, Any]) -> None:
        self.outcomes = np.empty((len(state["outcomes"]), 6), np.int64)
        self.estimates = np.empty((len(state["outcomes"]), 2))
        super()._restore(state)


class DynaQ(ModelBasedAgent):
    """Q-learning on each real step, and on `planning_steps` previously visited pairs (L9-1).

    Args:
        expected: Whether to plan with the expectation over a pair's outcomes. False samples one
            outcome, as the book does, which is cheaper with many outcomes but adds variance (F9-7).

    References:
        Sutton (1990), Integrated Architectures for Learning, Planning, and Reacting Based on
        Approximating Dynamic Programming.
    """

    alpha: StepSize | Schedule | None = 0.1
    expected: bool = True

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "book": {"alpha": 0.25, "epsilon": Schedule.exponential(0.2, 0.99), "expected": False},
        "maze": {"alpha": 1.0, "gamma": 0.95, "planning_steps": 50, "memory": 1},
    }

    @compilable
    def backup(self, step: Step) -> None:
        target = step.reward + step.discount * self.compute_max_q(step.next_state)
        self.update_q_value(step.state, step.action, target)
        self.add_to_model(step)
        for _ in range(self.planning_steps):
            self.plan(self.known_pairs[sample_index(self.rng, self.n_known[0])], step.number)

    @compilable
    def plan(self, pair: int, step_number: int) -> None:
        """Run one planning step for a visited pair, at the cumulative step `step_number`."""
        self.update_from_model(pair, 0.0)

    @compilable
    def update_from_model(self, pair: int, bonus: float) -> None:
        """Update one pair from the model, with `bonus` added to its reward."""
        state, action = divmod(pair, self.n_actions)
        if self.expected:
            self.set_q_value(state, action, self.compute_expected_target(pair) + bonus)
        else:
            outcome = self.sample(pair, self.rng)
            self.update_q_value(state, action, self.compute_sample_target(outcome) + bonus)


class DynaQPlus(DynaQ):
    """Dyna-Q that plans with a bonus κ√τ for a pair last tried τ real steps ago (F9-6).

    τ continues across episodes. An untried action is modeled as a zero-reward self-loop.

    Args:
        kappa: κ, the coefficient of the exploration bonus.
        memory: See `TableModel`. The default is short, for nonstationary environments.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        8.3.
    """

    kappa: NonNegative | Schedule = 1e-3
    memory: Memory = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.last_tried = np.zeros(self.tries.shape, np.int64)

    @constant
    def kappa_terms(self) -> Terms:
        """`kappa` as the terms of a schedule, for compiled code."""
        return convert_to_terms(self.kappa)

    add_to_base_model = ModelBasedAgent.add_to_model

    @compilable
    def add_to_model(self, step: Step) -> int:
        pair = self.add_to_base_model(step)
        self.last_tried[pair] = step.number
        return pair

    @compilable
    def plan(self, pair: int, step_number: int) -> None:
        state, action = pair // self.n_actions, sample_index(self.rng, self.n_actions)
        pair = state * self.n_actions + action  # Any action of a known state, tried or not.
        bonus = self.evaluate_schedule(self.kappa_terms) * math.sqrt(
            step_number - self.last_tried[pair]
        )
        if self.tries[pair]:
            self.update_from_model(pair, bonus)
        elif self.legal[state, action]:
            self.set_q_value(state, action, self.get_gamma() * self.compute_max_q(state) + bonus)
