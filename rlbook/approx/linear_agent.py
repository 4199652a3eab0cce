"""The base class of agents with linear action values."""

from typing import Any

import numpy as np

from rlbook.approx import updates
from rlbook.approx.coordinates import coordinates
from rlbook.approx.feature_choice import (
    deserialize_features,
    make_default_tile_features,
    serialize_features,
)
from rlbook.approx.features import Active
from rlbook.core.memory import require_memory
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Fixed, Probability
from rlbook.core.spaces import Indexer, recommend_agent
from rlbook.mc_td.assignment import AssignOnLoad

DEFAULT_EPSILON = Schedule.linear(0.05, 0.005, 100_000)


class LinearAgent(AssignOnLoad):
    """Acts ε-greedily on q̂(s, a) = wₐ·x(s).

    Args:
        features: A map such as `TileCoding()`, which the agent copies. By default, one-hot for a
            finite space and tile coding for any other.
        epsilon: The probability of a random action during training. Weights start at 0, which is
            optimistic for negative rewards, so the agent then explores even with ε = 0.

    Attributes:
        weights: Shape (features, actions).

    Raises:
        ValueError: If the actions are not discrete, or a dimension has no finite range. Also during
            training, if the ranges do not fit the observations.
    """

    gamma: Probability | Schedule = 0.99  # type: ignore[assignment]
    features: Fixed[Any] = None
    epsilon: Probability | Schedule = DEFAULT_EPSILON

    _default_features = staticmethod(make_default_tile_features)

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = self.features.size, self.actions.n
        require_memory(24 * shape[0] * shape[1], f"A table of {shape}", "Use fewer features.")
        self.weights = np.zeros(shape)

    @property
    def settings(self) -> dict[str, Any]:
        """Every hyperparameter with its current value, and the features as a dict."""
        return super().settings | {"features": serialize_features(self.features)}

    def q_values(self, observation: Any) -> np.ndarray:
        """Return q̂(s, ·) for one observation, shape (actions,)."""
        return updates.action_values(self.weights, self._get_feature_vector(observation))

    def value(self, observation: Any, mask: Any = None) -> float:
        """Return max_a q̂(s, a) for one observation, over the legal actions if `mask` is given."""
        legal = slice(None) if mask is None else self._encode_mask(mask)
        return float(self.q_values(observation)[legal].max())

    def _codecs(self) -> tuple[Any, Indexer]:
        space = self.observation_space
        features = self._default_features(space) if self.features is None else self.features
        self.features = deserialize_features(features).for_space(space)
        return coordinates(space), Indexer(self.action_space, recommend_agent(self.action_space))

    def _get_feature_vector(self, observation: Any) -> Active:
        return self.features.peek(self.observations.encode(observation))

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "slots": self.features.slots}
