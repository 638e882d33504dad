"""Sphinx's settings. The API reference is made here, from `portops.__all__` and the docstrings."""

import inspect
import sys
from collections import defaultdict
from pathlib import Path
from textwrap import indent

from sphinx.ext.napoleon.docstring import NumpyDocstring

import portops as po

project, release = "portops", po.__version__
copyright = "2026, the portops developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.doctest", "sphinx.ext.napoleon"]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 3
exclude_patterns = ["_build"]
html_theme, html_title = "furo", "portops"
default_role = "py:obj"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
doctest_global_setup = "import numpy as np\nimport portops as po"

OP_METHODS = (
    "vjp, jvp, defvjp, defjvp, defsymmetric, defconstant,"
    " defcheck, defbatch, defshape, defexpansion, register"
)
TOOLS = ["chain", "chain_divide", "chain_matmul", "multiply_add", "sum_error", "product_error"]


def entries(module):
    """Yield each public name of a module, with the module that defines it."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value) or isinstance(value, po.Op):
            yield f"{module.__name__}.{name}", value.__module__


def section(title, names):
    return [title, "-" * len(title), "", *(f".. autofunction:: {name}\n" for name in names)]


def by_topic(found):
    """Group names under the first line of their module's docstring."""
    topics = defaultdict(list)
    for name, module in sorted(found, key=lambda entry: entry[::-1]):
        summary = sys.modules[module].__doc__.splitlines()[0].replace("`", "")
        topics[summary.split(". ")[0].split(": ")[0].rstrip(".")].append(name)
    return [line for title, names in topics.items() for line in section(title, names)]


def distributions():
    lines = [po.stats.__doc__, ""]
    for name in po.stats.__all__:
        kind = type(getattr(po.stats, name))
        methods = [each for each in dir(kind) if each[0] != "_" and each.endswith("f")]
        lines += [name, "-" * len(name), "", f".. py:data:: portops.stats.{name}", ""]
        lines += [str(NumpyDocstring(inspect.getdoc(kind))), ""]
        for method in methods:
            function = getattr(kind, method)
            text = str(NumpyDocstring(inspect.getdoc(function)))
            lines += [
                f".. py:function:: portops.stats.{name}.{method}",
                "",
                indent(text, "   "),
                "",
            ]
    return lines


def reference_pages():
    def within(*packages):
        return [entry for entry in entries(po) if entry[1].split(".")[1] in packages]

    core = section("Transforms", [name for name, _ in within("_transforms")])
    core += section("Containers", [name for name, _ in entries(po.tree)])
    core += section("Loops and branches", [name for name, _ in within("_loops")])
    core += section("Fusion", [name for name, _ in within("_fuse")])
    core += section("Defining ops, and settings", [name for name, _ in within("_core")])
    core += [".. autoclass:: portops.Op()", f"   :members: {OP_METHODS}", ""]
    core += [".. automethod:: portops._core.kinds::Elementwise.defpartials", ""]
    core += [".. automethod:: portops._core.kinds::Linear.deftranspose", ""]
    core += [".. autoclass:: portops.Namespace()", ""]
    core += section("Tools for rules and forwards", [f"portops.{name}" for name in TOOLS])
    core += section("Testing", [name for name, _ in entries(po.testing)])
    standard = [x for x in within("_primitives") if x[0].partition(".")[2] not in TOOLS]
    yield "1-core", "Transforms and op definition", core
    yield "2-library", "Ops beyond the standard", by_topic([*within("_ops"), *entries(po.random)])
    yield "3-standard", "The standard's functions", by_topic(standard)
    yield "4-linalg", "Linear algebra and FFT", by_topic([*entries(po.linalg), *entries(po.fft)])
    yield "5-stats", "Distributions", distributions()


def setup(app):
    folder = Path(app.srcdir, "reference")
    folder.mkdir(exist_ok=True)
    for name, title, lines in reference_pages():
        (folder / f"{name}.rst").write_text("\n".join([title, "=" * len(title), "", *lines]))
