"""Prioritized replay: transitions with a large TD error are sampled more often (L6-12, L6-13)."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rlbook.jit import cached_njit

MIN_PRIORITY = 1e-6  # So that a transition with no error can still be sampled.


@cached_njit
def set_leaves(tree: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """Write into a sum tree, where node i is the sum of nodes 2i and 2i + 1. Node 1 is the root.

    Args:
        tree: Shape (2 · leaf_count,), modified in place.
        indices: Leaf indices, shape (count,).
        values: Their new priorities, shape (count,).
    """
    for k, index in enumerate(indices):
        node = len(tree) // 2 + index
        tree[node] = values[k]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]  # Summed anew, so it cannot drift.


@cached_njit
def find_leaves(tree: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the index of the leaf at which the cumulative sum passes each fraction of the total.

    Args:
        tree: A sum tree, as `set_leaves` maintains it.
        fractions: Numbers in [0, 1), shape (count,).
    """
    indices = np.empty(len(fractions), np.int64)
    for k, fraction in enumerate(fractions):
        node, remaining_priority = 1, fraction * tree[1]
        while node < len(tree) // 2:
            node *= 2
            # Rounding must not lead to an empty subtree.
            if remaining_priority >= tree[node] and tree[node + 1] > 0:
                remaining_priority -= tree[node]
                node += 1
        indices[k] = node - len(tree) // 2
    return indices


def importance_weights(probs: np.ndarray, size: int, beta: float) -> np.ndarray:
    """Return wᵢ = (N · P(i))^−β (eq. 6.9), divided by the batch's largest (eq. 6.10).

    Args:
        probs: The sampling probabilities P(i), shape (batch,).
        size: N, the number of transitions in the buffer.
        beta: β.
    """
    weights = (size * probs) ** -beta
    return (weights / weights.max()).astype(np.float32)


class Priorities(ABC):
    """Samples indices of a `ReplayBuffer` by the magnitude of their latest TD error.

    Args:
        capacity: The buffer's capacity.
        alpha: Exponent of the priorities; 0 samples uniformly.
    """

    def __init__(self, capacity: int, alpha: float = 0.6) -> None:
        self.errors, self.added, self.largest_error = np.zeros(capacity), 0, 1.0
        self.alpha = alpha
        self._recompute_priorities()

    def set_alpha(self, alpha: float) -> None:
        """Change the exponent."""
        if alpha != self.alpha:
            self.alpha = alpha
            self._recompute_priorities()

    @abstractmethod
    def _recompute_priorities(self) -> None:
        """Apply `alpha` to every stored error."""

    def sample(
        self, added: int, size: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample buffer indices by priority.

        Args:
            added: The buffer's count of transitions ever added.
            size: Number of indices.
            beta: Exponent of the importance weights; 1 removes the sampling bias.
            rng: Random number generator.

        Returns:
            Indices and their importance weights, both of shape (size,).

        Raises:
            ValueError: If `added` is 0.
        """
        if not added:
            raise ValueError("The replay buffer is empty.")
        if added > self.added:  # New transitions get the highest priority so far.
            new = np.arange(self.added, added) % len(self.errors)
            self._set(new, np.full(len(new), self.largest_error))
            self.added = added
        filled = min(added, len(self.errors))
        # Stratified sampling: one index from each of `size` equal intervals.
        indices, probs = self._select((np.arange(size) + rng.random(size)) / size, filled)
        return indices, importance_weights(probs, filled, beta)

    def update(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Record new TD errors for these buffer indices."""
        sizes = np.abs(errors, dtype=np.float64) + MIN_PRIORITY
        self.largest_error = max(self.largest_error, sizes.max())
        self._set(indices, sizes)

    def _set(self, indices: np.ndarray, sizes: np.ndarray) -> None:
        self.errors[indices] = sizes

    @abstractmethod
    def _select(self, fractions: np.ndarray, filled: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices at these fractions of the total priority, and their probabilities."""

    def state(self) -> dict[str, Any]:
        """Return the priorities for a checkpoint."""
        errors = self.errors[: self.added]
        return {"errors": errors, "added": self.added, "largest": self.largest_error}

    def restore(self, state: dict[str, Any]) -> None:
        """Load what `state` returned. A buffer of another size has its oldest transition first."""
        errors = np.array(state["errors"])
        self.added = state["added"] if len(errors) == len(self.errors) else len(errors)
        self._set(np.arange(len(errors)), np.roll(errors, self.added - state["added"]))
        self.largest_error = state["largest"]


class ProportionalPriorities(Priorities):
    """P(i) ∝ |δᵢ|^α (eq. 6.7, 6.8), sampled from a sum tree in logarithmic time.

    Args:
        capacity: The size of the replay buffer.
        alpha: The exponent α. 0 samples uniformly.
    """

    def __init__(self, capacity: int, alpha: float = 0.6) -> None:
        self._tree = np.zeros(2 << (capacity - 1).bit_length())
        super().__init__(capacity, alpha)

    def _recompute_priorities(self) -> None:
        errors = self.errors[: self.added]
        set_leaves(self._tree, np.arange(len(errors)), errors**self.alpha)

    def _set(self, indices: np.ndarray, sizes: np.ndarray) -> None:
        super()._set(indices, sizes)
        set_leaves(self._tree, indices, sizes**self.alpha)

    def _select(self, fractions: np.ndarray, filled: int) -> tuple[np.ndarray, np.ndarray]:
        indices = find_leaves(self._tree, fractions)
        return indices, self._tree[len(self._tree) // 2 + indices] / self._tree[1]


class RankPriorities(Priorities):
    """P(i) ∝ (1 / rank of |δᵢ|)^α, which no one huge error can dominate.

    The ranks are recomputed once as many errors have changed as there are transitions. That keeps
    the cost of a sample constant as the buffer grows.

    Args:
        capacity: The size of the replay buffer.
        alpha: The exponent α. 0 samples uniformly.
    """

    def __init__(self, capacity: int, alpha: float = 0.6) -> None:
        super().__init__(capacity, alpha)
        self._order, self._changed = np.zeros(0, np.int64), 0

    def _recompute_priorities(self) -> None:
        self._priority = np.arange(1, len(self.errors) + 1, dtype=np.float64) ** -self.alpha
        self._cumulative_sum = np.cumsum(self._priority)

    def _set(self, indices: np.ndarray, sizes: np.ndarray) -> None:
        super()._set(indices, sizes)
        self._changed += len(indices)

    def _select(self, fractions: np.ndarray, filled: int) -> tuple[np.ndarray, np.ndarray]:
        if self._changed >= len(self._order):
            self._order, self._changed = np.argsort(-self.errors[:filled]), 0
        cumulative_sum = self._cumulative_sum[: len(self._order)]
        ranks = np.searchsorted(cumulative_sum, fractions * cumulative_sum[-1])
        return self._order[ranks], self._priority[ranks] / cumulative_sum[-1]

    def state(self) -> dict[str, Any]:
        return super().state() | {"order": self._order, "changed": self._changed}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.added == state["added"] and "order" in state:
            self._order, self._changed = np.array(state["order"]), state["changed"]


def make_priorities(variant: bool | str, capacity: int) -> Priorities | None:
    """Return "rank" priorities, proportional ones for True or "proportional", or None for False."""
    if not variant:
        return None
    return (RankPriorities if variant == "rank" else ProportionalPriorities)(capacity)
