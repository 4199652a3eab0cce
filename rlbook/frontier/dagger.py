"""Dataset aggregation (Ross, Gordon and Bagnell, 2011)."""

import numpy as np

from rlbook.core.schedules import Schedule
from rlbook.core.settings import Probability
from rlbook.frontier.cloning import BehaviorCloning


class DAgger(BehaviorCloning):
    """Cloning in which the learner acts and the expert labels the states it visits (F10-7).

    So the examples come to cover the states that the learner's own mistakes lead to.

    Args:
        beta: Probability that the expert selects a step's action. By default, the first episode's.

    References:
        Ross et al. (2011), A Reduction of Imitation Learning and Structured Prediction to No-
        Regret Online Learning.
    """

    beta: Probability | Schedule = Schedule.exponential(1.0, decay=0.01)

    def is_expert_acting(self, rng: np.random.Generator) -> bool:
        return rng.random() < self.current.beta
