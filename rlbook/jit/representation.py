"""Compilation of an object's methods.

Numba cannot take a Python object as `self`, but it can take a named tuple. An object's compiled
representation is a named tuple that shares its arrays and generators, copies its numbers, and has
its `@compilable` methods. The same method runs as Python on the object, and compiled on the tuple.
"""

import functools
import hashlib
import inspect
from collections import namedtuple
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numpy as np
from numba import config, njit, typeof, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import infer_getattr, lower_builtin

from rlbook.core.library_copies import is_copy
from rlbook.jit.decorators import (
    COMPILABLE_FUNCTIONS,
    Function,
    cached_njit,
    constant,
    is_library_function,
)
from rlbook.jit.generators import get_generator_handle

Methods = tuple[tuple[str, Callable[..., Any]], ...]


def build_representation(instance: Any, excluded_names: Iterable[str] = ()) -> Any:
    """Build the compiled representation of an agent or a game.

    Args:
        instance: An object with `@compilable` methods.
        excluded_names: Public attributes that compiled methods do not read.

    Returns:
        A named tuple, or None if `instance` must run as Python: `NUMBA_DISABLE_JIT` is set, or a
        compilable method is overridden by a plain one, in a subclass or on the instance.
    """
    method_names, constant_names = _find_member_names(instance.__class__)
    methods = tuple((name, getattr(instance.__class__, name)) for name in method_names)
    if config.DISABLE_JIT or any(  # type: ignore[attr-defined]
        method not in COMPILABLE_FUNCTIONS or name in vars(instance) for name, method in methods
    ):
        return None
    fields = {
        name: get_generator_handle(value) if isinstance(value, np.random.Generator) else value
        for name, value in sorted(vars(instance).items())
        if isinstance(value, np.ndarray | np.number | int | float | np.random.Generator)
        and not name.startswith("_")
        and name not in excluded_names
    }
    fields |= {name: getattr(instance, name) for name in constant_names}
    return _create_representation_class(tuple(fields), methods)(**fields)


@functools.cache
def compile_function(function: Function, representation_class: Any) -> Function:
    """Compile a function whose first argument is a compiled representation.

    Args:
        function: The function to compile.
        representation_class: The type of a result of `build_representation`.

    Returns:
        A Numba dispatcher. It is cached on disk if all the code that it calls is rlbook's.
    """
    functions = _collect_callees([function, *representation_class.methods.values()])
    # Numba's disk cache detects neither edits to callees nor concurrent writers of one file, so
    # each representation and each version of the source gets its own name, and so its own file.
    copy = FunctionType(function.__code__, function.__globals__)
    digest = _compute_digest(representation_class._fields, functions)
    copy.__qualname__ = f"{function.__name__}_{digest}"
    options: dict[str, Any] = {"forceinline": True, "error_model": "numpy"}
    if all(map(_is_library_code, functions)):
        options["_nrt"] = False  # It allocates nothing, so it needs no reference counting.
    decorator = cached_njit if all(map(is_library_function, functions)) else njit
    return cast(Function, decorator(**options)(copy))


def _is_library_code(function: Callable[..., Any]) -> bool:
    if is_library_function(function):
        return True
    originals = filter(is_library_function, COMPILABLE_FUNCTIONS)
    return any(is_copy(function, x, set()) for x in originals if x.__name__ == function.__name__)


def bind_instance(function: Callable[..., Any], instance: Any) -> Callable[..., Any]:
    """Fix the first argument of a function, and compile it if that is a compiled representation.

    Selecting the overload once avoids type inspection at each call, which costs more than a backup.

    Args:
        function: A function whose other parameters are annotated int, float or bool.
        instance: An object, or its compiled representation.

    Returns:
        A function of the remaining arguments.
    """
    if isinstance(instance, tuple):
        annotations = [item for name, item in function.__annotations__.items() if name != "return"]
        signature = (typeof(instance), *(typeof(scalar_type()) for scalar_type in annotations[1:]))
        function = compile_function(function, type(instance)).compile(signature)  # type: ignore[attr-defined]
    return functools.partial(function, instance)


@functools.cache
def _find_member_names(cls: Any) -> tuple[list[str], list[str]]:
    """Return the names of the methods and constant properties that compiled code may use."""
    members = [member for base in cls.__mro__ for member in vars(base).items()]
    method_names = {
        name
        for name, item in members
        if (inspect.isfunction(item) and item in COMPILABLE_FUNCTIONS)
        # Compiled code also calls public abstract methods, such as `backup`.
        or (getattr(item, "__isabstractmethod__", False) and not name.startswith("_"))
    }
    constant_names = {name for name, item in members if isinstance(item, constant)}
    return sorted(method_names), sorted(constant_names)


@functools.cache
def _create_representation_class(fields: tuple[str, ...], methods: Methods) -> Any:
    digest = _compute_digest(fields, _collect_callees(method for _, method in methods))
    representation_class = cast(Any, namedtuple(f"Representation_{digest}", fields))
    representation_class.methods = dict(methods)
    # The disk cache refers to the class by its name in this module.
    globals()[representation_class.__name__] = representation_class
    for method_name, _ in methods:
        _register_method(method_name)
    return representation_class


@functools.cache
def _register_method(name: str) -> None:
    """Make Numba resolve `representation.name(...)` to that representation's own method."""

    def resolve_function_type(context: Any, tuple_type: Any) -> Any:
        return context.resolve_value_type(tuple_type.instance_class.methods[name])

    class Call(AbstractTemplate):
        key = f"representation.{name}"
        this: Any

        def generic(self, args: Any, keywords: Any) -> Any:
            function = resolve_function_type(self.context, self.this)
            return function.get_call_type(self.context, (self.this, *args), keywords).as_method()

    @infer_getattr
    class Attribute(AttributeTemplate):
        key = types.BaseNamedTuple

        def generic_resolve(self, tuple_type: Any, attribute: str) -> Any:  # type: ignore[override]
            found = attribute == name and name in getattr(tuple_type.instance_class, "methods", ())
            return types.BoundFunction(Call, tuple_type) if found else None

    @lower_builtin(Call.key, types.BaseNamedTuple, types.VarArg(types.Any))
    def emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = resolve_function_type(context.typing_context, signature.args[0])
        return context.get_function(function, signature)(builder, args)


def _collect_callees(functions: Iterable[Callable[..., Any]]) -> list[Callable[..., Any]]:
    """Return `functions` and every compilable function that they call, directly or indirectly."""
    found = list(functions)
    for function in found:
        for callee in map(function.__globals__.get, function.__code__.co_names):
            is_compilable = inspect.isfunction(callee) and callee in COMPILABLE_FUNCTIONS
            if is_compilable and callee not in found:
                found.append(cast(FunctionType, callee))
    return found


@functools.cache
def _get_source_version(function: Callable[..., Any]) -> bytes:
    """Identify a library function by the text of its file, and a user's by its object id."""
    if is_library_function(function):
        return function.__qualname__.encode() + Path(inspect.getfile(function)).read_bytes()
    return str(id(function)).encode()


def _compute_digest(fields: tuple[str, ...], functions: list[Callable[..., Any]]) -> str:
    versions = map(_get_source_version, [_compute_digest, get_generator_handle, *functions])
    return hashlib.sha256(b"".join([repr(fields).encode(), *versions])).hexdigest()[:16]
