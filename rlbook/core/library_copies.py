"""Recognizes unedited copies of library code, such as a notebook cell that mirrors an algorithm.

Such a copy is as safe to compile as its original. Any edit makes it the user's code.
"""

import dis
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_GENERATED_MEMBERS = {"__init__", "__repr__", "__eq__", "__hash__", "__replace__"}
_GENERATED_MEMBERS |= {"__setattr__", "__delattr__", "__annotate_func__", "__dict__", "__weakref__"}


def has_only_library_code(cls: type) -> bool:
    """Return whether every method of a class is the library's, or an unedited copy of it."""
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] not in ("rlbook", "builtins", "abc", "typing"):
            modules = [x for name, x in sys.modules.copy().items() if name.startswith("rlbook.")]
            originals = {id(x): x for module in modules if (x := vars(module).get(base.__name__))}
            if not any(is_copy(base, original, set()) for original in originals.values()):
                return False
    return True


def is_copy(copy: Any, original: Any, visited: set[int]) -> bool:
    """Compare two values: classes by their methods, and functions by all that they refer to.

    Args:
        copy: The user's value.
        original: The library's value.
        visited: Ids of the values under comparison, which end a recursion. Pass an empty set.
    """
    if copy is original or id(copy) in visited:
        return True
    if isinstance(copy, type) and isinstance(original, type):
        visited.add(id(copy))
        bases = () if original in copy.__bases__ else copy.__bases__
        return all(
            any(is_copy(base, other, visited) for other in original.__bases__) for base in bases
        ) and all(
            is_copy(member, vars(original).get(name), visited)
            for name, member in vars(copy).items()
            if (callable(member) or hasattr(member, "__get__"))
            and name not in _GENERATED_MEMBERS
            and name not in getattr(copy, "__dataclass_fields__", ())
        )
    if isinstance(copy, property) and isinstance(original, property):
        return is_copy(copy.fget, original.fget, visited)
    if isinstance(copy, FunctionType) and isinstance(original, FunctionType):
        visited.add(id(copy))
        instructions = list(_list_instructions(copy.__code__))
        return (
            instructions == list(_list_instructions(original.__code__))
            and is_copy(copy.__defaults__, original.__defaults__, visited)
            and all(
                is_copy(copy.__globals__.get(name), original.__globals__.get(name), visited)
                for operation, name in instructions
                if operation == "LOAD_GLOBAL"
            )
        )
    return isinstance(copy, int | float | str | tuple) and repr(copy) == repr(original)


def _list_instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Yield the bytecode, without what depends on whether a module or a cell was compiled."""
    skipped = "PUSH_NULL", "EXTENDED_ARG", "NOP"
    instructions = [each for each in dis.get_instructions(code) if each.opname not in skipped]
    for each in instructions:
        if isinstance(each.argval, CodeType):
            yield from _list_instructions(each.argval)
        elif each.opcode in dis.hasjrel:
            yield each.opname, sum(other.offset < each.argval for other in instructions)
        else:
            yield each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), each.argval
