"""The steps of the default method's fit, in the order that `FewShotClassifier.fit` takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray

from clozekit import progress
from clozekit.blend.class_weights import logit_offsets, reweighted
from clozekit.blend.head import (
    HeadData,
    HeadFit,
    fit_head,
    fit_multi_label_head,
    fit_shortlist,
    prior_shortlist,
)
from clozekit.blend.network import FittedBlend, read_rows, truncated_in_any
from clozekit.blend.ridge import ridge_memory
from clozekit.blend.self_training import self_train
from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.view import View, features, name_vectors, row_vectors
from clozekit.data.examples import Examples, Row, text_key
from clozekit.data.repeats import conflicts, merged, near_repeat_groups
from clozekit.data.splits import hold_out, stratified_sample
from clozekit.labels import Label
from clozekit.memory import require_memory
from clozekit.methods.base import accuracy, novelty
from clozekit.methods.base.accuracy import MOST_ROWS, HeldOut, State
from clozekit.methods.base.novelty import References
from clozekit.methods.base.review import AccuracyTest, TypicalRows, fit_review, gibberish_rows
from clozekit.models.task import Task
from clozekit.models.training import Curve, Schedule
from clozekit.runtime.answers import confidences, probabilities_from
from clozekit.runtime.blend import Judge, Reranker
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import Head
from clozekit.runtime.views import Question
from clozekit.templates.truncation import report_truncation

_MOST_TUNING_ROWS = 1024
_TEMPERATURE_AFTER_TUNING = 1 / 0.85
"""Tuned features give overconfident scores, so the frozen features' temperature is raised by this factor."""
_MOST_SCORES = 2**22
"""Held-out rows times classes."""
_NO_SUCH_CLASS = -1e4
"""The logit of a class that the fit would not have had."""


@dataclass(frozen=True)
class TrainingSet:
    """The rows that the head learns from, with the settings that say how."""

    task: Task
    examples: Examples
    """The training and validation rows, with repeats merged, and weighted by class."""
    class_weights: dict[Label, float] | None
    scores_by_names: bool
    """Whether the classes' names score a text directly, and are not only the head's prior."""
    classes_are_named: bool
    """Whether the user listed the classes, so that one exists even with no row."""

    @property
    def rows(self) -> list[Row]:
        """The labelled rows, and then the unlabelled."""
        return self.examples.rows + self.task.unlabelled

    def head_data(
        self, examples: Examples, views: list[View], vectors: list[Floats], names: list[Floats | None]
    ) -> HeadData:
        each = [features(*parts) for parts in zip(views, vectors, names, strict=True)]
        groups = torch.tensor([self._groups[text_key(row)] for row in examples.rows], dtype=torch.int64)
        targets, weights = self.task.targets(examples), self.task.weights(examples)
        return HeadData(each, targets, weights, len(self.task.classes), self.scores_by_names, groups)

    @cached_property
    def _groups(self) -> Mapping[Row, int]:
        """A number for each text, which near repeats share."""
        rows = self.examples.rows
        return dict(zip(map(text_key, rows), near_repeat_groups(rows), strict=True))


@dataclass(frozen=True)
class Stage:
    """A head's fit, with the labelled rows and the vectors that it was fitted on."""

    examples: Examples
    data: HeadData
    fit: HeadFit


@dataclass(frozen=True)
class Tuning(Stage):
    """The rows that the views were tuned on, as they were read before: afterwards they look too easy."""

    curve: Curve


def check_rows(views: list[View], data: TrainingSet) -> None:
    """Refuse a head that memory cannot hold, and report truncation, before the work that may take hours."""
    rows, classes = data.rows, len(data.task.classes)
    widths = [vectors.shape[1] for vectors in read_rows(views, rows[:1])]
    size, with_few_classes = (ridge_memory(len(rows), widths, count) for count in (classes, 2))
    cause = "classes" if size > 2 * with_few_classes else "rows"
    require_memory(size, f"Fitting {len(rows):,} rows in {classes:,} classes", f"Use fewer {cause}.")
    report_truncation(truncated_in_any(views, rows), len(rows), "training texts")


