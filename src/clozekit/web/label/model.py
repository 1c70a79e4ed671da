"""The classifiers of a labelling session: quick ones that advise, and the one that is saved at the end.

Importing torch takes seconds, and the page should not wait for it. So that happens inside the functions.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from clozekit.data.label_inputs import class_texts
from clozekit.io.sources.catalog import Settings
from clozekit.labels import matching_class
from clozekit.progress import log
from clozekit.web.label.answers import SheetAnswers


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    """Those of `FewShotClassifier`."""
    descriptions: dict[str, str]
    seed: int

    def named_classes(self, answers: SheetAnswers) -> dict[str, str | None] | None:
        """An estimator's `labels`. None if the names would tell a model nothing."""
        first_names = matching_class(self.descriptions, answers.names_now)
        described = {
            answers.names_now[str(first)]: self.descriptions[name] for name, first in first_names.items()
        }
        # A class that has been split up entirely must not live on by its name.
        counts = answers.counts()
        kept = (name for name in answers.classes if counts[name] or name not in answers.ever_relabelled)
        classes = {name: described.get(name) for name in kept}
        return classes if len(classes) > 1 and class_texts(list(classes), list(classes.values())) else None

    def fit_and_save(
        self, answers: SheetAnswers, labelled: Path, worksheet: str | None, folder: Path
    ) -> None:
        """As `clozekit fit` would, on the file that was written."""
        from clozekit.blend.views.reuse import reusing_features
        from clozekit.evaluation.fit_file import fit_and_save

        with reusing_features():
            fit_and_save(
                "blend",
                self.settings | {"labels": self.named_classes(answers)},
                str(labelled),
                replace(answers.sheet.options, classes=tuple(answers.classes), sheet=worksheet),
                folder,
                seed=self.seed,
                k=None,
                cv=None,
                descriptions={},
                use_unlabelled=True,
            )


@contextmanager
def muted() -> Iterator[None]:
    """Drop this thread's notices. Work that is redone after every answer would repeat them endlessly."""
    thread = threading.get_ident()

    def is_from_another(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_from_another)
    try:
        yield
    finally:
        log.removeFilter(is_from_another)
