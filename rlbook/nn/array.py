"""The array namespace, which lets one equation run on NumPy, PyTorch or TensorFlow arrays.

`namespace(x)` has the functions of the array API standard, and these that networks need:

    affine(x, weight, bias)             x @ weight + bias
    conv2d(x, kernel, bias, stride)     x: (batch, height, width, in), kernel: (out, k, k, in)
    relu(x), sigmoid(x), softplus(x)
    softmax(x), log_softmax(x),
    layer_norm(x)                       over the last axis
    select(x, index), stop_gradient(x)  see the functions below
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlbook.nn.array_library import Array, Namespace


def _log_softmax(x: np.ndarray) -> np.ndarray:
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _conv2d(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray, stride: int) -> np.ndarray:
    x = np.ascontiguousarray(x)  # Each row of a patch is then copied as one block.
    patches = sliding_window_view(x, kernel.shape[1:], axis=(1, 2, 3))[:, ::stride, ::stride, 0]
    return np.tensordot(patches, kernel, axes=([3, 4, 5], [1, 2, 3])) + bias


def _load_layer_norm(x: np.ndarray) -> np.ndarray:
    # Loaded on first use, because importing Numba takes longer than a small agent's training.
    from rlbook.nn.layer_norm import layer_norm

    vars(_NUMPY)["layer_norm"] = layer_norm
    return layer_norm(x)


_ZERO = np.zeros((), np.float32)  # An array, which NumPy need not convert on every call.

_NUMPY = Namespace(
    np,
    affine=lambda x, weight, bias: x @ weight + bias,
    conv2d=_conv2d,
    relu=lambda x: np.maximum(x, _ZERO),
    sigmoid=lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    softplus=lambda x: np.logaddexp(x, _ZERO),
    softmax=lambda x: np.exp(_log_softmax(x)),
    log_softmax=_log_softmax,
    layer_norm=_load_layer_norm,
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),  # Faster than np.clip.
    select=lambda x, index: x[np.arange(len(x)), index],
    stop_gradient=lambda x: x,
)

_by_type: dict[type, Namespace] = {}


def namespace(x: Array) -> Namespace:
    """Return the array functions of the library that `x` belongs to."""
    array_type = type(x)
    if array_type not in _by_type:
        _by_type[array_type] = _load_namespace(array_type)
    return _by_type[array_type]


def register_namespace(array_type: type, functions: Namespace) -> None:
    """Make `namespace` return `functions` for arrays of exactly this type."""
    _by_type[array_type] = functions


def _load_namespace(array_type: type) -> Namespace:
    packages = {base.__module__.partition(".")[0] for base in array_type.__mro__}
    if "torch" in packages:
        from rlbook.nn import torch_arrays

        return torch_arrays.xp
    if "tensorflow" in packages:
        from rlbook.nn import tensorflow_arrays

        return tensorflow_arrays.xp
    return _NUMPY


def select(x: Array, index: Array) -> Array:
    """Return x[i, index[i]] for every row i.

    Args:
        x: Shape (batch, n) or (batch, n, m).
        index: Integers, shape (batch,).
    """
    return namespace(x).select(x, index)


def stop_gradient(x: Array) -> Array:
    """Return the same values, as a constant that no gradient flows through.

    Args:
        x: An array of any shape.
    """
    return namespace(x).stop_gradient(x)


def mean(x: Array, weight: Array | None = None) -> Array:
    """Return the mean of all entries of `x`, each multiplied by `weight` if that is given."""
    return namespace(x).mean(x if weight is None else weight * x)


def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent of each entry of `x`."""
    return namespace(x).tanh(x)


def require_same_shape(**arrays: Array) -> None:
    """Reject arrays that would broadcast against each other. Scalars are exempt.

    Args:
        **arrays: Arrays or shapes, by the name that the error gives them.

    Raises:
        ValueError: If two shapes differ, such as (4, 1) and (4,).
    """
    shapes = {
        name: x if isinstance(x, tuple) else tuple(x.shape)
        for name, x in arrays.items()
        if isinstance(x, tuple) or len(getattr(x, "shape", ()))
    }
    if len(set(shapes.values())) > 1:
        listed = ", ".join(f"{name} has {shape}" for name, shape in shapes.items())
        raise ValueError(f"These must have the same shape, but {listed}.")


def as_float_images(images: Array) -> Array:
    """Convert uint8 to float32 from 0 to 1, and return any other array unchanged."""
    xp = namespace(images)
    return xp.astype(images, xp.float32) / 255.0 if images.dtype == xp.uint8 else images


def map_arrays(function: Callable[[Any], Any], tree: Any, array_type: Any) -> Any:
    """Apply `function` to each array of type `array_type` inside nested tuples, named or not."""
    if isinstance(tree, array_type):
        return function(tree)
    if not isinstance(tree, tuple):
        return tree
    items = [
        function(x) if isinstance(x, array_type) else map_arrays(function, x, array_type)
        for x in tree
    ]
    return tuple.__new__(type(tree), items)


def signature(arguments: tuple[Any, ...]) -> tuple[Any, list[np.ndarray]]:
    """Return the arguments with each array replaced by its shape and type, and those arrays."""
    arrays = []

    def describe(array: np.ndarray) -> Any:
        arrays.append(array)
        return array.shape, array.dtype

    return map_arrays(describe, arguments, np.ndarray), arrays
