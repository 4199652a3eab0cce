"""Detection of observations that a discretizer or a feature map cannot distinguish."""

import numpy as np

CHECK_INTERVAL = 64
MIN_VIOLATION_COUNT = 50
MAX_VIOLATION_FRACTION = 0.2
MIN_SATURATED_COUNT = 1000
FIRST_SPAN_COUNT = 250  # The observed spans are measured at this count, times 1, 4, 16, …
MIN_SPAN_FRACTION = 0.02  # Of the range, for each dimension.
MIN_WIDEST_SPAN_FRACTION = 0.25  # Of the range, for at least one dimension.


class RangeMonitor:
    """Raises an error if a range does not fit the training observations.

    Clipping the tails of a distribution is intended. Three cases are errors, because the agent
    would act at random: a dimension often exceeds both the range and its declared bounds, it always
    lies beyond the same end of the range, or its declared bounds are far wider than its values.

    Args:
        ranges: The low and high values that each dimension is clipped to, shape (2, dimensions).
        declared_bounds: The low and high bounds of the observation space, of the same shape.
        parameter: How the user sets the range, for the error message.
        resolution: The fraction of the range within which points have nearly the same encoding, for
            all dimensions or for each.
    """

    def __init__(
        self,
        ranges: np.ndarray,
        declared_bounds: np.ndarray,
        parameter: str,
        resolution: float | np.ndarray,
    ) -> None:
        self.ranges, self.parameter, self.resolution = ranges, parameter, resolution
        is_finite, is_equal = np.isfinite(ranges), np.isclose(ranges, declared_bounds, atol=0)
        self._is_declared = (is_finite & is_equal).all(axis=0)
        self._span_count, self._previous_span = FIRST_SPAN_COUNT, np.zeros(ranges.shape[1])
        margin = 0.01 * (ranges[1] - ranges[0])  # Tolerates rounding at a bound.
        self._low = np.minimum(ranges[0], declared_bounds[0]) - margin
        self._high = np.maximum(ranges[1], declared_bounds[1]) + margin
        self._pending: list[np.ndarray] = []
        self._count, self._violation_counts = 0, np.zeros(len(margin), np.int64)
        self._minimum, self._maximum = np.full(len(margin), np.inf), np.full(len(margin), -np.inf)

    def add(self, point: np.ndarray) -> None:
        """Queue a point of shape (dimensions,), and pass each full queue to `check`."""
        if len(self._pending) >= CHECK_INTERVAL:
            points, self._pending = np.array(self._pending), []
            self.check(points)
        self._pending.append(point)

    def discard_last(self) -> None:
        """Remove the last queued point. A terminal observation is never acted on."""
        del self._pending[-1:]

    def check(self, points: np.ndarray) -> None:
        """Add points to the statistics, and test them.

        Args:
            points: Observations, shape (count, dimensions).

        Raises:
            ValueError: If a dimension is in one of the three error cases.
        """
        while len(points):
            head, points = np.split(points, [self._span_count - self._count])
            self._check_clipping(head)
            if self._count == self._span_count:
                self._check_spans()

    def _check_spans(self) -> None:
        span = self._maximum - self._minimum
        # A span that still grows, as a step counter's does, may yet fill its range.
        is_testable = self._is_declared & (span < 2 * self._previous_span)
        self._span_count, self._previous_span = 4 * self._span_count, span
        fraction = span / (self.ranges[1] - self.ranges[0])  # 0 if constant or ignored.
        is_narrow = is_testable & (fraction < np.minimum(self.resolution, MIN_WIDEST_SPAN_FRACTION))
        if not is_narrow[fraction > 0].all():
            is_narrow &= fraction < MIN_SPAN_FRACTION
        if is_narrow.any():
            axis = is_narrow.argmax()
            low, high = self.ranges[:, axis]
            raise ValueError(
                f"In dimension {axis}, the declared bounds [{low:g}, {high:g}] are far wider than "
                f"the range of {self._count:,} observations, [{self._minimum[axis]:g}, "
                f"{self._maximum[axis]:g}], so the agent cannot distinguish them. Correct the "
                f"observation space, or pass a narrower range as {self.parameter}."
            )

    def _check_clipping(self, points: np.ndarray) -> None:
        self._count += len(points)
        self._violation_counts += ((points < self._low) | (points > self._high)).sum(axis=0)
        self._minimum = np.minimum(self._minimum, points.min(axis=0))
        self._maximum = np.maximum(self._maximum, points.max(axis=0))
        limit = max(MIN_VIOLATION_COUNT, MAX_VIOLATION_FRACTION * self._count)
        is_invalid = self._violation_counts >= limit
        is_saturated = (self._maximum < self.ranges[0]) | (self._minimum > self.ranges[1])
        if self._count >= MIN_SATURATED_COUNT:
            is_invalid |= is_saturated
        if is_invalid.any():
            axis = is_invalid.argmax()
            count = self._count if is_saturated[axis] else self._violation_counts[axis]
            low, high = self.ranges[:, axis]
            raise ValueError(
                f"In dimension {axis}, {count:,} of {self._count:,} observations lie outside the "
                f"bounds [{low:g}, {high:g}] and are clipped, so the agent cannot distinguish "
                f"them. The observed range is [{self._minimum[axis]:g}, {self._maximum[axis]:g}]. "
                f"Correct the observation space, or pass the actual range as {self.parameter}."
            )
