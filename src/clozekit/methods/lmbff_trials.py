"""LM-BFF's way of choosing among prompts: fine-tune a fresh model for each, and ask the validation rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from clozekit.data.examples import Examples
from clozekit.methods.lmbff_demonstrations import DemonstratedPrompt, Pool
from clozekit.models.labelled import Labelled
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.stopping import CRITERIA, Curve
from clozekit.models.task import Task
from clozekit.models.training import Schedule, train, validate
from clozekit.progress import log
from clozekit.templates.pattern import Pattern
from clozekit.templates.verbalizer import LabelWords, Verbalizer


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
        if len(candidates) > 1 and not self.task.parted()[1]:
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
        examples, validation = self.task.parted()
        held_out = self._labelled(validation, pattern) if validation else None
        curve = train(prompt, self._labelled(examples, pattern), held_out, self.schedule)
        rank = CRITERIA[self.schedule.select_by](validate(prompt, held_out)) if held_out else ()
        return Trial(candidate, prompt, curve, rank)

    def _labelled(self, examples: Examples, pattern: Pattern) -> Labelled:
        labelled = self.task.labelled(examples, pattern)
        return replace(labelled, rows=self.pool.queries(pattern, examples.rows)) if self.pool else labelled
