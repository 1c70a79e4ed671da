"""LM-BFF's search (Gao et al. 2021): candidate label words, T5's templates, and trial fits of each."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import EncoderDecoderCache

from clozekit.data.examples import Examples, Row
from clozekit.errors import InputError
from clozekit.methods.lmbff_demonstrations import DemonstratedPrompt, Pool
from clozekit.models.backbone import Backbone
from clozekit.models.checkpoint import load_generator
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.models.training import CRITERIA, Curve, Schedule, train, validate
from clozekit.progress import log
from clozekit.runtime.pieces import Spacing
from clozekit.templates.pattern import Pattern, PieceTokenizer
from clozekit.templates.template import FIELD_ALIASES, Template, escaped
from clozekit.templates.verbalizer import LabelWords, Verbalizer

_CANDIDATES = 100
"""For each class. The beam is as wide, so with two classes every combination is scored."""
_ROWS_FOR_WORDS = 512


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
    sample = torch.randperm(len(examples))[:_ROWS_FOR_WORDS].tolist()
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


_MOST_STEPS = 18
_ROWS_FOR_TEMPLATES, _MOST_TOKENS = 32, 64
"""What T5 reads: so many rows, and so much of each text."""


@dataclass(frozen=True)
class _Hypothesis:
    tokens: list[int]
    log_probability: float
    cache: Any


@torch.no_grad()
def generate_templates(
    name: str | os.PathLike[str], rows: Sequence[Row], words: Sequence[str], width: int, device: torch.device
) -> list[str]:
    """Templates with a field for each text of a row, likeliest first. `words` has each row's label word."""
    writer = _Writer(name, device)
    sample = torch.randperm(len(rows))[:_ROWS_FOR_TEMPLATES].tolist()
    rows, words = [rows[i] for i in sample], [words[i] for i in sample]
    fields = [f"{{{alias}}}" for alias in FIELD_ALIASES[: len(rows[0])]]
    found = []
    # The number of texts before the answer: it goes after or before a single text, and between a pair.
    for place in [1, 0] if len(fields) == 1 else [1]:
        for hypothesis in writer.beam_search(writer.inputs(rows, words, place), width):
            before, after = map(escaped, writer.spans(hypothesis.tokens))
            parts = [*fields[:place], before, "{mask}", after, *fields[place:]]
            found.append((hypothesis.log_probability, _joined(parts)))
    if not found:
        raise InputError(
            f"The generator {name} finished no template in {_MOST_STEPS} tokens. Choose another."
        )
    return list(dict.fromkeys(template for _, template in sorted(found, reverse=True)))


