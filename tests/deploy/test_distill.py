import logging

import numpy as np
import pandas as pd
import pytest
import transformers
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import clozekit
import tiny
from clozekit import InputError
from clozekit.methods.tfidf import TfidfClassifier

TEXTS, LABELS = tiny.reviews(200)
NEW_TEXTS, NEW_LABELS = tiny.reviews(40, seed=1)
BOTH = pytest.mark.parametrize("static", [False, True], ids=["encoder", "static"])


class Rule:
    """A teacher that knows the toy task, and is only so sure. In a pair it reads the second text."""

    classes_ = np.array(["negative", "positive"])
    accepts_pairs = True

    def __init__(self, confidence=0.95):
        self.confidence = confidence

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        is_good = np.array([bool(set(text.split()) & set(tiny.GOOD)) for text in X.iloc[:, -1]])
        return np.where(np.column_stack([~is_good, is_good]), self.confidence, 1 - self.confidence)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


def label_lists(texts):
    return [[word for word in ("film", "plot") if word in text] for text in texts]


def by_transformers(student, folder, inputs):
    student.save(folder)
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    rows = [
        {each["label"]: each["score"] for each in row}
        for row in pipeline(inputs, top_k=None, truncation=True)
    ]
    return [[row[name] for name in student.classes_] for row in rows]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("tiny-bert"), "bert")


@pytest.fixture(scope="module")
def distill(bert):
    def distill(teacher, texts=TEXTS, labels=None, static=False, **changes):
        tuning = {} if static else {"learning_rate": 3e-3, "batch_size": 16, "max_epochs": 6}
        settings = {"model": bert, "precision": "fp32"} | tuning | changes
        return clozekit.distill(teacher, texts, labels, static=static, **settings)

    return distill


@pytest.fixture(scope="module")
def students(distill):
    return {static: distill(Rule(0.8), static=static) for static in (False, True)}


@BOTH
def test_a_student_learns_the_task_from_texts_alone_and_is_as_sure_as_its_teacher(students, static):
    student = students[static]
    assert student.score(NEW_TEXTS, NEW_LABELS) >= 0.9
    assert student.agreement_ >= 0.9
    assert student.answer(NEW_TEXTS).confidence.mean() == pytest.approx(0.8, abs=0.1)


@BOTH
def test_a_student_comes_back_the_same(students, static, tmp_path):
    students[static].save(tmp_path / "student")
    loaded = clozekit.load(tmp_path / "student", precision="fp32")
    assert np.array_equal(loaded.predict_proba(NEW_TEXTS), students[static].predict_proba(NEW_TEXTS))
    assert loaded.agreement_ == students[static].agreement_
    assert loaded.hardware_["device"] == "cpu"


def test_transformers_gives_the_same_answers(students, tmp_path):
    texts = [*NEW_TEXTS[:4], "a [SEP] good [MASK] film", "dull film " * 200]
    theirs = by_transformers(students[False], tmp_path, texts)
    np.testing.assert_allclose(theirs, students[False].predict_proba(texts), atol=1e-5)


@BOTH
def test_pairs(distill, static, tmp_path):
    firsts = ["the film", "the film", "good", "good"] * 50
    pairs, new = (list(zip(firsts, texts, strict=False)) for texts in (TEXTS, NEW_TEXTS))
    student = distill(Rule(), pairs, static=static)
    assert student.score(new, NEW_LABELS) >= 0.9
    if not static:
        theirs = by_transformers(student, tmp_path, [{"text": one, "text_pair": two} for one, two in new[:4]])
        np.testing.assert_allclose(theirs, student.predict_proba(new[:4]), atol=1e-5)


@BOTH
def test_several_labels_for_a_row(distill, static, tmp_path):
    student = distill(TfidfClassifier(C=1000).fit(TEXTS, label_lists(TEXTS)), static=static)
    assert student.score(NEW_TEXTS, label_lists(NEW_TEXTS)) >= 0.9
    if not static:
        theirs = by_transformers(student, tmp_path, NEW_TEXTS[:4])
        np.testing.assert_allclose(theirs, student.predict_proba(NEW_TEXTS[:4]), atol=1e-5)


def test_true_labels_overrule_the_teacher_and_agreement_is_still_with_the_teacher(distill):
    student = distill(Rule(0.1), labels=[label.upper() for label in LABELS[:170]] + [None] * 30, static=True)
    assert student.score(NEW_TEXTS, NEW_LABELS) >= 0.9
    assert student.agreement_ <= 0.2


