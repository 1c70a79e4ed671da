"""A saved model's folder as a fitted estimator, with the reason if it cannot be rebuilt."""

from pathlib import Path

import numpy as np

from clozekit.errors import InputError, first_line
from clozekit.labels import Label
from clozekit.memory import is_out_of_memory, memory_errors_explained
from clozekit.methods.base.novelty import GIBBERISH
from clozekit.models.hardware import Hardware
from clozekit.models.networks.prompt import Prompt
from clozekit.progress import log
from clozekit.registry import Estimator
from clozekit.runtime.manifest import Manifest
from clozekit.runtime.older import migrated_review
from clozekit.runtime.review import directions
from clozekit.saving.estimator import restore, sample_logits
from clozekit.saving.manifest import SAVED
from clozekit.saving.packing import Unpacker

_SAME_DIRECTION = 0.99
"""A cosine. It allows for rounding to 8 bits."""


def open_estimator(
    method: type[Estimator], folder: Path, manifest: Manifest, hardware: Hardware, may_be_bare: bool
) -> Estimator:
    """The folder's files must have been checked."""
    is_format_1 = manifest["format_version"] == 1
    # A new layer draws random numbers before its weights are read, and those must not be the caller's.
    with memory_errors_explained(), hardware.seeded(0):
        try:
            estimator = restore(method, manifest, Unpacker.of(folder, hardware, may_be_bare))
            estimator.finish_network()
            if manifest["format_version"] == 2 and hasattr(estimator, "review_"):
                estimator.review_ = migrated_review(estimator.review_)
                check_same_vectors(estimator)
            if is_format_1:
                _check_consistent(estimator, manifest["classes"])
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            if is_format_1:
                raise SAVED.damaged(
                    folder, f"{SAVED.file} does not describe it ({first_line(error)})"
                ) from error
            raise InputError(
                f"The saved model in {folder} is whole, but {method.__name__} cannot rebuild it: has its "
                f"code changed? ({first_line(error)})"
            ) from error
    return estimator


def check_same_vectors(estimator: Estimator) -> None:
    """Give up novelty, with a warning, where format 2 judged it by other vectors than today's.

    That format took whichever vectors a prompt's own `forward` read last. Its meaningless texts show which.
    """
    prompt, review = estimator.network_, estimator.review_
    if not isinstance(prompt, Prompt) or not prompt.has_own_forward or "references" not in review:
        return
    vectors = prompt.read([(text,) * len(estimator.fields_) for text in GIBBERISH]).vectors
    stored = review["gibberish"].astype(np.float32)
    found = directions(vectors) if vectors else stored[:0]
    if found.shape != stored.shape or (found * stored).sum(1).mean() < _SAME_DIRECTION:
        del review["references"]
        review.pop("centres", None)
        log.warning(
            f"Rows will be reviewed by their confidence alone. To judge novelty too, have "
            f"{type(prompt).__name__}.answer_vectors return what its forward reads from the backbone."
        )


def _check_consistent(estimator: Estimator, classes: list[Label]) -> None:
    """A manifest of format 1 has no checksum, so only trying the model can show that it was edited."""
    network = estimator.network_
    if estimator.classes_.tolist() != classes:
        raise ValueError("its classes are not of the type that it gives")
    if (outputs := sample_logits(estimator).shape[1]) != len(classes):
        raise ValueError(f"it lists {len(classes)} classes, but the model has {outputs}")
    if network.verbalizer:
        words = list(network.verbalizer.words.values())
        for own, tokens in zip(words, network.verbalizer.tokens, strict=False):
            decoded = [network.pattern.pieces.decode(*word) for word in tokens]
            if decoded != own and decoded in words:
                raise ValueError(f"the label word {own[0]!r} has another's tokens")
