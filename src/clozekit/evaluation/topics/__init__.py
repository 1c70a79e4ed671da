"""What a sheet's texts are about, and what is new in them since a model was fitted."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from math import log
from numbers import Integral
from typing import cast

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from clozekit.blend.classifier import FewShotClassifier
from clozekit.blend.views.reuse import reusing_features
from clozekit.data.examples import Row, text_id
from clozekit.data.inputs import Texts
from clozekit.errors import InputError
from clozekit.evaluation.suggest import fields_and_rows, has_been_fitted, has_text
from clozekit.evaluation.suggest.pool import Pool
from clozekit.evaluation.topics import new
from clozekit.evaluation.topics.clustering import MOST_NODES, NONE, Clusters, NeighbourGraph
from clozekit.registry import Estimator
from clozekit.runtime.explain import words_of
from clozekit.runtime.predictor import Predictor
from clozekit.runtime.review import Vectors

_KEYWORDS = 5
_TYPICAL = 5
_MOST_CHARACTERS = 5000
"""Of a text, in which to look for words."""
_STOP_WORDS = ENGLISH_STOP_WORDS - {"amount", "bill", "call", "fire", "interest", "name", "system"}
_STOP_WORDS |= {"did", "does"}
_CONTRACTION = re.compile(r".*n['\u2019]t$|['\u2019](d|ll|m|re|s|ve)$")
"""What is dropped of "can't" and "it's" to see whether they are stop words."""


@dataclass(frozen=True)
class Topics:
    """What `topics` returns.

    Attributes
    ----------
    rows : DataFrame
        Each text's "topic", in their order and with their index. It is -1 for a blank text, and for one
        that the classifier can place.
    summary : DataFrame
        A row for each topic, from 0: its "size" in rows, its "share" of them, its "keywords" and its
        "typical" texts. The largest is first. With a fitted classifier the most novel is first, and there
        are also its "novelty", whether it "is_new", and the class that it is mostly "predicted" as.
    classes : DataFrame or None
        With a fitted classifier: each class's share of the rows "at_fit" and "now", and whether it has
        "changed" by more than chance would explain. A model that kept no shares has NaN at the fit.
    """

    rows: pd.DataFrame
    summary: pd.DataFrame
    classes: pd.DataFrame | None = None
    sample: list[tuple[str, int, Vectors]] = field(default_factory=list, repr=False)
    """For a map: the text, topic and vector of rows in a random order."""


def topics(texts: Texts, n: int | None = None, classifier: Estimator = None) -> Topics:
    """Group texts by what they are about, as `clozekit topics` does. The same texts give the same groups.

    Parameters
    ----------
    texts : list of str, list of pairs, or DataFrame
        The rows to group. Repeats count in a topic's size, and do not shape it.
    n : int, optional
        The number of topics. By default it is chosen, up to 50.
    classifier : estimator, optional
        A fitted clozekit model or an export, to group only the rows that it cannot place. Or an unfitted
        `FewShotClassifier`, whose settings say which model reads the texts.

    Returns
    -------
    Topics
        Each row's topic, and a summary of each topic.

    Examples
    --------
    >>> texts = ["My parcel is late.", "Where is my parcel?", "I cannot log in.", "The log-in fails."]
    >>> topics(texts, n=2).summary["size"].tolist()
    [2, 2]
    """
    if n is not None and (not isinstance(n, Integral) or isinstance(n, bool) or n < 1):
        raise InputError(f"n must be a whole number, at least 1, not {n!r}.")
    classifier = FewShotClassifier() if classifier is None else classifier
    is_fitted = has_been_fitted(classifier)
    if not isinstance(classifier, Predictor if is_fitted else FewShotClassifier):
        raise InputError(
            f"classifier must be a fitted clozekit model, or a FewShotClassifier. Got {classifier!r:.60}."
        )
    fields, rows = fields_and_rows(texts, classifier, is_fitted)
    ids = [text_id(row) if has_text(row) else None for row in rows]
    # Ids are hashes, so their order is a shuffle that does not depend on the sheet's.
    first = dict(sorted({key: row for key, row in zip(ids[::-1], rows[::-1], strict=True) if key}.items()))
    if len(first) < max(2, n or 0):
        raise InputError(f"Too few different texts to make {n or 'any'} topics of: {len(first)}.")
    if (n or 0) > MOST_NODES:
        raise InputError(f"n must be at most {MOST_NODES:,}, not {n:,}.")

    distinct, copies = list(first.values()), pd.Series(ids).value_counts()[list(first)].to_numpy()
    if is_fitted:
        found = _unplaced_topics(classifier, distinct, copies, n)
    else:
        reader = cast(FewShotClassifier, classifier)
        if reader.template is None:  # A pair's own vector says how its texts differ, and not their topic.
            fields, distinct = ("text",), [(" / ".join(row),) for row in distinct]
        with reusing_features():
            found = pool_topics(Pool(reader, fields, distinct), distinct, copies, n)
    topic = found.rows["topic"].set_axis(list(first)).reindex(ids, fill_value=NONE).to_numpy()
    index = texts.index if isinstance(texts, pd.Series | pd.DataFrame) else None
    return replace(found, rows=pd.DataFrame({"topic": topic}, index=index))


def pool_topics(pool: Pool, rows: list[Row], copies: Sequence[int], n: int | None = None) -> Topics:
    """Return the topics of different `rows` in a random order, each of which stands for some `copies`."""
    vectors = pool.embeddings(rows)
    graph = NeighbourGraph.of(vectors, [" ".join(row)[:_MOST_CHARACTERS] for row in rows[:MOST_NODES]])
    clusters = graph.extended(graph.clusters(np.ones(len(graph.nodes), bool), n), vectors)
    return _described(graph, _ranked(clusters, pd.Series(copies).groupby(clusters).sum()), rows, copies)


def _unplaced_topics(model: Predictor, rows: list[Row], copies: Sequence[int], n: int | None) -> Topics:
    """Return the topics of the rows that a model cannot place, as its own vectors show them."""
    vectors, probabilities, novelty = model.placements(rows)
    graph = NeighbourGraph.of(vectors)
    scores = new.unplaced_scores(graph, novelty, probabilities, model.multi_label_)
    groups = graph.clusters(new.are_unplaced(graph, scores), n)
    numbers, references = np.unique(groups[groups != NONE]), model.review_["references"]
    novelties = pd.Series(
        [new.topic_novelty(graph, scores, groups == each, references) for each in numbers], numbers, float
    )
    topic = _ranked(graph.extended(groups, vectors), novelties)
    found = _described(graph, topic, rows, copies)

    likeliest = probabilities.argmax(1)
    are_chosen = (
        probabilities >= 0.5 if model.multi_label_ else likeliest[:, None] == range(len(model.classes_))
    )
    predicted = pd.DataFrame(are_chosen.repeat(copies, axis=0), columns=model.classes_)
    members = [topic == each for each in found.summary.index]
    summary = found.summary.assign(
        novelty=np.sort(novelties)[::-1],
        predicted=[model.classes_[np.bincount(likeliest[each]).argmax()] for each in members],
    )
    are_many = np.array([each.sum() >= new.FEWEST_NEW for each in members], dtype=bool)
    summary["is_new"] = (summary["novelty"] >= new.LEAST_NEW) & are_many
    return replace(found, summary=summary, classes=new.class_shares(model.review_, predicted))


def _ranked(clusters: Clusters, values: pd.Series) -> Clusters:
    """Return the clusters numbered from 0, by their `values` from the highest down."""
    ranks = values.rank(method="first", ascending=False).astype(int) - 1
    return ranks.reindex(clusters, fill_value=NONE).to_numpy()


def _described(graph: NeighbourGraph, topic: Clusters, rows: list[Row], copies: Sequence[int]) -> Topics:
    """Return the topics with their sizes, and with the keywords and typical texts of the graph's nodes."""
    texts = [" / ".join(row) for row in rows[: len(graph.nodes)]]
    words = [words_of((text[:_MOST_CHARACTERS].lower(),)) for text in texts]
    everywhere, records = Counter(chain.from_iterable(words)), []
    for each in range(topic.max() + 1):
        members = np.flatnonzero(topic[: len(texts)] == each)
        vectors, size = graph.nodes[members], int(np.sum(copies, where=topic == each))
        typical = members[np.argsort(-vectors @ vectors.mean(0), kind="stable")[:_TYPICAL]]
        keywords = _keywords([words[row] for row in members], everywhere, len(texts))
        records.append((size, size / np.sum(copies), keywords, [texts[row] for row in typical]))
    summary = pd.DataFrame(records, columns=["size", "share", "keywords", "typical"]).rename_axis("topic")
    sample = list(zip(texts, topic.tolist(), graph.nodes, strict=False))
    return Topics(pd.DataFrame({"topic": topic}), summary, sample=sample)


def _keywords(texts: list[list[str]], everywhere: Counter[str], total: int) -> list[str]:
    """Return the words that are both common in these texts and rare in the `total`'s others."""
    stems = ((word, _CONTRACTION.sub("", word)) for word in chain.from_iterable(texts))
    counts = Counter(word for word, stem in stems if stem not in _STOP_WORDS and any(map(str.isalpha, stem)))

    def weight(word: str) -> float:
        here, elsewhere = counts[word] / len(texts), (everywhere[word] - counts[word] + 1) / total
        return here**0.5 * log(here / elsewhere)

    return sorted(counts, key=weight, reverse=True)[:_KEYWORDS]
