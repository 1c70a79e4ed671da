"""`topics`, on made-up vectors where the right groups are known, and as a command on tiny models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import adjusted_rand_score

import clozekit
import tiny
from clozekit import InputError
from clozekit.evaluation.topics import clustering
from clozekit.evaluation.topics.clustering import NeighbourGraph
from clozekit.parts import EmbeddingView

SUBJECTS = ["parcel", "invoice", "password", "crash", "points"]


def texts_on(subjects, count, start=0):
    return [f"the {each} number {number}" for number in range(start, start + count) for each in subjects]


@pytest.fixture
def reader(embedder, monkeypatch):
    """An unfitted classifier whose vector for a text is its subject's direction, with noise."""

    def vector(text):
        noise = np.random.default_rng(list(text.encode())).normal(0, 0.08, 32)
        return noise + np.pad([each in text for each in SUBJECTS], (0, 32 - len(SUBJECTS)))

    def transform(self, rows):
        return np.array([vector(row[0]) for row in rows], np.float32).reshape(-1, 32)

    monkeypatch.setattr(EmbeddingView, "transform", transform)
    return clozekit.FewShotClassifier(views=[EmbeddingView(embedder)], effort="quick")


def test_the_subjects_are_found_with_their_number_keywords_and_sizes(reader):
    texts = pd.Series([*texts_on(SUBJECTS[:3], 30), *["THE crash"] * 20, *texts_on(["crash"], 25), " ", None])
    texts.index += 100
    found = clozekit.topics(texts, classifier=reader)
    assert found.rows.index.equals(texts.index)
    assert found.rows["topic"].tolist()[-47:] == [0] * 45 + [-1, -1]
    assert found.summary["size"].tolist() == [45, 30, 30, 30]
    for topic, each in found.summary.iterrows():
        assert texts[found.rows["topic"] == topic].str.contains(each["keywords"][0]).all()
        assert len(set(each["typical"]) & set(texts[found.rows["topic"] == topic])) == 5
    assert clozekit.topics(texts[::-1], classifier=reader).rows[::-1].equals(found.rows)


@pytest.mark.parametrize(("count", "n"), [(1, 2), (2, 1), (2, 4), (30, 7)])
def test_a_given_number_is_kept(reader, count, n):
    found = clozekit.topics(texts_on(SUBJECTS[:2], count), n, reader)
    assert sorted(set(found.rows["topic"])) == found.summary.index.tolist() == list(range(n))


def test_contractions_of_stop_words_are_no_keywords(reader):
    texts = ["I'm sure it's my parcel, but didn't get it", "Does my parcel's tag show? I can\u2019t"]
    [keywords] = clozekit.topics(texts, 1, reader).summary["keywords"]
    assert set(keywords) == {"sure", "parcel", "parcel's", "tag"}


def test_a_pair_is_grouped_by_both_of_its_texts(reader):
    found = clozekit.topics([("Hello", text) for text in texts_on(SUBJECTS[:3], 30)], classifier=reader)
    assert adjusted_rand_score([0, 1, 2] * 30, found.rows["topic"]) == 1


def test_rows_beyond_the_graph_join_their_neighbours(monkeypatch):
    monkeypatch.setattr(clustering, "MOST_NODES", 120)
    truth = np.arange(500) % 4
    vectors = np.eye(4, 32)[truth] + np.random.default_rng(0).normal(0, 0.08, (500, 32))
    graph = NeighbourGraph.of(vectors)
    clusters = graph.extended(graph.clusters(truth[:120] > 0, None), vectors)
    assert adjusted_rand_score(truth, clusters) == 1
    assert set(clusters[truth == 0]) == {-1}


