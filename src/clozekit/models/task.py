"""Everything that one fit is given, checked."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clozekit.data.examples import Examples, Row
from clozekit.data.splits import hold_out
from clozekit.errors import InputError
from clozekit.memory import require_memory
from clozekit.models.backbone import Backbone
from clozekit.models.checkpoint import BaseModel, load_decoder, load_model, load_tokenizer
from clozekit.models.hardware import Hardware
from clozekit.models.lora import add_adapters
from clozekit.models.objective import MULTI_LABEL, SINGLE_LABEL, Labelled, Objective
from clozekit.templates.pattern import Pattern
from clozekit.templates.template import Template
from clozekit.templates.truncation import report_truncation
from clozekit.templates.verbalizer import LabelWords


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """The checked input of one fit. An estimator's `check_input` makes it.

    Attributes
    ----------
    rows : list of tuple of str
        The training rows' texts: one in each row, or two for pairs.
    examples : labelled texts
        The same `rows`, with their `labels`.
    classes : ndarray
        The classes, sorted.
    fields : tuple of str
        The names of a row's texts.
    seed : int
        Drawn from the estimator's `random_state`. During a fit, torch is seeded with it already.
    """

    has_column_names: bool
    """Whether `fields` are the names of a DataFrame's columns."""
    examples: Examples
    """The labels are blank for a method that takes none."""
    validation: Examples | None = None
    classes: NDArray[np.generic]
    unlabelled: list[Row] = field(default_factory=list)
    has_indicator_matrix: bool = False
    """Whether `y` was a matrix of 0 and 1, so that predictions should be too."""
    template: str | None = None
    allows_triggers: bool = False
    """Whether a pattern's triggers may go before a template that has no place for them, or be none."""
    given_words: LabelWords | None = None
    """The estimator's `verbalizer`, checked, if it has one."""
    class_names: list[str] | None = None
    """A short text for each class, for a view to compare rows with. None where the labels are only codes."""
    holds_out: bool = True
    """Whether `split` keeps rows back to stop training by. There is no need if nothing trains."""
    is_causal: bool = False
    """Whether the estimator's model is a decoder."""
    freezes_model: bool = False
    """Whether the method leaves the pretrained weights as they are."""
    lora_rank: int | None = None
    max_length: int
    max_windows: int = 1
    keeps_end: bool = False
    folds_capitals: bool = False
    """These three are as in `RowTokenizer`."""
    hardware: Hardware
    seed: int

    @property
    def fields(self) -> tuple[str, ...]:
        return self.examples.fields

    @property
    def rows(self) -> list[Row]:
        return self.examples.rows

    @property
    def reading(self) -> dict[str, Any]:
        """How a text is cut and spelt, as arguments of `Pattern`."""
        return {name: getattr(self, name) for name in ("max_windows", "keeps_end", "folds_capitals")}

    @property
    def objective(self) -> Objective:
        return MULTI_LABEL if self.examples.is_multi_label else SINGLE_LABEL

    def load(self, model: str | os.PathLike[str], needs_mlm_head: bool = True) -> Backbone:
        """A `Backbone` with a fresh copy of a language model, on the fit's device and in its precision.

        With the estimator's `lora_rank`, the model is frozen and has adapters.

        Parameters
        ----------
        model : str or path
            A hub name or a folder.
        needs_mlm_head : bool, default=True
            False lets in a checkpoint whose masked LM head is missing.
        """
        frozen = self.freezes_model or bool(self.lora_rank)
        if self.is_causal:
            weights, tokenizer = load_decoder(model, frozen)
        elif self.lora_rank:
            weights, tokenizer = load_model(model, needs_mlm_head), load_tokenizer(model)
        else:
            return Backbone.load(model, self.hardware, needs_mlm_head)
        if self.lora_rank:
            add_adapters(weights, self.lora_rank)
        return Backbone(weights, tokenizer, self.hardware, base=BaseModel.of(model) if frozen else None)

    def pattern(self, backbone: Backbone, triggers: Sequence[int] = ()) -> Pattern:
        """The `Pattern` of the estimator's template, for one model.

        Parameters
        ----------
        backbone : Backbone
            The model.
        triggers : list of int, default=()
            The token ids to put at the template's `{triggers}`.
        """
        has_place = bool(self.template and Template(self.template).has_triggers)
        if bool(len(triggers)) != has_place and not self.allows_triggers:
            raise InputError(
                "A pattern needs both triggers and a template with {triggers}, or neither. Set "
                "takes_triggers = True in the estimator, and give it initial_triggers. In a fit of your own, "
                "pass triggers to task.pattern."
            )
        longest = min(self.max_length, backbone.longest_input)
        return Pattern(
            backbone.tokenizer,
            self.fields,
            longest,
            self.template,
            triggers,
            is_causal=backbone.is_decoder,
            **self.reading,
        )

    def split(self, pattern: Pattern) -> tuple[Labelled, Labelled | None]:
        """The rows to train on and the rows to validate on, encoded for `train`.

        The second are the fit's `validation`, or else a fifth of each class, or None if that is too few.

        Parameters
        ----------
        pattern : Pattern
            What encodes them.
        """
        examples, validation = self.split_examples()
        if validation and self.hardware.device.type == "cpu":  # Its logits are held three times over.
            what = f"Validating on {len(validation):,} rows in {len(self.classes):,} classes"
            require_memory(
                3 * 4 * len(validation) * len(self.classes), what, "Give fewer rows as validation."
            )
        for part, purpose in (examples, "training"), (validation, "validation"):
            if part:
                report_truncation(pattern.truncated(part.rows), len(part), f"{purpose} texts")
        return self.labelled(examples, pattern), self.labelled(validation, pattern) if validation else None

    def split_examples(self) -> tuple[Examples, Examples | None]:
        """The texts of `split`'s two parts. They are the same at every call."""
        if self.validation is None and self.holds_out:
            return hold_out(self.examples, self.seed)
        return self.examples, self.validation

    def labelled(self, examples: Examples, pattern: Pattern) -> Labelled:
        targets, weights = self.targets(examples), self.weights(examples)
        device = self.hardware.device
        return Labelled(pattern.encode(examples.rows), targets.to(device), weights.to(device), self.objective)

    def targets(self, examples: Examples) -> Tensor:
        return self.objective.targets(examples.labels, self.classes.tolist())

    def weights(self, examples: Examples) -> Tensor:
        return torch.tensor(examples.row_weights(), dtype=torch.float32)
