"""A sheet's texts as frozen vectors in memory, so that a new label costs only a new head."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from clozekit import progress
from clozekit.blend.classifier import FewShotClassifier
from clozekit.blend.long_texts import BRIEF_TOKENS
from clozekit.blend.network import read_rows
from clozekit.blend.presets import allows_cascade, choose_language, choose_views, may_read_briefly
from clozekit.blend.settings import AUTO
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.data.examples import Examples, Row
from clozekit.data.inputs import as_rows
from clozekit.evaluation.adapter import labels_for
from clozekit.evaluation.suggest.herding import herd, uncertainties
from clozekit.labels import matching_class
from clozekit.registry import Estimator
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.encoder import Floats

MOST_CANDIDATES = 5000
_ROWS_AT_ONCE = 256
_TEXTS_FOR_NAMES = 100
"""The scores of the classes' names are scaled over texts, so unlabelled ones make up this number."""


@dataclass(frozen=True)
class Suggestions:
    positions: list[int]
    """Among the candidates, best first."""
    fitted: FewShotClassifier | None
    """The model of the labels so far. None if there is nothing to fit one to yet."""
    probabilities: NDArray[np.float64] | None
    """That model's, for each candidate and class."""


class Pool:
    """Use it inside `reusing_features`, so that its fits share their models."""

    def __init__(self, estimator: FewShotClassifier, fields: tuple[str, ...], rows: Sequence[Row]) -> None:
        """`estimator` gives the settings, and `rows` are the sheet's, which settle the language."""
        language = choose_language(estimator, rows)
        self.estimator = clone(estimator).set_params(effort="quick", language=language)
        self._fields = fields
        # Choosing rows takes a vector for every one, so it spares the masked LM and long texts' middles.
        self._cheaper_settings: dict[str, int | None] = {}
        if allows_cascade(estimator, language, fields):
            self._cheaper_settings["model"] = None
        if len(fields) == 1 and may_read_briefly(estimator):
            self._cheaper_settings |= {"max_windows": 1, "max_length": BRIEF_TOKENS}
        # Frozen models' vectors do not depend on the classes, which may not be known yet. So any two will do.
        blank = clone(self.estimator).set_params(
            labels=["yes", "no"], verbalizer=None, class_weight=None, extra_views=(), **self._cheaper_settings
        )
        if estimator.views != AUTO:
            views = choose_views(estimator, language)
            blank.views = [view for view in views if view.is_pretrained]
            others = [
                view for view in views if not view.is_pretrained and not isinstance(view, EntailmentView)
            ]
            self.estimator.set_params(views=blank.views, extra_views=others)
        elif estimator.entailment != AUTO:
            self.estimator.entailment = blank.entailment = None
        self._reader = blank.fit(self._frame([("text",) * len(fields)]))
        self._vectors: dict[Row, tuple[Floats, ...]] = {}

    def read(self, rows: Iterable[Row]) -> None:
        new = [row for row in dict.fromkeys(rows) if row not in self._vectors]
        with progress.bar("Reading the texts", len(new)) as advance:
            for start in range(0, len(new), _ROWS_AT_ONCE):
                chunk = new[start : start + _ROWS_AT_ONCE]
                views = read_rows(self._reader.network_.views, self._as_read(chunk), advance)
                self._vectors.update(zip(chunk, zip(*views, strict=True), strict=True))

    def embeddings(self, rows: Sequence[Row]) -> Floats:
        """Return the rows' sentence embeddings, or with no embedder their vectors in the first view."""
        self.read(rows)
        views = self._reader.network_.views
        number = int(np.argmax([isinstance(view, EmbeddingView) for view in views]))
        view, end = views[number], None
        if isinstance(view, EmbeddingView) and view.has_lower_layer_:  # That layer groups texts by form.
            end = -view.embedder_.model.config.hidden_size
        return np.stack([self._vectors[row][number][:end] for row in rows])

    def suggest(self, examples: Examples, candidates: list[Row], count: int) -> Suggestions:
        """`examples` are the labelled rows, of which there may be none."""
        rows = candidates + examples.rows
        self.read(rows)
        views = [np.stack(view) for view in zip(*map(self._vectors.__getitem__, rows), strict=True)]
        fitted, uncertainty = self._fit(examples, candidates), np.ones(len(candidates))
        probabilities = self._probabilities(fitted, candidates, views) if fitted else None
        # The names alone give guesses, but at the start typical rows teach more than those they doubt.
        if probabilities is not None and len(examples.counts()) > 1:
            uncertainty = uncertainties(probabilities, examples.is_multi_label)
        positions = herd(views, uncertainty, count)
        return Suggestions(positions, fitted, probabilities)

    def _fit(self, examples: Examples, candidates: list[Row]) -> FewShotClassifier | None:
        """None if it would have fewer than two classes to tell apart."""
        estimator, classes = (
            clone(self.estimator).set_params(**self._cheaper_settings),
            list(examples.counts()),
        )
        if estimator.labels is None and isinstance(weights := estimator.class_weight, Mapping):
            # Early in the labelling, a class that has a weight may not have turned up yet.
            estimator.class_weight = {label: weights[label] for label in matching_class(weights, classes)}
        has_names = estimator.labels is not None and not examples.is_multi_label
        texts = candidates[: max(0, _TEXTS_FOR_NAMES - len(examples))] if has_names else []
        if len(classes) > 1 or (classes and has_names):
            y = labels_for(examples, estimator, classes)
            return estimator.fit(examples.frame(), y, unlabelled=self._frame(texts) if texts else None)
        return estimator.fit(self._frame(texts)) if has_names else None

    def _probabilities(self, fitted: Estimator, rows: list[Row], views: list[Floats]) -> NDArray[np.float64]:
        """A view after the frozen models, such as that of n-grams, changes with each fit."""
        outputs = fitted.network_.outputs(self._as_read(rows), [view[: len(rows)] for view in views])
        return probabilities_from(outputs.logits, fitted.multi_label_)

    def _as_read(self, rows: Sequence[Row]) -> list[Row]:
        """A template may leave some of the columns out."""
        return as_rows(self._frame(rows), self._reader.fields_)

    def _frame(self, rows: Sequence[Row]) -> pd.DataFrame:
        return pd.DataFrame(rows, columns=list(self._fields), dtype=object)
