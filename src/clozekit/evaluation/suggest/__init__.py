"""The rows to label next."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from clozekit import progress
from clozekit.blend.classifier import FewShotClassifier
from clozekit.blend.views.reuse import reusing_features
from clozekit.data.audit import AUDIT_SHARE, audit_key, audit_turns
from clozekit.data.examples import Examples, Row, text_id, text_or_pair
from clozekit.data.inputs import SomeLabels, Texts, as_rows, as_table, with_joined_columns
from clozekit.data.label_inputs import as_labels
from clozekit.data.sequences import as_list, has_column_names, is_blank_label
from clozekit.errors import InputError
from clozekit.evaluation.adapter import texts_for
from clozekit.evaluation.predictions import probabilities_of
from clozekit.evaluation.suggest.herding import Vectors, herd, uncertainties
from clozekit.evaluation.suggest.pool import MOST_CANDIDATES, Pool
from clozekit.labels import RowLabel
from clozekit.registry import Estimator
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.encoder import Arrays
from clozekit.runtime.review import directions
from clozekit.templates.template import choose_template

_MOST_NGRAMS, _NGRAM_DIMENSIONS = 20_000, 128


def suggest(
    texts: Texts,
    n: int = 20,
    classifier: Estimator = None,
    *,
    y: SomeLabels | None = None,
    audit_share: float = AUDIT_SHARE,
    return_audit: bool = False,
) -> Any:
    """Choose the rows to label next, as `clozekit suggest` does.

    Some are audit rows, which are drawn at random so that they can measure the model. The others are picked
    to teach it: they are typical of the texts, unlike each other and, once there are labels, ones that the
    model is unsure of. The same input gives the same rows.

    Parameters
    ----------
    texts : list of str, list of pairs, or DataFrame
        The rows to choose from. A blank one is never chosen, and nor is a repeat.
    n : int, default=20
        How many to choose.
    classifier : estimator, optional
        Any fitted classifier that gives probabilities or margins. Or an unfitted `FewShotClassifier`, whose
        settings are used in a quick fit to `y`. By default that is `FewShotClassifier()`.
    y : list of labels, or list of lists of labels, optional
        The labels so far, with None, NaN or a blank for a row that has none. Labelled rows are not chosen,
        and rows that are like them are chosen less.
    audit_share : float, default=0.4
        The share of the rows that are audit rows. 1 gives nothing else, and needs no model.
    return_audit : bool, default=False
        Also return whether each row is an audit row, for the `audit` of `fit` and `check`.

    Returns
    -------
    list of int
        Positions in `texts`, in the order to label them. Fewer than `n` if there are no more to choose.
        With `return_audit`, a tuple of these and a list of bool.

    References
    ----------
    Bae, Oliveira and Sutherland 2025, "Uncertainty Herding: One Active Learning Method for All Label
    Budgets", arXiv:2412.20644.

    Examples
    --------
    >>> texts = ["A joy.", "A bore.", "A joy!", "Not quite a mess."]
    >>> suggest(texts, n=1, y=["good", "bad", None, None], audit_share=0)
    [3]
    """
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
        raise InputError(f"n must be a whole number, at least 1, not {n!r}.")
    if not isinstance(audit_share, Real) or not 0 <= audit_share <= 1:
        raise InputError(f"audit_share must be from 0 to 1, not {audit_share!r}.")
    classifier = FewShotClassifier() if classifier is None else classifier
    is_fitted = has_been_fitted(classifier)
    if not is_fitted and not isinstance(classifier, FewShotClassifier):
        raise InputError(f"classifier must be fitted, or a FewShotClassifier. Got {classifier!r:.60}.")
    fields, rows = fields_and_rows(texts, classifier, is_fitted)
    labels = {
        position: label for position, label in _labels(y, len(rows)).items() if has_text(rows[position])
    }
    examples = Examples(fields, [rows[position] for position in labels], list(labels.values()))

    first = {text_id(row): position for position, row in reversed(list(enumerate(rows))) if has_text(row)}
    # Ids are hashes, so their order is a shuffle that stays the same as rows are labelled or moved.
    open_ids = sorted(first.keys() - set(map(text_id, examples.rows)))
    turns = audit_turns(len(examples), min(n, len(open_ids)), audit_share)
    drawn = {key: first[key] for key in sorted(open_ids, key=audit_key)[: sum(turns)]}
    others = [first[key] for key in open_ids if key not in drawn][: max(MOST_CANDIDATES, n)]
    picks = _pick(classifier, examples, [rows[position] for position in others], turns.count(False))
    audit_rows, picked_rows = iter(drawn.values()), (others[pick] for pick in picks)
    chosen = [next(audit_rows if is_audit else picked_rows) for is_audit in turns]
    return (chosen, turns) if return_audit else chosen


def _pick(classifier: Estimator, examples: Examples, candidates: list[Row], count: int) -> list[int]:
    """The positions of the candidates that would teach the most, best first."""
    if not count:
        return []
    with reusing_features():
        if not has_been_fitted(classifier):
            pool = Pool(classifier, examples.fields, candidates + examples.rows)
            return pool.suggest(examples, candidates, count).positions
        views, uncertainty = _as_seen_by(classifier, examples.fields, candidates + examples.rows)
        return herd(views, uncertainty[: len(candidates)], count)


def has_been_fitted(classifier: Estimator) -> bool:
    if not hasattr(classifier, "__sklearn_tags__"):  # It cannot be asked, so it is taken at its word.
        return hasattr(classifier, "predict")
    try:
        check_is_fitted(classifier)
    except (NotFittedError, TypeError):
        return False
    return True


def fields_and_rows(
    texts: Texts, classifier: Estimator, is_fitted: bool
) -> tuple[tuple[str, ...], list[Row]]:
    """A missing text becomes an empty one, since a sheet often has some."""
    texts = with_joined_columns(texts, getattr(classifier, "joined_columns_", ()))
    table = as_table(texts, "texts")
    table = table.astype(object).where(table.notna(), "")
    if is_fitted and hasattr(classifier, "fields_"):
        X = table if has_column_names(texts) else table.to_numpy()
        return classifier.fields_, as_rows(X, classifier.fields_, "texts", classifier.has_column_names_)
    columns = list(table.columns)
    fields = text_or_pair(columns) if is_fitted else choose_template(classifier.template, columns)[1]
    return fields, as_rows(table, fields, "texts")


def has_text(row: Row) -> bool:
    return all(text.strip() for text in row)


def _labels(y: SomeLabels | None, count: int) -> dict[int, RowLabel]:
    """By position, those that are not blank."""
    cells = [None] * count if y is None else as_list(y, "y", "labels")
    if len(cells) != count:
        raise InputError(
            f"texts has {count} rows, but y has {len(cells)} labels. Give None where there is none."
        )
    given = {position: cell for position, cell in enumerate(cells) if not is_blank_label(cell)}
    return dict(zip(given, as_labels(list(given.values()), "y"), strict=True)) if given else {}


def _as_seen_by(
    classifier: Estimator, fields: tuple[str, ...], rows: list[Row]
) -> tuple[list[Vectors], NDArray[np.float64]]:
    """The rows' vectors in each view, and a fitted classifier's uncertainty about each row."""
    if isinstance(classifier, FewShotClassifier):
        with progress.bar("Reading the texts", len(rows)) as advance:
            logits, vectors = classifier.network_.read(rows, advance)
        views = _with_labelled_rows(list(vectors), getattr(classifier, "review_", {}))
        return views, uncertainties(
            probabilities_from(logits, classifier.multi_label_), classifier.multi_label_
        )

    X = texts_for(Examples(fields, rows, []), classifier)
    multi_label = getattr(classifier, "multi_label_", None)
    if multi_label is None:
        multi_label = np.ndim(classifier.predict(X[:1])) == 2
    probabilities = probabilities_of(classifier, X, multi_label)
    if probabilities is None:
        raise InputError(f"{type(classifier).__name__} gives no probabilities, so its doubts are unknown.")
    return [_ngram_vectors(rows)], uncertainties(probabilities, multi_label)


def _with_labelled_rows(views: list[Vectors], review: Arrays) -> list[Vectors]:
    """A fitted model keeps the means of groups of its own rows, and rows like those need labels the least."""
    if not review.get("labelled_rows"):
        return views
    used = [views[number] for number in review["views"]]
    ends = np.cumsum([view.shape[1] for view in used])[:-1]
    return np.split(np.vstack([directions(used), review["references"]]), ends, axis=1)


def _ngram_vectors(rows: list[Row]) -> Vectors:
    """For a classifier that has no vectors to give. These need no download, and suit any language."""
    from sklearn.decomposition import TruncatedSVD  # The command never comes here, and starts sooner.
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, max_features=_MOST_NGRAMS
    )
    counts = vectorizer.fit_transform(map(" ".join, rows))
    if counts.shape[1] <= _NGRAM_DIMENSIONS:
        return counts.toarray()
    return TruncatedSVD(_NGRAM_DIMENSIONS, random_state=0).fit_transform(counts)
