"""No text can be read back from a saved model or an export."""

import random
import string
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import clozekit
import tiny
from clozekit.blend.views.ngrams import NgramView
from clozekit.methods.base.novelty import References, typical_distances
from clozekit.runtime.review import directions, nearest_distances

SAMPLES = Path(__file__).parents[1] / "formats"
SAME_VECTOR = 1e-4
"""A cosine distance. A text's own vector, rounded to 16 bits, is a hundred times nearer."""


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices(string.ascii_letters, k=2)) for _ in range(4)) for _ in range(count)]


TEXTS = random_texts(60)
LABELS = ["positive", "negative"] * 30
SPELLINGS = ["{}", "{}.", "RE: {}", "{} #48213", "{}!!", "Fwd: {}", "{} #77120", "{} ..."]
SHEETS = {
    "even": (TEXTS[:24], LABELS[:24]),
    "a class of one row": (TEXTS[:25], [*LABELS[:24], "neutral"]),
    "a class of near repeats": (
        TEXTS[:24] + [each.format(TEXTS[24]) for each in SPELLINGS],
        LABELS[:24] + ["neutral"] * len(SPELLINGS),
    ),
    "one row a class": (TEXTS[:2], LABELS[:2]),
}


def stored_arrays(folder):
    arrays = {}
    for path in folder.rglob("method.safetensors"):
        arrays |= load_file(path)
    for path in folder.rglob("*.npz"):
        with np.load(path) as file:
            arrays |= dict(file)
    return arrays


def stored_rows(folder, width):
    """Every stored vector of this width, at length 1."""
    matrices = [np.atleast_2d(array) for array in stored_arrays(folder).values()]
    matrices += [matrix.T for matrix in matrices]
    rows = [each.astype(np.float32) for each in matrices if each.ndim == 2 and each.shape[1] == width]
    return directions([np.vstack([np.empty((0, width), np.float32), *rows])])


def stored_references(folder):
    (references,) = (array for name, array in stored_arrays(folder).items() if name.endswith("references"))
    return references.astype(np.float32)


def assert_keeps_no_text(folder, clf, texts):
    views = clf.network_.read([(text,) for text in texts]).vectors
    for vectors in (directions(views), *(directions([view]) for view in views)):
        if len(stored := stored_rows(folder, vectors.shape[1])):
            assert nearest_distances(vectors, stored).min() > SAME_VECTOR
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert not [text for text in texts if any(text.encode() in content for content in contents)]
    assert "no vector of a single text" in (folder / "README.md").read_text()


def recovered_tokens(vector, table, most=40):
    """Orthogonal matching pursuit: the tokens of whose vectors this one is a sum."""
    table, tokens, rest = directions([table]), [], vector
    while len(tokens) < most and np.linalg.norm(rest) > 0.01:
        tokens.append(int(abs(table @ rest).argmax()))
        rest = vector - np.linalg.lstsq(table[tokens].T, vector, rcond=None)[0] @ table[tokens]
    return set(tokens), np.linalg.norm(rest) <= 0.01


@pytest.mark.parametrize("sheet", SHEETS)
def test_the_default_method_keeps_no_vector_of_a_text(make, sheet, tmp_path):
    texts, labels = SHEETS[sheet]
    clf = make("blend", effort="quick").fit(texts, labels)
    clf.save(tmp_path)
    assert_keeps_no_text(tmp_path, clf, texts)
    assert np.isfinite(clozekit.load(tmp_path).novelty(TEXTS[30:])).all()


@pytest.mark.parametrize("kind", ["tuned", "names alone", "several labels", "finetune", "student", "static"])
def test_neither_a_model_nor_its_export_keeps_a_vector_of_a_text(make, embedder, kind, tmp_path):
    texts, labels = TEXTS[:24], LABELS[:24]
    if kind == "tuned":
        clf = make("blend", max_epochs=1).fit(texts, labels, unlabelled=TEXTS[24:])
    elif kind == "names alone":
        clf = make("blend", effort="quick", labels=["negative", "positive"]).fit(TEXTS)
    elif kind == "several labels":
        clf = make("blend", effort="quick").fit(texts, [[label] for label in labels])
    elif kind == "finetune":
        clf = make(kind, max_epochs=1).fit(texts, labels)
    else:
        teacher = make("blend", effort="quick").fit(texts, labels)
        clf = clozekit.distill(teacher, TEXTS, static=kind == "static", model=embedder)
    clf.save(tmp_path / "model")
    clozekit.export(clf, tmp_path / "export")
    for folder in tmp_path / "model", tmp_path / "export":
        assert len(stored_references(folder))
        assert_keeps_no_text(folder, clf, TEXTS)


@pytest.mark.parametrize(
    "method", ["manual", "dart", "autoprompt", "refine", "pet", "softprompt", "ptuning", "prefix", "ptr"]
)
def test_a_trained_prompt_keeps_no_vector_of_a_text(make, method, tmp_path):
    clf = make(method, max_epochs=1).fit(TEXTS[:12], LABELS[:12])
    clf.save(tmp_path)
    if clf.network_.read([("A text",)]).vectors:
        assert_keeps_no_text(tmp_path, clf, TEXTS[:12])
    else:
        assert "references" not in clf.review_


