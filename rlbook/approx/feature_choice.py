"""Default feature maps, and their serialization for checkpoints."""

from typing import Any

from gymnasium import spaces

from rlbook.approx.bases import CoarseCoding, Fourier, Polynomial, RadialBasis
from rlbook.approx.coordinates import coordinates
from rlbook.approx.features import Features
from rlbook.approx.one_hot import FeatureTable, OneHot
from rlbook.approx.tiles import TileCoding
from rlbook.core.space_structure import is_finite
from rlbook.core.spaces import Indexer

MAX_GRID_DIMENSION_COUNT = 12

_BUILT_IN_CLASSES = (
    OneHot,
    FeatureTable,
    Polynomial,
    Fourier,
    RadialBasis,
    CoarseCoding,
    TileCoding,
)
_CLASSES_BY_NAME: dict[str, type[Features]] = {cls.__name__: cls for cls in _BUILT_IN_CLASSES}


def serialize_features(features: Features) -> dict[str, Any] | Features:
    """Convert a built-in map to a dict of hyperparameters. A user's class is returned unchanged."""
    if type(features) not in _BUILT_IN_CLASSES:
        return features
    return {"kind": type(features).__name__, **features.settings}


def deserialize_features(features: Any) -> Features:
    """Invert `serialize_features`.

    Raises:
        ValueError: If `features` is neither such a dict nor a `Features` instance.
    """
    if isinstance(features, dict) and features.get("kind") in _CLASSES_BY_NAME:
        settings = dict(features)
        return _CLASSES_BY_NAME[settings.pop("kind")](**settings)
    if not isinstance(features, Features):
        raise ValueError(f"features must be a feature map, such as TileCoding(), not {features!r}.")
    return features


def make_default_tile_features(space: spaces.Space) -> Features:
    """Return one-hot for a finite space, or else 8 tilings with at most 8 tiles per dimension."""
    if is_finite(space) and Indexer(space).n <= 2**20:
        return OneHot()
    per_side = int(2 ** (14 / coordinates(space).size)) - 1
    return TileCoding(tilings=8, tiles=min(max(per_side, 1), 8))


def make_default_rbf_features(space: spaces.Space) -> Features:
    """Return one-hot for a small finite space, or else a grid of about 100 radial bases at most.

    Raises:
        ValueError: If the space has more than `MAX_GRID_DIMENSION_COUNT` dimensions.
    """
    if is_finite(space) and Indexer(space).n <= 1000:
        return OneHot()
    if (dimension_count := coordinates(space).size) > MAX_GRID_DIMENSION_COUNT:
        raise ValueError(
            f"The default features for {dimension_count} dimensions are a grid of "
            f"2^{dimension_count} centres. Pass features=, such as Fourier(order=1, coupling=2)."
        )
    return RadialBasis(centres=min(max(int(100 ** (1 / dimension_count)), 2), 6))
