"""An entailment model's verdict on each class, as a view."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clozekit.blend.views.reuse import cached_reader, frozen_backbone
from clozekit.blend.views.view import View
from clozekit.data.examples import Row
from clozekit.errors import InputError
from clozekit.models import known
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.checkpoint import entailment_index, load_sequence_classifier
from clozekit.models.task import Task
from clozekit.runtime.encoder import Floats
from clozekit.runtime.views import Entailment, Question, as_pairs
from clozekit.templates.pattern import Pattern


@dataclass(eq=False, repr=False)
class EntailmentView(View):
    """The log-odds that a text entails a hypothesis that names a class.

    That costs a pass of the model for each class, so it is asked only about the likeliest few. A pair takes
    one pass: the model reads the pair itself, and the view is the vector from which it gives its verdict.

    Parameters
    ----------
    model : str or path, default="MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
        An entailment model: a hub name or a folder. It is never tuned.
    hypothesis : str, default="This text is about {}."
        What it judges, with a class's name in the place of "{}".
    """

    model: str | os.PathLike[str] = known.DEBERTA
    hypothesis: str = "This text is about {}."

    def fit(self, task: Task) -> Self:
        if len(task.fields) == 1 and not task.class_names:
            raise InputError("The entailment view needs the classes' names. Give `labels` with descriptions.")
        self.entailment_ = backbone = frozen_backbone(
            self, task.hardware, lambda: Backbone(*load_sequence_classifier(self.model), task.hardware)
        )
        longest = min(task.max_length, backbone.longest_input)
        self.pattern_ = Pattern(backbone.tokenizer, ["premise", "hypothesis"], longest, **task.reading)
        self.entailed_ = entailment_index(self.model)
        names = task.class_names if len(task.fields) == 1 else None
        self.hypotheses_ = [self.hypothesis.replace("{}", name.rstrip(".")) for name in names or []]
        return self

    def transform(self, rows: Sequence[Row]) -> Floats:
        return self._entailment().transform(rows)

    def log_odds(self, questions: Sequence[Question]) -> Floats:
        """Return the log-odds that each row entails the hypothesis of the class that it is asked about."""
        return self._entailment().log_odds(questions)

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return {} if self.hypotheses_ else self.pattern_.truncated(as_pairs(rows))

    def check(self) -> None:
        if not isinstance(self.hypothesis, str) or "{}" not in self.hypothesis:
            raise InputError(
                f"A hypothesis needs {{}} for the class's name, and {self.hypothesis!r} has none."
            )
        entailment_index(self.model)

    def _entailment(self) -> Entailment:
        name, read = (
            ("log_odds", self._log_odds) if self.hypotheses_ else ("vectors", self.entailment_.states)
        )
        return Entailment(cached_reader(self.entailment_, self.pattern_, name, read), self.hypotheses_)

    def _log_odds(self, batch: Batch) -> Tensor:
        logits = self.entailment_.sequence_logits(batch)
        is_entailed = torch.arange(logits.shape[1], device=logits.device) == self.entailed_
        return logits[:, is_entailed] - logits[:, ~is_entailed].logsumexp(1, keepdim=True)
