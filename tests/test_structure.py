"""The shape of the code that docs/development.md describes."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import clozekit

SOURCE = Path(clozekit.__file__).parent
LAYERS = [
    ("__main__", "cli", "web", "api", "parts"),
    ("report", "study"),
    ("deploy", "evaluation"),
    ("blend", "methods", "saving"),
    ("models", "templates"),
    ("runtime",),
    ("io", "data"),
    ("registry", "metrics", "labels", "atomic", "memory", "cgroups", "progress", "errors", "text"),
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


def package(module):
    return module.partition(".")[0]


def layer(module):
    return next(number for number, packages in enumerate(LAYERS) if package(module) in packages)


def test_imports_point_down_only():
    upward = [
        (module, other) for module in MODULES for other in imports(module) if layer(other) < layer(module)
    ]
    assert not upward


def test_within_a_layer_only_the_known_packages_import_an_earlier_one():
    order = [name for packages in LAYERS for name in packages]
    pairs = {(package(module), package(other)) for module in MODULES for other in imports(module)}
    backward = {(first, second) for first, second in pairs if order.index(second) < order.index(first)}
    assert backward == {("methods", "blend"), ("saving", "blend"), ("saving", "methods"), ("data", "io")}


def test_imports_form_no_circle():
    assert set(TopologicalSorter({module: imports(module) for module in MODULES}).static_order()) == set(
        MODULES
    )


def test_a_study_knows_estimators_by_their_public_face_alone():
    used = {other for module in MODULES if module.startswith("study") for other in imports(module)}
    inner = ("evaluation", "deploy.students", "blend", "methods", "saving", "models.networks")
    assert {other for other in used if other.startswith(inner)} == {"evaluation.adapter"}


def test_the_layout_in_the_manual_is_this_one():
    page = (Path(__file__).parents[1] / "docs/development.md").read_text(encoding="utf-8")
    layout = page.partition("## Layout")[2].partition("## What releases")[0]
    rows = re.findall(r"^\| (\d) \| (`.*?) \|", layout.partition("\n## ")[0], re.M)
    listed = [(int(number) - 1, name) for number, cell in rows for name in re.findall(r"`(\w+)", cell)]
    assert listed == [(layer(name), name) for packages in LAYERS for name in packages if name != "__main__"]
    paths = re.findall(r"`(?!tests/|src/)([\w/]+(?:/|\.pyi?|\.toml))`", layout)
    assert not [path for path in paths if not (SOURCE / path).exists()]
