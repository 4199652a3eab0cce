"""Measure every workload beside its peer, and write the tables and chart of docs/performance.md.

    JAX_PYTHON=... python benchmarks/run.py          # everything: over an hour
    python benchmarks/run.py tabular search          # only these; the others keep their rows

Run nothing else meanwhile. Each part gets a fresh process.
"""

import argparse
import importlib
import json
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

from result_row import ResultRow

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = DOCS / "runs" / "benchmarks.json"
PARTS = {
    "time_to_solve": "Time to solve",
    "whole_process": "Whole process, from start to solved",
    "equal_work": "Equal work: one step and one update",
    "tabular": "Tables",
    "linear": "Linear features",
    "dynamic_programming": "Dynamic programming",
    "search": "Planning",
    "parallel": "Two cores",
    "footprint": "Memory and latency",
    "suites": "Tests and notebooks",
}
PACKAGES = "torch tensorflow numba gymnasium stable-baselines3 mushroom-rl quantecon open_spiel"


def measure_part(part: str) -> list[ResultRow]:
    return importlib.import_module(part).measure_rows()


def write_tables(results: dict[str, list[ResultRow]]) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    lines = [f"Python {platform.python_version()}, {versions}."]
    for part, rows in results.items():
        lines += ["", f"### {PARTS[part]}", "", "| Workload | rlbook | Peer | Ratio |"]
        lines += ["|---|---|---|---|", *map(str, rows)]
    page = DOCS / "performance.md"
    before, _, after = re.split(r"<!-- /?measured -->", page.read_text(encoding="utf-8"))
    tables = "\n".join(["<!-- measured -->", *lines, "<!-- /measured -->"])
    page.write_text(before + tables + after, encoding="utf-8")


def draw_chart(results: dict[str, list[ResultRow]]) -> None:
    from rlbook import viz

    rows = [(part, row) for part, rows in results.items() for row in rows if row.peer_cost]
    ax = viz.figure(size=(9, 0.24 * len(rows) + 0.8))
    for index, (part, row) in enumerate(rows):
        color = viz.COLORS[list(PARTS).index(part)]
        is_first = index == 0 or rows[index - 1][0] != part
        ax.barh(
            index, row.peer_cost / row.cost, color=color, label=PARTS[part] if is_first else None
        )
    names = [re.sub(r"`| \(.*", "", row.workload) for _, row in rows]
    ax.set_yticks(range(len(rows)), labels=names, size=8)
    ax.set(xscale="log", xlim=(0.8, None), ylim=(len(rows), -1))
    ax.set_xlabel("Speed relative to the peer")
    ax.legend(loc="lower right", fontsize=8)
    ax.figure.savefig(DOCS / "images" / "speed.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for part in parser.parse_args().parts:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            saved[part] = process.submit(measure_part, part).result()
        print(*saved[part], sep="\n", flush=True)
        for row in saved[part]:
            if not row.meets_target():
                print(f"Below its target of {row.target:g}: {row.workload}")
        RESULTS.write_text(json.dumps(saved, indent=1) + "\n")
    results = {part: [ResultRow(*row) for row in saved[part]] for part in PARTS if part in saved}
    write_tables(results)
    draw_chart(results)


if __name__ == "__main__":
    main()
