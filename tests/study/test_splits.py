import re

import pandas as pd
import pytest

import clozekit
from clozekit import InputError
from clozekit.data.examples import Examples, text_key
from clozekit.data.repeats import merged
from clozekit.data.splits import (
    distinct,
    folds,
    hold_out,
    independent,
    k_shot_split,
    split_off_test,
    stratified_sample,
    with_unlabelled,
)
from clozekit.io.sources import datasets
from clozekit.io.sources.datasets import load_dataset
from clozekit.io.table import ReadOptions
from clozekit.study.storage.store import Store


def examples(**counts):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return Examples(("text",), [(str(number),) for number in range(len(labels))], labels)


def test_a_split_has_k_and_k_rows_of_each_class_and_no_row_twice():
    split = k_shot_split(examples(a=50, b=9), k=4, seed=13)
    assert split.train.counts() == split.validation.counts() == {"a": 4, "b": 4}
    assert set(split.train.rows).isdisjoint(split.validation.rows)
    assert split.note is None
    assert split != k_shot_split(examples(a=50, b=9), k=4, seed=21)


def test_a_seed_draws_the_same_rows_in_every_release():
    # Stored runs are keyed by the pool, K and the seed. If this changes, so must their keys.
    split = k_shot_split(examples(a=10, b=10), k=2, seed=13)
    assert [[int(text) for (text,) in part.rows] for part in (split.train, split.validation)] == [
        [0, 1, 11, 12],
        [5, 8, 14, 15],
    ]


def test_a_scarce_class_shortens_validation_and_says_so():
    split = k_shot_split(examples(hate=1274, other=3000), k=1000, seed=13)
    assert split.train.counts() == {"hate": 1000, "other": 1000}
    assert split.validation.counts() == {"hate": 274, "other": 1000}
    assert "'hate' has 274" in split.note
    with pytest.raises(InputError, match=r"K=16 .* 'rare' has 19"):
        k_shot_split(examples(rare=19, other=99), k=16, seed=13)


def test_a_test_sample_keeps_the_classes_in_proportion():
    assert stratified_sample(examples(a=700, b=299, c=1), 100).counts() == {"a": 69, "b": 30, "c": 1}


def test_no_test_text_is_in_the_pool_however_it_is_cased_or_spaced(tmp_path):
    (tmp_path / "train.csv").write_text("text,label\nSame  text,a\nother,a\nOTHER,b\nthird,b\n")
    (tmp_path / "test.csv").write_text("text,label\nsame text,B\nnew,a\n")
    dataset = load_dataset(tmp_path, ReadOptions())
    assert dataset.pool.rows == [("other",), ("third",)]
    assert dataset.test.labels == ["b", "a"]


def test_with_no_test_split_a_fifth_is_held_out():
    texts = [f"text {number % 100}" for number in range(300)]
    dataset = load_dataset((texts, [0, 1] * 150), ReadOptions())
    assert (dataset.pool.counts(), dataset.test.counts()) == ({0: 40, 1: 40}, {0: 10, 1: 10})
    assert set(map(text_key, dataset.pool.rows)).isdisjoint(map(text_key, dataset.test.rows))


