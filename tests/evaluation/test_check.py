"""`clozekit.check`, on other libraries' estimators and on ours."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import clozekit
import tiny
from clozekit.evaluation.check import SUSPECT_FROM
from clozekit.evaluation.label_errors import error_probabilities
from clozekit.metrics import f1_interval, wilson_interval

CLASSES = ["ant", "bee", "cat"]


def animals(count=90):
    """Texts that name their class."""
    labels = [CLASSES[n % 3] for n in range(count)]
    return [f"row{n} is about the {label}" for n, label in enumerate(labels)], labels


def words(head=None):
    return make_pipeline(CountVectorizer(), LogisticRegression() if head is None else head)


def check(*arguments, **options):
    return clozekit.check(*arguments, **{"learning_curve": False} | options)


def suspects(result):
    return result.rows.index[result.rows["suspect"]].tolist()


class Memory(ClassifierMixin, BaseEstimator):
    """Says "cat" of any text that it has not seen, and has no scores."""

    def fit(self, X, y):
        self.classes_, self.seen_ = np.unique(y), dict(zip(map(str.lower, X), y, strict=True))
        return self

    def predict(self, X):
        return [self.seen_.get(text.lower(), "cat") for text in X]


@pytest.mark.parametrize("head", [LogisticRegression(), MultinomialNB(), LinearSVC()], ids=str)
def test_wrong_labels_are_flagged_and_clean_ones_are_not(head):
    texts, truth = animals()
    assert suspects(check(words(head), texts, truth)) == []
    labels = [{4: "cat", 30: "bee", 62: "bee"}.get(n, label) for n, label in enumerate(truth)]
    result = check(words(head), texts, labels)
    assert suspects(result) == [4, 30, 62]
    assert (list(result.rows["prediction"]), list(result.rows["label"])) == (truth, labels)
    assert result.rows["confidence"].between(1 / 3, 1).all()
    assert result.accuracy == 87 / 90
    assert result.macro_f1 == pytest.approx(f1_score(labels, truth, average="macro"))
    assert list(result.classes["f1"]) == pytest.approx(f1_score(labels, truth, average=None))
    assert sorted(result.confusions.to_numpy().tolist()) == [
        ["bee", "ant", 1],
        ["bee", "cat", 1],
        ["cat", "bee", 1],
    ]
    assert not hasattr(head, "classes_")


def test_a_model_that_knows_nothing_accuses_no_label():
    texts, labels = tiny.reviews(120)
    result = check(words(LogisticRegression(C=1000)), texts, np.random.RandomState(0).permutation(labels))
    assert result.accuracy < 0.65
    assert suspects(result) == []


def test_a_catch_all_class_that_the_model_underrates_is_not_accused():
    rng, rows = np.random.RandomState(0), np.arange(300)
    truth = np.where(rows < 100, 0, 1 + rows % 8)
    # Class 0 is "other": its rows resemble some other class as often as their own.
    looks = np.where((truth == 0) & (rows % 2 == 0), rng.randint(1, 9, 300), truth)
    logits = rng.normal(size=(300, 9)) + np.where(truth == 0, 3, 6)[:, None] * np.eye(9)[looks]
    logits[:, 0] -= 1
    labels, wrong = truth.copy(), [110, 150, 190, 230, 270]
    labels[wrong] = 1 + (truth[wrong] + 2) % 8
    flagged = np.flatnonzero(error_probabilities(softmax(logits, axis=1), labels) >= SUSPECT_FROM)
    assert set(wrong) <= set(flagged)
    assert (truth[flagged] == 0).sum() <= 2


def test_it_agrees_with_cross_validate():
    texts, labels = tiny.reviews(30)
    result, estimate = (
        check(words(), texts, labels, 3, 7),
        clozekit.cross_validate(words(), texts, labels, 3, 7),
    )
    assert 0.5 < result.accuracy < 1
    assert (result.accuracy, result.intervals["accuracy"]) == (estimate.accuracy, estimate.interval)
    assert (result.macro_f1, result.scored) == (estimate.macro_f1, estimate.rows)


def test_repeats_cannot_leak_and_an_estimator_needs_no_scores():
    texts, labels = animals(30)
    result = check(Memory(), texts + [text.upper() for text in texts], labels * 2)
    assert (result.scored, result.accuracy) == (30, 1 / 3)
    assert list(result.rows["prediction"]) == ["cat"] * 60
    assert result.rows["confidence"].isna().all()
    assert suspects(result) == []


def test_of_repeats_that_disagree_the_outvoted_are_suspect():
    texts, labels = animals(30)
    more = [(texts[0], "bee"), (texts[1], "bee"), (texts[1], "a typo"), ("a bee", "cat"), ("a bee", "bee")]
    result = check(words(), texts + [text for text, _ in more], labels + [label for _, label in more])
    assert suspects(result) == [30, 32, 33]


def test_blank_labels_keep_their_places_and_a_lone_row_is_scored():
    texts, labels = animals(30)
    sheet = pd.DataFrame({"text": ["", *texts, "a dog", "a bee"], "label": [None, *labels, "dog", " "]})
    sheet.index = range(100, 67, -1)
    result = check(words(), sheet["text"], sheet["label"])
    assert list(result.rows.index) == list(sheet.index)
    blank, *predictions, lone, last = result.rows["prediction"]
    assert (blank, predictions, lone in CLASSES, last) == (None, labels, True, None)
    assert (result.scored, result.accuracy, result.classes.loc["dog", "rows"]) == (31, 30 / 31, 1)
    assert result.macro_f1 == result.classes["f1"].mean() < 3 / 4
    assert suspects(result) == []


@pytest.mark.parametrize(
    "head",
    [LogisticRegression(), LinearSVC(class_weight={f"rare{n}": 2 for n in range(10)} | {"ant": 1})],
    ids=["any classes", "every class named"],
)
def test_a_long_tail_counts_against_the_accuracy_and_the_cutoffs(head):
    texts, labels = animals(30)
    rare = [f"rare{n}" for n in range(10)]
    result = check(words(head), texts + [f"{name} sighted" for name in rare], labels + rare)
    assert (result.accuracy, result.coverage["accuracy"].iloc[-1]) == (30 / 40, 30 / 40)
    assert (suspects(result), result.misspellings) == ([], {})


def test_the_only_row_of_the_second_of_two_classes_is_scored():
    result = check(words(), [f"ant{n} walks" for n in range(9)] + ["a bee"], ["ant"] * 9 + ["bee"])
    assert (list(result.rows["prediction"]), result.accuracy, result.guessing) == (["ant"] * 10, 0.9, 0.9)


@pytest.mark.parametrize("spelling", ["{}.", "RE: {}", "[#{n}] {}", "Hi, {}. Thanks, Ann"])
def test_near_repeats_cannot_leak_and_count_once(spelling):
    texts = [f"note{n} item{n} code{n} lost" for n in range(24)]
    labels = np.random.RandomState(0).choice(["north", "south"], 24).tolist()
    copies = [spelling.format(text, n=1000 + n) for n, text in enumerate(texts * 3)]
    result = check(words(), texts + copies, labels * 4)
    assert (result.scored, result.rows["prediction"].notna().all()) == (24, True)
    assert result.accuracy <= result.guessing
    assert result.intervals["accuracy"][0] == wilson_interval(result.accuracy, 16)[0]
    assert not result.cutoffs["coverage"].any()


def test_the_accuracy_and_the_cutoffs_rest_on_the_audit_rows():
    texts, labels = animals(60)
    texts[40:] = [f"hard{n} to tell" for n in range(20)]
    audit = np.arange(60) < 20
    whole, result = check(words(), texts, labels), clozekit.check(words(), texts, labels, audit=audit)
    assert (whole.audit_rows, whole.accuracy < 0.9) == (0, True)
    assert (result.audit_rows, result.scored, result.accuracy, result.guessing) == (20, 60, 1, 7 / 20)
    assert result.intervals["accuracy"] == wilson_interval(1, 20 / 1.5)
    assert set(result.coverage["accuracy"]) == {result.learning_curve["accuracy"].iloc[-1]} == {1}
    assert result.rows.equals(whole.rows)
    assert result.macro_f1 == whole.macro_f1
    estimate = clozekit.cross_validate(words(), texts, labels, audit=audit)
    assert (estimate.accuracy, estimate.rows, estimate.audited) == (1, 20, True)


def test_an_audit_row_stays_one_among_repeats_and_blank_labels():
    texts, labels = animals(30)
    texts, labels = ["unlabelled", *texts, texts[0].upper(), f"RE: {texts[1]}"], [None, *labels, *labels[:2]]
    assert check(words(), texts, labels, audit=[True] + [False] * 30 + [True] * 2).audit_rows == 2


@pytest.mark.parametrize("audit", [[True], list(range(30)), ["yes"] * 30, True])
def test_a_bad_audit_mask_is_refused(audit):
    with pytest.raises(clozekit.InputError, match="audit"):
        check(words(), *animals(30), audit=audit)


@pytest.mark.parametrize(
    ("right", "given", "is_slip"),
    [
        *(("billing", slip, True) for slip in ("biling", "billnig", "billings", "bill-ing", "bilingg")),
        ("bug", "bgu", True),
        ("card_arrival", "card arival", True),
        ("activate", "deactivate", False),
        ("tier 1", "tier 2", False),
        ("type_a", "type_b", False),
        ("card_not_working", "virtual_card_not_working", False),
    ],
)
def test_a_misspelt_label_is_a_suspect_that_names_its_class(right, given, is_slip):
    texts, labels = animals(30)
    labels = [given if n == 3 else right if label == "ant" else label for n, label in enumerate(labels)]
    result = check(words(), texts, labels)
    assert (result.misspellings, suspects(result)) == (({given: right}, [3]) if is_slip else ({}, []))
    assert result.rows["prediction"][3] == right
    assert result.macro_f1 == result.classes["f1"].mean()
    assert (given not in result.classes.index, result.macro_f1 > 0.95) == (is_slip, is_slip)


def test_a_misspelling_among_several_labels_is_a_suspect():
    names = ["billing", "delivery", "login"]
    labels = [[name for bit, name in enumerate(names) if n >> bit & 1] for n in range(48)]
    texts = [" ".join([f"row{n}", *row]) for n, row in enumerate(labels)]
    labels[3] = ["biling", "delivery"]
    result = check(words(OneVsRestClassifier(LogisticRegression(C=10))), texts, labels)
    assert (suspects(result), result.rows["prediction"][3]) == ([3], ["billing", "delivery"])


def test_numbers_stay_numbers():
    texts, labels = animals(30)
    numbers = np.array([CLASSES.index(label) for label in labels])
    predictions = list(check(words(), texts, numbers).rows["prediction"])
    assert (predictions, set(map(type, predictions))) == (numbers.tolist(), {int})


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["aa", "bb", "cc"], ["x", None], "3 rows, but y has 2"),
        (["aa", "bb"], [None, ""], "Every label in y is blank"),
        (["aa", "bb", " "], [None, "x", "y"], "Row 2 of X is missing a text"),
        (["aa", "bb"], ["x", "x"], "two classes"),
        (["aa", "bb"], ["x", "y"], "two different texts"),
    ],
)
def test_bad_input_is_explained(texts, labels, message):
    with pytest.raises(clozekit.InputError, match=message):
        check(words(), texts, labels)


@pytest.mark.parametrize(
    "head",
    [OneVsRestClassifier(LogisticRegression(C=10)), DecisionTreeClassifier(max_depth=3)],
    ids=["rest", "tree"],
)
def test_several_labels_a_row(head):
    truth = [[name for bit, name in enumerate(CLASSES) if n >> bit & 1] for n in range(160)]
    texts = [" ".join([f"row{n}", *names]) for n, names in enumerate(truth)]
    labels = [{3: ["ant"], 9: ["cat"]}.get(n, names) for n, names in enumerate(truth)]
    result = check(words(head), texts, labels)
    assert list(result.rows["prediction"]) == truth
    assert suspects(result) == [3, 9]
    assert sorted(result.confusions.to_numpy().tolist(), key=str) == [["cat", "ant", 1], [None, "bee", 1]]
    low, high = result.intervals["micro_f1"]
    assert 0.9 < low < result.micro_f1 < high < 1


def test_our_own_method_on_pairs(make):
    texts, labels = tiny.reviews(24)
    estimator = make("blend", effort="quick")
    pairs = [(text, f"the film {n}") for n, text in enumerate(texts)]
    rows = check(estimator, pairs, labels, folds=2).rows
    assert (rows["prediction"] == labels).mean() == clozekit.cross_validate(
        estimator, pairs, labels, 2
    ).accuracy
    assert rows["confidence"].between(0.5, 1).all()


def test_the_learning_curve_tells_a_hungry_task_from_an_easy_one():
    texts = [f"row{n} word{n % 80}" for n in range(240)]
    hungry = clozekit.check(words(MultinomialNB()), texts, [n % 2 for n in range(240)])
    assert list(hungry.learning_curve["rows"]) == [24, 48, 96, 192]
    quarter, _, whole = hungry.learning_curve["accuracy"].tail(3)
    assert whole == hungry.accuracy
    assert (hungry.more_labels["verdict"], hungry.more_labels["gain"]) == (
        "yes",
        pytest.approx((whole - quarter) / 2),
    )
    assert clozekit.check(words(MultinomialNB()), *animals(240)).more_labels["verdict"] == "little"


def test_a_gain_whose_interval_holds_zero_is_unclear():
    texts = [f"row{n} word{n % 12}" for n in range(24)]
    found = clozekit.check(words(MultinomialNB()), texts, [n % 2 for n in range(24)], audit=np.arange(24) < 3)
    low, high = found.more_labels["interval"]
    assert low < 0 < 0.03 < found.more_labels["gain"] < high
    assert found.more_labels["verdict"] == "unclear"


def test_a_few_rows_never_say_that_labels_are_enough():
    texts, labels = tiny.reviews(8)
    for seed in range(4):
        assert (
            clozekit.check(words(MultinomialNB()), texts, labels, 4, seed).more_labels["verdict"] != "little"
        )


def test_the_curve_stops_where_the_estimator_cannot_be_fitted(caplog):
    result = clozekit.check(words(KNeighborsClassifier(8)), *animals(30))
    assert list(result.learning_curve["rows"]) == [12, 24]
    assert "no point at 6 rows" in caplog.text


@pytest.mark.parametrize(
    ("shares", "accuracy"), [([0.25] * 4, 0.7), ([0.8, 0.15, 0.05], 0.9), ([0.5] * 2, 0.98)]
)
def test_the_interval_of_macro_f1_covers_the_truth(shares, accuracy):
    rng, count = np.random.RandomState(0), len(shares)

    def sample(rows):
        gold = rng.choice(count, rows, p=shares)
        other = (gold + rng.randint(1, count, rows)) % count
        return np.eye(count, dtype=bool)[[gold, np.where(rng.rand(rows) < accuracy, gold, other)]]

    truth = f1_score(*sample(100_000), average="macro")
    intervals = np.array([f1_interval(*sample(80), "macro_f1") for _ in range(400)])
    assert 0.92 < ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean() < 0.998


def test_accuracy_against_coverage():
    texts, labels = tiny.reviews(30)
    result = check(words(), texts, labels)
    is_right, confidence = result.rows["prediction"] == labels, result.rows["confidence"]
    assert len(result.coverage) > 20
    for point in result.coverage.itertuples():
        passes = confidence >= point.confidence
        assert (point.coverage, point.accuracy) == (passes.mean(), is_right[passes].mean())
    assert (point.coverage, point.accuracy) == (1, result.accuracy)
    assert list(result.cutoffs["target"]) == [0.9, 0.95, 0.99]
    assert result.cutoffs["coverage"].is_monotonic_decreasing
