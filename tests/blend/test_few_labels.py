"""`blend` with named classes, unlabelled texts, windows, class weights and an entailment model."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import recall_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import clozekit
import tiny
from clozekit import InputError
from clozekit.blend import inputs as blend_input
from clozekit.blend.head import fit_shortlist, prior_shortlist
from clozekit.blend.self_training import pseudo_labels
from clozekit.blend.views.entailment import EntailmentView
from clozekit.data.label_inputs import class_texts
from clozekit.parts import View
from clozekit.runtime.shortlist import Shortlist

TEXTS, LABELS = tiny.reviews(200)
TEST = tiny.reviews(200, seed=1)
DESCRIBED = {"negative": " ".join(tiny.BAD), "positive": " ".join(tiny.GOOD)}


class Words(View):
    """Knows what the random models cannot: which words a text shares with a class's description."""

    def fit(self, task):
        self.names_ = task.class_names
        return self

    def transform(self, rows):
        weights = [3 if word in tiny.GOOD + tiny.BAD else 1 for word in tiny.WORDS]
        return [weights * np.isin(tiny.WORDS, text.split()) for (text,) in rows]

    def class_vectors(self):
        return self.names_ and self.transform([(name,) for name in self.names_])


@pytest.fixture
def blend(make):
    return lambda **settings: make(
        "blend", **{"effort": "quick", "extra_views": [Words(), Words()]} | settings
    )


def test_descriptions_alone_classify_and_each_label_helps(blend):
    scores = [blend(labels=DESCRIBED).fit(TEXTS).score(*TEST)]
    scores += [
        blend(labels=DESCRIBED).fit(TEXTS[:n], LABELS[:n], unlabelled=TEXTS).score(*TEST) for n in (1, 2, 16)
    ]
    assert min(scores) > 0.85 > blend().fit(TEXTS[:2], LABELS[:2]).score(*TEST)
    assert scores[-1] >= scores[0]


def test_a_class_with_no_row_is_still_predicted(blend):
    labels = DESCRIBED | {"neutral": "Yes No"}
    fitted = blend(labels=labels, effort="default").fit(TEXTS[:16], LABELS[:16])
    assert fitted.predict(["Yes No"]).tolist() == ["neutral"]
    assert fitted.score(*TEST) > 0.7
    np.testing.assert_allclose(fitted.predict_proba(TEXTS).sum(1), 1)


def test_texts_of_mostly_one_class_are_not_split_evenly(blend):
    skewed = [text for number, text in enumerate(TEXTS) if LABELS[number] == "positive" or number % 20 == 1]
    assert blend(labels=DESCRIBED).fit(skewed).score(*TEST) > 0.8


def test_unlabelled_texts_count_in_the_fit_and_never_in_a_prediction(blend):
    alone, taught = (blend().fit(TEXTS[:8], LABELS[:8], unlabelled=more) for more in (None, TEXTS))
    assert np.abs(taught.predict_proba(TEST[0]) - alone.predict_proba(TEST[0])).max() > 0.05
    singly = np.vstack([taught.predict_proba([text]) for text in TEST[0][:8]])
    np.testing.assert_allclose(singly, taught.predict_proba(TEST[0])[:8], atol=1e-5)
    repeats = blend().fit(TEXTS[:8], LABELS[:8], unlabelled=[*map(str.upper, TEXTS[:8]), " "])
    assert np.array_equal(repeats.predict_proba(TEST[0]), alone.predict_proba(TEST[0]))


def test_only_so_many_unlabelled_texts_are_read(blend, monkeypatch):
    monkeypatch.setattr(blend_input, "MOST_UNLABELLED_ROWS", 30)
    assert len(blend().check_input(TEXTS[:8], LABELS[:8], unlabelled=TEXTS).unlabelled) == 30


def test_self_training_takes_the_surer_rows_of_each_class():
    margins = torch.tensor([5.0, 1.0, 4.0, 2.0, -0.2])
    logits = torch.stack([margins, torch.zeros(5)], dim=1)
    natural, even = pseudo_labels(logits, trust=1), pseudo_labels(logits, trust=0)
    assert (natural.rows.tolist(), natural.targets.tolist()) == ([0, 2, 4], [0, 0, 1])
    assert natural.weights.unique().numel() == 1
    assert even.weights[:2].sum().item() == pytest.approx(even.weights[2].item())


