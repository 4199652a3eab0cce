"""Copies library source into the notebook cells that mirror it.

    python notebooks/sync_listings.py            # Rewrite the outdated cells.
    python notebooks/sync_listings.py --check    # List them, and exit with status 1.

The first line of a mirrored cell names a module and, optionally, definitions in it:

    # Library source: rlbook.dqn.dqn
    # Library source: rlbook.dqn.equations q_target td_error
    # Library source: rlbook.dqn.dqn DQN.compute_loss

Methods are shown in a subclass that has the library class's name. A cell imports what it needs,
except what an earlier mirrored cell defines, so that an edit there takes effect here. Docstrings
lose their Args, Returns and Raises sections, which the API reference has.
"""

import argparse
import ast
import inspect
import json
import re
import sys
import textwrap
from pathlib import Path

NOTEBOOK_DIRECTORY = Path(__file__).parent
HEADER = "# Library source: "
LINE_LENGTH = 100
DOCSTRING = re.compile(r'^( +)"""(.*?)"""', re.S | re.M)
REFERENCE_SECTION = re.compile(r"\n\n +(?:Args|Attributes|Returns|Yields|Raises|References):\n")


def get_defined_name(node: ast.stmt) -> str | None:
    """Return the name that a definition or a simple assignment binds."""
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
    return getattr(target, "name", getattr(target, "id", None))


def shorten_docstring(match: re.Match[str]) -> str:
    """Return a docstring without its reference sections, indented as the formatter would."""
    indent, text = match[1], inspect.cleandoc(REFERENCE_SECTION.split(match[2])[0]).rstrip()
    return textwrap.indent(f'"""{text}\n"""' if "\n" in text else f'"""{text}"""', indent)


def extract_source(node: ast.stmt, lines: list[str]) -> str:
    """Return a statement's source, with its decorators, leading comment and short docstrings."""
    first_line = min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])
    while first_line > 1 and lines[first_line - 2].lstrip().startswith("#"):
        first_line -= 1
    return DOCSTRING.sub(shorten_docstring, "\n".join(lines[first_line - 1 : node.end_lineno]))


def format_import(module: str, names: list[str]) -> str:
    """Return `from module import names`, wrapped as the formatter would."""
    line = f"from {module} import {', '.join(names)}"
    wrapped = f"from {module} import (\n" + "".join(f"    {name},\n" for name in names) + ")"
    return line if len(line) <= LINE_LENGTH else wrapped


def render_imports(module: str, tree: ast.Module, needed_names: set[str]) -> list[str]:
    """Return the statements that import `needed_names` as `module` resolves them."""
    statements = []
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [
                ast.unparse(alias)
                for alias in node.names
                if (alias.asname or alias.name.split(".")[0]) in needed_names
            ]
            if names and isinstance(node, ast.ImportFrom):
                statements.append(format_import(str(node.module), names))
            elif names:
                statements.append(f"import {', '.join(names)}")
    if siblings := sorted(needed_names.intersection(map(get_defined_name, tree.body))):
        statements.append(format_import(module, siblings))
    return statements


def render_cell(header: str, live_names: set[str]) -> str:
    """Return the source of a mirrored cell, and add the names that it defines to `live_names`."""
    module, *names = header.removeprefix(HEADER).split()
    source = (NOTEBOOK_DIRECTORY.parent / f"{module.replace('.', '/')}.py").read_text("utf-8")
    tree, lines = ast.parse(source), source.split("\n")
    definitions = {name: node for node in tree.body if (name := get_defined_name(node))}
    members: dict[str, list[str]] = {}
    for name, _, method in (name.partition(".") for name in names or definitions):
        members.setdefault(name, []).extend([method] if method else [])

    blocks, base_imports = [], []
    for name, method_names in members.items():
        node = definitions[name]
        if not method_names:
            blocks.append(extract_source(node, lines))
            continue
        methods = {get_defined_name(member): member for member in node.body}
        body = "\n\n".join(extract_source(methods[method], lines) for method in method_names)
        if re.search(rf"super\(\)\.({'|'.join(method_names)})\b", body):
            raise ValueError(f"{header!r} would run a method twice through super(). Show {name}.")
        base_imports.append(f"from {module} import {name} as Library{name}")
        blocks.append(f"class {name}(Library{name}):\n{body}")

    code = "\n\n\n".join(blocks)
    live_names.update(members)
    used_names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    imports = "\n".join(render_imports(module, tree, used_names - live_names) + base_imports)
    gap = "\n\n\n" if code.startswith(("def ", "class ", "@")) else "\n\n"
    return f"{header}\n{imports}{gap}{code}" if imports else f"{header}\n{code}"


def sync_notebook(path: Path, write: bool) -> list[str]:
    """Return the headers of a notebook's outdated cells, and rewrite those cells if `write`."""
    notebook, live_names, outdated_headers = json.loads(path.read_text("utf-8")), set(), []
    for cell in notebook["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code" and source.startswith(HEADER):
            header = source.partition("\n")[0]
            if (expected := render_cell(header, live_names)) != source:
                cell["source"] = expected.splitlines(keepends=True)
                outdated_headers.append(header)
    if write and outdated_headers:
        path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", "utf-8")
    return outdated_headers


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path, help="Default: every notebook.")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    outdated = [
        f"{path}: {header}"
        for path in options.paths or sorted(NOTEBOOK_DIRECTORY.glob("*/*.ipynb"))
        for header in sync_notebook(path, write=not options.check)
    ]
    print("\n".join(outdated) or "Every mirrored cell matches the library.")
    sys.exit(options.check and bool(outdated))
