"""Running statistics that make learning independent of the units of observations and rewards.

No statistic has an absolute floor or limit, so scaling the data scales the statistic.
"""

import math
from typing import Any

import numpy as np

from rlbook.core.checkpoint import restore_array
from rlbook.nn.array import Array, namespace
from rlbook.nn.backend import Backend
from rlbook.nn.layers import CONTRAST

MAX_DEVIATIONS = 10.0  # Keeps an outlier from dominating the network's other inputs.
MAX_SCALED_RETURN = 5.0


class RunningMoments:
    """The mean and variance of all samples so far, merged by the formula of Chan et al. (1979).

    Args:
        shape: The shape of one sample.
    """

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.mean, self.variance, self.count = np.zeros(shape), np.zeros(shape), 0.0

    @property
    def std(self) -> np.ndarray:
        """The standard deviation, or 0 where it is only rounding error of the mean."""
        std = np.sqrt(self.variance)
        return np.where(std > 1e-9 * np.abs(self.mean), std, 0.0)

    def update(self, samples: np.ndarray) -> None:
        """Merge samples of shape (count, *shape)."""
        fraction = len(samples) / (self.count + len(samples))
        sample_mean = samples.sum(axis=0, dtype=float) / len(samples)
        deviations, shift = samples - sample_mean, sample_mean - self.mean
        sample_variance = (deviations * deviations).sum(axis=0) / len(samples)
        self.variance = (1 - fraction) * (self.variance + fraction * shift * shift)
        self.variance = self.variance + fraction * sample_variance
        self.mean, self.count = self.mean + fraction * shift, self.count + len(samples)

    def state(self) -> list[Any]:
        """Return the mean, the variance and the count."""
        return [np.array(self.mean), np.array(self.variance), self.count]

    def restore(self, state: list[Any]) -> None:
        """Load what `state` returned."""
        restore_array(moments := np.empty((2, *np.shape(self.mean))), np.array(state[:2]))
        (self.mean, self.variance), self.count = moments, state[2]


def invert(scale: np.ndarray) -> np.ndarray:
    """Return 1 / scale, or 0 where the scale is 0: a constant carries no information."""
    return (scale > 0) / np.where(scale > 0, scale, 1.0)


class Normalizer:
    """Maps observations to network inputs. This base class leaves them unchanged.

    Attributes:
        count: Number of observations in the statistics.
    """

    count: float = 0

    def __call__(self, observations: Array) -> Array:
        """Normalize a batch of observations, as NumPy arrays or as tensors."""
        return observations

    def update(self, observations: np.ndarray) -> None:
        """Merge a batch of observations into the statistics."""

    def state(self) -> list[Any]:
        """Return the statistics."""
        return []

    def restore(self, state: list[Any]) -> None:
        """Load what `state` returned.

        Raises:
            ValueError: If the statistics were saved with another `normalize_observations`.
        """
        if len(state) != len(self.state()):
            raise ValueError("The checkpoint was trained with another normalize_observations.")


class _AffineNormalizer(Normalizer):
    """Computes (x − offset) · factor."""

    offset: np.ndarray
    factor: np.ndarray

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __call__(self, observations: Array) -> Array:
        if isinstance(observations, np.ndarray):
            return self.normalize(observations, self.offset, self.factor)

        def normalize_tensor() -> tuple[Array, Array]:
            offset = self._backend.feed(lambda: self.offset, (self, "offset"), observations)
            factor = self._backend.feed(lambda: self.factor, (self, "factor"), observations)
            return observations, self.normalize(observations, offset, factor)  # Keeps the id valid.

        return self._backend.compute_once((self, id(observations)), normalize_tensor)[1]

    def normalize(self, observations: Array, offset: Array, factor: Array) -> Array:
        """Apply the given statistics."""
        return (observations - offset) * factor


class VectorNormalizer(_AffineNormalizer):
    """Standardizes each entry by its running mean and standard deviation, and clips it to ±10.

    An entry that has not varied yet becomes 0.

    Args:
        backend: Feeds the statistics into updates.
        is_numeric: Booleans of shape (size,). Other entries, such as one-hot ones, pass unchanged.
        tolerance: The subtracted center moves only to stay within this many standard deviations
            of the running mean.
    """

    def __init__(self, backend: Backend, is_numeric: np.ndarray, tolerance: float = 0.0) -> None:
        super().__init__(backend)
        self._tolerance = tolerance
        self._center: np.ndarray = np.zeros(is_numeric.shape)
        self._is_numeric, self._moments = is_numeric, RunningMoments(is_numeric.shape)
        self._refresh()

    def normalize(self, observations: Array, offset: Array, factor: Array) -> Array:
        standardized = (observations - offset) * factor
        return namespace(observations).clip(standardized, -MAX_DEVIATIONS, MAX_DEVIATIONS)

    def update(self, observations: np.ndarray) -> None:
        self._moments.update(observations)
        mean, radius = self._moments.mean, self._tolerance * self._moments.std
        self._center = self._center.clip(mean - radius, mean + radius) if self.count else mean
        self._refresh()

    def state(self) -> list[Any]:
        return [*self._moments.state(), self._center.copy()]

    def restore(self, state: list[Any]) -> None:
        super().restore(state)
        self._moments.restore(state)
        self._center = np.empty_like(self._center)
        restore_array(self._center, state[3])
        self._refresh()

    def _refresh(self) -> None:
        moments, self.count = self._moments, self._moments.count
        self.offset = np.where(self._is_numeric, self._center, 0).astype(np.float32)
        factor = np.minimum(invert(moments.std), np.finfo(np.float32).max)
        self.factor = np.where(self._is_numeric, factor, 1).astype(np.float32)