def test_a_static_students_tokens_cannot_be_recovered(make, tmp_path):
    """In a table as wide as a real one, the tokens of several texts can be found in their plain mean."""
    wide = tiny.save_model(tmp_path / "wide", "mpnet", hidden_size=384, num_hidden_layers=1)
    teacher = make("blend", effort="quick").fit(TEXTS[:24], LABELS[:24])
    student = clozekit.distill(teacher, TEXTS, static=True, model=wide)
    student.save(tmp_path / "model")
    clozekit.export(student, tmp_path / "export")
    table, (tokens, _) = student.network_.vectors, student.network_.bag.tokens(TEXTS[:4])
    own = student.network_.read([(text,) for text in TEXTS[:4]]).vectors[0]
    assert recovered_tokens(own.mean(0), table) == (set(tokens), True)
    for folder in tmp_path / "model", tmp_path / "export":
        assert not any(recovered_tokens(row, table, 80)[1] for row in stored_references(folder))
    untouched = load_file(tmp_path / "wide/model.safetensors")["mpnet.embeddings.word_embeddings.weight"]
    assert np.array_equal(table, untouched.astype(np.float16))


def test_a_static_students_weights_do_not_spell_out_a_class_of_one_text(make, tmp_path):
    wide = tiny.save_model(tmp_path, "mpnet", hidden_size=384, num_hidden_layers=1)
    texts, labels = [*TEXTS[:24], "3 1 4 5 9"], [*LABELS[:24], "neutral"]
    teacher = make("blend", effort="quick").fit(texts, labels)
    network = clozekit.distill(teacher, texts, labels, static=True, model=wide).network_
    digits = {network.tokenizer.token_to_id(digit) for digit in "31459"}
    for row in directions([network.weight]):
        assert not digits <= recovered_tokens(row, network.vectors, 10)[0]


@pytest.mark.parametrize("kind", ["blend", "student"])
def test_tuning_leaves_no_mark_on_the_words_that_it_read(make, model, embedder, kind):
    clf = make("blend", max_epochs=1).fit(TEXTS[:24], LABELS[:24])
    if kind == "student":
        clf = clozekit.distill(clf, TEXTS, model=embedder, precision="fp32")
    bases = [embedder] if kind == "student" else [model, embedder]
    for backbone, base in zip(clf.network_.backbones, bases, strict=True):
        weights = load_file(Path(base, "model.safetensors"))
        (table,) = (each for name, each in weights.items() if "word_embeddings" in name)
        assert np.array_equal(backbone.model.get_input_embeddings().weight.detach(), table)


def test_the_ngrams_of_a_single_text_are_not_kept(make):
    texts = [f"refund {text}" for text in TEXTS[:12]]
    texts += [each.format("write to Zbigniew Quoxley about it") for each in SPELLINGS]
    labels = [["a"], ["b"]] * 10
    view = NgramView().fit(make("blend", effort="quick").check_input(texts, labels))
    assert np.count_nonzero(view.transform([("refund",), ("Zbigniew Quoxley",)]), axis=1).tolist() == [15, 0]


def test_the_card_of_lmbff_says_that_it_holds_its_texts(make, tmp_path):
    make("lmbff", max_epochs=1).fit(TEXTS[:8], LABELS[:8]).save(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "holds its training texts" in card
    assert "holds none" not in card


@pytest.mark.parametrize("sample", ["reranked", "student", "static"])
def test_an_older_model_does_not_pass_its_single_texts_on(sample, tmp_path):
    loaded = clozekit.load(SAMPLES / "model-2" / sample, precision="fp32")
    single = loaded.review_["references"].astype(np.float32)
    loaded.save(tmp_path / "model")
    clozekit.export(loaded, tmp_path / "export")
    for folder in tmp_path / "model", tmp_path / "export":
        distances = nearest_distances(directions([single]), stored_rows(folder, single.shape[1]))
        assert distances.min() > SAME_VECTOR
        again = clozekit.load(folder, precision="fp32")
        np.testing.assert_allclose(again.predict_proba(TEXTS), loaded.predict_proba(TEXTS), atol=1e-4)
        assert np.isfinite(again.novelty(TEXTS)).all()


def test_the_card_of_an_older_model_owns_up_to_its_ngrams(tmp_path):
    clozekit.load(SAMPLES / "model-2/multi-label").save(tmp_path)
    assert "even in a single one" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("sizes", [[1] * 9, [1, 8], [3, 3], [2, 40, 5], [1, 1, 1]])
def test_each_reference_is_the_mean_of_four_different_rows_or_more(sizes):
    """Each row has an axis of its own, so a mean shows whom it is of. Every row is there three times."""
    classes = np.repeat(np.arange(len(sizes)), sizes)
    members = References.of([np.tile(np.eye(len(classes)), (3, 1))], np.tile(classes, 3), None).means > 0
    assert (members.sum(1) >= 4).all()
    assert (members.sum(0) == (len(classes) >= 4)).all()


def test_near_repeats_count_once_in_a_reference():
    texts = [(text,) for text in (*(each.format(TEXTS[0]) for each in SPELLINGS), *TEXTS[1:5])]
    (mean,) = References.of([np.eye(12)], np.array([0] * 8 + [1] * 4), texts).means
    assert np.flatnonzero(mean).tolist() == [0, 8, 9, 10, 11]


@pytest.mark.parametrize("per_class", [2, 4, 8, 50])
def test_about_one_typical_row_in_twenty_is_past_the_limit(per_class):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(400 // per_class, 64))
    classes = np.arange(400) % len(centres)
    known, new = (centres[classes] + 0.7 * rng.normal(size=(400, 64)) for _ in range(2))
    references = References.of([known], classes, None)
    limit = np.quantile(typical_distances(references), 0.95)
    assert (typical_distances(references, [new]) > limit).mean() < 0.08
    assert (typical_distances(references, [rng.normal(size=(400, 64))]) > limit).mean() > 0.3
