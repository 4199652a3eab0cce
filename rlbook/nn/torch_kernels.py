"""The commonest PyTorch operations as NumPy calls on the same memory, for recordings.

A NumPy call costs a fifth of a PyTorch one, and its BLAS is the quicker on AMD chips. Where
PyTorch's own loop is the quicker, it stays, and writes straight into the output.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from rlbook.nn.array_library import LAYER_NORM_EPSILON
from rlbook.nn.torch_plan import Operation, map_tensors, tensors_in

MAX_NUMPY_CLAMP_SIZE = 4096

Step = Callable[[], object]
Kernel = Callable[..., list[Step]]
"""Takes the output array, then the operation's arguments. Gives no steps if it does not apply."""


def quick_steps(operation: Operation, threaded: bool) -> list[Step]:
    """Calls that write the operation's result, or none if it has no kernel here."""
    op = operation.op
    if op is _aten.new_zeros.default:
        return [operation.result.zero_]
    if op is _aten._to_copy.default:
        return [partial(operation.result.copy_, operation.args[0])]
    if op in (_aten.native_layer_norm.default, _aten.native_layer_norm_backward.default):
        return _make_layer_norm_steps(operation)
    if op is _aten.sum.dim_IntList and operation.args[0].dtype == torch.bool:
        return _count_true(operation.result.numpy(), *map_tensors(_as_numpy, operation.args))
    # These are the types that the two libraries mix by the same rules.
    types = torch.float32, torch.bool, *([torch.int64] if op in _WITH_INDICES else [])
    tensors = operation.inputs + operation.outputs
    if op not in _KERNELS or operation.kwargs or any(x.dtype not in types for x in tensors):
        return []
    kernel = _THREADED[op] if threaded and op in _THREADED else _KERNELS[op]
    output = operation.args[0] if operation.result is None else operation.result
    return kernel(output.numpy(), *map_tensors(_as_numpy, operation.args))


def plain_step(operation: Operation) -> Step:
    """The operation itself, with its result copied to where the recorded one was."""
    call, outputs = partial(operation.op, *operation.args, **operation.kwargs), operation.outputs

    def into() -> None:
        result = call()
        fresh = (result,) if type(result) is Tensor else tensors_in(result)
        for output, values in zip(outputs, fresh, strict=True):
            output.copy_(values)

    return call if operation.result is None else into


def _make_layer_norm_steps(operation: Operation) -> list[Step]:
    """Return the kernel for layer normalization of the last axis without weights, if it applies."""
    is_forward = operation.op is _aten.native_layer_norm.default
    tensors, shape = operation.inputs + operation.outputs, operation.args[1 if is_forward else 2]
    is_plain = len(operation.inputs) == (1 if is_forward else 4) and len(shape) == 1
    if not is_plain or any(x.dtype != torch.float32 or not x.is_contiguous() for x in tensors):
        return []
    if shape[0] == 1 or (is_forward and operation.args[-1] != LAYER_NORM_EPSILON):
        return []
    from rlbook.nn.layer_norm import backpropagate_rows, normalize_rows

    arrays = [x.numpy().reshape(-1 if x.shape[-1] == 1 else (-1, *shape)) for x in tensors]
    return [partial(normalize_rows if is_forward else backpropagate_rows, *arrays)]


def _as_numpy(tensor: Tensor) -> np.ndarray:
    if tensor._is_zerotensor():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
    return tensor.numpy()


def _as_tensor(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_tensor, value))
    return from_numpy(value) if isinstance(value, np.ndarray) else value


def _elementwise(ufunc: np.ufunc) -> Kernel:
    def kernel(out: np.ndarray, *inputs: Any) -> list[Step]:
        dtype = np.result_type(*inputs)
        arrays = [np.array(x, dtype) if np.isscalar(x) else x for x in inputs]
        return [partial(ufunc, *arrays, out)] if len(inputs) == ufunc.nin else []

    return kernel


