"""A prompt with no training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from numpy.typing import ArrayLike

from clozekit.data.inputs import Labels, Texts
from clozekit.data.label_inputs import as_classes, checked_classes, class_array
from clozekit.errors import InputError
from clozekit.labels import Label
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.inputs import single_labels, unlabelled_task, with_checked_model
from clozekit.models.networks.cloze import CentredPrompt
from clozekit.models.task import Task
from clozekit.progress import log
from clozekit.runtime.manifest import State
from clozekit.templates.truncation import report_truncation
from clozekit.templates.verbalizer import Verbalizer, names_as_words

_FEWEST_TEXTS, _MOST_TEXTS = 16, 512


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class ZeroShotClassifier(Classifier):
    """Scores classes by their label words at the mask. It needs texts and the classes' names, but no labels.

    A model favours some words whatever the text. `fit` measures that bias once, and it is subtracted from
    then on.

    Parameters
    ----------
    labels : list, optional
        The classes. By default those that occur in `y`, or else the verbalizer's keys.
    template : str, optional
        Such as "{text} It was {mask}.". By default "{text}. This is {mask}.", or for pairs "{text}? {mask},
        {text_pair}".
    verbalizer : dict, optional
        Each class's label word, or a list of them. By default the classes' names.
    calibrate : bool, default=True
        Whether to subtract each class's mean logit over the texts. That assumes roughly even classes.

    Attributes
    ----------
    template_ : str
        The template that the fit began with.
    verbalizer_ : dict
        Each class's label words.
    prompt_ : dict
        The "template" and the "verbalizer" that the fit ended with.
    accuracy_ : None
        No labelled row has tested it.

    References
    ----------
    Schick and Schütze 2021, "Exploiting Cloze Questions for Few Shot Text Classification and Natural
    Language Inference", arXiv:2001.07676.

    Examples
    --------
    >>> clf = ZeroShotClassifier("distilbert/distilroberta-base", labels=["bad", "good"])
    >>> clf.fit(["I loved it.", "What a waste of time."]).predict(["A wonderful film."])[0]
    'good'
    """

    labels: Sequence[Label] | None = None
    template: str | None = None
    verbalizer: Mapping[Any, str | Sequence[str]] | None = None
    calibrate: bool = True

    accepts_decoders: ClassVar[bool] = True
    freezes_model: ClassVar[bool] = True
    note: ClassVar[str] = "It uses the training rows' texts and the classes' names, but no row's label."

    def fit(self, X: Texts, y: Labels | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Measure the model's bias on up to 512 of the texts.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        y : list of str, int or bool, optional
            Labels, from which only the classes' names are taken.
        sample_weight : list of float, optional
            How much each text counts in the mean, relative to the others.
        """
        task = self.check_input(X, y, sample_weight)
        with self.fitting(task):
            backbone = task.load(self.model)
            pattern = task.pattern(backbone)
            words = task.given_words or names_as_words(task.classes.tolist()) or {}
            self.network_ = prompt = CentredPrompt(backbone, pattern, Verbalizer.from_words(words, pattern))
            if self.calibrate:
                sample = task.examples.take(torch.randperm(len(task.rows))[:_MOST_TEXTS].tolist())
                report_truncation(pattern.truncated(sample.rows), len(sample), "calibration texts")
                logits, weights = prompt.infer(pattern.encode(sample.rows)).cpu(), task.weights(sample)
                prompt.centre.copy_(weights @ logits / weights.sum())
        if self.calibrate and (texts := len(task.rows)) < _FEWEST_TEXTS:
            log.warning(f"{texts} text(s) are few to calibrate on. Give more, or set calibrate=False.")
        return self

    def check_input(self, X: Texts, y: Labels | None = None, sample_weight: ArrayLike | None = None) -> Task:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        if self.calibrate not in (True, False):
            raise InputError(f"calibrate must be True or False, not {self.calibrate!r}.")
        keys = list(self.verbalizer) if isinstance(self.verbalizer, Mapping) else None
        sources = {"labels": self.labels, "y": y, "the verbalizer": keys}
        source = next((name for name, given in sources.items() if given is not None), None)
        if source is None:
            raise InputError(
                "zeroshot needs the classes' names: give labels, such as ['negative', 'positive']."
            )
        classes = (
            checked_classes(single_labels(self, y))
            if self.labels is None and y is not None
            else as_classes(sources[source], source)
        )
        task = unlabelled_task(self, X, class_array(classes, sources[source]), sample_weight)
        if not task.given_words and not names_as_words(classes):
            raise InputError("The labels are only numbers or codes, not words. Give a verbalizer.")
        return with_checked_model(self, task)

    def _why_no_review(self) -> str:
        return (
            "zeroshot's confidence is not calibrated, so it cannot judge novelty or a target accuracy. The "
            "default method can, also from names alone: FewShotClassifier(labels=...), or fit --labels."
        )

    def restore_network(self, state: State) -> CentredPrompt:
        prompt = CentredPrompt(state["backbone"], state["pattern"], state["verbalizer"])
        return prompt.load_weights(state["weights"])
