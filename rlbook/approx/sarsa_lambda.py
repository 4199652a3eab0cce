"""Semi-gradient SARSA(λ) (L5-2)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from rlbook.approx.online_agent import OnlineAgent
from rlbook.approx.sarsa import BOOK
from rlbook.approx.traces import Traces
from rlbook.approx.updates import trace_step
from rlbook.core.runner import Transition
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Probability


class LinearSarsaLambda(OnlineAgent):
    """z ← γλ z + x(S, A), then w ← w + α δ z, with δ = R + γ q̂(S′, A′) − q̂(S, A).

    Args:
        lam: λ, the trace decay rate.
        trace: "replacing" sets an active feature's trace to 1, and "accumulating" adds 1 to it.
            Replacing traces have lower variance, require binary features, and are the default for
            them.

    References:
        Sutton and Barto (2018), Reinforcement Learning: An Introduction, 2nd edition, section
        12.7.
    """

    lam: Probability | Schedule = 0.9
    trace: Literal["accumulating", "replacing"] | None = None

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"book": BOOK | {"lam": 0.5}}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._resolve_trace()
        self.traces = Traces(self.weights.size)
        self._pending: Transition | None = None

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        self._resolve_trace()

    def _resolve_trace(self) -> None:
        if self.trace is None:
            self.trace = "replacing" if self.features.binary else "accumulating"
        if self.trace == "replacing" and not self.features.binary:
            raise ValueError(
                f"Replacing traces need binary features, which {type(self.features).__name__}'s "
                'are not. Use trace="accumulating".'
            )

    def _learn(self, step: Transition, alpha: float) -> None:
        # A transition is pending until the next action is known.
        if self._pending is not None:
            self._update(self._pending, step.action, alpha)
        self._pending = step
        if step.terminated or step.truncated:
            last_action = self._choose(step.next_observation, step.next_mask, True, self.rng)
            self._update(step, last_action, alpha)
            self._clear_episode()

    def _update(self, step: Transition, next_action: int, alpha: float) -> None:
        x, action, reward, next_x, terminated, _, _, _ = step
        discount, traces = 0.0 if terminated else self._now(self.gamma), self.traces
        traces.count = trace_step(
            self.weights, x, action, reward, discount, next_x, next_action,
            alpha, self._now(self.lam), self.trace == "replacing",
            traces.z, traces.nonzero_indices, traces.count,
        )  # fmt: skip
        self.updates += 1

    def _clear_episode(self) -> None:
        self._pending = None
        self.traces.clear()

    def _restart_episodes(self) -> None:
        super()._restart_episodes()
        self._clear_episode()
