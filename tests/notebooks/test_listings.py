import ast
import json
import runpy
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import rlbook

NOTEBOOK_DIRECTORY = Path(__file__).parents[2] / "notebooks"
TOOL = runpy.run_path(str(NOTEBOOK_DIRECTORY / "sync_listings.py"))


def render_cells(*targets):
    live_names = set()
    return [TOOL["render_cell"](f"# Library source: {target}", live_names) for target in targets]


@pytest.mark.parametrize(
    "path", sorted(NOTEBOOK_DIRECTORY.glob("*/*.ipynb")), ids=lambda path: path.stem
)
def test_mirrored_cells_match_library_source(path):
    assert TOOL["sync_notebook"](path, write=False) == []


def test_cell_keeps_comment_above_definition():
    (source,) = render_cells("rlbook.ac.crossq OUTPUT_GAIN")
    assert source.split("\n")[-2].startswith("# the noise")


def test_sync_reports_and_rewrites_edited_cell(tmp_path):
    (source,) = render_cells("rlbook.dqn.equations q_target")
    path = tmp_path / "edited.ipynb"
    cell = {"cell_type": "code", "source": [source.replace("reward + ", "reward - ")]}
    path.write_text(json.dumps({"cells": [cell]}))
    assert TOOL["sync_notebook"](path, write=True) == [source.partition("\n")[0]]
    assert "".join(json.loads(path.read_text("utf-8"))["cells"][0]["source"]) == source


def test_edit_of_equation_cell_changes_agent_cell():
    def train(old, new):
        equation, agent = render_cells("rlbook.dqn.equations q_target", "rlbook.dqn.dqn")
        namespace = {"__name__": "__main__"}
        exec(f"{equation.replace(old, new)}\n{agent}", namespace)
        trained = namespace["DQN"]("CartPole-v1", seed=0, warmup=50)
        trained.learn(300, progress=False)
        return trained.q_values(np.zeros(4))

    assert (train("reward + ", "reward + ") > 0).all()
    assert (train("reward + ", "-reward + ") < 0).all()


def test_false_claim_prints_sentence_and_raises_only_if_strict(monkeypatch, capsys):
    monkeypatch.delenv("RLBOOK_STRICT_CLAIMS", raising=False)
    rlbook.check_claim(False, "SARSA avoids the cliff.")
    assert "SARSA avoids the cliff." in capsys.readouterr().err
    monkeypatch.setenv("RLBOOK_STRICT_CLAIMS", "1")
    rlbook.check_claim(True, "SARSA avoids the cliff.")
    with pytest.raises(AssertionError, match="SARSA avoids the cliff"):
        rlbook.check_claim(False, "SARSA avoids the cliff.")


def run_cells(source):
    namespace = {"__name__": "__main__"}
    for statement in ast.parse(source).body:  # IPython compiles each statement separately.
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    ("target", "name", "env_id"),
    [
        ("rlbook.dqn.dqn", "DQN", "CartPole-v1"),
        ("rlbook.dqn.c51", "C51", "CartPole-v1"),
        ("rlbook.pg.ppo", "PPO", "CartPole-v1"),
        ("rlbook.pg.ppo PPO.compute_loss", "PPO", "CartPole-v1"),
        ("rlbook.pg.trpo", "TRPO", "CartPole-v1"),
        ("rlbook.ac.sac", "SAC", "Pendulum-v1"),
        ("rlbook.ac.crossq", "CrossQ", "Pendulum-v1"),
    ],
)
def test_unedited_cell_is_compiled_and_survives_pickling(target, name, env_id):
    agent_class = run_cells(*render_cells(target))[name]
    for candidate in agent_class, cloudpickle.loads(cloudpickle.dumps(agent_class)):
        assert candidate(env_id).framework.compiles


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("reward + discount", "reward - discount"),
        ("error * error", "error * error * self.steps"),
        ("axis=1", "axis=-1"),
        ("if self.double", "if not self.double"),
        ("    def _codecs", "    def _get_extra(self): ...\n    def _codecs"),
    ],
)
def test_edited_cell_runs_eagerly(old, new):
    source = "\n".join(render_cells("rlbook.dqn.equations q_target", "rlbook.dqn.dqn"))
    assert run_cells(source)["DQN"]("CartPole-v1").framework.compiles
    assert old in source
    assert not run_cells(source.replace(old, new))["DQN"]("CartPole-v1").framework.compiles
