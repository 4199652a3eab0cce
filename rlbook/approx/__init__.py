"""Chapter 5: linear function approximation, least squares and fitted Q-iteration."""

from rlbook.approx.bases import CoarseCoding, Fourier, Polynomial, RadialBasis
from rlbook.approx.features import Features
from rlbook.approx.fitted_q import FittedQIteration
from rlbook.approx.gradient_q import GradientQ
from rlbook.approx.least_squares import incremental_lstd, lsmc, lstd, td_fixed_point
from rlbook.approx.linear_value import LinearValue
from rlbook.approx.lspi import LSPI
from rlbook.approx.one_hot import FeatureTable, OneHot
from rlbook.approx.prediction import gradient_mc, gradient_td, semi_gradient_td, td_lambda
from rlbook.approx.sarsa import LinearSarsa
from rlbook.approx.sarsa_lambda import LinearSarsaLambda
from rlbook.approx.tiles import TileCoding
from rlbook.approx.transitions import Transitions, collect

__all__ = [
    "LSPI",
    "CoarseCoding",
    "FeatureTable",
    "Features",
    "FittedQIteration",
    "Fourier",
    "GradientQ",
    "LinearSarsa",
    "LinearSarsaLambda",
    "LinearValue",
    "OneHot",
    "Polynomial",
    "RadialBasis",
    "TileCoding",
    "Transitions",
    "collect",
    "gradient_mc",
    "gradient_td",
    "incremental_lstd",
    "lsmc",
    "lstd",
    "semi_gradient_td",
    "td_fixed_point",
    "td_lambda",
]
