"""Saved models, exports and journals, as they were first written."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import clozekit
from clozekit.data.examples import digest
from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.web.label.answers import SheetAnswers
from clozekit.web.label.journal import Journal

SAMPLES = Path(__file__).parent / "formats"


@pytest.mark.parametrize("kind", ["model-2", "export-1"])
@pytest.mark.parametrize("sample", ["reranked", "student", "static"])
def test_a_model_and_its_export_still_answer_and_review(kind, sample):
    stored = json.loads((SAMPLES / "export-1/expected.json").read_text())
    loaded, expected = clozekit.load(SAMPLES / kind / sample, precision="fp32"), stored[sample]
    np.testing.assert_allclose(loaded.predict_proba(stored["texts"]), expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(loaded.novelty(stored["texts"]), expected["novelty"], atol=1e-2)
    assert loaded.review_cutoff(0.6).coverage == expected["coverage"]


MODEL_3 = ["model-3/default", "model-3/multi-label", "model-3/dart", "model-3/student", "model-3/static"]


@pytest.mark.parametrize("kind", ["model-3", "export-2"])
def test_a_cascade_that_keeps_a_texts_end_and_folds_its_capitals_still_answers(kind):
    stored = json.loads((SAMPLES / "model-3/cascade.json").read_text())
    loaded = clozekit.load(SAMPLES / kind / "cascade", precision="fp32")
    np.testing.assert_allclose(loaded.predict_proba(stored["texts"]), stored["probabilities"], atol=1e-3)
    np.testing.assert_allclose(loaded.novelty(stored["texts"]), stored["novelty"], atol=1e-2)


@pytest.mark.parametrize("sample", [*MODEL_3, "export-2/default"])
def test_todays_formats_answer_and_review(sample):
    stored = json.loads((SAMPLES / "model-3/expected.json").read_text())
    loaded, expected = clozekit.load(SAMPLES / sample, precision="fp32"), stored[Path(sample).name]
    np.testing.assert_allclose(loaded.predict_proba(stored["texts"]), expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(loaded.novelty(stored["texts"]), expected["novelty"], atol=1e-2)
    assert loaded.review_cutoff(0.5).coverage == expected["coverage"]


def within(new, old):
    """`new` without the optional fields that `old` does without."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: within(new[key], old[key]) for key in new.keys() & old.keys()}
    return list(map(within, new, old)) if isinstance(new, list) and isinstance(old, list) else new


@pytest.mark.parametrize("sample", MODEL_3)
def test_saving_still_writes_format_3(sample, tmp_path):
    """If this fails, the change is a new format, and needs a migration."""
    clozekit.load(SAMPLES / sample).save(tmp_path)
    old, new = (json.loads((folder / "clozekit.json").read_text()) for folder in (SAMPLES / sample, tmp_path))
    assert (new.keys(), new["files"].keys()) == (old.keys(), old["files"].keys())
    assert [within(new[part], old[part]) for part in ("network", "state")] == [old["network"], old["state"]]


def test_a_default_model_of_format_2_says_which_models_it_has(tmp_path):
    """That format marked the names that the user had not given, in the settings and in the views."""
    path = shutil.copytree(SAMPLES / "model-2/reranked", tmp_path / "model") / "clozekit.json"
    manifest = json.loads(path.read_text().replace('"tiny-roberta"', '{"$default": "tiny-roberta"}'))
    del manifest["checksum"]
    path.write_text(json.dumps(manifest | {"checksum": digest(manifest)}))
    loaded = clozekit.load(path.parent)
    assert (loaded.model, loaded.models_) == ("auto", ["tiny-roberta", "tiny-nli"])


def test_a_journal_of_format_1_gives_its_answers():
    sheet = read_sheet(SAMPLES / "labels-1/sheet.csv", ReadOptions())
    answers = SheetAnswers(sheet, ["good"], Journal(SAMPLES / "labels-1/out.csv.journal").events)
    assert (answers.classes, answers.by_row()) == (["good", "bad"], {2: ("good",), 3: ("bad",)})
    assert list(map(sheet.text, answers.skipped)) == [("the music",)]
