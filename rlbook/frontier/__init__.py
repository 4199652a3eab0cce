"""Chapter 10: derivative-free search, imitation, transfer, meta-learning and learned models."""

from rlbook.frontier.cem import CEM, fit_elite
from rlbook.frontier.cloning import BehaviorCloning
from rlbook.frontier.cma_es import CMAES
from rlbook.frontier.dagger import DAgger
from rlbook.frontier.densities import mixture_loss, sample_mixture, vae_loss
from rlbook.frontier.distillation import Distillation, distillation_loss
from rlbook.frontier.evolution import EvolutionStrategies, antithetic_gradient, centered_ranks
from rlbook.frontier.fine_tuning import fine_tune
from rlbook.frontier.guided_cost import GuidedCostLearning, cost_loss, trajectory_weights
from rlbook.frontier.i2a import I2A, imagine, learn_model
from rlbook.frontier.inverse import (
    InferredReward,
    expected_visits,
    max_entropy_irl,
    soft_value_iteration,
    with_reward,
)
from rlbook.frontier.mbmf import Stages, mbmf
from rlbook.frontier.meta import Lifetimes, MetaLearner, lifetime_advantage, play_bandits
from rlbook.frontier.recurrent import GRU
from rlbook.frontier.successor import SuccessorFeatures, improved_q, successor_target
from rlbook.frontier.tasks import Randomized, TaskConditioned
from rlbook.frontier.value_expansion import MVE, expand
from rlbook.frontier.world_model import WorldModel

__all__ = [
    "CEM",
    "CMAES",
    "GRU",
    "I2A",
    "MVE",
    "BehaviorCloning",
    "DAgger",
    "Distillation",
    "EvolutionStrategies",
    "GuidedCostLearning",
    "InferredReward",
    "Lifetimes",
    "MetaLearner",
    "Randomized",
    "Stages",
    "SuccessorFeatures",
    "TaskConditioned",
    "WorldModel",
    "antithetic_gradient",
    "centered_ranks",
    "cost_loss",
    "distillation_loss",
    "expand",
    "expected_visits",
    "fine_tune",
    "fit_elite",
    "imagine",
    "improved_q",
    "learn_model",
    "lifetime_advantage",
    "max_entropy_irl",
    "mbmf",
    "mixture_loss",
    "play_bandits",
    "sample_mixture",
    "soft_value_iteration",
    "successor_target",
    "trajectory_weights",
    "vae_loss",
    "with_reward",
]
