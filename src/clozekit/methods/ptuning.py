"""P-tuning: a prompt whose extra vectors come from a small network."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.settings import number
from clozekit.methods.softprompt import VectorPromptClassifier
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.prompt import Prompt
from clozekit.models.objective import Labelled
from clozekit.models.training import Curve
from clozekit.runtime.tokens import Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer


class GeneratedPrompt(ClozePrompt):
    """The vectors come from a small network, so that they depend on one another. The model trains too."""

    def __init__(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> None:
        super().__init__(backbone, pattern, verbalizer)
        length, width = backbone.word_vectors(pattern.ids(Role.TRIGGER)).shape
        self.table = nn.Parameter(torch.randn(length, width))
        self.lstm = nn.LSTM(width, width // 2, num_layers=2, bidirectional=True)
        self.mlp = nn.Sequential(nn.Linear(2 * (width // 2), width), nn.ReLU(), nn.Linear(width, width))

    def generate(self) -> Tensor:
        return self.mlp(self.lstm(self.table)[0])

    def input_vectors(self, batch: Batch) -> Tensor:
        return batch.placed(self.backbone.word_vectors(batch.ids), Role.TRIGGER, self.generate())


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class PTuningClassifier(VectorPromptClassifier):
    """Adds some vectors to a written prompt. An LSTM generates them, and trains together with the model.

    After the fit, only its vectors are kept.

    Parameters
    ----------
    prompt_length : int, default=3
        The number of vectors.
    prompt_learning_rate : float, default=1e-4
        The learning rate of the generator.
    learning_rate : float, default=1e-5
        AdamW's, for the model. It warms up over the first epoch, and then holds.

    References
    ----------
    Liu et al. 2021, "GPT Understands, Too", arXiv:2103.10385.

    Examples
    --------
    >>> template = "{text} {triggers} It was {mask}."
    >>> clf = PTuningClassifier("distilbert/distilroberta-base", template=template, max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["good", "bad"]).predict_proba(["A treat."]).shape
    (1, 2)
    """

    prompt_length: int = number(3, at_least=1)
    prompt_learning_rate: float = number(1e-4, at_least=0.0)
    learning_rate: float = 1e-5

    def train_prompt(self, prompt: Prompt, examples: Labelled, held_out: Labelled | None) -> Curve:
        """Train the generator with the model, and then give the prompt its vectors."""
        generator = GeneratedPrompt(prompt.backbone, prompt.pattern, cast(Verbalizer, prompt.verbalizer))
        curve = super().train_prompt(generator, examples, held_out)
        prompt.load_weights({"vectors": generator.generate().detach()})
        return curve
