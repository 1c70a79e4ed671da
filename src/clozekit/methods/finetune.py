"""Plain fine-tuning, with a new layer on the first token: the paper's Baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.trained_classifier import TrainedClassifier
from clozekit.models.backbone import Backbone
from clozekit.models.networks.prompt import Prompt, words_in
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.runtime.manifest import State
from clozekit.runtime.tokens import Encoded
from clozekit.templates.pattern import Pattern


class FirstTokenScorer(Prompt):
    """It has the shape and the initial weights of RoBERTa's own head for classification."""

    def __init__(self, backbone: Backbone, pattern: Pattern, classes: int) -> None:
        super().__init__(backbone, pattern)
        width = backbone.model.config.get_text_config().hidden_size
        hidden, output = nn.Linear(width, width), nn.Linear(width, classes)
        for layer in (hidden, output):
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.head = nn.Sequential(nn.Dropout(0.1), hidden, nn.Tanh(), nn.Dropout(0.1), output).to(self.device)

    def class_logits(self, features: Tensor) -> Tensor:
        return self.head(features)

    def words_used(self, rows: Sequence[Encoded]) -> Tensor:
        return words_in(rows, self.device)


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class FineTuneClassifier(TrainedClassifier):
    """A new classification head on the first token, or a decoder's last, with no prompt. All weights train.

    Parameters
    ----------
    model : str or path, default="FacebookAI/roberta-base"
        An encoder like RoBERTa, or a decoder: a hub name or a folder. It needs no masked LM head.

    References
    ----------
    Devlin et al. 2019, "BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding",
    arXiv:1810.04805.

    Examples
    --------
    >>> clf = FineTuneClassifier("distilbert/distilroberta-base", max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["positive", "negative"]).predict_proba(["A treat."]).shape
    (1, 2)
    """

    needs_mlm_head: ClassVar[bool] = False
    accepts_decoders: ClassVar[bool] = True

    def restore_network(self, state: State) -> FirstTokenScorer:
        network = FirstTokenScorer(state["backbone"], state["pattern"], len(self.classes_))
        return network.load_weights(state["weights"])

    def _new_network(self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled) -> Prompt:
        return FirstTokenScorer(backbone, pattern, len(task.classes))
