"""Reading what older formats stored in another way: an export of format 1, and a saved model of format 2."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.cutoff import Basis, Evidence, expected_accuracies
from clozekit.runtime.encoder import Floats
from clozekit.runtime.graphs import Session


class GraphHead(Session):
    """The default method's head, which an export of format 1 holds as a graph."""

    def __call__(self, views: Sequence[Floats]) -> Floats:
        return self.run({f"view_{number}": each for number, each in enumerate(views)})["logits"]


def migrated_review(old: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return an older `review_` as today's.

    It held each row's chance of being right, and had chances in "right" too if there were no labels.
    """
    right, labelled_rows = old["right"], int(old["labelled_rows"])
    coverage = np.arange(1, len(right) + 1) / max(1, len(right))
    expected = expected_accuracies(right, old["chance"])
    right, basis = (right, Basis.LABELLED_ROWS) if labelled_rows else (right[:0], Basis.CONFIDENCE)
    margin = np.zeros(len(right))
    evidence = Evidence(old["confidence"], coverage, expected, right, margin, labelled_rows, basis)
    return {name: each for name, each in old.items() if name != "chance"} | evidence.state()
