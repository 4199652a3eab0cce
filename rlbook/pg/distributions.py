"""The distributions that a policy samples its actions from, on NumPy, PyTorch or TensorFlow."""

import math
from typing import NamedTuple

import numpy as np

from rlbook.nn.array import Array, namespace, require_same_shape, select

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def _require_compatible_batches(**arrays: Array) -> None:
    """Require equal shapes, except that a batch of one may be paired with a larger batch."""
    shapes = {name: tuple(x.shape) for name, x in arrays.items()}
    batch_size = max(shape[0] for shape in shapes.values())
    require_same_shape(
        **{n: (batch_size, *s[1:]) if len(s) > 1 and s[0] == 1 else s for n, s in shapes.items()}
    )


def entropy(log_p: Array) -> Array:
    """Return H = −Σ p log p over the last axis, for finite log-probabilities `log_p`."""
    xp = namespace(log_p)
    return -xp.sum(xp.exp(log_p) * log_p, axis=-1)


def kl_divergence(log_p: Array, log_q: Array) -> Array:
    """Return KL(p ‖ q) = Σ p log(p / q) over the last axis.

    Args:
        log_p: Finite log-probabilities, shape (..., outcomes).
        log_q: Of the same shape. Either argument may instead be a batch of one.

    Raises:
        ValueError: If the shapes differ otherwise.
    """
    _require_compatible_batches(log_p=log_p, log_q=log_q)
    xp = namespace(log_p)
    return xp.sum(xp.exp(log_p) * (log_p - log_q), axis=-1)


def gaussian_log_prob(x: Array, mean: Array, log_std: Array) -> Array:
    """Return log N(x; μ, σ²) = −Σ [(x − μ)² / 2σ² + log σ + log √2π], over the last axis.

    Args:
        x: Shape (batch, size).
        mean: μ, shape (batch, size).
        log_std: log σ, shape (size,).

    Returns:
        Shape (batch,).
    """
    xp = namespace(mean)
    z = (x - mean) * xp.exp(-log_std)
    return -xp.sum(0.5 * z * z + (log_std + _LOG_SQRT_2PI), axis=-1)


def gaussian_entropy(log_std: Array) -> Array:
    """H = Σ [log σ + log √2πe], over the last axis."""
    return namespace(log_std).sum(log_std + (0.5 + _LOG_SQRT_2PI), axis=-1)


def gaussian_kl(mean_p: Array, log_std_p: Array, mean_q: Array, log_std_q: Array) -> Array:
    """Return KL(p ‖ q) = Σ [log(σ_q / σ_p) + (σ_p² + (μ_p − μ_q)²) / 2σ_q² − ½].

    Args:
        mean_p: μ_p, shape (batch, size).
        log_std_p: log σ_p, shape (size,).
        mean_q: μ_q, shape (batch, size).
        log_std_q: log σ_q, shape (size,).

    Returns:
        Shape (batch,).
    """
    xp = namespace(mean_q)
    log_ratio, z = log_std_p - log_std_q, (mean_p - mean_q) * xp.exp(-log_std_q)
    return xp.sum(0.5 * (xp.exp(2 * log_ratio) + z * z - 1) - log_ratio, axis=-1)


class Categorical(NamedTuple):
    """A softmax policy, π(a) ∝ exp(logits[a]). logits: (batch, actions); actions: (batch,)."""

    logits: Array

    @property
    def log_p(self) -> Array:
        """The log-probability of every action, shape (batch, actions)."""
        return namespace(self.logits).log_softmax(self.logits)

    def log_prob(self, action: Array) -> Array:
        """Return log π(action), shape (batch,)."""
        require_same_shape(logits=tuple(self.logits.shape[:-1]), action=action)
        return select(self.log_p, action)

    def entropy(self) -> Array:
        """Return the entropy, shape (batch,)."""
        return entropy(self.log_p)

    def kl(self, other: "Categorical") -> Array:
        """Return KL(self ‖ other), shape (batch,)."""
        return kl_divergence(self.log_p, other.log_p)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Sample a batch of actions. The parameters must be NumPy arrays."""
        # The largest logit after Gumbel noise is an exact sample from the softmax.
        return (self.logits + rng.gumbel(size=self.logits.shape)).argmax(axis=-1)

    def mode(self) -> np.ndarray:
        """Return the most probable actions."""
        return self.logits.argmax(axis=-1)


class MultiCategorical(NamedTuple):
    """An independent softmax for each part of an action. Actions: (batch, parts)."""

    parts: tuple[Categorical, ...]

    def log_prob(self, action: Array) -> Array:
        """Return log π(action), shape (batch,)."""
        return sum(part.log_prob(action[:, i]) for i, part in enumerate(self.parts))

    def entropy(self) -> Array:
        """Return the entropy, shape (batch,)."""
        return sum(part.entropy() for part in self.parts)

    def kl(self, other: "MultiCategorical") -> Array:
        """Return KL(self ‖ other), shape (batch,)."""
        return sum(p.kl(q) for p, q in zip(self.parts, other.parts, strict=True))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Sample a batch of actions. The parameters must be NumPy arrays."""
        return np.stack([part.sample(rng) for part in self.parts], axis=-1)

    def mode(self) -> np.ndarray:
        """Return the most probable actions."""
        return np.stack([part.mode() for part in self.parts], axis=-1)


class Gaussian(NamedTuple):
    """Independent normal dimensions. mean, actions: (batch, size); log_std: (size,)."""

    mean: Array
    log_std: Array

    def log_prob(self, action: Array) -> Array:
        """Return log π(action), shape (batch,)."""
        _require_compatible_batches(mean=self.mean, action=action)
        return gaussian_log_prob(action, self.mean, self.log_std)

    def entropy(self) -> Array:
        """Return the entropy, a scalar, since σ does not depend on the state."""
        return gaussian_entropy(self.log_std)

    def kl(self, other: "Gaussian") -> Array:
        """Return KL(self ‖ other), shape (batch,)."""
        _require_compatible_batches(mean=self.mean, other_mean=other.mean)
        return gaussian_kl(*self, *other)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Sample a batch of actions. The parameters must be NumPy arrays."""
        return self.mean + np.exp(self.log_std) * rng.standard_normal(self.mean.shape, np.float32)

    def mode(self) -> np.ndarray:
        """Return the most probable actions."""
        return self.mean


class Hybrid(NamedTuple):
    """Independent discrete and continuous parts, whose log-probabilities add.

    Actions are floats of shape (batch, parts + size): the discrete indices, then the rest.
    """

    discrete: MultiCategorical
    continuous: Gaussian

    def log_prob(self, action: Array) -> Array:
        """Return log π(action), shape (batch,)."""
        xp, count = namespace(action), len(self.discrete.parts)
        indices = xp.astype(action[:, :count], xp.int64)
        return self.discrete.log_prob(indices) + self.continuous.log_prob(action[:, count:])

    def entropy(self) -> Array:
        """Return the entropy, shape (batch,)."""
        return self.discrete.entropy() + self.continuous.entropy()

    def kl(self, other: "Hybrid") -> Array:
        """Return KL(self ‖ other), shape (batch,)."""
        return self.discrete.kl(other.discrete) + self.continuous.kl(other.continuous)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Sample a batch of actions. The parameters must be NumPy arrays."""
        return self._join(self.discrete.sample(rng), self.continuous.sample(rng))

    def mode(self) -> np.ndarray:
        """Return the most probable actions."""
        return self._join(self.discrete.mode(), self.continuous.mode())

    def _join(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.concatenate([indices.astype(values.dtype), values], axis=1)


Distribution = Categorical | MultiCategorical | Gaussian | Hybrid
