"""Decorators that mark code for compilation, and detection of overrides that prevent it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILABLE_FUNCTIONS: set[Callable[..., Any]] = set()


def is_library_function(function: Callable[..., Any]) -> bool:
    """Return whether a function is defined in rlbook."""
    return function.__module__.startswith("rlbook.")


@overload
def cached_njit(function: Function, **options: Any) -> Function: ...
@overload
def cached_njit(**options: Any) -> Callable[[Function], Function]: ...
def cached_njit(function: Any = None, **options: Any) -> Any:
    """Compile a function with `numba.njit`, and cache it on disk if a directory is writable.

    Write `@cached_njit`, or `@cached_njit(inline="always")` to pass options. A function from
    outside rlbook, such as one in a notebook cell, is never cached, because Numba's cache does not
    detect an edit of a callee.

    Args:
        function: The function to compile at its first call.
        **options: Keyword arguments of `numba.njit`, other than `cache`.

    Returns:
        The compiled function, or a decorator if `function` is omitted.
    """
    if function is None:
        return functools.partial(cached_njit, **options)
    try:
        return njit(cache=is_library_function(function), **options)(function)
    except RuntimeError:  # Numba found no writable cache directory.
        return njit(**options)(function)


def compilable(function: Function) -> Function:
    """Allow compiled code to call a function or method.

    Args:
        function: Code in the subset of Python that Numba compiles.

    Returns:
        `function` itself, which Python callers run uncompiled.
    """
    if function not in COMPILABLE_FUNCTIONS:
        COMPILABLE_FUNCTIONS.add(register_jitable(function))
    return function


class constant(property):
    """A property that compiled methods may read. It may depend only on hyperparameters."""


def is_overridden(instance: Any, base_class: type, *method_names: str) -> bool:
    """Return whether a subclass or the instance replaces a method that a fast path would skip.

    Args:
        instance: An instance of `base_class`.
        base_class: The class whose implementations the fast path is equivalent to.
        *method_names: The methods to compare.
    """
    return any(
        getattr(getattr(instance, name), "__func__", None) is not getattr(base_class, name)
        for name in method_names
    )
