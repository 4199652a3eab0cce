"""Detects methods that a user has replaced, on an agent or on its class."""

import operator
from collections.abc import Callable
from typing import Any

from rlbook.core.agent import Agent
from rlbook.core.library_copies import has_only_library_code


def is_package_code(function: Any) -> bool:
    """Return whether a function or bound method is defined in this package."""
    # Not `__module__`, which `functools.wraps` copies to a user's wrapper.
    return getattr(function, "__globals__", {}).get("__name__", "").startswith("rlbook.")


class MethodWatcher:
    """Watches the public methods that an agent's class adds to `Agent`.

    Attributes:
        names: The names of those methods.
        instance_methods: The replacements that were assigned on the agent, by name.
    """

    def __init__(self, agent_class: Any) -> None:
        self.names = frozenset(
            name
            for name in set(dir(agent_class))
            - set(dir(Agent))
            - {*agent_class.__dataclass_fields__}
            if not name.startswith("_") and callable(getattr(agent_class, name))
        )
        self.instance_methods: dict[str, Callable[..., Any]] = {}
        self._class, self._read_methods = agent_class, operator.attrgetter(*self.names)
        self._class_methods = self._read_methods(agent_class)

    def poll_class_change(self) -> bool:
        """Return whether a method of the class has been replaced since the previous call."""
        previous, self._class_methods = self._class_methods, self._read_methods(self._class)
        return previous != self._class_methods

    def has_user_code(self) -> bool:
        """Return whether any method of the agent is neither the library's nor an unedited copy."""
        if self.instance_methods:
            return True
        if self._class.__module__.startswith("rlbook."):
            return bool(self.find_user_class_methods())
        library_base = next(x for x in self._class.__mro__ if x.__module__.startswith("rlbook."))
        replaced = MethodWatcher(library_base).find_user_class_methods()
        return bool(replaced) or not has_only_library_code(self._class)

    def find_user_class_methods(self) -> dict[str, Callable[..., Any]]:
        """Return the class's methods that are defined outside the package, by name."""
        methods = {name: getattr(self._class, name) for name in self.names}
        return {name: method for name, method in methods.items() if not is_package_code(method)}
