"""The interfaces of a network and of its optimizer, which each back end implements."""

import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlbook.nn.array import Array

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
IMAGE_CHUNK_SIZE = 64  # NumPy's convolution copies every patch, so large batches are split.
MAX_UNCHUNKED_INPUT_SIZE = 1024  # A longer vector may contain images.

Rate = float | Callable[[], float | None] | None
"""A number, or a function that returns its current value."""


class Network(ABC):
    """Layers with weights. Tensors in give tensors out, and NumPy arrays give NumPy arrays.

    Attributes:
        module: The `torch.nn.Module` or `keras.Model`, without pre- and postprocessing.
        size: Number of trainable weights.
        preprocess: Maps the inputs to a tuple of the module's inputs, such as by normalization.
        postprocess: Maps the module's output to the network's, such as by reward scaling.
        is_target: Whether every call treats the weights as constants.

    Args:
        backend: The `Backend` that owns the weights.
    """

    module: Any
    size: int
    preprocess: Callable[..., tuple[Any, ...]] | None = None
    postprocess: Callable[[Any], Any] | None = None
    is_target = False

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        backend.register(self)

    def __call__(self, *inputs: Any) -> Any:
        """Return the output, differentiable with respect to the weights."""
        if self.is_target or (inputs and isinstance(inputs[0], np.ndarray)):
            return self.frozen(*inputs)
        return self._apply(self._forward, inputs)

    def frozen(self, *inputs: Any) -> Any:
        """Return the output with the weights as constants. Gradients still reach the inputs."""
        if isinstance(inputs[0], np.ndarray) if inputs else self.backend.active_call is None:
            return self.predict(*inputs)
        return self._apply(self._forward_frozen, inputs)

    def predict(self, *inputs: Any) -> Any:
        """Return the output for NumPy inputs as NumPy. This is the fast path for acting."""
        is_long = len(inputs) == 1 and len(inputs[0]) > self.backend.chunk_size
        if is_long and (inputs[0].ndim == 4 or inputs[0][0].size > MAX_UNCHUNKED_INPUT_SIZE):
            chunks = self.backend.split_images(inputs[0])
            return np.concatenate([self.predict(chunk) for chunk in chunks])
        return self._predict(inputs)

    def make_target(self) -> "Network":
        """Return a target network: a copy whose weights only `soft_update` changes."""
        target = self.copy()
        target.preprocess, target.postprocess = self.preprocess, self.postprocess
        target.is_target = True
        return target

    def _apply(self, forward: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
        outputs = forward(*(self.preprocess(*inputs) if self.preprocess else inputs))
        return self.postprocess(outputs) if self.postprocess else outputs

    @abstractmethod
    def _forward(self, *inputs: Any) -> Any:
        """Run the module on tensors, in training mode."""

    @abstractmethod
    def _forward_frozen(self, *inputs: Any) -> Any:
        """Run the module on tensors, in inference mode and with constant weights."""

    @abstractmethod
    def _predict(self, inputs: tuple[Any, ...]) -> Any:
        """Run the whole network on NumPy arrays, in inference mode."""

    @abstractmethod
    def get_weights(self) -> np.ndarray:
        """Return a copy of the trainable weights, flattened and concatenated: shape (size,)."""

    @abstractmethod
    def set_weights(self, weights: np.ndarray) -> None:
        """Replace the trainable weights by a vector of shape (size,)."""

    @abstractmethod
    def add_to_weights(self, change: Array) -> None:
        """Add a tensor of shape (size,) to the weights. Entries that are not finite count as 0."""

    @abstractmethod
    def copy(self) -> "Network":
        """Return a network with a copy of the module, and no pre- or postprocessing."""

    @abstractmethod
    def soft_update(self, source: Any, tau: float | Array) -> None:
        """Apply Polyak averaging, θ ← θ + τ (θ_source − θ), and copy any other module state."""

    @abstractmethod
    def state(self) -> list[np.ndarray]:
        """Return the trainable weights, then any other arrays of the module."""

    @abstractmethod
    def restore(self, state: list[np.ndarray]) -> None:
        """Load what `state` returned."""


class Adam(ABC):
    """The Adam optimizer with decoupled weight decay (AdamW) and gradient norm clipping.

    Args:
        backend: The back end of the networks.
        networks: The networks whose weights are optimized.
        lr: Learning rate.
        max_grad_norm: Gradients with a larger norm are scaled down to it. None disables clipping.
        epsilon: The constant in Adam's denominator.
        weight_decay: Each step multiplies the weights by 1 − lr · weight_decay.
        beta1: Decay rate of the gradient's running mean.
        name: The metric under which `minimize` reports its loss, if any.
    """

    def __init__(
        self,
        backend: Any,
        networks: Sequence[Any],
        lr: Rate,
        max_grad_norm: Rate = None,
        epsilon: Rate = ADAM_EPSILON,
        weight_decay: Rate = 0.0,
        beta1: float = ADAM_BETAS[0],
        name: str | None = None,
    ) -> None:
        self.backend, self.networks, self.name = backend, networks, name
        self.lr, self.max_grad_norm, self.epsilon = lr, max_grad_norm, epsilon
        self.weight_decay, self.betas = weight_decay, (beta1, ADAM_BETAS[1])
        self._executors: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._allocate_moments()
        backend.register(self)

    def minimize(self, loss: Callable[..., Any], *arguments: Any) -> Any:
        """Take one gradient step on `loss(*arguments)`.

        Args:
            loss: Returns a scalar tensor, or a tuple that starts with one.
            *arguments: Tensors inside a compiled function. Elsewhere NumPy arrays, alone or in
                tuples, which are converted; the step is then compiled if `loss` is a method.

        Returns:
            The result of `loss`. If the gradient is not finite, the weights stay unchanged and the
            scalar is NaN.
        """
        if self.backend.active_call is None:
            return self._get_executor(loss)(*arguments)
        result, gradient = self.backend.gradient(lambda: loss(*arguments), *self.networks)
        value, *rest = result if isinstance(result, tuple) else (result,)
        value = value + self.apply(gradient)
        if self.name:
            self.backend.report(**{self.name: value})
        return (value, *rest) if rest else value

    def set_lr(self, lr: Rate) -> None:
        """Change the learning rate, for compiled functions too."""
        self.lr = lr

    def get_rates(self) -> tuple[float, float, float, float]:
        """Return the current learning rate, weight decay, maximum gradient norm and epsilon."""
        rates = self.lr, self.weight_decay, self.max_grad_norm, self.epsilon
        lr, decay, max_norm, epsilon = [rate() if callable(rate) else rate for rate in rates]
        return lr or 0.0, decay or 0.0, math.inf if max_norm is None else max_norm, epsilon or 0.0

    def _get_executor(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        if loss in self._executors:
            return self._executors[loss]
        # Any other function may be a new closure on each call, and could not reuse a program.
        if not inspect.ismethod(loss):
            return self.backend.make_eager(lambda *arguments: self.minimize(loss, *arguments))
        step = functools.partial(self.minimize, loss)
        self._executors[loss] = self.backend.compile(step, defers_result=True)
        return self._executors[loss]

    @abstractmethod
    def _allocate_moments(self) -> None:
        """Create the step count and the two moment estimates."""

    @abstractmethod
    def apply(self, gradient: Array) -> Any:
        """Step along a flat gradient and return 0, or return NaN if it is not finite."""

    @abstractmethod
    def state(self) -> list[np.ndarray]:
        """Return the step count, and the running means of the gradient and of its square."""

    @abstractmethod
    def restore(self, state: list[np.ndarray]) -> None:
        """Load what `state` returned."""
