"""An entailment model's verdict on each class, as a view."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clozekit.data.examples import Row
from clozekit.engine.backbone import Backbone
from clozekit.engine.batch import window_means
from clozekit.engine.checkpoint import entailment_index, load_sequence_classifier
from clozekit.engine.task import Task
from clozekit.errors import InputError
from clozekit.prompts.pattern import Pattern
from clozekit.views.reuse import frozen_backbone, infer_cached
from clozekit.views.view import View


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

    model: str | os.PathLike[str] = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
    hypothesis: str = "This text is about {}."

    def fit(self, task: Task) -> Self:
        if len(task.fields) == 1 and not task.class_names:
            raise InputError("The entailment view needs the classes' names. Give `labels` with descriptions.")
        self.entailment_ = backbone = frozen_backbone(
            self, task.hardware, lambda: Backbone(*load_sequence_classifier(self.model), task.hardware)
        )
        longest = min(task.max_length, backbone.longest_input)
        self.pattern_ = Pattern(
            backbone.tokenizer, ["premise", "hypothesis"], longest, max_windows=task.max_windows
        )
        self.entailed_ = entailment_index(self.model)
        names = task.class_names if len(task.fields) == 1 else None
        self.hypotheses_ = [self.hypothesis.replace("{}", name.rstrip(".")) for name in names or []]
        return self

    def transform(self, rows: Sequence[Row]) -> Tensor:
        if self.hypotheses_:
            classes = range(len(self.hypotheses_))
            return self.log_odds([(row, label) for row in rows for label in classes]).view(len(rows), -1)
        windows = self.pattern_.windows(_as_pairs(rows))
        return window_means(infer_cached(self.entailment_, self.entailment_.states, windows), windows)

    def log_odds(self, questions: Sequence[tuple[Row, int]]) -> Tensor:
        """Each question is a row, and a class's index."""
        windows = self.pattern_.windows([(text, self.hypotheses_[label]) for (text,), label in questions])
        logits = infer_cached(self.entailment_, self.entailment_.sequence_logits, windows)
        is_entailed = torch.arange(logits.shape[1], device=logits.device) == self.entailed_
        log_odds = logits[:, self.entailed_] - logits[:, ~is_entailed].logsumexp(1)
        # A text entails whatever any part of it does.
        return torch.stack([pair.max() for pair in log_odds.split([len(pair) for pair in windows])])

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return {} if self.hypotheses_ else self.pattern_.truncated(_as_pairs(rows))

    def check(self) -> None:
        if not isinstance(self.hypothesis, str) or "{}" not in self.hypothesis:
            raise InputError(
                f"A hypothesis needs {{}} for the class's name, and {self.hypothesis!r} has none."
            )
        entailment_index(self.model)


def _as_pairs(rows: Sequence[Row]) -> list[Row]:
    """A template may read more than two columns."""
    return [(first, " ".join(others)) for first, *others in rows]
