"""LM-BFF's search for label words, among those that the untuned model finds likely (Gao et al. 2021)."""

import torch
from torch import Tensor

from clozekit.errors import InputError
from clozekit.models.backbone import Backbone
from clozekit.models.labelled import Labelled
from clozekit.templates.pattern import Pattern
from clozekit.templates.template import Template

_CANDIDATES = 100
"""For each class. The beam is as wide, so with two classes every combination is scored."""
_MOST_ROWS = 512


@torch.no_grad()
def rank_word_combinations(
    backbone: Backbone, pattern: Pattern, examples: Labelled, count: int
) -> list[list[str]]:
    """The `count` best choices of a word for each class, by their accuracy on `examples`, best first."""
    features, targets = backbone.infer(backbone.features, examples.rows), examples.targets
    classes, words = int(targets.max()) + 1, _whole_words(backbone, pattern)
    if len(words) < classes:
        raise InputError(f"The vocabulary has too few whole words to give {classes} classes one each.")
    ids = torch.tensor(list(words), device=features.device)
    # Logits are linear in the features, so those of a class's mean are the mean of its rows'.
    means = (features[targets == target].mean(0) for target in range(classes))
    most = min(max(_CANDIDATES, classes), len(ids))
    candidates = [ids[backbone.word_logits(mean)[ids].topk(most).indices] for mean in means]
    sample = torch.randperm(len(examples))[:_MOST_ROWS].tolist()
    best = _beam_search(
        backbone, candidates, features[sample], examples.take(sample), max(_CANDIDATES, count)
    )
    return [[words[token] for token in combination] for combination in best[:count].tolist()]


def _beam_search(
    backbone: Backbone, candidates: list[Tensor], features: Tensor, examples: Labelled, width: int
) -> Tensor:
    """Add one class at a time, judging by the rows of the classes so far. It gives [combination, class]."""
    beam = candidates[0].new_empty(1, 0)
    # For each combination and row: the logit of the row's own class, and the highest of the others.
    own = rival = features.new_full((1, len(features)), -torch.inf)
    for target, ids in enumerate(candidates):
        vectors, biases = backbone.output_embeddings(ids)
        logits, is_own = vectors @ features.T + biases[:, None], examples.targets == target
        own = torch.where(is_own, logits, own[:, None]).flatten(0, 1)
        rival = torch.where(is_own, rival[:, None], torch.maximum(rival[:, None], logits)).flatten(0, 1)
        beam = torch.cat([beam.repeat_interleave(len(ids), 0), ids.repeat(len(beam))[:, None]], dim=1)

        is_judged = examples.targets <= target
        margins, weights = (own - rival)[:, is_judged], examples.weights[is_judged]
        # Few rows make many ties, which the margins break. That term is worth less than one row.
        scores = (margins > 0).float() @ weights + margins.sigmoid().mean(
            1
        ).nan_to_num() * examples.weights.min()
        order = scores.argsort(descending=True, stable=True)
        is_distinct = (beam[:, :-1] != beam[:, -1:]).all(1)
        kept = order[is_distinct[order]][:width]
        beam, own, rival = beam[kept], own[kept], rival[kept]
    return beam


def _whole_words(backbone: Backbone, pattern: Pattern) -> dict[int, str]:
    """The tokens that spell a word by themselves at the mask, so that a verbalizer can name them."""
    texts = backbone.tokenizer.batch_decode([[token] for token in range(len(backbone.tokenizer))])
    words = {token: text.strip() for token, text in enumerate(texts) if text.strip().isalpha()}
    spellings = pattern.pieces.encode(list(words.values()), *Template(str(pattern.template)).mask_joints)
    return {token: words[token] for token, ids in zip(words, spellings, strict=True) if ids == [token]}
