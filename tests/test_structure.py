"""The shape of the code that docs/development.md describes."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import clozekit

SOURCE = Path(clozekit.__file__).parent
LAYERS = [
    *("__main__", "cli", "web", "api", "parts", "report", "study", "workflow", "estimators", "saving"),
    *("views", "heads", "prompting", "engine", "prompts", "runtime", "data", "files"),
    *("registry", "metrics", "labels", "atomic", "memory", "progress", "errors", "text"),
]
"""From the top down."""
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
    if path != SOURCE / "__init__.py"
}


def imports(module):
    """The modules of ours that it imports, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                found.add(inner if inner.removeprefix("clozekit.") in MODULES else node.module)
    return {name.removeprefix("clozekit.") for name in found if name.startswith("clozekit.")}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def test_imports_point_down_only():
    upward = [
        (module, other) for module in MODULES for other in imports(module) if layer(other) < layer(module)
    ]
    assert not upward


def test_imports_form_no_circle():
    assert set(TopologicalSorter({module: imports(module) for module in MODULES}).static_order()) == set(
        MODULES
    )


def test_a_study_knows_estimators_by_their_public_face_alone():
    used = {other for module in MODULES if module.startswith("study") for other in imports(module)}
    inner = ("estimators", "saving", "views", "heads", "prompting")
    assert {other for other in used if other.startswith(inner)} == {"estimators.protocol"}


def test_the_layout_in_the_manual_is_this_one():
    page = (Path(__file__).parents[1] / "docs/development.md").read_text(encoding="utf-8")
    layout = page.partition("## Layout")[2].partition("## What releases")[0]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", layout.partition("\n## ")[0], re.M))
    assert re.findall(r"`(\w+)", first_cells) == [name for name in LAYERS if name != "__main__"]
    paths = re.findall(r"`(?!tests/|src/)([\w/]+(?:/|\.pyi?|\.toml))`", layout)
    assert not [path for path in paths if not (SOURCE / path).exists()]
