"""An image encoder whose code varies smoothly with the positions of the objects in a frame.

A dense layer has independent weights for each pixel. It gives unrelated codes to neighboring
positions of a small object, so neither the dynamics nor a good policy is simple in its code.
"""

from dataclasses import dataclass

import numpy as np

from rlbook.core.checkpoint import restore_array
from rlbook.nn import MLP, Array, namespace
from rlbook.nn.array import as_float_images
from rlbook.nn.layers import Weights

FREQUENCIES = np.pi * np.arange(1, 4, dtype=np.float32)  # Of the features of a pixel's value.
COORDINATE_SCALE = 0.2  # Small, so that the maps first tell objects apart by their values.
MAP_COUNT = 8  # Feature maps.
MOMENT_COUNT = 3  # Each map is summed with the weights 1, row and column.
INITIAL_LOG_STD = -3.0  # At 0, noise hides z from the untrained decoder, and z collapses.


def scale_pixels(frames: np.ndarray) -> np.ndarray:
    """Convert frames (batch, channels, height, width) to floats (batch, channels, pixels).

    Raises:
        ValueError: If a value is outside [0, 1], after bytes are divided by 255.
    """
    pixels = as_float_images(frames.reshape(*frames.shape[:2], -1))
    if pixels.min() < 0 or pixels.max() > 1:
        raise ValueError("WorldModel needs pixel values from 0 to 1, or from 0 to 255.")
    return pixels


class Foreground:
    """Converts frames to the inputs of `MomentEncoder`, relative to a static background.

    Args:
        shape: (channels, height, width).

    Attributes:
        background: The median frame, shape (channels, pixels).
        mass: The mean over frames of the summed distances from the background, or 0 before `fit`.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[1:]), indexing="ij")
        basis = np.ones(rows.size), rows.ravel(), columns.ravel()
        self._basis = np.array(basis, np.float32)
        self.background, self.mass = np.zeros((shape[0], rows.size), np.float32), 0.0
        self.feature_count = len(FREQUENCIES) * shape[0] + 2

    def fit(self, pixels: np.ndarray) -> None:
        """Estimate `background` and `mass` from `pixels`, shape (batch, channels, pixels)."""
        self.background = np.median(pixels, axis=0)
        self.mass = float(np.abs(self._compute_colors(pixels)).max(axis=1).sum(axis=1).mean())

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Describe each pixel of a batch of shape (batch, channels, pixels).

        Returns:
            Features, shape (batch, pixels, feature_count): cosines of the values, which separate
            objects of different brightness, then the coordinates. And summation weights, shape
            (batch, 3, pixels), which are 0 on the background.
        """
        colors = self._compute_colors(pixels)
        coordinates = np.tile(COORDINATE_SCALE * self._basis[1:], (len(pixels), 1, 1))
        features = np.concatenate([colors, coordinates], axis=1).swapaxes(1, 2)
        distance = np.abs(colors).max(axis=1, keepdims=True)
        return np.ascontiguousarray(features), distance / (self.mass or 1.0) * self._basis

    def _compute_colors(self, pixels: np.ndarray) -> np.ndarray:
        colors = [np.cos(k * pixels) - np.cos(k * self.background) for k in FREQUENCIES]
        return np.concatenate(colors, axis=1)

    def state(self) -> list:
        """Return the background and the mass."""
        return [self.background, self.mass]

    def restore(self, state: list) -> None:
        """Load what `state` returned."""
        restore_array(self.background, state[0])
        self.mass = state[1]


@dataclass(frozen=True)
class MomentEncoder:
    """Applies one network to every pixel, and reads z linearly from the feature maps' moments.

        m_k = Σ_pixels weight · f_k(value, row, column) · (1, row, column)      (μ, log σ) = W m + b

    An object that one map responds to contributes its coordinates to m. The inputs are the results
    of `Foreground`, and the output is μ followed by log σ, shape (batch, 2 · latent).

    Args:
        feature_count: Number of features of a pixel.
        latent: Size of z.
    """

    feature_count: int
    latent: int

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Sample the initial weights, in the order in which `__call__` reads them."""
        pixel_network, readout = self._get_layers()
        weight, bias = readout.initial_weights(rng)
        weight[:, self.latent :], bias[self.latent :] = 0, INITIAL_LOG_STD
        return [*pixel_network.initial_weights(rng), weight, bias]

    def __call__(self, weights: Weights, features: Array, moment_weights: Array) -> Array:
        xp, (pixel_network, readout) = namespace(features), self._get_layers()
        maps = pixel_network(weights, xp.reshape(features, (-1, self.feature_count)))
        moments = moment_weights @ xp.reshape(maps, (features.shape[0], -1, MAP_COUNT))
        return readout(weights, xp.reshape(moments, (features.shape[0], -1)))

    def _get_layers(self) -> tuple[MLP, MLP]:
        pixel_network = MLP((self.feature_count, 2 * MAP_COUNT, MAP_COUNT), gain=2, last_gain=3)
        return pixel_network, MLP((MOMENT_COUNT * MAP_COUNT, 2 * self.latent))