def _in_torch(function: Callable[..., Tensor], output_name: str = "out") -> Kernel:
    def kernel(out: np.ndarray, *inputs: Any) -> list[Step]:
        return [partial(function, *map(_as_tensor, inputs), **{output_name: from_numpy(out)})]

    return kernel


def _product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> list[Step]:
    if a.shape[-1] == 1:  # NumPy multiplies a column by a row without BLAS, and slowly.
        return _in_torch(torch.mul)(out, a, b)
    return [partial(np.matmul, a, b, out)]


def _affine(out: np.ndarray, bias: np.ndarray, x: np.ndarray, weight: np.ndarray) -> list[Step]:
    return [*_product(out, x, weight), partial(from_numpy(out).add_, from_numpy(bias))]


def _sum(out: np.ndarray, x: np.ndarray, axes: Any = None, keep: bool = False) -> list[Step]:
    """Along either of the last two axes, a product with ones is quicker than any sum."""
    if not axes or x.ndim == 0:
        return [partial(np.add.reduce, x, None, None, out, keep)]
    axis = axes[0] % x.ndim - x.ndim
    if len(axes) > 1 or axis < -2:
        return _in_torch(torch.sum)(out, x, axes, keep)
    ones, out = np.ones(x.shape[axis], np.float32), out.squeeze(axis) if keep else out
    return [partial(np.matmul, x, ones, out) if axis == -1 else partial(np.matmul, ones, x, out)]


def _mean(out: np.ndarray, x: np.ndarray, *along: Any) -> list[Step]:
    return [*_sum(out, x, *along), *_elementwise(np.divide)(out, out, x.size / max(out.size, 1))]


def _count_true(out: np.ndarray, x: np.ndarray, axes: Any, keep: bool = False) -> list[Step]:
    return [partial(np.add.reduce, x, tuple(axes), out.dtype, out, keep)] if axes else []


def _extremum(ufunc: Any, function: Callable[..., Tensor]) -> Kernel:
    """NumPy is the faster along the first axis, and PyTorch along the others."""

    def kernel(out: np.ndarray, x: np.ndarray, axes: Any = (), keep: bool = False) -> list[Step]:
        if list(axes) == [0]:
            return [partial(ufunc.reduce, x, 0, None, out, keep)]
        return _in_torch(function)(out, x, axes, keep)

    return kernel


def _concatenate(out: np.ndarray, parts: list[np.ndarray], axis: int = 0) -> list[Step]:
    is_regular = all(part.ndim == out.ndim for part in parts)  # PyTorch skips a 1-D empty part.
    return [partial(np.concatenate, parts, axis, out)] if is_regular else []


def _clamp(out: np.ndarray, x: np.ndarray, low: Any = None, high: Any = None) -> list[Step]:
    if x.size > MAX_NUMPY_CLAMP_SIZE or x.dtype != np.float32 or low is None or high is None:
        return _in_torch(torch.clamp)(out, x, low, high)
    low, high = np.array(low, np.float32), np.array(high, np.float32)
    return [partial(np.maximum, x, low, out=out), partial(np.minimum, out, high, out=out)]


def _softplus(out: np.ndarray, x: np.ndarray, *options: Any) -> list[Step]:
    return [] if options else _elementwise(np.logaddexp)(out, x, 0)


def _compute_softplus_gradient(
    out: np.ndarray, gradient: np.ndarray, x: np.ndarray, beta: float, threshold: float
) -> list[Step]:
    """gradient / (1 + exp(−x))."""
    denominator = np.empty_like(out)
    steps: list[Step] = [
        partial(np.negative, x, denominator),
        partial(np.exp, denominator, denominator),
    ]
    steps += [
        *_elementwise(np.add)(denominator, denominator, 1),
        partial(np.divide, gradient, denominator, out),
    ]
    return steps if (beta, threshold) == (1, 20) else []


