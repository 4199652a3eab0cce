"""Runs each test that takes `case` over the cases of every chapter."""

import dataclasses
import functools
import importlib.util

import gymnasium as gym
import pytest

from tests.conformance.case import list_cases


def _has_table_path(case):
    return hasattr(case.agent, "plays_from_table") and not (case.variant or case.env)


def _use_table_env(case):
    """The tiny environments are not tables, so they leave the compiled environment untested."""
    lake = functools.partial(gym.make, "FrozenLake-v1", desc=["SF", "FG"], max_episode_steps=5)
    return dataclasses.replace(case, env=lake, variant="table")


@functools.cache
def _cases(seed, all_backends):
    cases = [dataclasses.replace(case, seed=seed) for case in list_cases()]
    cases += [_use_table_env(case) for case in cases if _has_table_path(case)]
    if all_backends and importlib.util.find_spec("tensorflow"):
        cases += [dataclasses.replace(case, backend="tensorflow") for case in cases if case.is_deep]
    return cases


def pytest_generate_tests(metafunc):
    """A test narrows its cases with `@applies_to(condition)`. An exemption shows as a skip."""
    if "case" not in metafunc.fixturenames:
        return
    option = metafunc.config.getoption
    row = metafunc.function.__name__.removeprefix("test_")
    condition = getattr(metafunc.function, "applies", lambda _: True)
    parameters = []
    for case in filter(condition, _cases(option("agent_seed"), option("all_backends"))):
        marks = [pytest.mark.skip(reason=case.exempt[row])] if row in case.exempt else []
        parameters.append(pytest.param(case, id=case.name, marks=marks))
    metafunc.parametrize("case", parameters)