def tickets(count, spellings=("{}",)):
    texts = [spelling.format(f"note{n} item{n} lost") for spelling in spellings for n in range(count)]
    return texts, ["a", "b"] * (len(texts) // 2)


def write_splits(folder, train, test):
    for name, (texts, labels) in {"train": train, "test": test}.items():
        pd.DataFrame({"text": texts, "label": labels}).to_csv(folder / f"{name}.csv", index=False)


def numbers(*parts):
    return [int(re.search(r"note(\d+)", text)[1]) for part in parts for (text,) in part.rows]


def test_with_no_test_split_near_repeats_count_once():
    dataset = load_dataset(tickets(50, ("{}", "RE: {}", "{}.", "FW: {}")), ReadOptions())
    assert (sorted(numbers(dataset.pool, dataset.test)), len(dataset.test)) == (list(range(50)), 10)
    assert dataset.fingerprint == load_dataset(tickets(50), ReadOptions()).fingerprint


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_split_holds_one_of_each_near_repeat_and_none_of_a_test_row(tmp_path, multi_label):
    write_splits(tmp_path, tickets(30, ("RE: {}", "{}.", "FW: {}")), tickets(10))
    dataset = load_dataset(tmp_path, ReadOptions(multi_label=multi_label))
    split = k_shot_split(dataset.pool, 5, 13, dataset.draw_groups)
    assert sorted(numbers(split.train, split.validation)) == list(range(10, 30))
    unlabelled = with_unlabelled(split, dataset.pool, 100, 13, dataset.groups).unlabelled
    assert set(numbers(unlabelled)) == set(range(10, 30))
    assert sorted(numbers(independent(dataset.pool, apart_from=dataset.test))) == list(range(10, 30))


def test_a_near_repeat_that_is_not_drawn_changes_no_draw():
    texts, labels = tickets(200)
    pool = Examples(("text",), [(text,) for text in [*texts, f"RE: {texts[0]}"]], [*labels, "a"])
    assert k_shot_split(pool, 4, 13) == k_shot_split(pool, 4, 13, groups=range(201))


@pytest.mark.parametrize("has_test", [False, True])
def test_runs_on_splits_that_ignored_near_repeats_are_kept_but_never_compared(
    tmp_path, monkeypatch, caplog, has_test
):
    data = tickets(40, ("RE: {}", "{}."))
    if has_test:
        write_splits(tmp_path, data, tickets(10))

    def study(names, seeds):
        methods = dict.fromkeys(names, "tfidf")
        clozekit.compare(tmp_path if has_test else data, methods, k=[4], seeds=seeds, out=tmp_path / "out")
        return Store(tmp_path / "out").current()

    with monkeypatch.context() as patch:
        patch.setattr(datasets, "representatives", lambda texts: range(len(texts)))
        patch.setattr(datasets, "groups_apart_from", lambda pool, test: list(range(len(pool))))
        old = study(["a", "b"], [13])
    assert "the report leaves them out" not in caplog.text
    (new,) = study(["a"], [21])
    assert new.data_fingerprint != old[0].data_fingerprint
    assert "the report leaves them out" in caplog.text
    assert [Store(tmp_path / "out").get(run) for run in old] == old


def label_sets(**counts):
    """`ab=3` gives three rows with the labels "a" and "b", and `_=3` three with none."""
    single = examples(**counts)
    return Examples(single.fields, single.rows, [tuple(name.strip("_")) for name in single.labels])


def test_a_multi_label_split_draws_for_the_rarest_class_first():
    pool = label_sets(a=100, ab=20, ac=3, d=30, _=10)
    split = k_shot_split(pool, k=4, seed=13)
    # The rows drawn for "b" and "c" already give "a" its four.
    assert split.train.counts() == {"a": 7, "b": 4, "c": 3, "d": 4}
    assert split.validation.counts() == {"a": 4, "b": 4, "d": 4}
    assert split.train.labels.count(()) == split.validation.labels.count(()) == 4
    assert set(split.train.rows).isdisjoint(split.validation.rows)
    assert split.note == "At K=4, 1 class(es) have fewer than 8 rows to draw from: 'c'."
    assert split == k_shot_split(pool, k=4, seed=13) != k_shot_split(pool, k=4, seed=21)
    with pytest.raises(InputError, match="K=200 takes all 163 rows"):
        k_shot_split(pool, k=200, seed=13)


def test_multi_label_rows_are_stratified_by_their_rarest_label():
    rows = label_sets(a=100, ab=20, ac=1, _=10)
    for part in (hold_out(rows, seed=13)[1], split_off_test(rows)[1]):
        assert (part.counts(), part.labels.count(())) == ({"a": 24, "b": 4}, 2)
    assert stratified_sample(rows, 14).counts() == {"a": 13, "b": 2, "c": 1}
    parts = folds(rows, 5, seed=13)
    assert [test.counts()["b"] for _, test in parts] == [4] * 5
    assert sum("c" in test.counts() for _, test in parts) == 1


def test_near_repeats_are_held_out_together():
    rows = examples(a=50, b=50)
    copies = Examples(rows.fields, [(f"RE: {text}.",) for (text,) in rows.rows], rows.labels)
    alone = hold_out(rows, seed=13)[1].rows
    assert hold_out(rows + copies, seed=13)[1].rows == alone + [(f"RE: {text}.",) for (text,) in alone]


def test_a_repeated_text_votes_with_its_whole_set_of_labels():
    rows = Examples(("text",), [("x",), ("X",), ("x ",), ("y",)], [("a",), ("a", "b"), ("a", "b"), ()])
    assert distinct(rows).labels == [("a", "b"), ()]
    assert merged(rows).labels == [("a",), ("a", "b"), ()]
    assert merged(rows).weights == pytest.approx([1 / 3, 2 / 3, 1])
