"""LM-BFF in full (Gao et al. 2021): demonstrations, searched label words and generated templates."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from clozekit.blend.views.embedding import EmbeddingView
from clozekit.data.examples import Examples, Row, text_key
from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.errors import InputError
from clozekit.methods.base.classifier import FittedNetwork
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number, one_of
from clozekit.models.backbone import Backbone
from clozekit.models.checkpoint import check_generator, load_generator
from clozekit.models.hub import model_revision
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.ensemble import Ensemble
from clozekit.models.networks.prompt import Prompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.models.training import CRITERIA, Curve, Schedule, train, validate
from clozekit.progress import log
from clozekit.runtime.manifest import State
from clozekit.runtime.pieces import Spacing
from clozekit.runtime.predictor import Advance, no_progress
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.pattern import Pattern, PieceTokenizer
from clozekit.templates.template import FIELD_ALIASES, Template, escaped
from clozekit.templates.verbalizer import LabelWords, Verbalizer

# Demonstrations: after the query, one answered training row of each class.

_ROWS_AT_ONCE = 256
"""Each becomes several long inputs."""


class Embedder(Protocol):
    """A fitted view, whose vectors have length 1."""

    @property
    def backbones(self) -> list[Backbone]: ...

    def transform(self, rows: Sequence[Row]) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class Query(Encoded):
    """A row in the template, with what it takes to choose its demonstrations."""

    texts: Row
    vector: NDArray[np.float32] | None


@dataclass(frozen=True, eq=False)
class DemonstrationPool:
    """The training rows, from which demonstrations are drawn."""

    rows: list[Row]
    targets: NDArray[np.int64]
    embedder: Embedder | None
    vectors: NDArray[np.float32] | None
    draws: NDArray[np.float32]
    """For each draw of a prediction, a random priority for each row. They are fixed at the fit, so that an
    answer is the same every time, and in any batch."""

    @classmethod
    def of(
        cls, rows: list[Row], targets: Tensor, embedder: Embedder | None, draws: int
    ) -> "DemonstrationPool":
        vectors = _embedded(embedder, rows) if embedder else None
        return cls(rows, targets.numpy(), embedder, vectors, torch.rand(draws, len(rows)).numpy())

    def queries(self, pattern: Pattern, rows: Sequence[Row]) -> list[Encoded]:
        vectors = _embedded(self.embedder, rows) if self.embedder else [None] * len(rows)
        return [
            Query(**vars(encoded), texts=row, vector=vector)
            for encoded, row, vector in zip(pattern.encode(rows), rows, vectors, strict=True)
        ]

    def choose(self, query: Query, draws: NDArray[np.float32]) -> NDArray[np.int64]:
        """For each draw, a row of each class: that of highest priority in the half nearest to the query.

        The query's own text is never chosen, so a class that has no other goes without.
        """
        is_other = self._texts != self._text_numbers.get(text_key(query.texts), -1)
        likeness = None if self.vectors is None or query.vector is None else self.vectors @ query.vector
        chosen = []
        for target in np.unique(self.targets[is_other]):
            rows = np.flatnonzero(is_other & (self.targets == target))
            if likeness is not None:
                rows = rows[np.argsort(-likeness[rows], kind="stable")[: max(1, len(rows) // 2)]]
            chosen.append(rows[draws[:, rows].argmax(1)])
        return np.array(chosen, dtype=np.int64).reshape(-1, len(draws)).T

    def state(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("rows", "targets", "embedder", "vectors", "draws")}

    @cached_property
    def _text_numbers(self) -> dict[Row, int]:
        """The repeats of a text share a number."""
        return {text_key(row): number for number, row in enumerate(self.rows)}

    @cached_property
    def _texts(self) -> NDArray[np.int64]:
        return np.array([self._text_numbers[text_key(row)] for row in self.rows])


class DemonstratedPrompt(ClozePrompt):
    """It trains and infers on rows from `DemonstrationPool.queries`, and adds the demonstrations itself."""

    holds_texts = True
    """So that the model card warns of it."""

    def __init__(
        self, backbone: Backbone, pattern: Pattern, verbalizer: Verbalizer, pool: DemonstrationPool
    ) -> None:
        super().__init__(backbone, pattern, verbalizer)
        self.pool = pool
        self.demonstrations = [
            _answered(row, verbalizer.tokens[target][0])
            for row, target in zip(pattern.encode(pool.rows), pool.targets, strict=True)
        ]

    def inputs(self, query: Encoded, draws: NDArray[np.float32]) -> list[Encoded]:
        """For each draw, the query with its demonstrations. What overflows is cut from the end."""
        assert isinstance(query, Query)
        inputs = []
        for chosen in self.pool.choose(query, draws):
            ids = np.concatenate([query.ids, *(self.demonstrations[row] for row in chosen)])
            if len(ids) > self.pattern.max_length:
                ids = np.append(ids[: self.pattern.max_length - 1], ids[-1])  # The end token stays.
            added = (0, len(ids) - len(query))
            roles = np.pad(query.roles, added, constant_values=Role.TEXT)
            inputs.append(Encoded(ids, roles, np.pad(query.segments, added), query.truncated))
        return inputs

    def loss(self, examples: Labelled) -> Tensor:
        """Every step draws afresh."""
        draws = torch.rand(len(examples), 1, len(self.pool.rows)).numpy()
        rows = [self.inputs(query, draw)[0] for query, draw in zip(examples.rows, draws, strict=True)]
        return super().loss(replace(examples, rows=rows))

    def infer(self, rows: Sequence[Encoded], advance: Advance = no_progress) -> Tensor:
        """For validation, which takes one draw so that it costs less than training."""
        return super().infer([self.inputs(query, self.pool.draws[:1])[0] for query in rows], advance)

    def logits(self, rows: Sequence[Row], advance: Advance = no_progress) -> Tensor:
        """The mean over the draws."""
        logits = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            queries = self.pool.queries(self.pattern, rows[start : start + _ROWS_AT_ONCE])
            inputs = [each for query in queries for each in self.inputs(query, self.pool.draws)]
            logits.append(super().infer(inputs).unflatten(0, (len(queries), -1)).mean(1))
            advance(len(queries))
        return torch.cat(logits)

    def state(self) -> dict[str, object]:
        return super().state() | {"pool": self.pool.state()}

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone, *(self.pool.embedder.backbones if self.pool.embedder else [])]


def _embedded(embedder: Embedder, rows: Sequence[Row]) -> NDArray[np.float32]:
    """A pair is read as one text."""
    return embedder.transform([(" ".join(row),) for row in rows])


def _answered(row: Encoded, word: list[int]) -> NDArray[np.int64]:
    """A row's tokens with a label word in the mask's place, and with no start token."""
    start, mask = np.argmax(row.roles != Role.SPECIAL), np.argmax(row.roles == Role.ANSWER)
    return np.concatenate([row.ids[start:mask], word, row.ids[mask + 1 :]])


# The search for label words.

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
        tie_breaks = margins.sigmoid().mean(1).nan_to_num() * examples.weights.min()
        scores = (margins > 0).float() @ weights + tie_breaks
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


# The search for templates.

_MOST_STEPS = 18
_ROWS_FOR_TEMPLATES, _MOST_TOKENS = 32, 64
"""What T5 reads: so many rows, and so much of each text."""


@dataclass(frozen=True)
class _Hypothesis:
    tokens: list[int]
    log_probability: float
    cache: EncoderDecoderCache | None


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

    def _continued(
        self, start: _Hypothesis, encoded: BaseModelOutput, is_token: Tensor, width: int
    ) -> list[_Hypothesis]:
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


# Trial fits, among which validation chooses.


class Candidate(NamedTuple):
    template: str | None
    words: LabelWords


class TrialFit(NamedTuple):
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
    pool: DemonstrationPool | None
    """None for prompts with no demonstrations."""

    def best(self, candidates: Sequence[Candidate]) -> TrialFit:
        """Only the best model so far stays in memory."""
        if len(candidates) > 1 and not self.task.split_examples()[1]:
            log.warning("With no rows to validate on, the search's first prompt is taken untried.")
            candidates = candidates[:1]
        return min(map(self._run, candidates), key=lambda trial: trial.rank)

    def ranked(self, candidates: Sequence[Candidate]) -> list[TrialFit]:
        return sorted(map(self._run, candidates), key=lambda trial: trial.rank)

    def _run(self, candidate: Candidate) -> TrialFit:
        backbone = self.task.load(self.model)
        pattern = replace(self.task, template=candidate.template).pattern(backbone)
        parts = backbone, pattern, Verbalizer.from_words(candidate.words, pattern)
        prompt = DemonstratedPrompt(*parts, self.pool) if self.pool else ClozePrompt(*parts)
        examples, validation = self.task.split_examples()
        held_out = self._labelled(validation, pattern) if validation else None
        curve = train(prompt, self._labelled(examples, pattern), held_out, self.schedule)
        rank = CRITERIA[self.schedule.select_by](validate(prompt, held_out)) if held_out else ()
        return TrialFit(candidate, prompt, curve, rank)

    def _labelled(self, examples: Examples, pattern: Pattern) -> Labelled:
        labelled = self.task.labelled(examples, pattern)
        return replace(labelled, rows=self.pool.queries(pattern, examples.rows)) if self.pool else labelled


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class LMBFFClassifier(PromptClassifier):
    """A prompt that is followed by an answered training row of each class. It can also search for its prompt.

    A fitted or saved model holds the training texts, since it needs them as demonstrations.

    Parameters
    ----------
    demonstrations : bool, default=True
        Whether training rows follow each input.
    n_draws : int, default=4
        A prediction is the mean over so many draws of demonstrations. The authors use 16, and 4 for MNLI.
    embedder : str, path or None, default="sentence-transformers/all-MiniLM-L6-v2"
        Demonstrations come from the half of a class that it finds nearest to the input. With None they come
        from the whole class.
    search_label_words : bool, default=False
        Whether to search for label words, in the place of `verbalizer`.
    generate_templates : bool, default=False
        Whether `generator` writes templates, in the place of `template`.
    generator : str or path, default="google-t5/t5-small"
        A T5 model. The authors use T5-3B.
    beam_width : int, default=10
        The generator's. The authors use 100.
    n_trials : int, default=3
        Each search fine-tunes a model for so many of its best finds, and validation chooses among them.
    ensemble : bool, default=False
        Whether to keep all the models of the last search, and average their logits.

    Attributes
    ----------
    template_ : str
        The template that the fit ended with. In an ensemble this is the best model's, as the label words and
        the curve are.
    models_ : list of str
        The pretrained models that it uses.

    References
    ----------
    Gao, Fisch and Chen 2021, "Making Pre-trained Language Models Better Few-shot Learners", arXiv:2012.15723.

    Examples
    --------
    >>> clf = LMBFFClassifier("distilbert/distilroberta-base", template="{text} It was {mask}.", max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["great", "terrible"]).predict(["A wonderful film."])[0]
    'great'
    """

    demonstrations: bool = one_of(True, False)
    n_draws: int = number(4, at_least=1)
    embedder: str | os.PathLike[str] | None = "sentence-transformers/all-MiniLM-L6-v2"
    search_label_words: bool = one_of(False, True)
    generate_templates: bool = one_of(False, True)
    generator: str | os.PathLike[str] = "google-t5/t5-small"
    beam_width: int = number(10, at_least=1)
    n_trials: int = number(3, at_least=1)
    ensemble: bool = one_of(False, True)

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fine-tune the model with demonstrations, once for each prompt that there is to try."""
        task = self.check_input(X, y, validation, sample_weight)
        with self.fitting(task):
            trials = Trials(task, self.model, Schedule.of(self), self._pool(task))

            # 1. Label words, for the written template.
            candidates = [Candidate(task.template, words) for words in self._label_words(task)]

            # 2. Templates, for the best of those words.
            if self.generate_templates:
                _, words = trials.best(candidates).candidate if len(candidates) > 1 else candidates[0]
                examples, device = task.split_examples()[0], task.hardware.device
                answers = [words[label][0] for label in examples.labels]
                templates = generate_templates(
                    self.generator, examples.rows, answers, self.beam_width, device
                )
                candidates = [Candidate(template, words) for template in templates[: self.n_trials]]

            # 3. Fine-tuning.
            kept = trials.ranked(candidates) if self.ensemble else [trials.best(candidates)]
            prompts, self.curve_ = [trial.prompt for trial in kept], kept[0].curve
            self.network_ = prompts[0] if len(prompts) == 1 else Ensemble(prompts, [1.0] * len(prompts))
        return self

    def _checked_task(self, task: Task) -> Task:
        if self.ensemble and not (self.search_label_words or self.generate_templates):
            raise InputError("An ensemble needs prompts: set generate_templates or search_label_words too.")
        for name, model in self._other_models().items():
            if not isinstance(model, str | os.PathLike):
                raise InputError(f"{name} must be a hub name or a folder, not a {type(model).__name__}.")
        if self.demonstrations and self.embedder:
            EmbeddingView(self.embedder).check()
        if self.generate_templates:
            check_generator(self.generator)
            if len(task.fields) > 2:
                raise InputError(f"Templates are generated for one text or two, not {len(task.fields)}.")
        return task

    def restore_network(self, state: State) -> FittedNetwork:
        if "members" in state:
            return Ensemble.restore(state, self._restore_prompt)
        return self._restore_prompt(state)

    def model_revision(self) -> str:
        return ",".join(map(model_revision, [self.model, *self._other_models().values()]))

    @property
    def models_(self) -> list[str]:
        check_is_fitted(self)
        return [os.fspath(name) for name in (self.model, *self._other_models().values())]

    def _restore_prompt(self, state: State) -> Prompt:
        parts = state["backbone"], state["pattern"], state["verbalizer"]
        prompt = (
            DemonstratedPrompt(*parts, DemonstrationPool(**state["pool"]))
            if "pool" in state
            else ClozePrompt(*parts)
        )
        return prompt.eval()

    def _pool(self, task: Task) -> DemonstrationPool | None:
        if not self.demonstrations:
            return None
        examples = task.split_examples()[0]
        embedder = EmbeddingView(self.embedder).fit(task) if self.embedder else None
        return DemonstrationPool.of(examples.rows, task.targets(examples), embedder, int(self.n_draws))

    def _label_words(self, task: Task) -> list[LabelWords]:
        """Return the label words to try. Where the classes' names are only codes, words are searched for."""
        backbone, classes = task.load(self.model), task.classes.tolist()
        pattern = task.pattern(backbone)
        examples, _ = task.split(pattern)
        if not self.search_label_words:
            if task.given_words:
                return [task.given_words]
            if named := Verbalizer.from_names(classes, pattern):
                return [named.words]
        count = self.n_trials if self.search_label_words else 1
        found = rank_word_combinations(backbone, pattern, examples, count)
        return [{label: [word] for label, word in zip(classes, words, strict=True)} for words in found]

    def _other_models(self) -> dict[str, str | os.PathLike[str]]:
        """Return the embedder and the generator, by setting, where they are in use."""
        models = {"embedder": self.embedder} if self.demonstrations and self.embedder else {}
        return models | ({"generator": self.generator} if self.generate_templates else {})