def test_repeats_and_blanks_do_not_count_and_few_texts_get_a_warning(distill, caplog):
    texts = list(dict.fromkeys(TEXTS))[:50]
    with caplog.at_level(logging.WARNING, "clozekit"):
        student = distill(Rule(), [*texts, texts[0].upper(), " "], ["positive", *[None] * 51], static=True)
    assert student.text_counts_ == {"all": 50, "labelled": 1, "held_out": 5}
    assert "50 different texts are too few" in caplog.text


def test_a_teacher_with_no_probabilities(distill, caplog):
    teacher = make_pipeline(CountVectorizer(), LinearSVC()).fit(
        TEXTS, [label == "positive" for label in LABELS]
    )
    assert distill(teacher, static=True).predict(["a good film", "a bad film"]).tolist() == [True, False]
    assert "no predict_proba" in caplog.text


def test_an_encoder_off_the_fast_path(distill, tmp_path):
    student = distill(Rule(), TEXTS[:40], model=tiny.save_model(tmp_path / "albert", "albert"), max_epochs=1)
    theirs = by_transformers(student, tmp_path / "student", NEW_TEXTS[:4])
    np.testing.assert_allclose(theirs, student.predict_proba(NEW_TEXTS[:4]), atol=1e-5)


@pytest.mark.parametrize(
    ("teacher", "arguments", "message"),
    [
        ("a-folder", {}, "must be a fitted classifier"),
        (clozekit.FewShotClassifier(), {}, "Fit it first"),
        (Rule(), {"texts": TEXTS[:5] * 9}, "cannot learn from 5 different"),
        (Rule(), {"labels": LABELS[:3]}, "200 texts, but 3 labels"),
        (Rule(), {"labels": ["neutral"] * 200}, "no class 'neutral'"),
        (Rule(), {"labels": [["positive"]] * 200}, "the teacher gives each row one"),
        (Rule(2), {}, "must give a probability"),
        (Rule(), {"epochs": 2}, "max_epochs"),
    ],
)
def test_mistakes_are_named(distill, teacher, arguments, message):
    with pytest.raises(InputError, match=message):
        distill(teacher, **arguments)


@BOTH
def test_the_command_reads_the_teachers_columns_and_keeps_the_labels(cli, make, bert, tmp_path, static):
    texts = list(dict.fromkeys(TEXTS))[:40]
    table = pd.DataFrame({"premise": texts, "hypothesis": texts[::-1], "label": LABELS[:8] + [None] * 32})
    teacher = make("finetune", max_epochs=0).fit(table.iloc[:8, :2], LABELS[:8])
    teacher.save(tmp_path / "teacher")
    table.iloc[:, ::-1].to_csv(tmp_path / "data.csv", index=False)
    settings = {"model": bert, "static": static, "precision": "fp32"}
    command = ["distill", tmp_path / "teacher", tmp_path / "data.csv", "--model", bert, "--precision", "fp32"]
    status, out, errors = cli(*command, "--out", tmp_path / "student", *["--static"] * static)
    assert status == 0, errors
    assert "from 40 texts, 8 with a label" in out
    assert "on 4 held-out texts" in out
    expected = clozekit.distill(teacher, table.iloc[:, :2], table["label"], **settings).predict_proba(table)
    student = clozekit.load(tmp_path / "student", precision="fp32")
    np.testing.assert_allclose(student.predict_proba(table), expected, atol=1e-5)
    assert "would replace its teacher" in cli(*command, "--out", tmp_path / "teacher").err


def test_the_command_takes_bare_lines_for_a_teacher_of_several_labels(cli, make, bert, tmp_path):
    make("blend", effort="quick").fit(TEXTS[:30], label_lists(TEXTS[:30])).save(tmp_path / "teacher")
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS[:30]))
    options = ["--out", tmp_path / "student", "--model", bert, "--static"]
    status, out, errors = cli("distill", tmp_path / "teacher", tmp_path / "lines.txt", *options)
    assert (status, "0 with a label" in out) == (0, True), errors
    assert clozekit.load(tmp_path / "student").multi_label_


def test_true_labels_teach_the_same_as_lists_and_as_a_matrix(make, bert):
    texts, lists = TEXTS[:30], label_lists(TEXTS[:30])
    teacher = make("blend", effort="quick").fit(texts, lists)
    matrix = [[int(label in row) for label in teacher.classes_] for row in lists]
    expected, *others = (
        clozekit.distill(teacher, texts, y, model=bert, static=True).predict_proba(NEW_TEXTS)
        for y in (lists, matrix, np.array(matrix))
    )
    for probabilities in others:
        np.testing.assert_array_equal(probabilities, expected)
