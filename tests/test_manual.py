"""The manual's code runs, and its names and links exist."""

import ast
import json
import operator
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import rlbook
from rlbook.experiments.registry import CHAPTERS, iterate_agents

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*/*.ipynb"))
MODULES = "|".join([*CHAPTERS, "nn", "envs", "viz", "exercises"])


def read_text(path):
    return (ROOT / path).read_text(encoding="utf-8")


def list_code_blocks(page):
    return re.findall(r"```python\n(.*?)```", read_text(page), flags=re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_code_blocks(page)], ids=lambda page: page.name
)
def test_manual_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # One example needs a scheduler's address. tests/comparison/test_cluster.py starts a real one.
    blocks = [block for block in list_code_blocks(page) if "SCHEDULER" not in block]
    exec("".join(blocks), names := {"__name__": "manual"})
    plt.close("all")
    assert names.keys() & {"rlbook", *CHAPTERS}


def test_the_manuals_own_agent_is_the_one_that_the_conformance_suite_checks():
    documented, tested = (
        list_code_blocks("docs/agents.md")[-1],
        read_text("tests/core/own_agent.py"),
    )
    assert ast.dump(ast.parse(documented).body[-1]) == ast.dump(ast.parse(tested).body[-1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_names_exist(page):
    for link in re.findall(r"\]\((?!https:|#)([^)#]+)", read_text(page)):
        assert (page.parent / link).exists(), link
    for name in re.findall(rf"`(?:rlbook\.|(?=(?:{MODULES})\.))([\w.]+)[`(]", read_text(page)):
        assert operator.attrgetter(name)(rlbook) is not None


def test_every_notebook_is_listed_in_the_manual():
    assert {path.name for path in NOTEBOOKS} == set(
        re.findall(r"\w+\.ipynb", read_text("docs/book.md"))
    )


def test_every_difference_names_a_real_test():
    tests = "".join(read_text(path) for path in ROOT.glob("tests/*/test_*.py"))
    named = re.findall(r"`(test_\w+)`", read_text("docs/differences.md"))
    assert named and [name for name in named if f"def {name}(" not in tests] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_clean_outputs(path):
    cells = [cell for cell in json.loads(read_text(path))["cells"] if cell["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert outputs and all(cell["execution_count"] for cell in cells)
    assert not any(o["output_type"] == "error" or o.get("name") == "stderr" for o in outputs)
    assert not re.search("site-packages|WARNING", read_text(path)) and path.stat().st_size < 1e6


def test_hyperparameters_for_sb3_users_exist():
    table = read_text("docs/from_sb3.md").partition("## Hyperparameters")[2]
    names = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*\|([^|]*)\|", table)))
    known = {name for _, cls in iterate_agents() for name in cls.__dataclass_fields__}
    assert names and set(names) - known == set()
