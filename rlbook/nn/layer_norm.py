"""Layer normalization and its gradient as single passes over NumPy arrays.

Written with NumPy calls, each would take six passes and cost more than the layer's matrix product.
"""

import numpy as np

from rlbook.jit import cached_njit
from rlbook.nn.array_library import LAYER_NORM_EPSILON

_FASTMATH = {"reassoc", "contract"}  # Vectorizes the sums, and still propagates NaN.


@cached_njit(fastmath=_FASTMATH)
def normalize_rows(x: np.ndarray, out: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> None:
    """Write y = (x − μ) / √(σ² + ε) for each row, with μ and 1 / √(σ² + ε) of shape (rows,)."""
    width = x.shape[1]
    for row in range(len(x)):
        total = squares = x.dtype.type(0)
        for i in range(width):
            total += x[row, i]
        center = x.dtype.type(total / width)
        for i in range(width):
            squares += (x[row, i] - center) * (x[row, i] - center)
        factor = x.dtype.type(1 / np.sqrt(squares / width + LAYER_NORM_EPSILON))
        for i in range(width):
            out[row, i] = (x[row, i] - center) * factor
        mean[row], scale[row] = center, factor


@cached_njit(fastmath=_FASTMATH)
def backpropagate_rows(
    gradient: np.ndarray, x: np.ndarray, mean: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    """Write ∂L/∂x = scale · (g − mean(g) − y · mean(g y)) for each row, where g = ∂L/∂y."""
    width = x.shape[1]
    for row in range(len(x)):
        center, factor = mean[row], scale[row]
        total = product = np.float32(0)
        for i in range(width):
            total += gradient[row, i]
            product += gradient[row, i] * (x[row, i] - center)
        offset, coefficient = (
            np.float32(total / width),
            np.float32(product * factor * factor / width),
        )
        for i in range(width):
            out[row, i] = factor * (gradient[row, i] - offset - (x[row, i] - center) * coefficient)


@cached_njit
def _normalize_matrix(x: np.ndarray) -> np.ndarray:
    out, scratch = np.empty_like(x), np.empty(len(x), x.dtype)
    normalize_rows(x, out, scratch, scratch)
    return out


def layer_norm(x: np.ndarray) -> np.ndarray:
    """Standardize the last axis of `x`."""
    if x.ndim == 2:
        return _normalize_matrix(x)
    return _normalize_matrix(x.reshape(-1, x.shape[-1])).reshape(x.shape)
