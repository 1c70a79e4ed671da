"""P-tuning v2: trained keys and values in every layer of a frozen model (Liu et al. 2022)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.settings import number
from clozekit.methods.base.trained_classifier import TrainedClassifier
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.prompt import Prompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.runtime.manifest import State
from clozekit.templates.pattern import Pattern


class PrefixPrompt(Prompt):
    """A new linear head on the first token scores the classes."""

    def __init__(self, backbone: Backbone, pattern: Pattern, classes: int, length: int) -> None:
        super().__init__(backbone, pattern)
        config = backbone.model.config
        # Small values leave the model nearly as it was pretrained, so the head has something to start on.
        self.prefix = nn.Parameter(
            0.02 * torch.randn(config.num_hidden_layers, 2, length, config.hidden_size)
        )
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(config.hidden_size, classes)

    def answer_vectors(self, batch: Batch) -> Tensor:
        return self.backbone.states(batch.with_prefix(self.dropout(self.prefix)))

    def class_logits(self, features: Tensor) -> Tensor:
        return self.head(self.dropout(features))

    def trained_parameters(self) -> list[nn.Parameter]:
        return self.own_parameters()


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class PrefixTuningClassifier(TrainedClassifier):
    """Trains extra keys and values in every layer, and a new linear head. The model stays frozen.

    It has no template and no label words, so it needs hundreds of rows for each class.

    Parameters
    ----------
    model : str or path, default="FacebookAI/roberta-base"
        A model on the fast path, such as BERT, RoBERTa or DeBERTa v3: a hub name or a folder. It needs no
        masked LM head.
    prefix_length : int, default=16
        The number of keys, and of values, that each layer gains.
    batch_size : int, default=16
        Rows in each step.
    learning_rate : float, default=5e-3
        AdamW's, for the prefix and the head. It warms up over the first epoch, and then holds.

    References
    ----------
    Liu et al. 2022, "P-Tuning v2: Prompt Tuning Can Be Comparable to Fine-tuning Universally Across Scales
    and Tasks", arXiv:2110.07602.

    Examples
    --------
    >>> clf = PrefixTuningClassifier("distilbert/distilroberta-base", prefix_length=4, max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["positive", "negative"]).predict_proba(["A treat."]).shape
    (1, 2)
    """

    prefix_length: int = number(16, at_least=1)
    batch_size: int = 16
    learning_rate: float = 5e-3

    needs_mlm_head: ClassVar[bool] = False
    freezes_model: ClassVar[bool] = True

    def restore_network(self, state: State) -> PrefixPrompt:
        prompt = PrefixPrompt(
            state["backbone"], state["pattern"], len(self.classes_), int(self.prefix_length)
        )
        return prompt.load_weights(state["weights"])

    def _new_network(self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled) -> Prompt:
        return PrefixPrompt(backbone, pattern, len(task.classes), int(self.prefix_length))
