"""The plumbing that every agent with a neural network shares. It contains no algorithm step."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rlbook.buffers import ReplayBuffer
from rlbook.core.batched_agent import BatchedAgent
from rlbook.core.overrides import MethodWatcher
from rlbook.core.schedules import Schedule
from rlbook.core.settings import Count, Fixed, NonNegative, Positive
from rlbook.nn.array import Array
from rlbook.nn.backend import BackendName, load_backend
from rlbook.nn.encoders import make_encoded_network
from rlbook.nn.inputs import Pixels, Reach
from rlbook.nn.layers import Layers
from rlbook.nn.mixed_inputs import MixedInputs, MixedNormalizer, make_input_codec
from rlbook.nn.network import ADAM_EPSILON, Adam, Network
from rlbook.nn.normalizers import ImageNormalizer, Normalizer, VectorNormalizer

MAX_NORMALIZER_LAG = 256  # Transitions. Merging statistics for every update would be slow.
LOG_INTERVAL = 50  # Updates, for agents that compile their whole update.


class DeepAgent(BatchedAgent):
    """An agent that learns by gradient descent, in PyTorch or TensorFlow.

    A subclass implements `build`, `select_actions`, `process_transitions` and `update_networks`.
    Its networks take encoded observations in the environment's units, and normalize them.

    Args:
        lr: Adam's learning rate.
        adam_epsilon: Adam takes shorter steps along gradients that are smaller than this.
        max_grad_norm: Gradients with a larger norm are scaled down to it.
        weight_decay: Each step multiplies the weights by 1 − lr · weight_decay (AdamW).
        hidden: The width of each dense hidden layer.
        layer_norm: Whether the dense hidden layers use layer normalization.
        convolutions: (filters, kernel size, stride) of the layers that read images. By default
            the book's two, or one small layer for a small image.
        network: Your own `torch.nn.Module` or `keras.Model`. The agent trains a copy.
        encoder: Your own module in place of the convolutions, from an image to (batch, features).
            Each image gets a copy in each network. Without images, it reads the whole observation.
        flatten_mixed: Whether images inside a Dict or Tuple, and stacks of color frames, are
            flattened instead of encoded. By default, only for a `network` or `critic_network`.
        normalize_observations: Whether to standardize observations by running statistics.
        rescale: Whether to first map bounded observations to a common range, by their bounds.
        center_images: Whether to subtract each channel's mean from images that are not normalized.
        backend: "torch" or "tensorflow".
        device: "cpu", "cuda", "cuda:1" for one of several GPUs, or "auto" for a GPU if any.

    Attributes:
        framework: The `Backend`, which computes gradients and compiles updates.
        normalizer: The running observation statistics.
    """

    lr: Positive | Schedule = 1e-3
    adam_epsilon: Positive | Schedule = ADAM_EPSILON
    max_grad_norm: Positive | Schedule | None = None
    weight_decay: NonNegative | Schedule | None = 0.0
    hidden: Fixed[tuple[Count, ...]] = (64, 64)
    layer_norm: Fixed[bool] = False
    convolutions: Fixed[tuple[tuple[Count, Count, Count], ...] | None] = None
    network: Fixed[Any] = None
    encoder: Fixed[Any] = None
    flatten_mixed: Fixed[bool | None] = None
    normalize_observations: Fixed[bool] = True
    rescale: Fixed[bool] = False
    center_images: Fixed[bool] = False
    backend: Fixed[BackendName] = "torch"
    device: Fixed[str] = "cpu"

    _is_updating = False
    _counted_steps = 0  # The step count at the last call of `count_due_updates`.
    input_reach: ClassVar[Reach] = (1, 1)  # For `rescale`. See `Vectors`.
    center_tolerance: ClassVar[float] = 0.0  # See `VectorNormalizer`.
    # If True, `update_networks` is one compiled function of tensors. Otherwise it receives NumPy
    # arrays, and each `optimizer.minimize` in it is compiled separately.
    compiles_whole_update: ClassVar[bool] = True
    normalizes_convolutions: ClassVar[bool] = False  # Whether `layer_norm` applies to them too.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.framework.attach_buffer(getattr(self, "buffer", None))

    def update_networks(self, batch: Any) -> None:
        """Take the gradient steps of one update. The base class counts and logs it."""
        raise NotImplementedError(f"{type(self).__name__} must implement update_networks.")

    def weights(self) -> dict[str, np.ndarray]:
        """Return a copy of each network's trainable weights, as one vector."""
        components = self._get_components().items()
        return {name: part.get_weights() for name, part in components if isinstance(part, Network)}

    def make_observation_codec(self) -> Any:
        """Return the codec that converts observations to the networks' inputs."""
        if self.network is not None and self.encoder is not None:
            raise ValueError("network= includes its own encoder, so leave out encoder=.")
        modules = self.network, getattr(self, "critic_network", None)
        has_module = any(module is not None for module in modules)
        flatten = has_module if self.flatten_mixed is None else self.flatten_mixed
        return make_input_codec(self.observation_space, self.rescale, self.input_reach, flatten)

    # For use in `build`.

    def make_network(
        self, head: Callable[[int], Layers], output_count: int, module: Any, *extra_inputs: Any
    ) -> Network:
        """Create a network whose first input is a batch of observations.

        Args:
            head: Returns the dense layers for a number of features. Images pass through
                convolutions first, or through `encoder`.
            output_count: Number of outputs that `module` must have for each observation.
            module: A user's module to copy instead, or None.
            *extra_inputs: A batch of one for each further input, to test `module` with.

        Raises:
            ValueError: If `module` has another output shape.
        """
        shape = self.observations.shape
        network = (
            make_encoded_network(self, head) if module is None else self.framework.adopt(module)
        )
        if self.normalize_observations:
            network.preprocess = lambda observations, *rest: (self.normalizer(observations), *rest)
        if module is not None:
            outputs = network.predict(np.zeros((1, *shape), self.observations.dtype), *extra_inputs)
            if np.shape(outputs) != (1, output_count):
                name = "network" if module is self.network else "critic_network"
                raise ValueError(
                    f"{name}= must give shape (batch, {output_count}), not {np.shape(outputs)}."
                )
        return network

    def make_optimizer(self, *networks: Network, name: str = "loss", **options: Any) -> Adam:
        """Create an Adam optimizer that follows the agent's hyperparameters.

        Args:
            *networks: The networks to optimize.
            name: The metric under which its loss is logged.
            **options: Arguments of `Adam` that replace the agent's, such as `lr`.
        """
        names = {"lr": "lr", "epsilon": "adam_epsilon"}
        names |= {"max_grad_norm": "max_grad_norm", "weight_decay": "weight_decay"}
        rates = {key: functools.partial(self.current.evaluate, x) for key, x in names.items()}
        return self.framework.adam(*networks, name=name, **rates | options)

    def make_replay_buffer(self, capacity: int) -> ReplayBuffer:
        """Create a replay buffer that follows the agent's `gamma` and `n_step`."""
        buffer = ReplayBuffer(
            capacity,
            self.observations.shape,
            gamma=self.current.gamma,
            observation_dtype=self.observations.dtype,
            ones=getattr(self.observations, "ones", 0),
            segments=getattr(self.observations, "segments", ()),
            action_size=getattr(self.actions, "size", None),
            mask_size=self.actions.mask_size if self.action_mask else 0,
        )
        buffer.hyperparameters = self.current
        return buffer

    # For use in `process_transitions` and `update_networks`.

    def count_due_updates(self) -> int:
        """Return how many updates the steps since the previous call have made due.

        After `warmup` steps, every `train_every` steps are followed by `gradient_steps` updates.
        """
        settings: Any = self
        previous, self._counted_steps = self._counted_steps, self.history.total_steps
        previous, every = max(previous, settings.warmup - 1), settings.train_every
        due = max(self._counted_steps // every - previous // every, 0)
        return due * settings.gradient_steps if due and len(settings.buffer) else 0

    def is_update_multiple_of(self, interval: int) -> bool:
        """Return whether the running update, counted from 1, is a multiple of `interval`."""
        if interval == 1:
            return True
        return self.framework.branch(lambda: (self.updates + 1) % interval == 0, interval)

    def sample_normal(self, like: Array) -> Array:
        """Sample standard normal noise from `rng`, with the shape and array type of `like`."""
        shape = tuple(like.shape)
        return self.framework.feed(lambda: self.rng.standard_normal(shape, np.float32), like=like)

    def report(self, **values: Array) -> None:
        """Record values of the running update. Scalars are logged in `history.metrics`."""
        self.framework.report(**values)

    def require_finite(self, value: Any) -> None:
        """Raise `FloatingPointError`, with the step count, if the number is not finite."""
        if not math.isfinite(value):
            raise FloatingPointError(
                f"Step {self.steps}: the loss or its gradient is not finite. The last good weights "
                "are kept. Try a lower lr, or smaller rewards and observations."
            )

    # Plumbing.

    def _prepare_build(self) -> None:
        self.framework = framework = load_backend(self.backend, self.device, owner=self)
        framework.rng, self.current.backend = self.rng, framework
        self._unchecked_reports: list[dict[str, list[Any]]] = []
        self.normalizer = Normalizer()
        if self.normalize_observations and isinstance(self.observations, Pixels):
            self.normalizer = ImageNormalizer(framework, self.observations.shape)
        elif self.normalize_observations and isinstance(self.observations, MixedInputs):
            self.normalizer = MixedNormalizer(framework, self.observations, self.center_tolerance)
        elif self.normalize_observations and self.observations.is_numeric.any():
            is_numeric = self.observations.is_numeric
            self.normalizer = VectorNormalizer(framework, is_numeric, self.center_tolerance)

        self._methods = MethodWatcher(type(self))
        if self._methods.has_user_code():
            self._switch_to_eager()
        self._install_update(lambda *arguments: type(self).update_networks(self, *arguments))

    if not TYPE_CHECKING:  # A type checker would stop reporting misspelt attributes.

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if callable(value) and "_methods" in vars(self) and name in self._methods.names:
                self._methods.instance_methods[name] = value
                self._switch_to_eager()
                if name == "update_networks":
                    self._install_update(value)

    def _switch_to_eager(self) -> None:
        """Stop compiling, because a program would skip the Python code in a user's method."""
        self.framework.compiles = self.framework.uses_proxies = False
        self.framework.clear_programs()

    def _install_update(self, update: Callable[..., None]) -> None:
        run = self.framework.compile(update) if self.compiles_whole_update else update
        vars(self)["update_networks"] = functools.partial(self._update_and_log, run)

    def _update_and_log(self, run: Callable[..., None], batch: Any, *arguments: Any) -> None:
        """What `self.update_networks` refers to: the method `run`, with its bookkeeping."""
        if self._is_updating:  # A replacement of `update_networks` calls the previous one.
            return run(batch, *arguments)
        if self._methods.poll_class_change():
            self._switch_to_eager()
        framework = self.framework
        framework.reports = {}
        self._update_statistics(batch, is_after=False)
        vars(self)["_is_updating"] = True
        try:
            run(batch, *arguments)
        finally:
            vars(self)["_is_updating"] = False
        self._unchecked_reports.append(framework.reports)
        is_logged = not self.compiles_whole_update or self.updates % LOG_INTERVAL == 0
        # Reading a report waits for the GPU, so there the check is postponed until the next log.
        if is_logged or not (framework.is_asynchronous and framework.is_training):
            scalars = self._check_reports()
        self._update_statistics(batch, is_after=True)
        if is_logged:
            self.history.log(**scalars)
        self.updates += 1

    def _check_reports(self) -> dict[str, float]:
        """Require the unchecked updates' scalars to be finite, and return those of the last."""
        unchecked, self._unchecked_reports, scalars = self._unchecked_reports, [], {}
        for reports in unchecked:
            scalars = {
                name: sum(map(float, values)) / len(values)
                for name, values in reports.items()
                if not getattr(values[0], "ndim", 0)
            }
            self.require_finite(sum(scalars.values()))
        return scalars

    def _update_statistics(self, batch: Any, is_after: bool) -> None:
        """Merge new transitions of the replay buffer into the normalizers, before an update."""
        buffer = getattr(self, "buffer", None)
        if is_after or not isinstance(buffer, ReplayBuffer):
            return
        if buffer.new_count <= min(buffer.added // 16, MAX_NORMALIZER_LAG):
            return
        for indices in buffer.take_new_indices():
            if type(self.normalizer) is not Normalizer:
                self.normalizer.update(buffer.get_column("observation", indices))
            if reward_scale := getattr(self, "reward_scale", None):
                names = "reward", "discount", "env_index"
                reward_scale.update(*(buffer.get_column(name, indices) for name in names))

    def _apply_assignment(self, name: str, previous: Any) -> None:
        super()._apply_assignment(name, previous)
        if isinstance(buffer := getattr(self, "buffer", None), ReplayBuffer):
            buffer.require_compatible()
        # Rates enter a compiled update as data. Anything else may select other operations.
        values = previous, getattr(self, name)
        are_rates = all(isinstance(value, float | Schedule) and value for value in values)
        if not are_rates or self._methods.has_user_code():
            self.framework.clear_programs()

    def _advance(self, until_step: int, until_episode: int) -> None:
        with self.framework.training():
            super()._advance(until_step, until_episode)
        self._check_reports()

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._counted_steps = self.steps
