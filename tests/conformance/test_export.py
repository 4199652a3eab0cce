"""An exported policy selects the actions of `act`, or the export raises and writes nothing."""

import numpy as np
import pytest

import rlbook
from rlbook import frontier
from rlbook.frontier.population import PopulationAgent
from tests.conformance.runs import applies_to, assert_same, get_agent_state
from tests.practice.exported import assert_export_matches_act

pytest.importorskip("onnxruntime")


def has_network_policy(case):
    is_network = case.is_deep and hasattr(case.agent, "select_actions")
    return (
        is_network or issubclass(case.agent, PopulationAgent)
    ) and case.agent is not frontier.I2A


@applies_to(has_network_policy)
def test_export_matches_act(case, tmp_path):
    agent = case.build()
    agent.learn(4 * case.steps)
    state = get_agent_state(agent)
    assert_export_matches_act(agent, tmp_path, count=100)
    assert_same(get_agent_state(agent), state)


@applies_to(lambda case: not has_network_policy(case) and not case.variant)
def test_export_rejects_other_policies(case, tmp_path):
    with np.errstate(all="ignore"), pytest.raises(TypeError, match=r"cannot be exported.*DAgger"):
        rlbook.export_onnx(case.build(), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
