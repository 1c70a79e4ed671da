"""The network of one encoder. `blend.py` has the default method's, and `static.py` the static student's."""

from collections.abc import Sequence
from dataclasses import dataclass

from clozekit.runtime.encoder import Reader
from clozekit.runtime.predictor import Advance, Outputs, no_progress
from clozekit.runtime.rows import Row


@dataclass(frozen=True)
class OneModel:
    """A prompt or a sequence classifier, whose encoder gives "logits" itself, and "vectors" if it can."""

    reader: Reader

    def read(self, rows: Sequence[Row], advance: Advance = no_progress, with_vectors: bool = True) -> Outputs:
        outputs = self.reader.means(rows)
        advance(len(rows))
        return Outputs(outputs["logits"], [outputs["vectors"]] if "vectors" in outputs else [])
