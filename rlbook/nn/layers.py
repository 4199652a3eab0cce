"""Network architectures, as plain functions of their weights and inputs.

Written once, the same layers run under either framework to learn, and on NumPy to act.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Protocol

import numpy as np

from rlbook.nn.array import Array, as_float_images, namespace

HE_GAIN = 6**0.5  # He initialization, which preserves the variance through ReLU layers.
CONTRAST = 4.0  # Brings the differences in brightness within a game's screen to about 1.

Weights = Iterator[Array]
"""Each layer takes its own from the front, in the order that `initial_weights` listed them."""


class Layers(Protocol):
    """An architecture. `backend.network(layers, rng)` gives it weights."""

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the initial weights, in the order in which a call reads them."""

    def __call__(self, weights: Weights, /, *inputs: Any, **named: Any) -> Any: ...


def _uniform(rng: np.random.Generator, shape: tuple[int, ...], fan_in: int) -> np.ndarray:
    return rng.uniform(-1, 1, shape) / math.sqrt(fan_in)


@dataclass(frozen=True)
class MLP:
    """Dense layers with an activation between them: (batch, sizes[0]) → (batch, sizes[-1]).

    Args:
        sizes: The widths of the input, of each hidden layer and of the output.
        activation: Of the hidden layers.
        gain: The hidden layers' initial weights are uniform within ±gain / √inputs.
        last_gain: The same for the output layer.
        copies: Number of independent networks in one batched product, giving (copies, batch, out).
        layer_norm: Standardize each hidden layer before its activation (Ba et al., 2016). This
            bounds the outputs on unseen inputs, which keeps bootstrapped values from diverging.
    """

    sizes: Sequence[int]
    activation: Literal["relu", "tanh"] = "relu"
    gain: float = 1.0
    last_gain: float = 1.0
    copies: int | None = None
    layer_norm: bool = False

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the initial weights, in the order in which a call reads them."""
        weights = []
        for layer, (n_in, n_out) in enumerate(pairwise(self.sizes), start=2):
            gain = self.last_gain if layer == len(self.sizes) else self.gain
            if self.copies:
                shapes = (self.copies, n_in, n_out), (self.copies, 1, n_out)
                weights += [gain * _uniform(rng, shape, n_in) for shape in shapes]
            else:
                weights += [gain * _uniform(rng, (n_in, n_out), n_in)]
                weights += [min(gain, 1.0) * _uniform(rng, (n_out,), n_in)]
        return weights

    def __call__(self, weights: Weights, x: Array) -> Array:
        xp = namespace(x)
        activation = getattr(xp, self.activation)
        for _ in self.sizes[2:]:
            x = xp.affine(x, next(weights), next(weights))
            x = activation(xp.layer_norm(x) if self.layer_norm else x)
        return xp.affine(x, next(weights), next(weights))


@dataclass(frozen=True)
class NoisyMLP:
    """Dense layers whose weights have factorized noise of learned scale (L6-16, L6-17).

        y = x (μ_w + σ_w ⊙ ε_in ε_outᵀ) + μ_b + σ_b ⊙ ε_out

    Without `noise`, the layers use their means μ.

    Args:
        sizes: The widths of the input, of each hidden layer and of the output.
        sigma: The initial noise scale, before division by √inputs.
        layer_norm: Whether to standardize each hidden layer before its activation.
    """

    sizes: Sequence[int]
    sigma: float = 0.5
    layer_norm: bool = False

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the initial weights, in the order in which a call reads them."""
        weights = []
        for n_in, n_out in pairwise(self.sizes):
            shapes = (n_in, n_out), (n_out,)
            weights += [_uniform(rng, shape, n_in) for shape in shapes]
            weights += [np.full(shape, self.sigma / math.sqrt(n_in)) for shape in shapes]
        return weights

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """ε_in and ε_out of every layer, concatenated: sign(z) √|z| for a standard normal z."""
        z = rng.standard_normal(sum(self.sizes[:-1]) + sum(self.sizes[1:]), dtype=np.float32)
        return np.sign(z) * np.sqrt(np.abs(z))

    def __call__(self, weights: Weights, x: Array, noise: Array | None = None) -> Array:
        xp = namespace(x)
        for layer, (n_in, n_out) in enumerate(pairwise(self.sizes)):
            mu_w, mu_b, sigma_w, sigma_b = (next(weights) for _ in range(4))
            inputs = xp.relu(xp.layer_norm(x) if self.layer_norm else x) if layer else x
            x = xp.affine(inputs, mu_w, mu_b)
            if noise is not None:
                noise_in, noise_out = noise[:n_in], noise[n_in : n_in + n_out]
                x = x + xp.affine(inputs * noise_in, sigma_w, sigma_b) * noise_out
                noise = noise[n_in + n_out :]
        return x


