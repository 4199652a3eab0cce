"""Source listings of library code."""

import functools
import inspect
import re
import textwrap
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Listing:
    """Source code, which a notebook displays with syntax highlighting and `print` as plain text.

    Attributes:
        source: The text.
    """

    source: str

    def __repr__(self) -> str:
        return self.source

    def _repr_markdown_(self) -> str:
        fence = "`" + max(re.findall("``+", self.source), default="``")  # Longer than any inside.
        return f"{fence}python\n{self.source}\n{fence}"


def listing(first: Any, *more: Any) -> Listing:
    """Collect the source of functions, methods, classes or modules, including Numba functions.

    Args:
        first: The first object.
        *more: Further objects.

    Returns:
        Their source, in order.

    Raises:
        TypeError: If an object has no Python source file.
    """
    return Listing("\n\n\n".join(_get_source(target) for target in (first, *more)))


def _get_source(target: Any) -> str:
    if isinstance(target, property):
        target = target.fget
    elif isinstance(target, functools.partial | functools.cached_property):
        target = target.func
    try:
        return textwrap.dedent(inspect.getsource(getattr(target, "py_func", target))).rstrip()
    except (TypeError, OSError) as error:
        raise TypeError(
            f"{target!r} has no Python source to show. Pass a function, a method, or a class "
            "that is defined in a file."
        ) from error
