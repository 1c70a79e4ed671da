"""What a stored model keeps of the texts that it was fitted on, and the words in which its card says so."""

from typing import Any

from clozekit.heads.novelty import Arrays, regrouped
from clozekit.prompting.demonstrations import DemonstratedPrompt
from clozekit.prompting.sequence_classifier import SequenceClassifier
from clozekit.prompting.token_vectors import TokenVectors
from clozekit.runtime.novelty import keeps_single_texts
from clozekit.views.blend import FittedBlend
from clozekit.views.ngrams import NgramView


def stored_review(estimator: Any) -> Arrays:
    """The `review_` to save or export. An older model's vectors of single texts are not passed on."""
    if not keeps_single_texts(estimator.review_):
        return estimator.review_
    return regrouped(estimator.review_, isinstance(estimator.network_, TokenVectors))


def privacy_notice(estimator: Any) -> str:
    """A Markdown list of what someone who has the model can learn of its texts."""
    network = estimator.network_
    parts = [*getattr(network, "members", [network]), *getattr(network, "views", ())]
    if any(isinstance(part, DemonstratedPrompt) for part in parts):
        return (
            "- **It holds its training texts, word for word**, with their labels, because it needs them as "
            "demonstrations. Share it only with those who may read them."
        )
    facts = ["It holds none of the texts that it was fitted on, and no vector of a single text."]
    if any(not type(part).__module__.startswith("clozekit.") for part in (estimator, *parts)):
        facts = ["It has parts that are not clozekit's own, and those may have kept texts or their vectors."]
    if len(getattr(estimator, "review_", {}).get("references", ())):
        facts.append("To judge novelty, it keeps the mean vectors of groups of several similar texts.")
    facts += {_ngram_fact(part) for part in parts if isinstance(part, NgramView)}
    facts.append(
        "Trained weights always say something of their data. They show which words go with a class, even "
        "rare ones, and may confirm a guess at a text. The fewer texts a class has, the more they say of "
        "each: with one or two, they come close to those texts' vectors."
    )
    if not isinstance(network, FittedBlend | SequenceClassifier | TokenVectors):
        facts.append(
            "If the method tuned the base model's word vectors, comparing the two shows which words occur in "
            "the texts."
        )
    return "\n".join(f"- {fact}" for fact in facts)


def _ngram_fact(view: NgramView) -> str:
    if fewest := getattr(view, "fewest_texts_", None):
        return f"It shows which runs of 3 to 5 characters occur in {fewest} or more different texts."
    return (
        "**It shows which runs of 3 to 5 characters occur in its texts, even in a single one**, and words "
        "can be pieced together from those. Fit it again to keep only the runs that several texts share."
    )