@dataclass(frozen=True)
class Trunk:
    """Plain ReLU layers, then `head`, which has sizes[-1] inputs and gets any further arguments.

    Args:
        sizes: The widths of the input and of each ReLU layer.
        head: The layers that follow.
        layer_norm: Whether to standardize each hidden layer before its activation.
    """

    sizes: Sequence[int]
    head: Layers
    layer_norm: bool = False

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the initial weights, in the order in which a call reads them."""
        plain = MLP(self.sizes, gain=HE_GAIN, last_gain=HE_GAIN)
        return plain.initial_weights(rng) + self.head.initial_weights(rng)

    def __call__(self, weights: Weights, x: Array, *rest: Any) -> Any:
        xp = namespace(x)
        for _ in self.sizes[1:]:
            x = xp.affine(x, next(weights), next(weights))
            x = xp.relu(xp.layer_norm(x) if self.layer_norm else x)
        return self.head(weights, x, *rest)


Convolutions = tuple[tuple[int, int, int], ...]
"""(filters, kernel size, stride) for each layer."""

BOOK_CONVOLUTIONS: Convolutions = ((16, 8, 4), (32, 4, 2))
NATURE_CONVOLUTIONS: Convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_CONVOLUTIONS: Convolutions = ((16, 3, 1),)


def default_convolutions(shape: Sequence[int]) -> Convolutions:
    """Return the book's layers (F6-4), or one small layer for images under 36 pixels a side."""
    return BOOK_CONVOLUTIONS if min(shape[1:]) >= 36 else SMALL_CONVOLUTIONS


def count_features(shape: Sequence[int], convolutions: Convolutions) -> int:
    """Return the number of features that the convolutions output for one image.

    Args:
        shape: (channels, height, width).
        convolutions: (filters, kernel size, stride) of each layer.

    Raises:
        ValueError: If the image is too small for a kernel.
    """
    channels, height, width = shape
    for filters, size, stride in convolutions:
        if min(height, width) < size:
            raise ValueError(f"Images of shape {shape} are too small for layers {convolutions}.")
        channels, height, width = filters, *((n - size) // stride + 1 for n in (height, width))
    return channels * height * width


@dataclass(frozen=True)
class ConvNet:
    """Convolutions, then `head` on the flattened result. Takes (batch, channels, height, width).

    The head has `count_features(shape, convolutions)` inputs, and receives any further arguments.

    Args:
        channels: The number of input channels.
        convolutions: (filters, kernel size, stride) of each layer.
        head: The layers that follow.
        centered: Subtract each channel's mean. Otherwise a uniform background dominates the
            gradient, and can make a filter's ReLU permanently inactive.
        normalized: The images arrive with their mean already subtracted.
        layer_norm: Standardize the whole output of each convolution before its activation.
    """

    channels: int
    convolutions: Convolutions
    head: Layers
    centered: bool = False
    normalized: bool = False
    layer_norm: bool = False

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the initial weights, in the order in which a call reads them."""
        weights, channels = [], self.channels
        gain, bias_gain = (HE_GAIN, 0.0) if self.centered or self.normalized else (1.0, 1.0)
        for filters, size, _ in self.convolutions:
            fan_in = size * size * channels
            weights += [gain * _uniform(rng, (filters, size, size, channels), fan_in)]
            weights += [bias_gain * _uniform(rng, (filters,), fan_in)]
            channels = filters
        return weights + self.head.initial_weights(rng)

    def __call__(self, weights: Weights, images: Array, *rest: Any) -> Any:
        xp = namespace(images)
        x = as_float_images(images)
        if self.centered and not self.normalized:
            x = CONTRAST * (x - xp.mean(x, axis=(2, 3), keepdims=True))
        x = xp.permute_dims(x, (0, 2, 3, 1))
        for _, _, stride in self.convolutions:
            x = xp.conv2d(x, next(weights), next(weights), stride)
            if self.layer_norm:
                flat = xp.layer_norm(xp.reshape(x, (-1, math.prod(x.shape[1:]))))
                x = xp.reshape(flat, (-1, *x.shape[1:]))
            x = xp.relu(x)
        return self.head(weights, xp.reshape(x, (-1, math.prod(x.shape[1:]))), *rest)


@dataclass(frozen=True)
class Constant:
    """Learned numbers that depend on no input, such as a temperature.

    Args:
        initial: Their initial values.
    """

    initial: Sequence[float] | np.ndarray

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the initial weights, in the order in which a call reads them."""
        return [np.array(self.initial)]

    def __call__(self, weights: Weights) -> Array:
        return next(weights)
