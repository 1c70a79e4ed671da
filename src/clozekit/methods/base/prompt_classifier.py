"""The base of the methods that train a prompt, ours and anyone's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clozekit.methods.base.classifier import FittedNetwork
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.label_words import choose_verbalizer
from clozekit.methods.base.trained_classifier import TrainedClassifier
from clozekit.models.backbone import Backbone
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.prompt import Prompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.runtime.manifest import State
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import Verbalizer


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class PromptClassifier(TrainedClassifier):
    """The base of a method that trains a prompt. A subclass gives `make_prompt`, and inherits the rest.

    A subclass is a dataclass, whose fields are its settings. Set `takes_triggers = True` in it if its
    template has `{triggers}`, and raise `revision` when a change to the code changes its results. Any
    attribute that `fit` sets is saved if its name ends in an underscore.

    Parameters
    ----------
    template : str, optional
        Such as "{text} It was {mask}.". By default "{text}. This is {mask}.", or for pairs "{text}? {mask},
        {text_pair}".
    verbalizer : dict, optional
        Each class's label word, or a list of them. By default the classes' names, or searched words if those
        are codes.

    Attributes
    ----------
    template_ : str
        The template that the fit began with.
    verbalizer_ : dict
        Each class's label words.
    prompt_ : dict
        The "template" and the "verbalizer" that the fit ended with.
    """

    template: str | None = None
    verbalizer: Mapping[Any, str | Sequence[str]] | None = None

    def make_prompt(self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer) -> Prompt:
        """Return the untrained prompt, by default a `ClozePrompt`. Loading calls it too, and fills it in.

        Parameters
        ----------
        backbone : Backbone
            The pretrained model.
        pattern : Pattern
            The template as that model's tokens.
        verbalizer : Verbalizer
            The label words.
        """
        return ClozePrompt(backbone, pattern, verbalizer)

    def restore_network(self, state: State) -> FittedNetwork:
        return self._restore_prompt(state)

    def _restore_prompt(self, state: State) -> Prompt:
        prompt = self.make_prompt(state["backbone"], state["pattern"], state["verbalizer"])
        return prompt.load_weights(state["weights"])

    def _new_network(self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled) -> Prompt:
        return self.make_prompt(backbone, pattern, choose_verbalizer(task, backbone, pattern, examples))
