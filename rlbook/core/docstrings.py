"""The complete docstring of a class with hyperparameters, for `help` and the API reference.

A class describes only the hyperparameters that it adds. Types, defaults and inherited entries are
read from the code, so they cannot become outdated.
"""

import dataclasses
import inspect
import re
import textwrap
import types
import typing
from abc import ABCMeta
from typing import Annotated, Any, Literal, NamedTuple

_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|References):\n", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}\**(\w+(?:, \w+)*):(.*(?:\n {5,}.*)*)", re.MULTILINE)
_CONSTRUCTOR_ERRORS = {
    "TypeError": "If a keyword is not a hyperparameter.",
    "ValueError": "If a value is invalid, or a space is not supported.",
}


class Parameter(NamedTuple):
    """A constructor parameter. `default` is None if it is required, and `meaning` may be empty."""

    name: str
    type_name: str
    default: str | None
    meaning: str
    valid_values: str
    is_fixed: bool


def split_sections(docstring: str | None) -> dict[str, str]:
    """Return the text of each section, such as "Args". The key of the description is ""."""
    parts = _SECTION.split(inspect.cleandoc(docstring or ""))
    return {name: text.rstrip() for name, text in zip(["", *parts[1::2]], parts[::2], strict=True)}


def parse_entries(section: str) -> dict[str, str]:
    """Return the text of each `name: text` entry of a section."""
    entries = _ENTRY.findall(section)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def read_own_sections(cls: type) -> dict[str, str]:
    """Return the sections of the docstring as it is written in the class."""
    return split_sections(vars(cls).get("__doc__"))


def format_type(annotation: Any) -> str:
    """Return an annotation as text, without its range and without module names."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return format_type(parts[0])
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(format_type, parts)))
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin is tuple:
        return f"tuple[{', '.join(map(format_type, parts))}]"
    special = {Ellipsis: "...", type(None): "None"}
    return special.get(annotation) or getattr(origin or annotation, "__name__", str(annotation))


def list_parameters(cls: Any) -> list[Parameter]:
    """Return the parameters of a `Configurable`: positional ones, its own, then inherited ones."""
    from rlbook.core import settings  # That module imports this one.

    meanings: dict[str, str] = {}
    for base in cls.__mro__:
        for name, text in parse_entries(read_own_sections(base).get("Args", "")).items():
            meanings.setdefault(name, text)
    order = {name: index for index, name in enumerate(meanings)}
    fields = [field for field in dataclasses.fields(cls) if field.init]
    annotations = typing.get_type_hints(cls) | settings.get_hyperparameter_types(cls)
    return [
        Parameter(
            field.name,
            format_type(annotations[field.name]),
            _format_default(field),
            meanings.get(field.name, ""),
            settings.describe_type(annotations[field.name]),
            not field.kw_only or field.name in settings.get_fixed_names(cls),
        )
        for field in sorted(fields, key=lambda field: (field.kw_only, order.get(field.name, -1)))
    ]


def _format_default(field: dataclasses.Field) -> str | None:
    if field.default_factory is not dataclasses.MISSING:
        return repr(field.default_factory())
    return None if field.default is dataclasses.MISSING else repr(field.default)


def _format_parameter(parameter: Parameter) -> str:
    notes = ["Required." if parameter.default is None else f"Default: `{parameter.default}`."]
    if re.search(r"\b(int|float)\b", parameter.type_name):
        notes.append(f"Must be {parameter.valid_values}.")
    if parameter.is_fixed:
        notes.append("Fixed after construction.")
    heading = f"{parameter.name} ({parameter.type_name})"
    return "\n".join([_format_entry(heading, parameter.meaning), _wrap(" ".join(notes), 8)])


def _format_entry(heading: str, text: str) -> str:
    return _wrap(f"{heading}: {text}", 4)


def _wrap(text: str, indent: int) -> str:
    indents: Any = {"initial_indent": " " * indent, "subsequent_indent": " " * 8}
    return textwrap.fill(text, 92, break_on_hyphens=False, break_long_words=False, **indents)


def build_docstring(cls: type) -> str:
    """Return a class's docstring with every parameter, its presets and its constructor's errors."""
    sections = read_own_sections(cls)
    description = [sections.pop("")]
    if presets := getattr(cls, "presets", None):
        names = ", ".join(f'`"{name}"`' for name in presets)
        description.append(textwrap.fill(f"Presets for `from_preset`: {names}.", 92))
    errors = _CONSTRUCTOR_ERRORS | parse_entries(sections.get("Raises", ""))
    sections = {"Args": ""} | sections
    sections["Args"] = "\n".join(map(_format_parameter, list_parameters(cls)))
    sections["Raises"] = "\n".join(_format_entry(*entry) for entry in errors.items())
    parts = description + [f"{name}:\n{text}" for name, text in sections.items() if text]
    return "\n\n".join(filter(None, parts))


class DocumentedType(ABCMeta):
    # `help` reads `__doc__` through the metaclass. Building it on access keeps imports fast.

    @property
    def __doc__(cls) -> str:  # type: ignore[override]
        is_defined = "__has_fields__" in vars(cls)  # `dataclass` reads `__doc__` before that.
        return build_docstring(cls) if is_defined else vars(cls)["__doc__"] or cls.__name__

    @__doc__.setter
    def __doc__(cls, docstring: str | None) -> None:
        vars(type)["__doc__"].__set__(cls, docstring)
