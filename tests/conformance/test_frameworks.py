"""TensorFlow does what PyTorch does, so what the other tests show for one holds for both.

Compiling an update takes TensorFlow about a second, so each class trains just one such agent.
"""

import functools

import pytest

from tests.conformance.case import list_cases
from tests.conformance.runs import applies_to, assert_same, copy_weights, get_agent_state

TOLERANCE = 1e-4


@functools.cache
def get_first_case_name_per_deep_class():
    return {case.agent: case.name for case in reversed(list_cases()) if case.is_deep}.values()


@applies_to(lambda case: case.name in get_first_case_name_per_deep_class())
def test_frameworks_agree(case, tmp_path):
    """The same start from one seed, the same updates from one state, and checkpoints both ways."""
    pytest.importorskip("tensorflow")
    path = tmp_path / "agent.safetensors"
    in_torch = case.build(backend="torch")
    assert_same(
        get_agent_state(case.build(backend="tensorflow")), get_agent_state(in_torch), TOLERANCE
    )

    in_torch.learn(case.steps)
    in_torch.save(path)
    in_torch, in_tensorflow = (case.load(path, backend=name) for name in ("torch", "tensorflow"))
    before = copy_weights(in_torch)
    for agent in (in_torch, in_tensorflow):
        agent.learn(case.steps)
    assert_same(copy_weights(in_tensorflow), copy_weights(in_torch), TOLERANCE)
    assert in_tensorflow.history.returns == pytest.approx(in_torch.history.returns, abs=1e-3)
    with pytest.raises(AssertionError):  # The weights moved by more than the tolerance.
        assert_same(copy_weights(in_torch), before, 2 * TOLERANCE)

    in_tensorflow.save(path)
    back_in_torch = case.load(path, backend="torch")
    assert_same(get_agent_state(back_in_torch), get_agent_state(in_tensorflow))
    back_in_torch.learn(case.steps)
    assert back_in_torch.updates > in_tensorflow.updates
