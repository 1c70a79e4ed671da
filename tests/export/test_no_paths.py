"""No file of a saved model or of an export tells where its base models were."""

import json
import shutil
from pathlib import Path

import pytest
from sklearn.base import clone

import clozekit
import tiny
from clozekit import InputError
from clozekit.blend.views.embedding import EmbeddingView

OWNER = "annas-home"
TEXTS, LABELS = tiny.reviews(60)


@pytest.fixture
def private(tmp_path, monkeypatch):
    """Copies a model to a folder that names its owner. Its files name that too, as older releases wrote."""
    monkeypatch.chdir(tmp_path)

    def private(source):
        folder = shutil.copytree(source, tmp_path / OWNER / Path(source).name)
        keys = {
            "config.json": ["_name_or_path"],
            "tokenizer_config.json": ["name_or_path", "tokenizer_file", "special_tokens_map_file"],
        }
        for name, added in keys.items():
            contents = json.loads((folder / name).read_text()) | dict.fromkeys(added, str(folder / "old"))
            (folder / name).write_text(json.dumps(contents))
        return folder

    return private


def assert_no_path(fitted):
    fitted.save("saved")
    clozekit.export(fitted, "deploy")
    for folder in ("saved", "deploy"):
        assert tiny.files_that_hold(OWNER, folder) == []
        assert tiny.files_that_hold(Path.cwd(), folder) == []


def test_the_default_method_with_paths_of_every_form(private, model, embedder, entailment):
    masked, sentences, judge = map(private, (model, embedder, entailment))
    relative = str(sentences.relative_to(Path.cwd()))  # It has the form of a hub name too.
    estimator = clozekit.FewShotClassifier(
        masked,
        embedder=relative,
        entailment=str(judge),
        extra_views=[EmbeddingView(f"./{relative}", frozen=True)],
        effort="quick",
        precision="fp32",
    )
    assert_no_path(estimator.fit(TEXTS, LABELS))

    again = clone(clozekit.load("saved"))
    with pytest.raises(InputError, match="keeps no path"):
        again.fit(TEXTS, LABELS)


@pytest.mark.parametrize("static", [False, True])
def test_a_student(private, quick, embedder, static):
    assert_no_path(clozekit.distill(quick, TEXTS, model=private(embedder), static=static))


@pytest.mark.parametrize("method", ["manual", "finetune"])
def test_a_trained_model(private, make, model, method):
    assert_no_path(make(method, model=str(private(model)), max_epochs=1).fit(TEXTS[:8], LABELS[:8]))
