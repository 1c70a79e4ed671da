"""A text's character n-grams, as a view."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clozekit.blend.views.view import View
from clozekit.data.examples import Row
from clozekit.data.repeats import near_repeat_groups
from clozekit.models.task import Task
from clozekit.runtime.encoder import Floats
from clozekit.runtime.ngrams import Ngrams, ngram_buckets

_MOST_NGRAMS = 4096
_FEWEST_TEXTS = 3
"""Hashes can be looked up with a word list, so an n-gram is kept only if this many texts have it."""


class NgramView(View):
    """TF-IDF of runs of 3 to 5 characters.

    An embedding gives a text's gist. In a multi-label task a single word, such as "when" or "cancel", often
    decides one label, and this view sees that word.
    """

    def fit(self, task: Task) -> Self:
        self.names_ = task.class_names
        self.fewest_texts_ = _FEWEST_TEXTS
        _, distinct = np.unique(near_repeat_groups(rows := task.rows), return_index=True)
        names = self.names_ or [str(label) for label in task.classes.tolist()]
        texts = [*(" ".join(rows[row]) for row in distinct), *names]
        ngrams, frequencies = np.unique(_buckets(texts), return_counts=True)
        is_kept = (frequencies >= _FEWEST_TEXTS) | np.isin(ngrams, _buckets(names))
        ngrams, frequencies = ngrams[is_kept], frequencies[is_kept]
        commonest = np.argsort(-frequencies, kind="stable")[:_MOST_NGRAMS]
        self.ngrams_ = ngrams[commonest]
        self.idf_ = 1 + np.log((1 + len(texts)) / (1 + frequencies[commonest]))
        return self

    def transform(self, rows: Sequence[Row]) -> Floats:
        return Ngrams(self.ngrams_, self.idf_).transform(rows)

    def class_vectors(self) -> Floats | None:
        return self.transform([(name,) for name in self.names_]) if self.names_ else None


def _buckets(texts: list[str]) -> NDArray[np.int64]:
    """Return the buckets of the texts' n-grams, each once for each text that has it."""
    return np.concatenate([np.unique(buckets) for buckets in ngram_buckets(texts)])