def test_the_mix_of_unlabelled_texts_or_audit_rows_counts_unless_classes_are_balanced(blend):
    positive = [text for text, label in zip(TEXTS, LABELS, strict=True) if label == "positive"][8:]

    def odds(X=TEXTS[:16], y=LABELS[:16], class_weight=None, **arguments):
        """What the mix multiplies the odds of "positive" by."""
        fitted = blend(class_weight=class_weight).fit(X, y, **arguments)
        return np.exp(fitted.network_.head.offsets @ [-1, 1])

    assert odds() == odds(class_weight="balanced", unlabelled=positive) == 1
    assert odds(unlabelled=positive) > 1.5
    X, y = [*TEXTS[:16], *positive[:12]], [*LABELS[:16], *["positive"] * 12]
    assert odds(X, y, audit=np.arange(28) >= 16) > 1.2 * odds(X, y)


def test_named_classes_survive_other_spellings_and_scikit_learns_recoding(blend):
    expected = blend(labels=DESCRIBED).fit(TEXTS[:8], LABELS[:8]).predict_proba(TEST[0])
    shouted = blend(labels=DESCRIBED).fit(TEXTS[:8], [label.upper() for label in LABELS[:8]])
    voting = VotingClassifier([("one", blend(labels=DESCRIBED))], voting="soft").fit(TEXTS[:8], LABELS[:8])
    assert shouted.classes_.tolist() == ["negative", "positive"]
    assert all(np.array_equal(each.predict_proba(TEST[0]), expected) for each in (shouted, voting))


@pytest.mark.parametrize(
    ("names", "descriptions", "texts"),
    [
        (["card_lost", "GetWeather", "BUG", "iOS"], [None] * 4, ["card lost", "get weather", "bug", "iOS"]),
        (["AddToPlaylist", "PlayMusic"], [None] * 2, ["add to playlist", "play music"]),
        (["billing", "bug"], ["refunds", None], ["billing: refunds", "bug"]),
        ([0, 1], ["refunds", "crashes"], ["refunds", "crashes"]),
        ([0, 1], ["refunds", None], None),
    ],
)
def test_names_are_read_as_words(names, descriptions, texts):
    assert class_texts(names, descriptions) == texts


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {}, "the classes must be named"),
        ({"labels": ["only"]}, {}, "at least two classes"),
        ({"labels": [0, 1]}, {}, "Describe each class"),
        ({"labels": {"a": 1, "b": "x"}}, {}, "description of 'a'"),
        (
            {"labels": ["good", "bad"]},
            {"y": LABELS},
            "y has the label 'negative', 'positive', but the classes are",
        ),
        ({"labels": ["positive", "negative"]}, {"y": [0, 1] * 100}, "Put labels in sorted order"),
        ({"labels": DESCRIBED}, {"sample_weight": [1] * 200}, "need y"),
        ({}, {"y": LABELS, "unlabelled": "one text"}, "unlabelled must be a list"),
        ({}, {"y": LABELS, "unlabelled": [("a", "b")]}, "but unlabelled has 2"),
        ({"class_weight": "even"}, {"y": LABELS}, "class_weight must be"),
        ({"class_weight": {"positive": 0}}, {"y": LABELS}, "above 0"),
        ({"class_weight": {"other": 2}}, {"y": LABELS}, "class_weight has 'other'"),
        ({"max_windows": 0}, {"y": LABELS}, "max_windows must be"),
    ],
)
def test_mistakes(blend, settings, arguments, message):
    with pytest.raises(InputError, match=message):
        blend(**settings).check_input(TEXTS, **arguments)


def test_class_weights_raise_a_rare_classs_recall(make):
    rows = [number for number in range(48) if LABELS[number] == "positive" or number < 8]

    def recall(class_weight):
        fitted = make("blend", effort="quick", class_weight=class_weight)
        fitted.fit([TEXTS[i] for i in rows], [LABELS[i] for i in rows])
        return recall_score(TEST[1], fitted.predict(TEST[0]), pos_label="negative")

    assert recall("balanced") == recall({"Negative": 6}) >= recall(None) > recall({"Negative": 1})


@torch.no_grad()
def test_the_entailment_view_is_the_reference_models_log_odds(make, entailment):
    task = make("blend", labels=["bad", "good"], device="cpu").check_input(TEXTS)
    ours = EntailmentView(entailment).fit(task).transform([(text,) for text in TEXTS[:4]])
    pairs = [(text, f"This text is about {name}.") for text in TEXTS[:4] for name in ("bad", "good")]
    inputs = AutoTokenizer.from_pretrained(entailment)(pairs, padding=True, return_tensors="pt")
    entailed = AutoModelForSequenceClassification.from_pretrained(entailment)(**inputs).logits.softmax(1)[
        :, 1
    ]
    torch.testing.assert_close(torch.from_numpy(ours), entailed.logit().view(4, 2), atol=1e-4, rtol=0)


