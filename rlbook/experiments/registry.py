"""The agent registry: lookup by name, and loading a checkpoint with the class that wrote it."""

import dataclasses
import difflib
import importlib
import re
from collections.abc import Iterator
from inspect import isabstract
from os import PathLike
from typing import Any

from rlbook.core import checkpoint
from rlbook.core.agent import Agent
from rlbook.core.environment import EnvLike

CHAPTERS = ("mdp", "dp", "mc_td", "approx", "dqn", "pg", "ac", "planning", "frontier")


def _get_chapter_classes(chapter: str) -> dict[str, Any]:
    module = importlib.import_module(f"rlbook.{chapter}")
    members = {name: getattr(module, name) for name in module.__all__}
    return {name: member for name, member in members.items() if isinstance(member, type)}


def get_chapter_agents(chapter: str) -> dict[str, type[Agent]]:
    """Return the concrete agent classes that a module in `CHAPTERS` exports, by class name."""
    classes = _get_chapter_classes(chapter).items()
    return {name: cls for name, cls in classes if issubclass(cls, Agent) and not isabstract(cls)}


def iterate_agents() -> Iterator[tuple[str, type[Agent]]]:
    """Yield each agent's qualified name, such as "dqn.C51", and its class, in the book's order."""
    for chapter in CHAPTERS:
        for name, agent_class in get_chapter_agents(chapter).items():
            yield f"{chapter}.{name}", agent_class


def find_agent(name: str) -> type[Agent]:
    """Look up an agent class by name.

    Args:
        name: A name such as "mc_td.QLearning" or "q-learning". Case and separators are ignored.

    Returns:
        The agent class.

    Raises:
        ValueError: If no agent has this name.
    """

    def normalize_name(text: str) -> str:
        return re.sub(r"[\s_.-]", "", text).lower()

    query, known_names = normalize_name(name), []
    for qualified_name, agent_class in iterate_agents():
        if query in (normalize_name(qualified_name), normalize_name(agent_class.__name__)):
            return agent_class
        known_names.append(agent_class.__name__.lower())
    hint = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(query, known_names, 1))
    raise ValueError(f"There is no agent called {name!r}.{hint} `rlbook list` shows them all.")


def get_required_hyperparameters(agent_class: type[Agent]) -> list[str]:
    """Return the names of the hyperparameters that have no default, such as `expert`."""
    return [
        field.name
        for field in dataclasses.fields(agent_class)
        if field.kw_only and field.default is field.default_factory is dataclasses.MISSING
    ]


def load(path: str | PathLike[str], env: EnvLike | None = None, **changes: Any) -> Any:
    """Load a checkpoint written by `agent.save`.

    Args:
        path: The checkpoint file.
        env: The environment. Required if the checkpoint cannot rebuild it, for example because it
            was wrapped or not registered.
        **changes: Hyperparameters that replace the saved ones, such as `backend="tensorflow"`.

    Returns:
        An agent of the class that wrote the file, ready to act or to continue training.

    Raises:
        ValueError: If the file is corrupt, holds an agent class that is not part of rlbook, or
            does not match `env` or `changes`.
    """
    name = checkpoint.read_agent_name(path)
    chapter, _, class_name = name.partition(".")
    # The name only selects from CHAPTERS, so a file cannot cause an arbitrary import.
    classes = _get_chapter_classes(chapter) if chapter in CHAPTERS else {}
    if not hasattr(classes.get(class_name), "load"):
        raise ValueError(
            f"{path} holds a {name}, which is not one of rlbook's agents. "
            f"If the class is yours, open the file with {name.rpartition('.')[2]}.load(path)."
        )
    return classes[class_name].load(path, env, **changes)
