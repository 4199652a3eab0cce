"""SARSA(λ): every n-step return at once, through eligibility traces."""

from typing import Literal

import numpy as np

from rlbook.core.schedules import Schedule, Terms, convert_to_terms
from rlbook.core.settings import Probability
from rlbook.jit import compilable, constant
from rlbook.mc_td.agent import TabularAgent, require_finite
from rlbook.mc_td.loop import Step

MIN_TRACE = 1e-6  # Smaller traces are dropped, so a step's cost is independent of table size.


class SarsaLambda(TabularAgent):
    """Applies each TD error to the recent steps: the backward view of the λ-return (eq. 4.14).

    δ = R + γ Q(S′, A′) − Q(S, A);   Q ← Q + α δ e;   e ← γ λ e

    Args:
        lam: λ, the trace decay rate. 0 is SARSA, and 1 is close to Monte Carlo.
        trace: A visit sets e(S, A) to 1 ("replacing") or adds 1 to it ("accumulating").

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        12.7.
    """

    lam: Probability | Schedule = 0.8
    trace: Literal["replacing", "accumulating"] = "replacing"

    needs_next_action = True
    bytes_per_entry = TabularAgent.bytes_per_entry + 24
    unsaved = (*TabularAgent.unsaved, "traces", "active", "n_active")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.traces = np.zeros(self.q.shape)
        self.active = np.zeros((self.q.size, 2), dtype=np.int64)  # The (s, a) with a trace.
        self.n_active = np.zeros(1, dtype=np.int64)

    @constant
    def lam_terms(self) -> Terms:
        """`lam` as the terms of a schedule, for compiled code."""
        return convert_to_terms(self.lam)

    @constant
    def accumulates(self) -> bool:
        """Whether the traces accumulate instead of being replaced."""
        return self.trace == "accumulating"

    @compilable
    def backup(self, step: Step) -> None:
        target = step.reward + step.discount * self.q[step.next_state, step.next_action]
        error = target - self.q[step.state, step.action]
        self.increment_trace(step.state, step.action)

        decay = 0.0 if step.ended else self.get_gamma() * self.evaluate_schedule(self.lam_terms)
        kept_count = 0
        for index in range(self.n_active[0]):
            s, a = self.active[index, 0], self.active[index, 1]
            alpha = self.compute_step_size(self.visits[s, a])
            self.q[s, a] = require_finite(self.q[s, a] + alpha * error * self.traces[s, a])
            self.traces[s, a] *= decay
            if self.traces[s, a] < MIN_TRACE:
                self.traces[s, a] = 0.0
            else:
                self.active[kept_count, 0], self.active[kept_count, 1] = s, a
                kept_count += 1
        self.n_active[0] = kept_count

    @compilable
    def increment_trace(self, state: int, action: int) -> None:
        """Update the eligibility trace of the visited pair."""
        trace, count = self.traces[state, action], self.n_active[0]
        if trace == 0:
            self.active[count, 0], self.active[count, 1] = state, action
            self.n_active[0] += 1
        self.traces[state, action] = trace + 1 if self.accumulates else 1.0
        self.visits[state, action] += 1

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self.traces[tuple(self.active[: self.n_active[0]].T)] = 0
        self.n_active[0] = 0
