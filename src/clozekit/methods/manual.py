"""A written prompt, as in LM-BFF: the paper's Manual."""

from dataclasses import dataclass
from typing import ClassVar

from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class ManualPromptClassifier(PromptClassifier):
    """Fine-tunes the model to put each row's label words at the template's mask. It adds no weights.

    References
    ----------
    Gao, Fisch and Chen 2021, "Making Pre-trained Language Models Better Few-shot Learners", arXiv:2012.15723.

    Examples
    --------
    >>> clf = ManualPromptClassifier(
    ...     "distilbert/distilroberta-base",
    ...     template="{text} It was {mask}.",
    ...     verbalizer={"negative": "bad", "positive": ["good", "great"]},
    ...     max_epochs=1,
    ... )
    >>> clf.fit(["A joy.", "A bore."], ["positive", "negative"]).predict(["A wonderful film."])[0]
    'positive'
    """

    accepts_decoders: ClassVar[bool] = True
