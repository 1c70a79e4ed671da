"""What a stored model keeps of the texts that it was fitted on, and the words in which its card says so."""

import numpy as np

from clozekit.blend.network import FittedBlend
from clozekit.blend.views.ngrams import NgramView
from clozekit.methods.base.novelty import References, reference_state, typical_distances
from clozekit.models.networks.sequence_classifier import SequenceClassifier
from clozekit.models.networks.token_vectors import TokenVectors
from clozekit.registry import Estimator
from clozekit.runtime.encoder import Arrays
from clozekit.runtime.review import NEIGHBOURS, directions, keeps_single_texts, nearest_distances


def stored_review(estimator: Estimator) -> Arrays:
    """The `review_` to save or export. An older model's vectors of single texts are not passed on."""
    if not keeps_single_texts(estimator.review_):
        return estimator.review_
    return _regrouped(estimator.review_, isinstance(estimator.network_, TokenVectors))


def _regrouped(state: Arrays, sums_tokens: bool) -> Arrays:
    """Return a `review_` of format 2, with means of groups in the place of its single texts' vectors."""
    rows, centres = state["references"].astype(np.float32), state["centres"].astype(np.float32)
    classes = (rows @ centres.T).argmax(1)
    references = References.of([rows], classes, None, sums_tokens)
    distances = typical_distances(references)
    if len(references.means):
        # Training draws its own rows together. The stored mean tells how much further out new rows are.
        others_in_class = directions([(classes[:, None] == classes) @ rows - rows])
        to_centre = 1 - (rows * others_in_class).sum(1).mean()
        to_neighbours = nearest_distances(rows, rows, 1 + NEIGHBOURS)[:, 1:].mean()
        distances = distances * max(1, state["mean_distance"] / ((to_centre + to_neighbours) / 2))
    kept = {name: value for name, value in state.items() if name != "centres"}
    return kept | reference_state(references, state["gibberish"].astype(np.float32), distances)


def privacy_notice(estimator: Estimator) -> str:
    """A Markdown list of what someone who has the model can learn of its texts."""
    network = estimator.network_
    parts = [*getattr(network, "members", [network]), *getattr(network, "views", ())]
    if any(getattr(part, "holds_texts", False) for part in parts):
        return (
            "- **It holds its training texts, word for word**, with their labels, because it needs them as "
            "demonstrations. Share it only with those who may read them."
        )
    facts = ["It holds none of the texts that it was fitted on, and no vector of a single text."]
    if any(not type(part).__module__.startswith("clozekit.") for part in (estimator, *parts)):
        facts = ["It has parts that are not clozekit's own, and those may have kept texts or their vectors."]
    if getattr(network, "search", None):
        facts.append(
            "A model wrote its instructions after reading some of the texts, and may have echoed them."
        )
    if len(getattr(estimator, "review_", {}).get("references", ())):
        facts.append("To judge novelty, it keeps the mean vectors of groups of several similar texts.")
    if estimator.text_filter().bits.any():
        facts.append(
            "So that `evaluate` can tell a sheet of its training texts, it keeps a filter that they all "
            "match. About one in three of all other texts match it too, so it confirms none."
        )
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
    if (fewest := view.fewest_texts_) > 1:
        return f"It shows which runs of 3 to 5 characters occur in {fewest} or more different texts."
    return (
        "**It shows which runs of 3 to 5 characters occur in its texts, even in a single one**, and words "
        "can be pieced together from those. Fit it again to keep only the runs that several texts share."
    )
