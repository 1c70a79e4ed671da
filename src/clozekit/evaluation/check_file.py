"""From a user's file to a check of its labelled rows."""

from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from clozekit.data.examples import Examples, text_key
from clozekit.data.splits import distinct, k_shot_split
from clozekit.evaluation.adapter import takes_unlabelled
from clozekit.evaluation.check import Check, check_examples
from clozekit.evaluation.fit_file import new_estimator, rows_for, unlabelled_texts
from clozekit.io.annotated_rows import examples_table
from clozekit.io.sources.catalog import Settings
from clozekit.io.table import ReadOptions, Table
from clozekit.registry import Estimator


@dataclass(frozen=True)
class FileCheck:
    """A file that has been read, and the estimator to check on it."""

    name: str
    method: str
    estimator: Estimator
    examples: Examples
    numbers: list[int]
    """The row that each example came from."""
    table: Table
    unlabelled: ArrayLike | None
    folds: int
    seed: int

    def run(self, learning_curve: bool) -> Check:
        return check_examples(
            self.estimator, self.examples, self.folds, self.seed, self.unlabelled, learning_curve
        )


def file_check(
    method: str,
    settings: Settings,
    source: str,
    options: ReadOptions,
    *,
    folds: int,
    seed: int,
    k: int | None,
    descriptions: dict[str, str],
    use_unlabelled: bool,
) -> FileCheck:
    """Reads the rows as `fit` does. Tuning in every fold is slow, so the default method is checked frozen."""
    settings = {"effort": "quick"} | settings if method == "blend" else settings
    estimator = new_estimator(method, settings, source, options, seed, descriptions)
    use_unlabelled = use_unlabelled and takes_unlabelled(estimator) and not k
    data = rows_for(estimator, method, source, options, descriptions, use_unlabelled, needs_labels=True)
    examples, numbers = data.examples, data.numbers
    if k:
        split = k_shot_split(distinct(examples), k, seed)
        drawn = set(map(text_key, split.train.rows + split.validation.rows))
        positions = [position for position, row in enumerate(examples.rows) if text_key(row) in drawn]
        examples, numbers = examples.take(positions), [numbers[position] for position in positions]
    table, unlabelled = data.table or examples_table(examples, numbers), unlabelled_texts(data, source)
    name = "standard input" if source == "-" else Path(source).resolve().name
    return FileCheck(name, method, estimator, examples, numbers, table, unlabelled, folds, seed)
