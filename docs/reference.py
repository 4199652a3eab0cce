"""Writes the API reference: one page for each package, from its `__all__` and its docstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

import rlbook
from rlbook.core.docstrings import DocumentedType, read_own_sections, split_sections

PACKAGES = ["rlbook"] + [
    f"rlbook.{name}" for name in (*rlbook.CHAPTERS, "nn", "buffers", "envs", "viz", "exercises")
]
EXTENSION_POINTS = {
    "rlbook.core.batched_agent": ["BatchedAgent"],
    "rlbook.core.spaces": ["Indexer", "Flattener", "ActionScaler"],
    "rlbook.core.memory": ["require_memory"],
}
"""Names in `rlbook.core` that an agent of the user's own needs."""


def list_public_objects() -> dict[str, dict[str, Any]]:
    """Return each page's classes and functions by qualified name. Each is on one page only."""
    exports = {name: {name: importlib.import_module(name).__all__} for name in PACKAGES}
    pages: dict[str, dict[str, Any]] = {}
    listed: set[int] = set()
    for page, modules in (exports | {"rlbook.core": EXTENSION_POINTS}).items():
        pages[page] = {}
        for module, names in modules.items():
            for name in sorted(names, key=str.lower):
                value = getattr(importlib.import_module(module), name)
                is_own = getattr(value, "__module__", "").startswith("rlbook.")
                if callable(value) and is_own and id(value) not in listed:
                    listed.add(id(value))
                    pages[page][f"{module}.{name}"] = value
    return pages


def iterate_members(cls: type) -> Iterator[tuple[str, type]]:
    """Yield the name of each public method and property, with the rlbook class that defines it."""
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        member = vars(owner).get(name)
        is_field = name in (*getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ()))
        is_gymnasium_api = issubclass(cls, gym.Env) and hasattr(gym.Env, name)
        is_own = owner.__module__.startswith("rlbook.") and not is_gymnasium_api
        if is_own and hasattr(member, "__get__") and not (is_field or name.startswith("_")):
            yield name, owner


def format_class(name: str, cls: type, names: dict[type, str]) -> str:
    """Return a class's entry. A member of a base class with its own entry is only linked."""
    members, links = [], dict[str, list[str]]()
    for member, owner in iterate_members(cls):
        bases = [base for base in cls.__mro__[1:] if base in names and issubclass(base, owner)]
        if bases:
            links.setdefault(names[bases[-1]], []).append(member)
        else:
            members.append(member)
    signature = ""
    if isinstance(cls, DocumentedType):
        positional = [key for key, field in cls.__dataclass_fields__.items() if not field.kw_only]
        signature = f"({', '.join([*positional, '**hyperparameters'])})"
    text = f".. autoclass:: {name}{signature}\n"
    if members:
        text += f"   :members: {', '.join(members)}\n"
    for base, inherited in links.items():
        targets = ", ".join(f":py:obj:`~{base}.{member}`" for member in inherited)
        text += f"\n   Inherited from :py:class:`~{base}`: {targets}.\n"
    return text


def format_page(page: str, objects: dict[str, Any], names: dict[type, str]) -> str:
    """Return a page as reStructuredText: a summary table, then each entry."""
    description = convert_markup(inspect.getdoc(importlib.import_module(page)) or "")
    table, entries = [".. list-table::\n"], []
    for name, value in objects.items():
        is_class = isinstance(value, type)
        sections = read_own_sections(value) if is_class else split_sections(value.__doc__)
        summary = convert_markup(sections[""].partition("\n\n")[0].replace("\n", " "))
        table.append(f"   * - :py:obj:`~{name}`\n     - {summary}")
        entries.append(
            format_class(name, value, names) if is_class else f".. autofunction:: {name}"
        )
    return "\n\n".join([f"{page}\n{'=' * len(page)}", description, "\n".join(table), *entries])


def write_pages(output_directory: Path) -> None:
    """Write one `.rst` file for each package."""
    pages = list_public_objects()
    names = {value: name for objects in pages.values() for name, value in objects.items()}
    output_directory.mkdir(exist_ok=True)
    for page, objects in pages.items():
        text = format_page(page, objects, names) + "\n"
        path = output_directory / f"{page}.rst"
        if not path.exists() or path.read_text(encoding="utf-8") != text:  # Sphinx reads the date.
            path.write_text(text, encoding="utf-8")


def convert_markup(docstring: str) -> str:
    """Convert plain text to reStructuredText. Indented equations keep their alignment."""
    description, *sections = re.split(r"^(?=[A-Z]\w+:\n {4})", docstring, maxsplit=1, flags=re.M)
    paragraphs = [
        f"::\n\n{text}" if text.startswith(" ") else _escape(text)
        for text in description.split("\n\n")
    ]
    text = "\n\n".join(paragraphs).replace("\n\n::\n\n", "\n\n.. code-block:: text\n\n")
    return text + "".join(map(_escape, sections))


def _escape(text: str) -> str:
    """Escape the characters of equations that are markup, and make `code` literal."""
    pattern = r"`([^`]+)`|^ {4}\*+\w+:|([*|]|_(?!\w))"

    def replace(match: re.Match[str]) -> str:
        if match[1]:  # The escaped space ends the literal where a letter follows, as in `Env`s.
            is_joined = text[match.end() : match.end() + 1].isalnum()
            return f"``{match[1]}``" + "\\ " * is_joined
        return "\\" + match[2] if match[2] else match[0]

    return re.sub(pattern, replace, text, flags=re.MULTILINE)
