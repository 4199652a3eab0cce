"""Exporting a greedy policy as one ONNX file, which runs without rlbook or a framework."""

import contextlib
import copy
import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlbook.core.environment import import_extra
from rlbook.core.files import write_atomically
from rlbook.core.space_structure import (
    is_continuous,
    join_leaves,
    list_leaf_paths,
    list_leaves,
    stack_members,
)

EXAMPLE_COUNT = 3  # Observations that the graph is recorded on.
CHECK_COUNT, MAX_MISMATCH_COUNT = 32, 2  # Rounding may decide between actions of equal value.
MAX_SAMPLED_MAGNITUDE = 1e4

KeyPath = tuple[Any, ...]


def export_onnx(agent: Any, path: str | PathLike[str]) -> None:
    """Write the greedy policy as an ONNX model, from raw observations to environment actions.

    Encoding, normalization and action scaling are inside the graph. Every input and output has a
    free leading batch dimension, and the type and shape of its space. Before the file is written,
    the model is run by onnxruntime and compared with `agent.act`.

    The input is "observation", or one for each entry of a Dict, named by its key. Nested keys are
    joined by dots, and a Tuple gives "observation.0" and so on. With `action_mask=True` there is a
    boolean "mask". The output is "action", or "action.KEY" for each entry of a Dict or a Tuple.
    A policy with memory also takes "hidden_state", which a true "episode_start" resets, and gives
    "next_hidden_state".

    Args:
        agent: An agent whose greedy policy is a network. It is left unchanged.
        path: The file to create or replace.

    Raises:
        TypeError: If the greedy policy is not a network, or cannot be recorded as a graph.
        ModuleNotFoundError: If the extra `onnx` is not installed.
    """
    has_network_inputs = hasattr(getattr(agent, "observations", None), "encode_parts")
    if not (has_network_inputs and hasattr(agent, "select_actions")):
        raise _make_export_error(agent, "its greedy policy is not a network")
    import_extra("onnx", "onnx")
    runtime = import_extra("onnxruntime", "onnx")
    try:
        with agent._isolate_state():
            model = _record_policy(agent).SerializeToString()
            _require_same_actions(agent, runtime.InferenceSession(model))
    except NotImplementedError as error:
        raise _make_export_error(
            agent, f"its greedy policy is not only a network: {error}"
        ) from error
    with write_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(model)


def _make_export_error(agent: Any, reason: str) -> TypeError:
    return TypeError(
        f"{type(agent).__name__} cannot be exported, because {reason}. Export a deep agent, such "
        "as pg.PPO, or copy the policy into a network with frontier.DAgger(env, expert=agent)."
    )


def _get_input_names(space: spaces.Space) -> dict[KeyPath, str]:
    """Return each leaf's input name. A key that the model itself uses gets a prefix."""
    reserved = "action", "mask", "hidden_state", "next_hidden_state", "episode_start"
    is_dict = isinstance(space, spaces.Dict)
    return {
        path: _join_keys(path if is_dict and path[0] not in reserved else ("observation", *path))
        for path in list_leaf_paths(space)
    }


