"""Every agent has a conformance case."""

import importlib
from pathlib import Path

import pytest

from rlbook.experiments.registry import CHAPTERS, get_chapter_agents
from tests.conformance.case import list_cases


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_every_exported_agent_has_a_case(chapter):
    assert set(get_chapter_agents(chapter).values()) <= {case.agent for case in list_cases()}


def test_every_exemption_names_a_test_and_gives_a_reason():
    files = Path(__file__).parent.glob("test_*.py")
    tests = {n for f in files for n in vars(importlib.import_module(f"tests.conformance.{f.stem}"))}
    for case in list_cases():
        for row, reason in case.exempt.items():
            assert f"test_{row}" in tests, case.name
            assert len(reason.split()) >= 2, case.name


def test_case_names_differ():
    names = [case.name for case in list_cases()]
    assert len(set(names)) == len(names)