def _compute_slice_gradient(
    out: np.ndarray, part: np.ndarray, _: Any, axis: int, *position: int
) -> list[Step]:
    """The gradient of an index or of a slice. position: (index,) or (start, stop, step)."""
    index = (slice(None),) * (axis % out.ndim) + (
        position[0] if len(position) == 1 else slice(*position),
    )
    return [partial(out.fill, 0), partial(out.__setitem__, index, part)]


_aten = torch.ops.aten
_WITH_INDICES = {_aten.argmax.default, _aten.gather.default, _aten.scatter_add.default}
_KERNELS: dict[Any, Kernel] = {
    _aten.add.Tensor: _elementwise(np.add),
    _aten.add_.Tensor: _elementwise(np.add),
    _aten.logical_and_.default: _elementwise(np.logical_and),
    _aten.sub.Tensor: _elementwise(np.subtract),
    _aten.rsub.Scalar: lambda out, x, number: _elementwise(np.subtract)(out, number, x),
    _aten.mul.Tensor: _elementwise(np.multiply),
    _aten.mul.Scalar: _elementwise(np.multiply),
    _aten.div.Tensor: _elementwise(np.divide),
    _aten.div.Scalar: _elementwise(np.divide),
    _aten.minimum.default: _in_torch(torch.minimum),
    _aten.maximum.default: _in_torch(torch.maximum),
    _aten.eq.Tensor: _elementwise(np.equal),
    _aten.ge.Scalar: _elementwise(np.greater_equal),
    _aten.le.Scalar: _elementwise(np.less_equal),
    _aten.ge.Tensor: _elementwise(np.greater_equal),
    _aten.le.Tensor: _elementwise(np.less_equal),
    _aten.lt.Tensor: _elementwise(np.less),
    _aten.gt.Tensor: _elementwise(np.greater),
    _aten.isnan.default: _elementwise(np.isnan),
    _aten.neg.default: _elementwise(np.negative),
    _aten.abs.default: _elementwise(np.absolute),
    _aten.exp.default: _elementwise(np.exp),
    _aten.tanh.default: _elementwise(np.tanh),
    _aten.softplus.default: _softplus,
    _aten.softplus_backward.default: _compute_softplus_gradient,
    _aten.select_backward.default: _compute_slice_gradient,
    _aten.slice_backward.default: _compute_slice_gradient,
    _aten.relu.default: lambda out, x: _in_torch(torch.clamp_min)(out, x, 0),
    _aten.clamp.default: _clamp,
    _aten.clamp.Tensor: _in_torch(torch.clamp),
    _aten.where.self: _in_torch(torch.where),
    _aten.amax.default: _extremum(np.maximum, torch.amax),
    _aten.amin.default: _extremum(np.minimum, torch.amin),
    _aten.argmax.default: _in_torch(torch.argmax),
    _aten.gather.default: _in_torch(torch.gather),
    _aten.scatter_add.default: _in_torch(torch.scatter_add),
    _aten.cat.default: _concatenate,
    _aten.threshold_backward.default: _in_torch(_aten.threshold_backward.grad_input, "grad_input"),
    _aten.tanh_backward.default: _in_torch(_aten.tanh_backward.grad_input, "grad_input"),
    _aten.mm.default: _product,
    _aten.bmm.default: _product,
    _aten.addmm.default: _affine,
    _aten.baddbmm.default: _affine,
    _aten.sum.default: _sum,
    _aten.sum.dim_IntList: _sum,
    _aten.mean.default: _mean,
    _aten.mean.dim: _mean,
}
_THREADED: dict[Any, Kernel] = {
    _aten.mm.default: _in_torch(torch.mm),
    _aten.bmm.default: _in_torch(torch.bmm),
    _aten.addmm.default: _in_torch(torch.addmm),
    _aten.baddbmm.default: _in_torch(torch.baddbmm),
}
