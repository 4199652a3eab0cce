"""The checkpoint file: arrays in safetensors format, everything else as JSON in its header.

Nothing in the file is ever executed or imported.
"""

import dataclasses
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from rlbook.core.files import write_atomically
from rlbook.core.lazy_array import LazyArray, iterate_blocks
from rlbook.core.schedules import Schedule
from rlbook.core.tensor_file import DTYPE_CODES, TensorFile, compute_checksum, write_tensors

FORMAT_VERSION = 2

NOT_SAVED = object()
"""The placeholder for a hyperparameter that is code, such as a user's network class."""


def _get_file_path(path: str | PathLike[str]) -> Path:
    if (file := Path(path).expanduser()).is_dir():
        raise IsADirectoryError(f"{path} is a directory. Name a checkpoint file inside it.")
    return file


def _encode(value: Any, arrays: dict[str, np.ndarray | LazyArray]) -> Any:
    """Return `value` as JSON data, with a "$" tag on the types that JSON lacks."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | LazyArray) and value.dtype in DTYPE_CODES:
        arrays[name := str(len(arrays))] = value
        return {"$array": name, "lazy": True} if isinstance(value, LazyArray) else {"$array": name}
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return {"$strings": value.tolist()}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, arrays) for key, item in value.items()}
        return {"$pairs": _encode(list(map(list, value.items())), arrays)}
    if isinstance(value, Schedule):
        return {"$schedule": _encode(dataclasses.asdict(value), arrays)}
    if value is NOT_SAVED:
        return {"$not_saved": True}
    raise TypeError(f"A checkpoint holds numbers, text and arrays, and not {value!r}.")


def is_data(value: Any) -> bool:
    """Return whether a checkpoint can hold `value`."""
    try:
        _encode(value, {})
    except TypeError:
        return False
    return True


def write(path: str | PathLike[str], agent: str, contents: dict[str, Any]) -> None:
    """Write a checkpoint atomically, without a second copy of any array in memory.

    Args:
        path: The file to create or replace.
        agent: The chapter and class, such as "dqn.C51".
        contents: Nested dicts, lists and tuples of plain values, arrays and `LazyArray`s.

    Raises:
        TypeError: If `contents` holds another type.
        OSError: If the file cannot be written. An existing file is left unchanged.
    """
    arrays: dict[str, np.ndarray | LazyArray] = {}
    text = json.dumps(_encode(contents, arrays))
    header = {"rlbook": str(FORMAT_VERSION), "agent": agent, "contents": text}
    header["checksum"] = compute_checksum(agent + text, arrays)
    with write_atomically(_get_file_path(path)) as temporary_path:
        write_tensors(temporary_path, arrays, header)


def _read_header(path: str | PathLike[str]) -> dict[str, str]:
    """Validate the file's layout and format version, and return its metadata."""
    try:
        with safe_open(_get_file_path(path), framework="np") as file:
            header = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not an rlbook checkpoint ({error}).") from None
    if not header.keys() >= {"rlbook", "agent", "contents", "checksum"}:
        raise ValueError(f"{path} is damaged, or is not an rlbook checkpoint.")
    if header["rlbook"] not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"{path} has checkpoint format {header['rlbook']}, newer than this rlbook's "
            f"{FORMAT_VERSION}. Upgrade rlbook to open it."
        )
    return header


def read_agent_name(path: str | PathLike[str]) -> str:
    """Return the chapter and class of the agent that wrote the file, such as "dqn.C51"."""
    return _read_header(path)["agent"]


def read_format_version(path: str | PathLike[str]) -> int:
    """Return the format version of the file, for `migrations.migrate`."""
    return int(_read_header(path)["rlbook"])


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """Return the contents that were passed to `write`, after verifying the checksum.

    An array that was written as a `LazyArray` stays on the disk and is returned as one.

    Raises:
        ValueError: If the file is damaged, is not a checkpoint or has a newer format.
    """
    _read_header(path)
    file = TensorFile(_get_file_path(path))
    header, arrays = file.metadata, {name: file.get_tensor(name) for name in file.names}
    if compute_checksum(header["agent"] + header["contents"], arrays) != header["checksum"]:
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")

    def decode(value: dict[str, Any]) -> Any:
        if "$array" in value:
            array = arrays[value["$array"]]
            return array if value.get("lazy") else np.asarray(array)
        if "$strings" in value:
            return np.array(value["$strings"], dtype=str)
        if "$tuple" in value:
            return tuple(value["$tuple"])
        if "$pairs" in value:
            return dict(value["$pairs"])
        if "$schedule" in value:
            return Schedule(**value["$schedule"])
        return NOT_SAVED if "$not_saved" in value else value

    return json.loads(header["contents"], object_hook=decode)


def omit_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the hyperparameters with `NOT_SAVED` in place of each value that is code."""
    return {name: value if is_data(value) else NOT_SAVED for name, value in settings.items()}


def merge_settings(saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return the hyperparameters to load with. A saved GPU becomes "auto", as there may be none.

    Raises:
        ValueError: If a hyperparameter is code, and is not in `changes`.
    """
    used_gpu = str(saved.get("device")).strip().lower().startswith("cuda")
    settings = saved | ({"device": "auto"} if used_gpu else {}) | changes
    if missing := [name for name, value in settings.items() if value is NOT_SAVED]:
        raise ValueError(f"A checkpoint holds no code: pass {missing[0]}= again to load it.")
    return settings


def restore_array(target: np.ndarray, saved: np.ndarray | LazyArray) -> None:
    """Fill `target` in place from a checkpoint, one block at a time.

    Raises:
        ValueError: If the shapes differ.
    """
    if target.shape != saved.shape:
        raise ValueError(
            f"The checkpoint does not fit these settings: it holds an array of shape {saved.shape} "
            f"where the agent has {target.shape}."
        )
    for start, block in iterate_blocks(saved):
        np.atleast_1d(target)[start : start + len(block)] = block