def _join_keys(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _sample_inputs(agent: Any, count: int) -> tuple[list[Any], dict[str, np.ndarray]]:
    """Return random observations, and the model's inputs for them."""
    space, rng = copy.deepcopy(agent.observation_space), np.random.default_rng(count)
    for leaf in list_leaves(space):
        if isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f":  # Loose bounds would overflow.
            leaf.bounded_below &= np.abs(leaf.low) < MAX_SAMPLED_MAGNITUDE
            leaf.bounded_above &= np.abs(leaf.high) < MAX_SAMPLED_MAGNITUDE
    space.seed(count)
    observations = [space.sample() for _ in range(count)]
    batch = stack_members(space, observations)
    names = _get_input_names(space)
    inputs: dict[str, Any] = {name: reduce(getitem, path, batch) for path, name in names.items()}
    if agent.action_mask:
        actions = agent.actions
        inputs["mask"] = rng.random((count, actions.mask_size)) < 0.5
        inputs["mask"][:, np.cumsum(actions.sizes) - 1 if actions.is_factorized else -1] = True
    if agent.has_memory:
        inputs["hidden_state"] = rng.uniform(-1, 1, (count, agent.memory.size)).astype(np.float32)
        inputs["episode_start"] = rng.random(count) < 0.5
    return observations, inputs


def _record_policy(agent: Any) -> Any:
    """Run the agent's own `select_actions` on arrays that record it, and return the model."""
    from rlbook.nn.onnx_array import Graph
    from rlbook.nn.onnx_networks import record_networks

    graph, (_, examples) = Graph(), _sample_inputs(agent, EXAMPLE_COUNT)
    inputs = {name: graph.add_input(name, example) for name, example in examples.items()}
    parts = {path: inputs[name] for path, name in _get_input_names(agent.observation_space).items()}
    networks = agent.framework.networks if hasattr(agent, "framework") else []
    with record_networks(networks, getattr(agent, "backend", "")):
        observations = agent.observations.encode_parts(parts)
        if agent.has_memory:
            is_start = inputs["episode_start"][:, None]
            agent.memory.acting_states = np.where(is_start, 0.0, inputs["hidden_state"])
        with agent.memory.act() if agent.has_memory else contextlib.nullcontext():
            codes = agent.select_actions(observations, inputs.get("mask"), False, None)
    outputs = dict(_decode_actions(agent.actions, agent.action_space, codes))
    if agent.has_memory:
        outputs["next_hidden_state"] = agent.memory.acting_states
    return graph.make_model(outputs)


def _decode_actions(codec: Any, space: spaces.Space, codes: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the batch of values of each leaf of the action space."""
    digits = values = codes
    if hasattr(codec, "continuous"):
        count = codes.shape[1] - codec.gaussian_size
        values = codec.continuous.decode_batch(codes[:, count:])
        digits = codes[:, :count].astype(np.int64)
    elif is_continuous(space):
        values = codec.decode_batch(codes).reshape(len(codes), -1)
    elif codes.ndim == 1:
        digits = _split_digits(codes, codec.sizes)
    leaf: Any
    for leaf, path in zip(list_leaves(space), list_leaf_paths(space), strict=True):
        count = math.prod(leaf.shape)
        if is_continuous(leaf):
            part, values = values[:, :count], values[:, count:]
        else:
            lowest = np.ravel(getattr(leaf, "start", getattr(leaf, "low", 0))).astype(np.int64)
            part, digits = digits[:, :count] + lowest, digits[:, count:]
        yield _join_keys(("action", *path)), part.reshape(-1, *leaf.shape).astype(leaf.dtype)


def _split_digits(indices: Any, sizes: tuple[int, ...]) -> Any:
    """Return the digits of joint action indices, shape (batch, len(sizes))."""
    if len(sizes) == 1:
        return indices[:, None]
    strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
    return (indices[:, None] / strides).astype(np.int64) % np.array(sizes)


def _require_same_actions(agent: Any, session: Any) -> None:
    """Raise TypeError if the model and `act` disagree, as a Python branch on data would cause."""
    observations, inputs = _sample_inputs(agent, CHECK_COUNT)
    outputs, mismatch_count = session.run(None, inputs), 0
    for row, observation in enumerate(observations):
        mask = inputs["mask"][row] if agent.action_mask else None
        if agent.action_mask and agent.actions.is_factorized:
            mask = tuple(np.split(inputs["mask"][row], np.cumsum(agent.actions.sizes)[:-1]))
        if agent.has_memory:
            agent.memory.acting_states = inputs["hidden_state"][row : row + 1]
            agent.reset_state(inputs["episode_start"][row : row + 1])
        action = agent.act(observation, mask=mask, rng=np.random.default_rng(0))
        exported = join_leaves(agent.action_space, (output[row] for output in outputs))
        expected, actual = agent.actions.encode(action), agent.actions.encode(exported)
        tolerance = 0 if np.issubdtype(np.asarray(actual).dtype, np.integer) else 1e-2
        mismatch_count += not np.allclose(actual, expected, tolerance, tolerance)
    if mismatch_count > MAX_MISMATCH_COUNT:
        reason = f"its graph differs from act on {mismatch_count} of {CHECK_COUNT} observations"
        raise _make_export_error(agent, reason)
