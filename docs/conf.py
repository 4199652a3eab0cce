"""The manual as a site. From the project's directory: sphinx-build -W -c docs . build/site"""

import re
import sys
from pathlib import Path

import numpy.typing

# Before rlbook is imported. Otherwise each annotation with this alias is expanded to three lines.
numpy.typing.ArrayLike = type("ArrayLike", (), {"__module__": "numpy.typing"})
sys.path.insert(0, str(Path(__file__).parent))

import reference  # noqa: E402

project = "rlbook"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "index"
include_patterns = ["index.md", "CHANGELOG.md", "docs/*.md", "docs/api/*", "notebooks/*/*.ipynb"]

nb_execution_mode = "off"  # The notebooks are committed with their outputs.
nb_render_markdown_format = "myst"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False  # Docstrings quote values, such as "cpu".

autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
autodoc_preserve_defaults = True
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "rlbook"
html_copy_source = False


def convert_docstring(app, object_type, name, value, options, lines):
    lines[:] = reference.convert_markup("\n".join(lines)).split("\n")


def list_notebooks(app, page, source):
    """Expand the pattern in index.md in numerical order. Sphinx would put 6_10 before 6_2."""
    if page == root_doc:
        names = [name for name in app.env.found_docs if name.startswith("notebooks/")]
        names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(3), name))
        source[0] = source[0].replace("notebooks/*/*", "\n".join(names))


def setup(app):
    reference.write_pages(Path(__file__).with_name("api"))
    app.connect("source-read", list_notebooks)
    app.connect("autodoc-process-docstring", convert_docstring, priority=400)  # Before Napoleon.
