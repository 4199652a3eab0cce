"""Every public name, parameter and hyperparameter is documented, and `help` shows it."""

import inspect
import pydoc
import re
from typing import Protocol

import pytest

from docs import reference
from rlbook import Agent, Schedule, dqn
from rlbook.core.docstrings import list_parameters, parse_entries, read_own_sections
from rlbook.core.settings import Configurable, Count, Fixed, Probability
from rlbook.experiments.registry import iterate_agents

PUBLIC_OBJECTS = reference.list_public_objects()


def find_undocumented_names(value):
    """Return the names that lack documentation, of the object itself and of its parts."""
    is_class = isinstance(value, type)
    docstring = "\n".join(read_own_sections(value).values()) if is_class else value.__doc__
    if not docstring or docstring.startswith(f"{value.__name__}("):  # A generated signature.
        return [value.__name__]
    if is_class and issubclass(value, Configurable):
        names = [parameter.name for parameter in list_parameters(value) if not parameter.meaning]
    else:
        is_exempt = is_class and (issubclass(value, Exception) or Protocol in value.__bases__)
        parameters = () if is_exempt else inspect.signature(value).parameters
        names = [name for name in parameters if not re.search(rf"\b{name}\b", docstring)]
    members = reference.iterate_members(value) if is_class else ()
    return names + [name for name, _ in members if not has_docstring(value, name)]


def has_docstring(cls, name):
    return any(getattr(base, name).__doc__ for base in cls.__mro__ if name in vars(base))


@pytest.mark.parametrize("page", PUBLIC_OBJECTS)
def test_public_names_are_documented(page):
    gaps = {name: find_undocumented_names(value) for name, value in PUBLIC_OBJECTS[page].items()}
    assert gaps and {name: names for name, names in gaps.items() if names} == {}


def test_missing_documentation_is_detected():
    class Incomplete(dqn.DQN):
        """An agent with a hyperparameter that has no entry."""

        momentum: float = 0.9

    def add(first, second):
        """Return a sum that includes `first`."""

    assert find_undocumented_names(Incomplete) == ["momentum"]
    assert find_undocumented_names(add) == ["second"]
    assert find_undocumented_names(lambda: None) == ["<lambda>"]


def test_documented_hyperparameters_exist():
    for _, agent_class in iterate_agents():
        for base in agent_class.__mro__:
            if issubclass(base, Configurable):
                entries = parse_entries(read_own_sections(base).get("Args", ""))
                assert entries.keys() <= agent_class.__dataclass_fields__.keys(), base


def test_every_agent_cites_its_source():
    uncited = [
        name
        for name, agent_class in iterate_agents()
        if not re.search(r"[A-Z]\w+(?: et al\.)?(?:, | \()(?:19|20)\d\d", agent_class.__doc__)
    ]
    assert uncited == ["planning.RandomArm"]  # The uniform baseline has no source.


def test_help_shows_types_defaults_and_inherited_hyperparameters():
    class Child(Agent):
        """A summary.

        Args:
            width: The number of
                units.
            epsilon: The exploration rate.
        """

        width: Fixed[Count] = 7
        epsilon: Probability | Schedule = Schedule.linear(1.0, 0.1, 50)
        gamma: Probability = 0.5

    text = " ".join(pydoc.plain(pydoc.render_doc(Child)).replace("\n |", "\n").split())
    for expected in [
        "width (int): The number of units. Default: `7`. Must be a whole number, 1 or more. Fixed",
        "epsilon (float | Schedule): The exploration rate.",
        "Default: `Schedule.linear(1.0, 0.1, 50)`.",
        "gamma (float): Discount factor in [0, 1]. Default: `0.5`.",
    ]:
        assert expected in text


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule.linear(1, 0.5, 10),
        Schedule.exponential(0.2, 0.9, 0.1),
        Schedule.harmonic(1, 5),
        Schedule(1, 0, steps=10, decay=0.9),
    ],
)
def test_schedule_repr_evaluates_to_an_equal_schedule(schedule):
    assert eval(repr(schedule)) == schedule
