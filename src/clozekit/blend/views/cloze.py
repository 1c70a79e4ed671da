"""A masked LM's answer to a prompt, as a view."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from clozekit.blend.ridge import NameTrust
from clozekit.blend.views.reuse import cached_reader, frozen_backbone
from clozekit.blend.views.tuning import tune_upper_third
from clozekit.blend.views.view import Tuned, View
from clozekit.data.examples import Examples, Row
from clozekit.models.backbone import Backbone
from clozekit.models.checkpoint import check_model
from clozekit.models.known import ROBERTA
from clozekit.models.networks.cloze import ClassWords
from clozekit.models.task import Task
from clozekit.models.training import Schedule
from clozekit.runtime.encoder import Floats
from clozekit.runtime.views import Cloze
from clozekit.templates.verbalizer import Verbalizer

_TRUST_IN_LABEL_WORDS = NameTrust(in_ridge=0.2, share=0.6, centring=1.0)
"""A masked LM prefers common words whatever the text, so all of a class's mean score counts as bias."""


@dataclass(eq=False, repr=False)
class ClozeView(View):
    """The model's vector at the mask of the task's template. A class's vector is that of its label words.

    Parameters
    ----------
    model : str or path
        A masked language model: a hub name or a folder.
    frozen : bool, default=False
        Never tune it. Otherwise it is tuned unless the effort is "quick".
    """

    model: str | os.PathLike[str]
    frozen: bool = False

    is_pretrained = True

    def fit(self, task: Task) -> Self:
        classes = task.classes.tolist()
        load = partial(task.load, self.model)
        self.backbone_ = frozen_backbone(self, task.hardware, load, ROBERTA) if self.frozen else load()
        self.pattern_ = task.pattern(self.backbone_)
        if task.given_words:
            self.verbalizer_ = Verbalizer.from_words(task.given_words, self.pattern_)
        else:
            no_words = Verbalizer({label: [] for label in classes}, tokens=[])
            self.verbalizer_ = Verbalizer.from_names(classes, self.pattern_, task.class_names) or no_words
        # The name of a relation between two texts is seldom a word that could join them.
        are_words = task.given_words or len(task.fields) == 1
        self.name_trust = _TRUST_IN_LABEL_WORDS if are_words else replace(_TRUST_IN_LABEL_WORDS, in_ridge=0.0)
        return self

    def transform(self, rows: Sequence[Row]) -> Floats:
        reader = cached_reader(self.backbone_, self.pattern_, "vectors", self.backbone_.features)
        return Cloze(reader).transform(rows)

    @torch.no_grad()
    def class_vectors(self) -> Tensor | None:
        if not self.verbalizer_.tokens:
            return None
        return ClassWords(self.verbalizer_.tokens, self.backbone_.hardware.device).output_embeddings(
            self.backbone_
        )[0]

    def tune(self, task: Task, examples: Examples, validation: Examples | None, schedule: Schedule) -> Tuned:
        if self.frozen:
            return super().tune(task, examples, validation, schedule)
        return tune_upper_third(
            self.backbone_, Backbone.features, self.pattern_, task, examples, validation, schedule
        )

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        return self.pattern_.truncated(rows)

    def check(self) -> None:
        check_model(self.model)