class _Writer:
    """T5 answers "<X> word <Y>" with "<X> a span <Y> a span <Z>", where those three are its sentinels."""

    def __init__(self, name: str | os.PathLike[str], device: torch.device) -> None:
        model, self.tokenizer = load_generator(name)
        self.model, self.device = model.to(device).eval(), device
        self.x, self.y, self.z = self.tokenizer.convert_tokens_to_ids([f"<extra_id_{n}>" for n in range(3)])

    def inputs(self, rows: Sequence[Row], words: Sequence[str], place: int) -> list[Tensor]:
        pieces, inputs = PieceTokenizer(self.tokenizer), []
        for row, word in zip(rows, words, strict=True):
            answer, *texts = (ids[:_MOST_TOKENS] for ids in pieces.encode([word, *row], Spacing.START))
            parts = [*texts[:place], [self.x, *answer, self.y], *texts[place:], [self.tokenizer.eos_token_id]]
            inputs.append(torch.tensor([token for part in parts for token in part], device=self.device))
        return inputs

    def beam_search(self, inputs: list[Tensor], width: int) -> list[_Hypothesis]:
        """One beam for all the inputs together, on their mean logits. It gives what was finished."""
        is_token = pad_sequence([torch.ones_like(ids) for ids in inputs], batch_first=True)
        encoded = self.model.encoder(pad_sequence(inputs, batch_first=True), attention_mask=is_token)
        beam = [_Hypothesis([self.model.config.decoder_start_token_id, self.x], 0.0, None)]
        finished: list[_Hypothesis] = []
        for _ in range(_MOST_STEPS):
            longer = [each for start in beam for each in self._continued(start, encoded, is_token, width)]
            best = sorted(longer, key=lambda each: -each.log_probability)[: width - len(finished)]
            finished += [each for each in best if self._is_finished(each.tokens)]
            if not (beam := [each for each in best if not self._is_finished(each.tokens)]):
                break
        return finished

    def spans(self, tokens: list[int]) -> list[str]:
        middle = tokens.index(self.y)
        return [self.tokenizer.decode(span).strip() for span in (tokens[2:middle], tokens[middle + 1 : -1])]

    def _continued(self, start: _Hypothesis, encoded: Any, is_token: Tensor, width: int) -> list[_Hypothesis]:
        cache, unread = start.cache, start.tokens
        if cache is not None:  # Its siblings need their own keys as they are. The inputs' are shared by all.
            cache = EncoderDecoderCache(deepcopy(cache.self_attention_cache), cache.cross_attention_cache)
            unread = unread[-1:]
        ids = torch.tensor([unread], device=self.device).expand(len(is_token), -1)
        # The cache goes in and out by position, since Transformers has renamed it within version 5.
        logits, cache = self.model(None, is_token, ids, None, encoded, cache, use_cache=True)[:2]
        scores = logits[:, -1].mean(0).log_softmax(0)[: len(self.tokenizer)]
        ends = [self.z, self.tokenizer.eos_token_id] if self.y in start.tokens else [self.y]
        scores[[token for token in self.tokenizer.all_special_ids if token not in ends]] = -torch.inf
        best = scores.topk(min(width, int(scores.isfinite().sum())))
        return [
            _Hypothesis([*start.tokens, token], start.log_probability + score, cache)
            for score, token in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    def _is_finished(self, tokens: list[int]) -> bool:
        return tokens[-1] in (self.z, self.tokenizer.eos_token_id)


def _joined(parts: list[str]) -> str:
    """With spaces between the parts, though none before closing punctuation."""
    return "".join(part if part[0] in ".,;:!?" else f" {part}" for part in parts if part).strip()


class Candidate(NamedTuple):
    template: str | None
    words: LabelWords


class Trial(NamedTuple):
    candidate: Candidate
    prompt: ClozePrompt
    curve: Curve
    rank: tuple[float, ...]
    """The best trial sorts first."""


@dataclass(frozen=True)
class Trials:
    task: Task
    model: str | os.PathLike[str]
    schedule: Schedule
    pool: Pool | None
    """None for prompts with no demonstrations."""

    def best(self, candidates: Sequence[Candidate]) -> Trial:
        """Only the best model so far stays in memory."""
        if len(candidates) > 1 and not self.task.split_examples()[1]:
            log.warning("With no rows to validate on, the search's first prompt is taken untried.")
            candidates = candidates[:1]
        return min(map(self._run, candidates), key=lambda trial: trial.rank)

    def ranked(self, candidates: Sequence[Candidate]) -> list[Trial]:
        return sorted(map(self._run, candidates), key=lambda trial: trial.rank)

    def _run(self, candidate: Candidate) -> Trial:
        backbone = self.task.load(self.model)
        pattern = replace(self.task, template=candidate.template).pattern(backbone)
        parts = backbone, pattern, Verbalizer.from_words(candidate.words, pattern)
        prompt = DemonstratedPrompt(*parts, self.pool) if self.pool else ClozePrompt(*parts)
        examples, validation = self.task.split_examples()
        held_out = self._labelled(validation, pattern) if validation else None
        curve = train(prompt, self._labelled(examples, pattern), held_out, self.schedule)
        rank = CRITERIA[self.schedule.select_by](validate(prompt, held_out)) if held_out else ()
        return Trial(candidate, prompt, curve, rank)

    def _labelled(self, examples: Examples, pattern: Pattern) -> Labelled:
        labelled = self.task.labelled(examples, pattern)
        return replace(labelled, rows=self.pool.queries(pattern, examples.rows)) if self.pool else labelled
