"""Plain fine-tuning: the paper's Baseline."""

from dataclasses import dataclass
from typing import Any, ClassVar

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.trained_classifier import TrainedClassifier
from clozekit.methods.finetune_head import FirstTokenScorer
from clozekit.models.backbone import Backbone
from clozekit.models.labelled import Labelled
from clozekit.models.networks.prompt import Prompt
from clozekit.models.task import Task
from clozekit.templates.pattern import Pattern


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class FineTuneClassifier(TrainedClassifier):
    """A new classification head on the first token, with no prompt. All weights train.

    Parameters
    ----------
    model : str or path, default="FacebookAI/roberta-base"
        A model like BERT or RoBERTa: a hub name or a folder. It needs no masked LM head.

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

    def restore_network(self, state: dict[str, Any]) -> FirstTokenScorer:
        network = FirstTokenScorer(state["backbone"], state["pattern"], len(self.classes_))
        return network.load_weights(state["weights"])

    def _new_network(self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled) -> Prompt:
        return FirstTokenScorer(backbone, pattern, len(task.classes))
