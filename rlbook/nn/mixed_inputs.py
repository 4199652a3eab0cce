"""Observations that hold images beside other values: their codec, normalizer and layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rlbook.buffers.mixed_storage import Segment, split_segments
from rlbook.core.space_structure import list_leaf_paths, list_leaves, require_fixed_size
from rlbook.nn.array import Array, as_float_images, namespace
from rlbook.nn.backend import Backend
from rlbook.nn.inputs import MIN_IMAGE_SIDE, Parts, Pixels, Reach, Vectors, is_image, is_image_stack
from rlbook.nn.layers import ConvNet, Layers, Weights
from rlbook.nn.normalizers import ImageNormalizer, Normalizer, VectorNormalizer


def make_input_codec(space: spaces.Space, rescale: bool, reach: Reach, flatten_mixed: bool) -> Any:
    """Return `Pixels`, `MixedInputs` or `Vectors` for a space. See `DeepAgent` for the options."""
    if is_image(space):
        return Pixels(space)
    if flatten_mixed or not any(map(_needs_convolutions, list_leaves(space))):
        return Vectors(space, rescale, reach)
    return Pixels(space) if is_image_stack(space) else MixedInputs(space, rescale, reach)


def _needs_convolutions(leaf: spaces.Space) -> bool:
    has_images = is_image(leaf) or is_image_stack(leaf)
    return has_images and min(Pixels(leaf).shape[1:]) >= MIN_IMAGE_SIDE


class MixedInputs:
    """A Dict or Tuple with images as one float32 vector: each image, then the other values.

    An image is flattened with its channels first, and bytes keep their range of 0 to 255.

    Attributes:
        segments: The shape and storage type of each image, then of the other values, if any.
        vectors: The codec of the other values, or None.
    """

    dtype = np.float32

    def __init__(self, space: spaces.Space, rescale: bool, reach: Reach) -> None:
        self.space, others = (
            space,
            dict(zip(list_leaf_paths(space), list_leaves(space), strict=True)),
        )
        image_paths = [path for path, leaf in others.items() if _needs_convolutions(leaf)]
        self._images = {path: Pixels(others.pop(path)) for path in image_paths}
        self._other_paths, self.vectors = list(others), None
        if others:
            require_fixed_size(space)
            self.vectors = Vectors(spaces.Tuple(others.values()), rescale, reach)
        codecs: list[Any] = [*self._images.values(), *filter(None, [self.vectors])]
        self.segments = tuple(Segment(codec.shape, codec.dtype) for codec in codecs)
        self.shape = (sum(math.prod(codec.shape) for codec in codecs),)

    def encode(self, member: Any) -> np.ndarray:
        try:
            images = [reduce(getitem, path, member) for path in self._images]
            others = tuple(reduce(getitem, path, member) for path in self._other_paths)
        except (LookupError, TypeError) as error:
            raise ValueError(f"The observation lacks a part of {self.space}: {error!r}.") from None
        parts = [codec.encode(x) for codec, x in zip(self._images.values(), images, strict=True)]
        parts += [self.vectors.encode(others)] if self.vectors else []
        return np.concatenate(parts, axis=None, dtype=np.float32)

    def encode_batch(self, members: Any) -> np.ndarray:
        """Encode a sequence of observations as one array of shape (batch, size)."""
        return np.array([self.encode(member) for member in members])

    def encode_parts(self, parts: Parts) -> np.ndarray:
        """Like `encode_batch`, without validation, in operations that ONNX export can record."""
        arrays = [codec.encode_parts({(): parts[path]}) for path, codec in self._images.items()]
        if self.vectors:
            others: Parts = {(i,): parts[path] for i, path in enumerate(self._other_paths)}
            arrays.append(self.vectors.encode_parts(others))
        return np.concatenate([x.astype(np.float32).reshape(len(x), -1) for x in arrays], axis=1)


class MixedNormalizer(VectorNormalizer):
    """Normalizes each image as `ImageNormalizer` does, and the rest as `VectorNormalizer` does."""

    def __init__(self, backend: Backend, inputs: MixedInputs, tolerance: float = 0.0) -> None:
        self._backend, self._segments = backend, inputs.segments
        images = [segment.shape for segment in inputs.segments if segment.is_image]
        self._parts: list[Any] = [ImageNormalizer(backend, shape) for shape in images]
        if inputs.vectors:
            self._parts.append(VectorNormalizer(backend, inputs.vectors.is_numeric, tolerance))
        self._refresh()

    def update(self, observations: np.ndarray) -> None:
        for part, x in zip(self._parts, split_segments(observations, self._segments), strict=True):
            part.update(x)
        self._refresh()

    def state(self) -> list[Any]:
        return [part.state() for part in self._parts]

    def restore(self, state: list[Any]) -> None:
        Normalizer.restore(self, state)
        for part, saved in zip(self._parts, state, strict=True):
            part.restore(saved)
        self._refresh()

    def _refresh(self) -> None:
        factors = [np.broadcast_to(part.factor, part.offset.shape) for part in self._parts]
        self.offset = np.concatenate([part.offset for part in self._parts], axis=None)
        self.factor, self.count = np.concatenate(factors, axis=None), self._parts[0].count


@dataclass(frozen=True)
class FeatureJoin:
    """Applies one encoder to each of the first segments, and appends the remaining ones unchanged.

    Attributes:
        segments: The parts of an encoded observation.
        normalized: Whether bytes arrive normalized. Otherwise they are mapped to [0, 1].
    """

    segments: tuple[Segment, ...]
    normalized: bool

    @property
    def encoded_shapes(self) -> list[tuple[int, ...]]:
        """The input shape of each encoder: of every image, or else of the whole observation."""
        return [x.shape for x in self.segments if x.is_image] or [self.segments[0].shape]

    @property
    def unencoded_size(self) -> int:
        """The number of values that pass no encoder."""
        return sum(x.shape[0] for x in self.segments[len(self.encoded_shapes) :])

    def __call__(self, encoders: Sequence[Callable[[Array], Array]], x: Array) -> Array:
        """Return the features of a batch of observations, shape (batch, feature_count)."""
        xp = namespace(x)
        if len(x.shape) > 2:  # One image, which is not flattened.
            return encoders[0](as_float_images(x))
        parts = split_segments(x, self.segments, xp.reshape)
        for index, encode in enumerate(encoders):
            if self.segments[index].dtype == np.uint8 and not self.normalized:
                parts[index] = parts[index] / 255.0
            parts[index] = encode(parts[index])
        return xp.concat(parts, axis=1)


@dataclass(frozen=True)
class MixedNet:
    """One `ConvNet` for each image, then `head` on their features and the other values."""

    join: FeatureJoin
    encoders: tuple[ConvNet, ...]
    head: Layers

    def initial_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        return [w for layers in (*self.encoders, self.head) for w in layers.initial_weights(rng)]

    def __call__(self, weights: Weights, x: Array, *rest: Any) -> Any:
        features = self.join([partial(encoder, weights) for encoder in self.encoders], x)
        return self.head(weights, features, *rest)