class ImageNormalizer(_AffineNormalizer):
    """Subtracts the mean image, and divides each channel by the range of values seen in it.

    A static background becomes 0, so it cannot drive a filter's ReLU permanently inactive.

    Args:
        backend: Feeds the statistics into updates.
        shape: (channels, height, width).
    """

    def __init__(self, backend: Backend, shape: tuple[int, ...]) -> None:
        super().__init__(backend)
        self._total = np.zeros(shape)
        self._low, self._high = np.full(shape[0], np.inf), np.full(shape[0], -np.inf)
        self._refresh()

    def normalize(self, observations: Array, offset: Array, factor: Array) -> Array:
        xp = namespace(observations)
        return (xp.astype(observations, xp.float32) - offset) * factor

    def update(self, observations: np.ndarray) -> None:
        self._total += observations.sum(axis=0, dtype=float)
        self._low = np.minimum(self._low, observations.min(axis=(0, 2, 3)))
        self._high = np.maximum(self._high, observations.max(axis=(0, 2, 3)))
        self.count += len(observations)
        self._refresh()

    def state(self) -> list[Any]:
        return [self._total, self._low, self._high, self.count]

    def restore(self, state: list[Any]) -> None:
        super().restore(state)
        for array, saved in zip((self._total, self._low, self._high), state, strict=False):
            restore_array(array, saved)
        self.count = state[3]
        self._refresh()

    def _refresh(self) -> None:
        self.offset = (self._total / max(self.count, 1)).astype(np.float32)
        self.factor = (CONTRAST * invert(self._high - self._low)).astype(np.float32)[:, None, None]


class RewardScale:
    """The magnitude of discounted returns: max(standard deviation, largest magnitude / 5).

    A value network's output is multiplied by it, so the network works with numbers near 1 while
    values stay in the environment's units. After Lee et al. (2025), "Hyperspherical normalization
    for scalable deep reinforcement learning".

    Args:
        backend: Feeds the scale into updates.
        enabled: If False, the scale stays 1.
        per_step: Measure single rewards, by their root mean square in place of the deviation.
            This scale hardly grows as the policy improves. Growth multiplies the current values,
            and a maximum over actions is slow to correct such an overestimate.

    Attributes:
        value: The scale. It is 1 until a reward other than 0 has been seen.
    """

    def __init__(self, backend: Backend, enabled: bool, per_step: bool = False) -> None:
        self._per_step = per_step
        self._backend, self.enabled, self.value = backend, enabled, 1.0
        self._moments, self._max_magnitude = RunningMoments(), 0.0
        self._running_returns: dict[int, float] = {}  # By environment index.

    def get(self) -> Array:
        """Return the scale: a tensor inside an update, and a float elsewhere."""
        if self._backend.active_call is None or not self.enabled:
            return self.value
        return self._backend.feed(lambda: np.array(self.value, np.float32), self)

    def multiply(self, outputs: Array) -> Array:
        """Convert network outputs to the environment's units."""
        return outputs * self.get() if self.enabled else outputs

    def divide(self, values: Array) -> Array:
        """Convert values in the environment's units to the network's."""
        return values / self.get() if self.enabled else values

    def update(self, reward: np.ndarray, discount: np.ndarray, env_index: np.ndarray) -> None:
        """Accumulate G ← γ G + r in each environment. All arguments have shape (step_count,).

        Only a discount of 0 resets G: values bootstrap through a time limit, so G does too.
        """
        if not self.enabled:
            return
        running, returns = self._running_returns, []
        for r, gamma, env in zip(
            reward.tolist(), discount.tolist(), env_index.tolist(), strict=True
        ):
            returns.append(running.get(env, 0.0) + r)
            if not self._per_step:
                running[env] = min(gamma, 0.999) * returns[-1]  # γ = 1 would leave G unbounded.
        self._moments.update(samples := np.array(returns))
        self._max_magnitude = max(self._max_magnitude, float(np.abs(samples).max()))
        self._refresh()

    def state(self) -> list[Any]:
        """Return the statistics."""
        statistics = self._moments.state(), self._max_magnitude, dict(self._running_returns)
        return list(statistics) if self.enabled else []

    def restore(self, state: list[Any]) -> None:
        """Load what `state` returned.

        Raises:
            ValueError: If the statistics were saved with another `normalize_rewards`.
        """
        if bool(state) != self.enabled:
            raise ValueError("The checkpoint was trained with another normalize_rewards.")
        if state:
            self._moments.restore(state[0])
            self._max_magnitude, self._running_returns = state[1], dict(state[2])
            self._refresh()

    def _refresh(self) -> None:
        spread = math.hypot(self._moments.std, self._moments.mean if self._per_step else 0.0)
        self.value = max(spread, self._max_magnitude / MAX_SCALED_RETURN) or 1.0
