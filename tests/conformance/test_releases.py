"""A checkpoint saved by a release opens in every later one.

To keep a release's checkpoints, run `python -m tests.conformance.test_releases` as it is made. It
also writes the fixtures of test_released_values.py. Commit the new directory.
Never rewrite the directory of a version that has been published.
"""

import json
import tomllib
from pathlib import Path

import pytest

import rlbook
from tests.conformance.case import list_cases
from tests.conformance.runs import applies_to
from tests.conformance.test_released_values import SMALL_ENCODER, write_fixtures

RELEASES = Path(__file__).parent / "releases"


def find_checkpoints(case):
    return sorted(RELEASES.glob(f"*/{case.name}.safetensors"))


def measure_behavior(agent):
    return [agent.steps, *rlbook.evaluate(agent, episodes=3, seed=0, max_steps=20).returns.tolist()]


@applies_to(find_checkpoints)
def test_released_checkpoint(case):
    for path in find_checkpoints(case):
        agent = case.load(path)
        expected = json.loads(path.with_name("behaviour.json").read_text())[case.name]
        assert measure_behavior(agent) == pytest.approx(expected, abs=1e-3)
        updates = agent.updates
        agent.learn(case.steps)
        assert agent.updates > updates


def predates_weight_decay(case):
    is_in_first_release = any(path.parent.name == "0.1.0" for path in find_checkpoints(case))
    return is_in_first_release and hasattr(case.agent, "weight_decay")


@applies_to(predates_weight_decay)
def test_checkpoint_that_predates_weight_decay_loads_without_it(case):
    assert case.load(RELEASES / "0.1.0" / f"{case.name}.safetensors").weight_decay == 0


def test_every_released_checkpoint_has_a_case():
    assert {path.stem for path in RELEASES.glob("*/*.safetensors")} <= {
        c.name for c in list_cases()
    }


if __name__ == "__main__":
    project = tomllib.loads((RELEASES.parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    release_directory, expected = RELEASES / project["version"], {}
    release_directory.mkdir()  # Raises if the version already has fixtures.
    for case in list_cases():
        if "checkpoint" not in case.exempt:
            changes = SMALL_ENCODER if case.variant == "camera" else {}
            (agent := case.build(**changes)).learn(case.steps)
            agent.save(release_directory / f"{case.name}.safetensors")
            expected[case.name] = measure_behavior(agent)
    (release_directory / "behaviour.json").write_text(json.dumps(expected) + "\n")
    write_fixtures(release_directory / "layouts")
