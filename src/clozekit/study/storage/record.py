"""What is kept of one run, and its form on disk."""

import base64
import json
import lzma
from dataclasses import asdict, dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clozekit.data.examples import digest
from clozekit.io.sources.catalog import Settings
from clozekit.study.scorers import Scorer, needs_probabilities
from clozekit.study.storage.documents import with_checksum
from clozekit.text import JsonObject

INDICES, FLOATS = "<u2", "<f4"


@dataclass(frozen=True)
class Record:
    """One method, trained on one K-shot split and scored. It holds no text of the data set."""

    key: str
    """A digest of the variant and the seed."""
    dataset: str
    data_fingerprint: str
    """Runs of one data set with the same fingerprint were scored on the same rows, in the same order."""
    classes: list[str]
    metric: str
    """A key of `scores`: "accuracy", "macro_f1", "micro_f1", "f1" of the class `positive`, or a name of
    scikit-learn's."""
    positive: str | None
    method: str
    """The name that the study gave it."""
    estimator: str
    """The method's id, or for a class that has none, "package.module:Name"."""
    method_revision: int
    settings: Settings
    """All of them, defaults included."""
    model: str
    """The pretrained model that it was planned with, if any. With `method`, it names a column of results."""
    model_revision: str
    precision: str
    k: int
    seed: int
    train_rows: int
    validation_rows: int
    """Zero where the method takes no validation set, and trained on those rows too."""
    notes: list[str]
    """Sentences that belong beside the result: a shortened validation set, where the prompt came from."""
    multi_label: bool = False
    max_unlabelled: int = 0
    """The most unlabelled texts that the study would give it. Zero for a method that takes none."""
    unlabelled_rows: int = 0
    """How many it was given, which is fewer where the pool ran out."""
    code: str = ""
    """A hash of the source of the user's own code in the estimator, if it has any, or "unknown"."""
    variant: str = ""
    """Shared by the runs that differ only in their seed. Only those are averaged."""
    error: str | None = None
    """Why the run failed. The results below are then empty."""
    traceback: str = ""
    models: list[str] = field(default_factory=list)
    """Every pretrained model that the fit used."""
    scores: dict[str, float] = field(default_factory=dict)
    gold: str = ""
    """Each test row's index into `classes`, or if `multi_label` its 0 or 1 for each class. See `pack`."""
    predicted: str = ""
    probabilities: str = ""
    """Each test row's for each class, if the metric needs them. Packed as 32-bit floats."""
    curve: list[dict[str, float]] = field(default_factory=list)
    """Per epoch: "epoch", "train_loss" and, with validation, "validation_loss" and "validation_accuracy"."""
    prompt: JsonObject = field(default_factory=dict)
    """Any of "template" (text), "verbalizer" (class: words), "triggers" (tokens), and for DART
    "template_neighbours" (per vector, [its first token, its nearest words]) and "label_neighbours"
    (class: nearest words)."""
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    hardware: JsonObject = field(default_factory=dict)
    """Holds "processor", "device" and "threads"."""

    @property
    def title(self) -> str:
        return f"{self.dataset} K={self.k} seed {self.seed} {self.method}" + (
            f" ({self.model})" if self.model else ""
        )

    @property
    def cell(self) -> tuple[str, str, str, int]:
        """Its place in a table of results."""
        return self.dataset, self.model, self.method, self.k

    @property
    def task(self) -> tuple[object, ...]:
        """What follows from the data, K and the method, and so is the same for every seed."""
        # How many multi-label rows it takes to give each class K depends on the draw.
        rows = None if self.multi_label else (self.train_rows, self.validation_rows, self.unlabelled_rows)
        return *self.classes, self.metric, self.positive, rows

    @property
    def gold_labels(self) -> NDArray:
        """A class index for each test row, or if `multi_label` an indicator matrix."""
        return self._unpacked(self.gold)

    @property
    def predicted_labels(self) -> NDArray:
        return self._unpacked(self.predicted)

    @property
    def answers(self) -> NDArray:
        """What its metric scores: the probabilities if that needs them, and else the predicted labels."""
        if not needs_probabilities(self.metric):
            return self.predicted_labels
        return unpack(self.probabilities, FLOATS).reshape(-1, len(self.classes))

    @property
    def scorer(self) -> Scorer:
        positive = None if self.positive is None else self.classes.index(self.positive)
        return Scorer(self.metric, len(self.classes), positive)

    @property
    def score(self) -> float:
        return self.scores[self.metric]

    @property
    def seconds(self) -> float:
        return self.fit_seconds + self.predict_seconds

    def in_variant(self, variant: str | None = None) -> "Record":
        """With its variant and key. A new variant is a digest of all that affects a result but the seed."""
        method = [self.estimator, self.method_revision, self.settings, self.model_revision, self.precision]
        if self.max_unlabelled:  # Left out at zero, so that keys from before it existed still hold.
            method.append(self.max_unlabelled)
        if self.code:
            method.append(self.code)
        variant = variant or digest([self.cell, self.data_fingerprint, method])
        return replace(self, variant=variant, key=digest([variant, self.seed]))

    def to_json(self) -> str:
        # One field a line: small, and still readable in a diff.
        fields = with_checksum(asdict(self))
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items()]
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def _unpacked(self, packed: str) -> NDArray:
        values = unpack(packed)
        return values.reshape(-1, len(self.classes)).astype(bool) if self.multi_label else values


def pack(values: ArrayLike, kind: str = INDICES) -> str:
    """Class indices, or a matrix row by row, as text: little-endian numbers, in xz, in base64."""
    # The default preset would set up 94 MB of tables for a few kilobytes.
    return base64.b64encode(lzma.compress(np.asarray(values, dtype=kind).tobytes(), preset=1)).decode()


def unpack(packed: str, kind: str = INDICES) -> NDArray:
    values = np.frombuffer(lzma.decompress(base64.b64decode(packed)), dtype=kind)
    return values.astype(np.int64 if kind == INDICES else float)