def tune(views: list[View], data: TrainingSet, schedule: Schedule) -> Tuning:
    """Tune the views in place, on a sample of the rows, so that the cost has a bound."""
    task, labelled = data.task, reweighted(merged(data.task.examples), data.class_weights)
    trained, held_out = (labelled, task.validation) if task.validation else hold_out(labelled, task.seed)
    examples = stratified_sample(trained, max(_MOST_TUNING_ROWS, 2 * len(task.classes)))
    validation = held_out and stratified_sample(held_out, _MOST_TUNING_ROWS // 4)
    names = [name_vectors(view, len(task.classes)) for view in views]
    results = [view.tune(task, examples, validation, schedule) for view in views]
    before = data.head_data(examples, views, [each.vectors_before for each in results], names)
    return Tuning(examples, before, fit_head(before), results[0].curve)


def encode(views: list[View], data: TrainingSet) -> HeadData:
    """Return every row's vectors, and those of the classes' names."""
    with progress.bar("Reading the rows", len(data.rows)) as advance:
        vectors = read_rows(views, data.rows, advance)
    names = [name_vectors(view, len(data.task.classes)) for view in views]
    return data.head_data(data.examples, views, vectors, names)


def fit_supervised(encoded: HeadData, data: TrainingSet, tuning: Tuning | None) -> Stage:
    """Return the head of the labelled rows, calibrated on those that tuning has not seen."""
    if data.examples.is_multi_label:
        return Stage(data.examples, encoded, fit_multi_label_head(encoded))
    if tuning is None:
        return Stage(data.examples, encoded, fit_head(encoded))
    before = tuning.fit.calibration
    prior = before and replace(before, temperature=_TEMPERATURE_AFTER_TUNING * before.temperature)
    is_unseen = ~torch.isin(encoded.groups, tuning.data.groups)
    return Stage(data.examples, encoded, fit_head(encoded, prior, is_unseen))


def fit_reranker(judge: Judge, data: TrainingSet, supervised: Stage, tuning: Tuning | None) -> Reranker:
    """Return the reranker, with the share in the answer that the held-out rows bear out."""
    task = data.task
    prior = Reranker(_RememberingJudge(judge), prior_shortlist(len(task.classes), len(task.examples)))
    # Named or not, a lone row keeps its class here: no weight can make up for a missing class.
    if (held_out := _held_out_logits(task, supervised, tuning, classes_are_named=True)) is None:
        return prior
    examples, logits = held_out
    evidence = torch.from_numpy(prior.evidence(examples.rows, logits))
    shortlist = fit_shortlist(prior.shortlist, torch.from_numpy(logits), evidence, task.targets(examples))
    return replace(prior, shortlist=shortlist)


@dataclass(frozen=True)
class _RememberingJudge:
    """A judge that answers each question once, since a fit asks about the same rows several times."""

    judge: Judge
    verdicts: dict[Question, float] = field(default_factory=dict)

    def log_odds(self, questions: Sequence[Question]) -> Floats:
        if new := [question for question in questions if question not in self.verdicts]:
            self.verdicts.update(zip(new, self.judge.log_odds(new).tolist(), strict=True))
        return np.array([self.verdicts[question] for question in questions], dtype=np.float32)


def without_texts(blend: FittedBlend) -> FittedBlend:
    """Return the network to keep, whose reranker no longer remembers the training texts."""
    if blend.reranker and isinstance(remembering := blend.reranker.judge, _RememberingJudge):
        return replace(blend, reranker=replace(blend.reranker, judge=remembering.judge))
    return blend


def final_head(supervised: Stage, data: TrainingSet, reranker: Reranker | None) -> Head:
    """Return the head after self-training on the unlabelled rows, with the classes' weights."""
    reranked = partial(reranker, data.task.unlabelled) if reranker else np.asarray
    head = self_train(supervised.data, supervised.fit, reranked)
    return replace(head, offsets=logit_offsets(data.class_weights))


def review_by_leaving_out(
    blend: FittedBlend, data: TrainingSet, supervised: Stage, tuning: Tuning | None
) -> State:
    """Return the `review_`. It tests `supervised`, since self-training gives a left-out row's label back."""
    task, multi_label = data.task, data.examples.is_multi_label
    unlabelled = blend.reranked(task.unlabelled, blend.head(supervised.data.unlabelled))
    guesses = probabilities_from(unlabelled, multi_label)
    confidence = confidences(guesses, multi_label)
    if held_out := _held_out_logits(task, supervised, tuning, data.classes_are_named, blend.head.offsets):
        examples, logits = held_out
        probabilities = probabilities_from(blend.reranked(examples.rows, logits), multi_label)
        answers = HeldOut.of(probabilities, task.targets(examples).numpy(), examples.audit)
        evidence = accuracy.evidence_of(answers, len(data.examples))
        is_tuned = tuning is not None
        tested = AccuracyTest(
            accuracy.among_unlabelled(evidence, confidence, by_rank=is_tuned), answers, is_tuned
        )
    else:
        tested = AccuracyTest(accuracy.untested_evidence(confidence))
    return fit_review(task, multi_label, tested, _typical(task, blend.views, supervised, tuning, guesses))


def _held_out_logits(
    task: Task,
    supervised: Stage,
    tuning: Tuning | None,
    classes_are_named: bool,
    offsets: Floats | None = None,
) -> tuple[Examples, Floats] | None:
    """Return one row of each group of near repeats, and its logits had it been left out. None if none can be.

    A row that was tuned on is scored by `tuning`, with its earlier vectors. A row that is alone in its class
    is scored too, as the evidence for classes that have not been seen yet.
    """
    if not task.examples.is_multi_label and supervised.data.are_alone.all():
        return None
    stages = [supervised, tuning] if tuning else [supervised]
    groups = [stage.data.groups.tolist() for stage in stages]
    rows = [(number, row) for number, stage in enumerate(stages) for row in range(len(stage.examples))]
    rows = [rows[i] for i in np.random.RandomState(task.seed).permutation(len(rows))]
    # Audit rows come first: to stand for their groups, and to be kept if there are too many rows.
    rows.sort(key=lambda each: not stages[each[0]].examples.is_audit(each[1]))
    outvoted = [_outvoted(stage.examples) for stage in stages]
    rows = [(number, row) for number, row in rows if row not in outvoted[number]]
    tuned = set(groups[1]) if tuning else set()
    chosen: dict[int, tuple[int, int]] = {}
    for number, row in rows:
        if number or groups[number][row] not in tuned:
            chosen.setdefault(groups[number][row], (number, row))
    kept = list(chosen.values())[: min(MOST_ROWS, _MOST_SCORES // len(task.classes))]

    examples, parts = supervised.examples.take([]), []
    for number, stage in enumerate(stages):
        positions = torch.tensor([row for each, row in kept if each == number], dtype=torch.int64)
        examples += stage.examples.take(positions.tolist())
        logits = stage.fit.left_out_logits(stage.data.views, positions) + (0 if offsets is None else offsets)
        if not examples.is_multi_label and not classes_are_named:
            alone = stage.data.are_alone[positions]
            logits[alone.numpy(), stage.data.targets[positions][alone].numpy()] = _NO_SUCH_CLASS
        parts.append(logits)
    return examples, np.concatenate(parts)


def _outvoted(examples: Examples) -> set[int]:
    """Return the rows of texts that have several labels, but for each text's weightiest."""
    weights = examples.row_weights()
    return {row for rows in conflicts(examples) for row in sorted(rows, key=weights.__getitem__)[:-1]}


def _typical(
    task: Task, views: list[View], supervised: Stage, tuning: Tuning | None, guesses: NDArray[np.float64]
) -> TypicalRows:
    """Return the typical rows in the pretrained models' views, since distance may mean nothing in others."""
    used = [number for number, view in enumerate(views) if isinstance(view, ClozeView | EmbeddingView)]
    is_other = novelty.other_classes(task.classes.tolist(), task.examples.is_multi_label)

    def references_of(stage: Stage, guesses: NDArray[np.float64]) -> References:
        rows, classes = _typical_rows(stage.data.targets.numpy(), guesses, is_other)
        vectors = [stage.data.views[view].rows.numpy()[rows] for view in used]
        texts = stage.examples.rows + task.unlabelled
        return References.of(vectors, classes[rows], [texts[row] for row in rows])

    references = references_of(supervised, guesses)
    distances = novelty.typical_distances(references_of(tuning, guesses[:0]) if tuning else references)
    gibberish = [row_vectors(views[view], gibberish_rows(task)) for view in used]
    return TypicalRows(references, distances, used, gibberish)


def _typical_rows(
    targets: NDArray[np.int64], guesses: NDArray[np.float64], is_other: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the positions of the typical rows, and every row's class.

    They are the labelled rows, and for a class that has none, those that are guessed to have it.
    """
    if targets.ndim == 2:  # Each row counts for its rarest class.
        classes = (targets / targets.sum(0).clip(1)).argmax(1)
        return novelty.reference_rows(classes, is_other), classes
    guessed = guesses.argmax(1)
    stands_in = novelty.surer_rows(guesses, multi_label=False) & ~np.isin(guessed, targets)
    rows = np.flatnonzero(np.append(np.ones(len(targets), bool), stands_in))
    classes = np.append(targets, guessed)
    return rows[novelty.reference_rows(classes[rows], is_other)], classes
