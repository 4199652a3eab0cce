"""Typed hyperparameters: annotated class attributes, validated at construction and assignment."""

import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
)

import numpy as np

from rlbook.core.docstrings import DocumentedType, format_type
from rlbook.core.schedules import Schedule


class Range(NamedTuple):
    """The valid values of a numeric hyperparameter, as a description and a predicate."""

    description: str
    contains: Callable[[float], bool]


Finite = Annotated[float, Range("a finite number", math.isfinite)]
Probability = Annotated[float, Range("a number from 0 to 1", lambda x: 0 <= x <= 1)]
StepSize = Annotated[float, Range("a number above 0 and at most 1", lambda x: 0 < x <= 1)]
Positive = Annotated[float, Range("a finite number above 0", lambda x: 0 < x < math.inf)]
NonNegative = Annotated[float, Range("a finite number, 0 or more", lambda x: 0 <= x < math.inf)]
Count = Annotated[int, Range("a whole number, 1 or more", lambda x: x >= 1)]
AtLeastTwo = Annotated[int, Range("a whole number, 2 or more", lambda x: x >= 2)]
Natural = Annotated[int, Range("a whole number, 0 or more", lambda x: x >= 0)]

_T = TypeVar("_T")
_STRUCTURAL = "structural"
Fixed = Annotated[_T, _STRUCTURAL]
"""Marks a structural hyperparameter, such as a layer size. Assignment after construction raises.

A subclass that declares the hyperparameter again inherits the mark.
"""


def check(name: str, value: Any, annotation: Any) -> Any:
    """Validate a value and convert it to a type: 1e5 becomes an int, and a list a tuple.

    Args:
        name: The parameter's name, for the error message.
        value: The value.
        annotation: A type annotation, such as `Count | None`.

    Raises:
        ValueError: If the value has another type or is out of range.
    """
    try:
        return _convert(value, annotation)
    except ValueError:
        raise ValueError(f"{name} must be {describe_type(annotation)}, not {value!r}.") from None


def _convert(value: Any, annotation: Any) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        for part in parts:
            try:
                converted = _convert(value, part)
            except ValueError:
                continue
            if isinstance(converted, Schedule):  # It must stay within the plain number's range.
                _convert(converted.start, parts[0])
                _convert(converted.end or converted.start, parts[0])
            return converted
    elif origin is Annotated:
        if parts[1].contains(converted := _convert(value, parts[0])):
            return converted
    elif origin is Literal:
        if value in parts:
            return parts[parts.index(value)]
    elif origin is tuple:
        if isinstance(value, tuple | list | np.ndarray):
            item_annotations = parts[:1] * len(value) if parts[-1] is Ellipsis else parts
            return tuple(
                _convert(item, part) for item, part in zip(value, item_annotations, strict=True)
            )
    elif annotation in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and (annotation is float or value % 1 == 0):
            return annotation(value)
    elif annotation is bool:
        if isinstance(value, bool | np.bool_):
            return bool(value)
    elif annotation is Any or isinstance(value, origin or annotation):
        return value
    raise ValueError


def describe_type(annotation: Any) -> str:
    """Return a description of a type's valid values, for error messages."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(describe_type, parts))
    if origin is Annotated:
        return parts[1].description
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is tuple:
        length = "" if parts[-1] is Ellipsis else f" of {len(parts)}"
        return f"a tuple{length}, each item {describe_type(parts[0])}"
    words = {bool: "True or False", type(None): "None", int: "a whole number", float: "a number"}
    return words.get(annotation, f"a {format_type(annotation)}")


def _remove_fixed_mark(annotation: Any) -> Any:
    metadata = getattr(annotation, "__metadata__", ())
    if _STRUCTURAL not in metadata:
        return annotation
    ranges = [item for item in metadata if item != _STRUCTURAL]
    return Annotated[annotation.__origin__, ranges[0]] if ranges else annotation.__origin__


def _read_hyperparameter_types(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    fields = [field for field in dataclasses.fields(cls) if field.kw_only]
    return {field.name: _remove_fixed_mark(hints[field.name]) for field in fields}


def _read_fixed_names(cls: type) -> frozenset[str]:
    return frozenset(
        name
        for base in cls.__mro__
        for name, annotation in inspect.get_annotations(base, eval_str=True).items()
        if _STRUCTURAL in getattr(annotation, "__metadata__", ())
    )


get_hyperparameter_types: Callable[[type], dict[str, Any]] = functools.cache(
    _read_hyperparameter_types
)
"""Return the declared type of each hyperparameter of a class."""

get_fixed_names: Callable[[type], frozenset[str]] = functools.cache(_read_fixed_names)
"""Return the names of the `Fixed` hyperparameters of a class."""


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Configurable(metaclass=DocumentedType):
    """A dataclass whose fields are validated hyperparameters. Subclasses are dataclasses too.

    After construction, an assignment is validated and then passed to `_apply_assignment`.
    Assigning a `Fixed` hyperparameter raises `AttributeError`.
    """

    _is_constructed = False

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)
        cls.__has_fields__ = True  # type: ignore[attr-defined]
        initialize = cls.__init__

        @functools.wraps(initialize)
        def initialize_and_watch(self: Configurable, *args: Any, **settings: Any) -> None:
            initialize(self, *args, **settings)
            if type(self) is cls:
                self._is_constructed = True

        cls.__init__ = initialize_and_watch  # type: ignore[method-assign, assignment]

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        known = list(getattr(cls, "__dataclass_fields__", ()))
        for name in settings.keys() - known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            takes = ", ".join(get_hyperparameter_types(cls))
            raise TypeError(f"{cls.__name__} has no setting {name!r}. {hint}It takes {takes}.")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in get_hyperparameter_types(type(self)).items():
            setattr(self, name, check(name, getattr(self, name), annotation))

    if not TYPE_CHECKING:  # A type checker would stop reporting misspelt attributes.

        def __setattr__(self, name: str, value: Any) -> None:
            if self._is_constructed and name in self.__dataclass_fields__:
                self._assign_hyperparameter(name, value)
            else:
                object.__setattr__(self, name, value)

    @property
    def settings(self) -> dict[str, Any]:
        """Every hyperparameter with its value."""
        return {name: getattr(self, name) for name in get_hyperparameter_types(type(self))}

    def _assign_hyperparameter(self, name: str, value: Any) -> None:
        annotations, previous = get_hyperparameter_types(type(self)), getattr(self, name)
        if name not in annotations or name in get_fixed_names(type(self)):
            raise AttributeError(
                f"{name} is structural and cannot change after construction. "
                f"Construct a new {type(self).__name__} with {name}={value!r}."
            )
        object.__setattr__(self, name, check(name, value, annotations[name]))
        try:
            self._apply_assignment(name, previous)
        except Exception:
            object.__setattr__(self, name, previous)
            raise

    def _apply_assignment(self, name: str, previous: Any) -> None:
        """Update whatever derives from hyperparameter `name`. Raising restores `previous`."""
