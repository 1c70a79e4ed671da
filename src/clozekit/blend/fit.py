"""The steps of the default method's fit, in the order that `FewShotClassifier.fit` takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from clozekit import progress
from clozekit.blend.class_weights import reweighted
from clozekit.blend.head import HeadData, fit_head, fit_multi_label_head, fit_shortlist, prior_shortlist
from clozekit.blend.left_out import LeftOut, clearly_better
from clozekit.blend.network import FittedBlend, read_rows, truncated_in_any
from clozekit.blend.ridge import ridge_memory
from clozekit.blend.self_training import PseudoLabels, mix_offsets, pseudo_labels, self_trained, trust_in_mix
from clozekit.blend.training_set import Stage, TrainingSet, Tuning
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.blend.views.view import View, name_vectors
from clozekit.data.repeats import merged
from clozekit.data.splits import hold_out, stratified_sample
from clozekit.errors import InputError
from clozekit.memory import require_memory
from clozekit.models.task import Task
from clozekit.models.training import Schedule
from clozekit.runtime.blend import Cascade, Judge, Reranker, margins
from clozekit.runtime.encoder import Floats
from clozekit.runtime.head import Head
from clozekit.runtime.views import Question
from clozekit.templates.truncation import report_truncation

_MOST_TUNING_ROWS = 1024
_TEMPERATURE_AFTER_TUNING = 1 / 0.85
"""Tuned features give overconfident scores, so the frozen features' temperature is raised by this factor."""
_ROUNDS = 2
_UNSURE_SHARE = 0.2
"""The share of the rows that a cascade passes on to the other views."""
_FEWEST_FOR_A_QUANTILE = 16


def fit_views(views: list[View], task: Task) -> tuple[list[View], EntailmentView | None]:
    """Return the views for the head, and the entailment model if it is to judge classes by their names."""
    for view in views:
        view.fit(task)
    judges = [view for view in views if isinstance(view, EntailmentView) and view.hypotheses_]
    if len(judges) > 1 or (judges and task.examples.is_multi_label):
        raise InputError("A task can have one entailment model at most, and a multi-label task none.")
    return [view for view in views if view not in judges], judges[0] if judges else None


def check_rows(views: list[View], data: TrainingSet) -> None:
    """Refuse a head that cannot be fitted, and report truncation, before the work that may take hours."""
    rows, classes = data.rows, len(data.task.classes)
    has_rowless_class = len(data.examples.counts()) < classes and not data.examples.is_multi_label
    if has_rowless_class and all(name_vectors(view, classes) is None for view in views):
        raise InputError("These views cannot score a class by its name, so every class needs a labelled row.")
    widths = [vectors.shape[1] for vectors in read_rows(views, rows[:1])]
    size, with_few_classes = (ridge_memory(len(rows), widths, count) for count in (classes, 2))
    cause = "classes" if size > 2 * with_few_classes else "rows"
    require_memory(size, f"Fitting {len(rows):,} rows in {classes:,} classes", f"Use fewer {cause}.")
    report_truncation(truncated_in_any(views, rows), len(rows), "training texts")


