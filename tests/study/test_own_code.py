"""Which edits to a researcher's own code make a study run her method afresh."""

import importlib
import linecache
import os
import runpy
import sys
import time
from types import ModuleType

import pytest
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.pipeline import make_pipeline

import clozekit
import tiny
from clozekit.registry import method_class
from clozekit.study.planning.code import UNKNOWN, code_digest
from clozekit.study.planning.identity import settings_of
from clozekit.study.storage.store import Store
from probes import Spy

METHOD = '''
from dataclasses import dataclass
from sklearn.base import BaseEstimator

@dataclass
class Mine(BaseEstimator):
    """Mine."""
    depth: int = 1

    def fit(self, X, y):
        self.texts_ = [clean(text) for text in X]
        print("fit")
        return self

    def predict(self, X):
        return ["positive"] * len(X)
'''
PACKAGE = {
    "lab/__init__.py": "SIZE = 1\n",
    "lab/method.py": f"from .text import clean\n{METHOD}\ndef later():\n    from lab.deep import lazy\n",
    "lab/text.py": "import lab_words\nLIMIT = 1\ndef clean(text):\n    return text * 1\n",
    "lab/deep/lazy.py": "raise SystemExit(1)\n",
    "lab_words.py": "STOP = [1]\n",
    "lab/unused.py": "x = 1\n",
}
CELLS = [
    "import re\nGAP = re.compile('1')",
    "def clean(text):\n    return GAP.sub('', text) * 1",
    "def unused():\n    return 1",
    METHOD,
]


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Writes a package, and gives a function that imports its method as a new process would."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "lab_words")]:
            del sys.modules[name]

    def imported():
        forget()
        for compiled in tmp_path.rglob("*.pyc"):  # Python overlooks an edit made within the same second.
            compiled.unlink()
        importlib.invalidate_caches()
        return importlib.import_module("lab.method").Mine()

    for name, source in PACKAGE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    yield imported
    forget()


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells in a new kernel, which keeps their source as IPython does."""

    def notebook(cells):
        monkeypatch.setitem(sys.modules, "__main__", kernel := ModuleType("__main__"))
        for cell in cells:
            name = f"<cell {len(linecache.cache)}>"
            monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
            exec(compile(cell, name, "exec"), vars(kernel))
        return kernel

    return notebook


@pytest.fixture
def fits(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("clozekit.api.write_report", lambda *arguments: None)  # Plots are slow.

    def fits(method, seeds=13):
        study = clozekit.compare(tiny.reviews(40), {"mine": method}, k=2, seeds=seeds, out=tmp_path / "out")
        return capsys.readouterr().out.count("fit"), len(study.results)

    return fits


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("name", PACKAGE)
def test_an_edit_counts_in_any_file_that_the_method_imports(imported, tmp_path, name):
    before = code_digest(imported())
    edit(tmp_path / name, "1", "2")
    after = code_digest(imported())
    assert UNKNOWN not in (before, after)
    assert (after == before) == (name == "lab/unused.py")


def test_comments_and_docstrings_change_nothing_and_runs_of_other_code_are_not_averaged(
    imported, fits, tmp_path, caplog
):
    assert fits(imported()) == (1, 1)
    edit(tmp_path / "lab/method.py", '"""Mine."""', '"""My\n    method."""\n\n    # The default.')
    assert fits(imported(), [13, 21]) == (1, 2)
    edit(tmp_path / "lab_words.py", "1", "2")
    assert fits(imported()) == (1, 1)
    assert "The code of mine has changed" in caplog.text
    edit(tmp_path / "lab_words.py", "2", "1")
    assert fits(imported()) == (0, 2)


@pytest.mark.parametrize(
    ("name", "old", "keeps_bytecode"),
    [("lab/method.py", '"fit"', False), ("lab/text.py", "* 1", False), ("lab_words.py", "1", True)],
)
def test_a_file_saved_after_its_import_does_not_pass_for_the_code_that_runs(
    imported, tmp_path, monkeypatch, name, old, keeps_bytecode
):
    monkeypatch.setattr(sys, "dont_write_bytecode", not keeps_bytecode)
    method = imported()
    edit(tmp_path / name, old, f"{old} * 2")
    os.utime(tmp_path / name, (time.time() + 5,) * 2)
    assert code_digest(method) == UNKNOWN


def test_code_with_no_source_is_never_reused_unless_it_is_not_watched(fits, tmp_path, caplog):
    exec(f"clean = str\n{METHOD}", names := {"__name__": __name__})
    assert [fits(names["Mine"]), fits(names["Mine"])] == [(1, 1), (1, 1)]
    assert "No run of mine is reused" in caplog.text
    assert len(Store(tmp_path / "out").variants()) == 2
    names["Mine"].watch_code = False
    assert fits(names["Mine"]) == (0, 1)


@pytest.mark.parametrize("cell", range(len(CELLS)))
def test_an_edit_counts_in_any_cell_that_a_notebooks_class_uses(notebook, cell):
    before = code_digest(notebook(CELLS).Mine())
    assert code_digest(notebook(["# A new kernel.", *CELLS]).Mine()) == before != UNKNOWN
    after = code_digest(notebook([*CELLS, CELLS[cell].replace("1", "2")]).Mine())
    assert (after == before) == ("unused" in CELLS[cell])


def test_a_script_counts_whole_with_the_values_that_its_method_reads(tmp_path, monkeypatch):
    def hashed(*arguments):
        monkeypatch.setattr(sys, "argv", ["", *arguments])
        given = {"code_digest": code_digest, "sys": sys}
        return runpy.run_path(str(script), given, "__main__")["hashed"]

    script = tmp_path / "script.py"
    start = "GAP, depth = sys.argv[1:]\ndef clean(text):\n    return text + GAP\n"
    script.write_text(f"{start}{METHOD}\nhashed = code_digest(Mine())\nseeds = 1")
    before = hashed("a", "b")
    assert hashed("a", "c") == before != hashed("c", "b")
    edit(script, "seeds = 1", "seeds = 2")
    assert hashed("a", "b") not in (before, UNKNOWN)


def test_classes_and_functions_that_share_a_name_are_told_apart():
    def made(value):
        class Made(Spy):
            def fit(self, X, y):
                return value

        return Made()

    assert code_digest(made([1])) == code_digest(made([1])) != code_digest(made([2]))
    one, other = (Spy(clean) for clean in (lambda text: text.lower(), lambda text: text.upper()))
    assert settings_of(one) == settings_of(one) != settings_of(other)


def test_built_in_and_installed_code_has_no_hash():
    assert code_digest(make_pipeline(SelectKBest(chi2), method_class("tfidf")())) == ""