@pytest.mark.parametrize("offset", [0, 1], ids=["frozen", "with distances as tuning shrinks them"])
def test_a_new_subject_is_announced_and_a_usual_week_is_not(reader, offset):
    model = reader.fit(texts_on(SUBJECTS[:4], 40), SUBJECTS[:4] * 40)
    usual, new = texts_on(SUBJECTS[:4], 60, start=40), texts_on(["points"], 25)
    model.review_["mean_distance"] += offset
    found = clozekit.topics(usual + new, classifier=model)
    assert (found.rows["topic"] == 0).tolist() == [False] * 240 + [True] * 25
    assert found.summary["is_new"].tolist() == [True] + [False] * (len(found.summary) - 1)
    assert found.summary["keywords"][0][0] == "points"

    quiet = clozekit.topics(usual, classifier=model)
    assert not quiet.summary["is_new"].any()
    assert (quiet.rows["topic"] == -1).mean() > 0.8
    assert quiet.classes.to_numpy().tolist() == [[0.25, 0.25, False]] * 4

    flood = usual + texts_on(["crash"], 1) * 70
    assert clozekit.topics(flood, classifier=model).classes.query("changed").index.tolist() == ["crash"]
    del model.review_["class_counts"]  # As in a model of an earlier format.
    assert clozekit.topics(flood, classifier=model).classes["at_fit"].isna().all()


def test_the_shares_at_the_fit_are_those_of_the_audit_rows(reader):
    texts = texts_on(["crash"], 30) + texts_on(["parcel"], 30)
    model = reader.fit(texts, ["bug"] * 30 + ["post"] * 30, audit=[True] * 40 + [False] * 20)
    assert clozekit.topics(texts, classifier=model).classes["at_fit"].tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["one", "ONE", ""], {}, "Too few different texts"),
        (["one", "two"], {"n": 3}, "to make 3 topics of: 2"),
        (["one", "two"], {"n": 0}, "at least 1"),
        (["one", "two"], {"classifier": DummyClassifier().fit([0], [0])}, "a fitted clozekit model"),
    ],
)
def test_mistakes(texts, options, message):
    with pytest.raises(InputError, match=message):
        clozekit.topics(texts, **options)


@pytest.fixture
def week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [*tiny.reviews(30)[0], "\x1b[2J<b>bold</b>", ""]
    pd.DataFrame({"id": range(32), "message": texts}).to_csv("week.csv", index=False)


def test_the_sheet_can_be_labelled_and_is_then_never_overwritten(cli, week, model, embedder, tmp_path):
    command = "topics", "week.csv", "--n", 31, "--out", "topics.csv", "--model", model, "--embedder", embedder
    status, out, _ = cli(*command)
    assert (status, out.splitlines()[0]) == (0, "31 topics in 32 rows.")
    assert r"\x1b[2J<b>bold</b>" in out
    sheet = pd.read_csv("topics.csv")
    assert sorted(sheet["topic"]) == list(range(-1, 31))
    assert "label from column 'label'" in cli("inspect", "topics.csv").err

    sheet.assign(label=["mine", *[None] * 31]).to_csv("topics.csv", index=False)
    assert "has labels that the input lacks" in cli(*command).err
    (tmp_path / "mine.html").write_text("mine")
    assert "no page of topics" in cli("topics", "week.csv", "--out", "mine.csv").err


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_saved_model_and_its_export_agree(cli, week, make, multi_label):
    texts, labels = tiny.reviews(40, seed=1)
    fitted = make("blend", effort="quick").fit(texts, [[each] for each in labels] if multi_label else labels)
    fitted.save("saved")
    clozekit.export(fitted, "exported", precision="fp32")
    saved = cli("topics", "week.csv", "--against", "saved", "--precision", "fp32")
    exported = cli("topics", "week.csv", "--against", "exported")
    assert (saved.status, saved.out) == (0, exported.out)
    assert "positive         50%" in saved.out


def test_the_label_column_keeps_its_name_when_the_others_are_taken(cli, model, embedder, tmp_path):
    sheet, out = tmp_path / "sheet.parquet", tmp_path / "topics.parquet"
    pd.DataFrame({"text": ["a good film", "a bad film", "a dull plot"], "keywords": "film"}).to_parquet(sheet)
    cli("topics", sheet, "--out", out, "--model", model, "--embedder", embedder)
    assert list(pd.read_parquet(out)) == ["text", "keywords", "label", "topic_2", "keywords_2", "row_2"]