def tune(views: list[View], data: TrainingSet, schedule: Schedule) -> Tuning | None:
    """Tune the views in place, on a sample of the rows to bound the cost. None if all are frozen."""
    task, labelled = data.task, reweighted(merged(data.task.examples), data.class_weights)
    trained, held_out = (labelled, task.validation) if task.validation else hold_out(labelled, task.seed)
    examples = stratified_sample(trained, max(_MOST_TUNING_ROWS, 2 * len(task.classes)))
    validation = held_out and stratified_sample(held_out, _MOST_TUNING_ROWS // 4)
    names = [name_vectors(view, len(task.classes)) for view in views]
    results = [view.tune(task, examples, validation, schedule) for view in views]
    if not (curves := [each.curve for each in results if each.curve]):
        return None
    before = data.head_data(examples, views, [each.vectors_before for each in results], names)
    return Tuning(examples, before, fit_head(before), curves[0])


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
    is_unseen = ~torch.isin(encoded.groups, tuning.features.groups)
    return Stage(data.examples, encoded, fit_head(encoded, prior, is_unseen))


def fit_reranker(judge: Judge, data: TrainingSet, left_out: LeftOut | None) -> Reranker:
    """Return the reranker, with the share in the answer that the left-out rows bear out."""
    task = data.task
    prior = Reranker(_RememberingJudge(judge), prior_shortlist(len(task.classes), len(task.examples)))
    if left_out is None:
        return prior
    logits, evidence = left_out.logits, prior.evidence(left_out.examples.rows, left_out.logits)
    arrays = map(torch.from_numpy, (logits, evidence, left_out.targets))
    return replace(prior, shortlist=fit_shortlist(prior.shortlist, *arrays))


@dataclass(frozen=True)
class _RememberingJudge:
    """A judge that answers each question once, since a fit asks about the same rows several times."""

    judge: Judge
    verdicts: dict[Question, float] = field(default_factory=dict)

    def log_odds(self, questions: Sequence[Question]) -> Floats:
        if new := [question for question in questions if question not in self.verdicts]:
            self.verdicts.update(zip(new, self.judge.log_odds(new).tolist(), strict=True))
        return np.array([self.verdicts[question] for question in questions], dtype=np.float32)


def without_judge_cache(blend: FittedBlend) -> FittedBlend:
    """Return the network to keep, whose reranker no longer remembers the training texts."""
    if blend.reranker and isinstance(remembering := blend.reranker.judge, _RememberingJudge):
        return replace(blend, reranker=replace(blend.reranker, judge=remembering.judge))
    return blend


@dataclass(frozen=True)
class SelfTraining:
    """What the unlabelled rows and the audit rows teach a head."""

    pseudo_labels: PseudoLabels
    offsets: Floats

    def refit(self, supervised: Stage) -> Head:
        """Return the head that has learnt this too."""
        trained = self_trained(supervised.features, supervised.fit, self.pseudo_labels)
        return replace(trained, offsets=self.offsets)


def self_train(supervised: Stage, data: TrainingSet, reranker: Reranker | None) -> SelfTraining:
    """Return the classes' mix, and the labels that the head gives the unlabelled rows after some rounds."""

    def guesses(head: Head) -> Tensor:
        logits = head(supervised.features.unlabelled)
        return torch.from_numpy(reranker(data.task.unlabelled, logits) if reranker else logits)

    logits = guesses(replace(supervised.fit.head, offsets=data.offsets))
    trust, mix = 0.0, torch.zeros(len(data.offsets))
    if data.follows_mix:
        trust = trust_in_mix(len(data.examples), len(data.offsets))
        is_audit = torch.tensor(data.examples.audit or [False] * len(data.examples), dtype=torch.bool)
        mix = mix_offsets(logits, trust, supervised.features.targets, is_audit)
    self_training = SelfTraining(pseudo_labels(logits + mix, trust), data.offsets + mix.numpy())
    for _ in range(_ROUNDS - 1):
        self_training = replace(
            self_training, pseudo_labels=pseudo_labels(guesses(self_training.refit(supervised)), trust)
        )
    return self_training


def fit_cascade(
    views: list[View],
    data: TrainingSet,
    supervised: Stage,
    tuning: Tuning | None,
    self_training: SelfTraining,
    left_out: LeftOut | None,
) -> tuple[Cascade | None, LeftOut | None]:
    """Return a cascade that starts with the embedder, and the left-out rows as it would answer them.

    There is none if the labelled rows are too few to judge by, or show that all rows need every view.
    """
    if left_out is None or len(left_out.examples) < _FEWEST_FOR_A_QUANTILE or data.examples.is_multi_label:
        return None, left_out
    view = next(number for number, each in enumerate(views) if isinstance(each, EmbeddingView))
    first_tuning = tuning and tuning.in_one_view(view)
    first = fit_supervised(supervised.features.in_one_view(view), data, first_tuning)
    first_logits = left_out.logits_from(first, first_tuning)
    head, limit = self_training.refit(first), float(np.quantile(margins(first_logits), _UNSURE_SHARE))
    cascade = Cascade(view, head, limit)
    logits = cascade.refined(first_logits, left_out.logits.__getitem__)
    if clearly_better(left_out.logits, logits, left_out.targets):
        return None, left_out
    if len(data.task.unlabelled) >= _FEWEST_FOR_A_QUANTILE:  # Tuning and self-training move the margins.
        limit = float(np.quantile(margins(head(first.features.unlabelled)), _UNSURE_SHARE))
    return replace(cascade, least_margin=limit), replace(left_out, logits=logits)
