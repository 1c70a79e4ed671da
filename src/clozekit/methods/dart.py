"""DART, a prompt of free vectors: the paper's Diff."""

from dataclasses import dataclass

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.methods.dart_prompt import DartPrompt
from clozekit.models.backbone import Backbone
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class DartClassifier(PromptClassifier):
    """Turns the template's tokens and the label words into vectors, and trains them with the model.

    Parameters
    ----------
    prompt_learning_rate : float, default=1e-4
        The learning rate of the prompt's vectors.
    fluency_weight : float, default=1.0
        The weight of the fluency loss, which asks that masked tokens of a text be likely only beside the
        right class.

    Attributes
    ----------
    prompt_ : dict
        The "template" and the "verbalizer" that it began with, and each trained vector's nearest words, as
        "template_neighbours" and "label_neighbours".

    References
    ----------
    Zhang et al. 2022, "Differentiable Prompt Makes Pre-trained Language Models Better Few-shot Learners",
    arXiv:2108.13161.

    Examples
    --------
    >>> clf = DartClassifier("distilbert/distilroberta-base", template="{text} It was {mask}.", max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["good", "bad"]).prompt_["label_neighbours"]["good"][0]
    'good'
    """

    prompt_learning_rate: float = number(1e-4, at_least=0.0)
    fluency_weight: float = number(1.0, at_least=0.0)

    def make_prompt(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> DartPrompt:
        return DartPrompt(backbone, pattern, verbalizer, self.fluency_weight)
