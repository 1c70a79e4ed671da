"""The manual's API reference, links and paths agree with the code."""

import inspect
import pydoc
import re
from ast import literal_eval
from pathlib import Path

import pytest

import api_reference
import clozekit
import tiny
from api_reference import ESTIMATORS, GROUPS, PUBLIC_METHODS, SHARED_METHODS, entries, parsed, public_methods
from clozekit.registry import method_id

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
NAMES = [thing for group in GROUPS.values() for thing in group]
CALLABLES = [
    *(thing for thing in NAMES if inspect.isfunction(thing) or parsed(thing)["Parameters"]),
    *(method for kind in NAMES if inspect.isclass(kind) for method in public_methods(kind)),
    *(getattr(clozekit.parts.PromptClassifier, name) for name in SHARED_METHODS),
]
CALLABLES = list(dict.fromkeys(CALLABLES))  # Several classes inherit one `fit`.
CALLABLES.remove(clozekit.parts.PromptClassifier.check_input)  # It refers to `fit` for its parameters.


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.M | re.S)


def test_the_api_reference_is_current():
    assert read("docs/api.md") == api_reference.page(), "Run `make docs`."


def test_every_listed_method_is_on_the_page():
    headings = set(re.findall(r"^#### `(\w+\.\w+)", read("docs/api.md"), re.M))
    assert {f"{kind}.{name}" for kind, names in PUBLIC_METHODS.items() for name in names} <= headings


def test_help_shows_inherited_parameters_once_and_a_classs_own_in_their_place():
    shown = pydoc.plain(pydoc.render_doc(clozekit.SoftPromptClassifier))
    assert re.findall(r"(?:model|learning_rate|patience) : .*", shown) == [
        'model : str or path, default="FacebookAI/roberta-base"',
        "learning_rate : float, default=3e-3",
        "patience : int, default=5",
    ]


@pytest.mark.parametrize("thing", CALLABLES, ids=lambda thing: thing.__qualname__)
def test_documented_parameters_and_defaults_are_the_real_ones(thing):
    def default(kind):
        if ", default=" in kind:
            return literal_eval(kind.partition(", default=")[2])
        return None if kind.endswith(", optional") else inspect.Parameter.empty

    real = {
        name: each.default for name, each in inspect.signature(thing).parameters.items() if name != "self"
    }
    assert {name: default(kind) for name, kind, _ in entries(thing, "Parameters")} == real
    assert all(text for _, _, text in entries(thing, "Parameters"))


@pytest.mark.parametrize("kind", ESTIMATORS, ids=method_id)
def test_an_estimator_documents_its_parameters_attributes_and_source(kind, make, model):
    estimator = kind(model) if method_id(kind) == "zeroshot" else make(method_id(kind), max_epochs=0)
    estimator.fit(*tiny.reviews(4))
    fitted = {name for name in dir(estimator) if re.fullmatch("[a-z].*_", name) and hasattr(estimator, name)}
    documented = {name for name, _, _ in entries(kind, "Attributes")}
    internal = {"network_", "has_column_names_", "predicts_matrix_", "joined_columns_"}
    blank = {"template_", "prompt_"} if method_id(kind) in ("finetune", "prefix") else set()
    if not estimator.accepts_multi_label:
        fitted.remove("multi_label_")
    assert documented - internal == fitted - internal - blank
    assert kind in CALLABLES
    assert parsed(kind)["References"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code_blocks(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https://)([^)]+)\)", without_code_blocks(page))
    assert not list(filter(is_broken, links))


@pytest.mark.parametrize("page", PAGES)
def test_the_repositorys_paths_exist(page):
    paths = re.findall(
        r"(?<![\w/])(?:benchmarks|examples|results|scripts|src|tests)/[\w./-]*[a-z/]", read(page)
    )
    assert not [path for path in paths if path != "results/" and not (ROOT / path).exists()]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"^\| \[.*?\]\((docs/.*?)\)", read("README.md"), re.M)) == set(PAGES[1:])