def test_a_model_with_no_entailment_output_is_refused(make, model):
    with pytest.raises(InputError, match="is no entailment model"):
        make("blend", extra_views=[EntailmentView(model)]).fit(TEXTS, LABELS)


PAIRS = list(zip(TEXTS[:8], TEXTS[8:16], strict=True))


@pytest.mark.parametrize(
    ("X", "y", "settings", "views"),
    [
        (TEXTS[:8], LABELS[:8], {}, "Cloze Embedding"),
        (TEXTS[:2], LABELS[:2], {}, "Cloze Embedding Reranker"),
        (TEXTS[:8], None, {"labels": DESCRIBED}, "Cloze Embedding Reranker"),
        (PAIRS, [0, 1] * 4, {}, "Cloze Embedding Entailment"),
        (TEXTS[:2], [0, 1], {}, "Cloze Embedding"),
        (TEXTS[:8], LABELS[:8], {"effort": "best"}, "Cloze Embedding Embedding Cloze"),
        (TEXTS[:8], LABELS[:8], {"model": None}, "Embedding"),
        (TEXTS[:8], LABELS[:8], {"effort": "quick"}, "Cloze Embedding"),
        (TEXTS[:8], LABELS[:8], {"embedder": "intfloat/e5-base-v2"}, "Cloze Embedding"),
        (TEXTS[:8], LABELS[:8], {"model": "FacebookAI/roberta-base"}, "Cloze Embedding"),
        (TEXTS[:8], LABELS[:8], {"embedder": None, "entailment": "mine"}, "Cloze Reranker"),
    ],
)
def test_each_effort_has_the_views_that_suit_the_task_even_after_saving(
    tiny_hub, entailment, X, y, settings, views
):
    shutil.copytree(entailment, "mine")
    fitted = clozekit.FewShotClassifier(max_epochs=1, precision="fp32", **settings).fit(X, y)
    fitted.save("saved")
    loaded = clozekit.load("saved", precision="fp32")
    np.testing.assert_allclose(loaded.predict_proba(X), fitted.predict_proba(X), atol=1e-6)
    network = clone(loaded).set_params(**settings).fit(X, y).network_
    parts = filter(None, [*network.views, network.reranker])
    assert [type(part).__name__.removesuffix("View") for part in parts] == views.split()


def test_only_the_unsure_rows_likeliest_classes_get_a_second_opinion():
    asked = []

    def judge(rows, classes):
        asked.extend(zip(rows.tolist(), classes.tolist(), strict=True))
        return 2.0 * classes

    logits = np.log([[0.94, 0.03, 0.02, 0.01], [0.5, 0.45, 0.03, 0.02], [0.4, 0.3, 0.2, 0.1]])
    evidence = Shortlist(0.1, 2, 1, 1).evidence(logits, judge)
    assert asked == [(1, 0), (1, 1), (2, 0), (2, 1)]
    np.testing.assert_allclose(evidence[:2], [[0, 0, 0, 0], [-1, 1, 0, 0]])


def test_an_answer_does_not_jump_as_a_class_joins_the_shortlist():
    logits = np.log([[0.9001, 0.0999], [0.8999, 0.1001]])
    outside, inside = logits + Shortlist(0.1, 3, 1, 1).evidence(logits, lambda rows, classes: 10.0 * classes)
    np.testing.assert_allclose(outside, inside, atol=0.02)


def test_the_labelled_rows_silence_a_second_opinion_that_misleads():
    targets, prior = torch.tensor([0, 1] * 8), prior_shortlist(2, 16)
    right = 4 * torch.eye(2)[targets] - 2
    helpful, misleading = (fit_shortlist(prior, 0 * right, each, targets).share for each in (right, -right))
    assert (misleading, helpful > prior.share) == (0, True)


def test_validation_and_score_take_other_spellings_too(blend):
    fitted = blend(labels=["Negative", "Positive"]).fit(
        TEXTS[:8], LABELS[:8], validation=(TEXTS[8:16], LABELS[8:16])
    )
    assert fitted.score(*TEST) == clozekit.evaluate(fitted, *TEST)["accuracy"] > 0.7


def test_a_named_class_weight_survives_scikit_learns_recoding(blend):
    estimator = blend(labels=DESCRIBED, class_weight={"negative": 3})
    voting = VotingClassifier([("one", estimator)], voting="soft").fit(TEXTS[:8], LABELS[:8])
    assert np.array_equal(
        voting.predict_proba(TEXTS), estimator.fit(TEXTS[:8], LABELS[:8]).predict_proba(TEXTS)
    )
