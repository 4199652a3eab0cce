"""What a framework supplies: networks, gradients, an optimizer step and tracing."""

import contextlib
import importlib
import math
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal

import numpy as np

from rlbook.core.environment import import_extra
from rlbook.core.library_copies import has_only_library_code
from rlbook.core.settings import check
from rlbook.nn.array import Array, stop_gradient
from rlbook.nn.executor import Call, Executor, Program, Source
from rlbook.nn.layers import Layers
from rlbook.nn.network import IMAGE_CHUNK_SIZE, Adam, Network

BackendName = Literal["torch", "tensorflow"]


class Backend(ABC):
    """One framework on one device, for one agent.

    Attributes:
        compiles: Whether updates are traced once and then repeated. It starts as False if the
            agent runs code that is not the library's; set it to True to opt in.
        is_asynchronous: Whether compiled functions return before their results are computed.
        uses_proxies: Whether training may keep arrays on the GPU behind NumPy-like proxies. It is
            False in the same case.
        max_program_bytes: The memory limit for the programs of each executor.
        rng: Seeds the random layers of a user's module, such as dropout.
        reports: The values that `report` has received, by name, until the agent clears them.
        active_call: The running call of a compiled or eager function of tensors, if any.
    """

    compiles, is_training = True, False
    is_asynchronous = uses_proxies = False
    chunk_size, max_program_bytes = IMAGE_CHUNK_SIZE, 256 * 2**20
    _adam_class: Callable[..., Adam]

    def __init__(self, device: str) -> None:
        self.device_name = device
        self.rng = np.random.default_rng(0)
        self.reports: dict[str, list[Any]] = {}
        self.active_call: Call | None = None
        self._components: list[Network | Adam] = []
        self._executors = weakref.WeakSet[Executor]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.device_name,)

    @staticmethod
    @abstractmethod
    def count_gpus() -> int:
        """Return the number of GPUs that the framework can use."""

    @abstractmethod
    def network(self, layers: Layers, rng: np.random.Generator) -> Network:
        """Return a network of built-in layers, with initial weights sampled from `rng`."""

    @abstractmethod
    def adopt(self, model: Any) -> Network:
        """Return a network with a copy of a user's `torch.nn.Module` or `keras.Model`."""

    def adam(self, *networks: Network, **options: Any) -> Adam:
        """Return an optimizer for the networks' weights. The options are those of `Adam`."""
        return self._adam_class(self, networks, **options)

    @abstractmethod
    def gradient(
        self, loss: Callable[[], Any], *networks: Any, differentiable: bool = False
    ) -> tuple[Any, Array]:
        """Evaluate and differentiate a loss.

        Args:
            loss: Returns a scalar tensor, or a tuple that starts with one.
            *networks: The networks whose weights to differentiate by.
            differentiable: Whether the gradient will itself be differentiated.

        Returns:
            The result of `loss`, and its gradient as one vector.
        """

    def compile(self, function: Callable[..., Any], **options: bool) -> Executor:
        """Make a function of tensors take and return NumPy arrays, alone or in nested tuples.

        The options are those of `Executor`.
        """
        self._executors.add(executor := Executor(self, function, **options))
        return executor

    def make_eager(self, function: Callable[..., Any]) -> Executor:
        """Like `compile`, for a function that is never traced."""
        return Executor(self, function, compiles=False)

    def attach_buffer(self, buffer: Any) -> None:  # noqa: B027
        """Let an agent's replay or rollout buffer keep its images on the device, if that helps."""

    def split_images(self, images: np.ndarray) -> list[np.ndarray]:
        """Split a batch of images into chunks of at most `chunk_size`."""
        return np.array_split(images, math.ceil(len(images) / self.chunk_size))

    def clear_programs(self) -> None:
        """Trace every compiled function again on its next call."""
        for executor in self._executors:
            executor.clear()

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Set the thread counts that suit training until exit, and explain device errors."""
        was_training, self.is_training = self.is_training, True
        try:
            with contextlib.nullcontext() if was_training else self._enter_training():
                yield
        finally:
            self.is_training = was_training

    @abstractmethod
    def _enter_training(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context of the outermost `training`."""

    # Called inside a function of tensors.

    def feed(self, source: Source, key: Hashable = None, like: Array = None) -> Array:
        """Bring a changing NumPy value into an update.

        Args:
            source: Returns the array. It is called anew for every update, compiled or not.
            key: If given, later requests with this key in the same update share the tensor.
            like: Outside an update, the result is a tensor only if `like` is one.

        Returns:
            The array, as a tensor inside an update.
        """
        if (call := self.active_call) is None:
            is_numpy = like is None or isinstance(like, np.ndarray)
            return source() if is_numpy else self.to_tensor(source())
        if key is not None:
            return self.compute_once(key, lambda: self.feed(source))
        if call.fed_tensors is not None:
            return next(call.fed_tensors)
        call.sources.append(source)
        call.fed_arrays.append(source())
        return self.to_tensor(call.fed_arrays[-1])

    def branch(self, condition: Callable[[], bool], key: Hashable) -> bool:
        """Return `condition()`. A compiled update has one program for each outcome."""
        if self.active_call is not None:
            self.active_call.conditions[key] = condition
        return condition()

    def compute_once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, evaluated only once in an update for each `key`."""
        if (call := self.active_call) is None:
            return compute()
        if key not in call.cache:
            call.cache[key] = compute()
        return call.cache[key]

    def report(self, **values: Array) -> None:
        """Record named values. They reach `reports` as NumPy when the update returns."""
        for name, value in values.items():
            if self.active_call is not None:
                self.active_call.reports.append((name, stop_gradient(value)))
            else:
                self.reports.setdefault(name, []).append(value)

    def get_report(self, name: str) -> Array:
        """Return the latest value reported as `name` in the running or the last update.

        Raises:
            KeyError: If there is none.
        """
        call = self.active_call
        values = [v for n, v in call.reports if n == name] if call else self.reports.get(name)
        if not values:
            raise KeyError(f"The update needs {name!r}: call self.report({name}=...) in the loss.")
        return self.fetch(values[-1])

    # Used by executors.

    def register(self, component: Network | Adam) -> None:
        """Include a network or optimizer in `copy_state`."""
        self._components.append(component)

    @property
    def networks(self) -> list[Network]:
        """Every network that this back end has created."""
        return [component for component in self._components if isinstance(component, Network)]

    def copy_state(self) -> tuple[tuple[np.ndarray, ...], ...]:
        """Return a copy of every array that an update can change."""
        return tuple(tuple(map(np.array, component.state())) for component in self._components)

    def restore_state(self, state: tuple[tuple[np.ndarray, ...], ...]) -> None:
        """Load what `copy_state` returned."""
        for component, arrays in zip(self._components, state, strict=True):
            component.restore(list(arrays))

    def fetch(self, result: Any) -> Any:
        """Wait for the result of an asynchronous program, and return it as NumPy arrays."""
        return result

    @abstractmethod
    def to_tensor(self, array: np.ndarray) -> Array:
        """Return the array as a tensor on the device."""

    @abstractmethod
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function of tensors eagerly, converting from and to NumPy."""

    @abstractmethod
    def trace(
        self, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> tuple[Program | None, Any]:
        """Like `call`, but return a program that repeats it (None if none can), and the result."""


def load_backend(name: BackendName = "torch", device: str = "cpu", owner: Any = None) -> Backend:
    """Import one framework.

    Args:
        name: "torch" or "tensorflow".
        device: "cpu", "cuda", "cuda:1" for one of several GPUs, or "auto" for a GPU if any.
        owner: The agent. If its class has code that is not the library's, updates run eagerly.

    Raises:
        ValueError: If the name is unknown or the device is not available.
    """
    check("backend", name, BackendName)
    if not (match := re.fullmatch(r"cpu|auto|cuda(?::(0|[1-9][0-9]*))?", device.strip().lower())):
        raise ValueError(f'device must be "cpu", "auto", "cuda" or like "cuda:1", not {device!r}.')
    if name == "tensorflow":
        import_extra("tensorflow", "tensorflow")
    backend_class = importlib.import_module(f"rlbook.nn.{name}_backend").BACKEND
    device = match[0]
    if device == "auto":
        device = "cuda" if backend_class.count_gpus() else "cpu"
    if device != "cpu" and int(match[1] or 0) >= (gpu_count := backend_class.count_gpus()):
        raise ValueError(
            f"There is no GPU for device={device!r}: {name} finds {gpu_count}. Check the driver "
            f"(nvidia-smi), CUDA_VISIBLE_DEVICES and that {name} is a CUDA build, or pass "
            'device="cpu". device="auto" uses the CPU if there is no GPU.'
        )
    if name == "torch" and device != "cpu":
        backend_class = importlib.import_module("rlbook.nn.torch_cuda").CudaBackend
    backend = backend_class(device)
    if owner is not None and not has_only_library_code(type(owner)):
        backend.compiles = backend.uses_proxies = False
    return backend
