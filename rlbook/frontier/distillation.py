"""Policy distillation (Rusu and others, 2016)."""

import functools
from typing import Any

import numpy as np

from rlbook.core.agent import Agent
from rlbook.core.masks import Mask
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Positive
from rlbook.frontier.dagger import DAgger
from rlbook.nn import Array, namespace
from rlbook.pg.actions import OneChoice
from rlbook.pg.distributions import kl_divergence

_MIN_PROBABILITY = 1e-12  # Keeps a teacher's logarithms finite.


def distillation_loss(student: Array, teacher: Array, temperature: float) -> Array:
    """KL(softmax(teacher / τ) ‖ softmax(student)). Both are logits: (batch, actions).

    Args:
        student: The student's logits.
        teacher: The teacher's scores.
        temperature: τ. A lower value makes the teacher's distribution more nearly greedy.
    """
    xp = namespace(student)
    return kl_divergence(xp.log_softmax(teacher / temperature), xp.log_softmax(student))


class Distillation(DAgger):
    """Trains a student, usually a smaller one, on a teacher's score for every action.

    Args:
        expert: The teacher: an agent with `action_probs` or `q_values`, or a function from an
            observation to one score for each action. `fit` takes such scores in place of actions.
        temperature: τ. Below 1 it sharpens the teacher, as Q-values that differ little need.

    References:
        Rusu et al. (2016), Policy Distillation.
    """

    temperature: Positive | Schedule = 1.0

    def build(self) -> None:
        super().build()
        has_scores = hasattr(self.expert, "action_probs") or hasattr(self.expert, "q_values")
        if isinstance(self.expert, Agent) and not has_scores:
            raise ValueError(
                f"{self.expert} has neither action_probs nor q_values. Copy it with DAgger."
            )

    def compute_loss(self, observation: Array, label: Array, mask: Array | None = None) -> Array:
        """Return the mean of `distillation_loss` over a batch, among the legal actions."""
        student, teacher = (
            self.actions.distribution(logits, mask, None).logits
            for logits in (self.policy(observation), label)
        )
        return namespace(student).mean(
            distillation_loss(student, teacher, self.current.temperature)
        )

    def query_expert(self, observation: Any, mask: Any) -> Any:
        teacher: Any = self.expert
        if hasattr(teacher, "action_probs"):
            probs = teacher.action_probs(observation, mask)
            if isinstance(probs, list):  # One distribution for each action dimension.
                probs = functools.reduce(np.multiply.outer, probs).ravel()
            return np.log(np.maximum(probs, _MIN_PROBABILITY))
        return getattr(teacher, "q_values", teacher)(observation)

    def encode_label(self, answer: Any) -> np.ndarray:
        scores = np.array(answer, np.float32)
        if scores.shape != (self.actions.n,) or not np.isfinite(scores).all():
            raise ValueError(
                f"The teacher must give {self.actions.n} finite scores, one for each action, not "
                f"{answer!r}."
            )
        return scores

    def get_label_form(self) -> tuple[tuple[int, ...], Any]:
        return (self.actions.n,), np.float32

    def get_expert_action(self, label: Any, mask: Mask) -> Any:
        return np.where(True if mask is None else mask, label, -np.inf).argmax()

    def _codecs(self) -> tuple[Any, OneChoice]:
        fix = "To copy a teacher's continuous actions, use DAgger."
        return self.make_observation_codec(), OneChoice(self.action_space, fix)
