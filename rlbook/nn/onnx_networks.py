"""Evaluating an agent's networks on `OnnxArray`s, in either framework."""

import contextlib
import copy
import functools
import io
import logging
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import numpy as np

from rlbook.core.environment import import_extra
from rlbook.core.thread_warnings import ignore_warnings
from rlbook.nn.array import as_float_images
from rlbook.nn.network import Network
from rlbook.nn.onnx_array import OPSET, OnnxArray


@contextlib.contextmanager
def record_networks(networks: Iterable[Network], backend: str) -> Iterator[None]:
    """Make `predict` of each network record its operations, until exit."""
    with contextlib.ExitStack() as stack:
        for network in networks:
            predict = functools.partial(_predict, network, backend)
            stack.enter_context(mock.patch.object(network, "predict", predict))
        yield


def _predict(network: Network, backend: str, *inputs: Any) -> Any:
    is_torch = backend == "torch"
    record_module = _record_torch_module if is_torch else _record_keras_model
    module = network.module
    if not type(module).__module__.startswith("rlbook."):
        return network._apply(functools.partial(record_module, module), inputs)
    encoders = [functools.partial(record_module, x) for x in getattr(module, "encoders", ())]
    head = module.head if encoders else module
    layers = head.layers if is_torch else head.architecture
    weights = [w.numpy(force=True) if is_torch else w.numpy() for w in head.weights]

    def forward(*arguments: Any) -> Any:
        if encoders:
            arguments = module.join(encoders, arguments[0]), *arguments[1:]
        return layers(iter(weights), *arguments)

    return network._apply(forward, inputs)


@contextlib.contextmanager
def _silence_converter() -> Iterator[None]:
    """Hide a converter's progress messages, and its notices about unrelated operators."""
    with (
        ignore_warnings(),
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.object(
            logging.getLogger("torch.onnx._internal.exporter._registration"), "disabled", True
        ),
    ):
        yield


def _record_torch_module(module: Any, x: OnnxArray) -> OnnxArray:
    import torch

    import_extra("onnxscript", "onnx")
    x, module = as_float_images(x), copy.deepcopy(module).cpu().eval()
    example = torch.tensor(np.asarray(x))
    with _silence_converter():
        program: Any = torch.onnx.export(
            module,
            (example,),
            dynamo=True,
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            verbose=False,
        )
    return x.graph.add_model(program.model_proto, module(example).numpy(force=True), x)


def _record_keras_model(model: Any, x: OnnxArray) -> OnnxArray:
    import tensorflow as tf

    tf2onnx = import_extra("tf2onnx", "onnx")
    x = as_float_images(x.transpose((0, 2, 3, 1)) if x.ndim == 4 else x)
    signature = [tf.TensorSpec((None, *x.shape[1:]), tf.float32)]
    function = tf.function(lambda inputs: model(inputs, training=False), autograph=False)
    with _silence_converter():
        converted, _ = tf2onnx.convert.from_function(function, signature, opset=OPSET)
    return x.graph.add_model(converted, model(np.asarray(x)).numpy(), x)
