"""PET and iPET (Schick and Schütze 2021): several prompts label the unlabelled rows for a classifier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from clozekit import progress
from clozekit.data.inputs import Labels, Texts, Validation, as_rows
from clozekit.errors import InputError
from clozekit.methods.base.classifier import FittedNetwork
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.methods.finetune import FirstTokenScorer
from clozekit.models.networks.ensemble import Ensemble, weighted_mean
from clozekit.models.networks.prompt import Prompt
from clozekit.models.objective import Labelled, SingleLabel
from clozekit.models.task import Task
from clozekit.models.training import Curve, Schedule, train
from clozekit.progress import log
from clozekit.runtime.manifest import State
from clozekit.runtime.tokens import Encoded
from clozekit.templates.template import choose_template

TEMPERATURE = 2.0
GROWTH = 5
"""Each generation of iPET trains on so many times the rows of the one before."""


class Distillation(SingleLabel):
    """The targets are a teacher's logits."""

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The KL divergence of the softened probabilities, scaled so that its gradient keeps its size."""
        student, teacher = ((each / TEMPERATURE).log_softmax(1) for each in (logits, targets))
        return TEMPERATURE**2 * (teacher.exp() * (teacher - student)).sum(1)


def soft_labelled(rows: list[Encoded], logits: Tensor, at_least: int) -> Labelled:
    """The rows with a teacher's logits, repeated in turn until there are `at_least` so many."""
    examples = Labelled(rows, logits, logits.new_ones(len(rows)), Distillation())
    return examples.take([number % len(rows) for number in range(max(at_least, len(rows)))])


def others_logits(logits: Sequence[Tensor], weights: Sequence[float], model: int) -> Tensor:
    """The mean logits of a random quarter of the other models. A model that is alone has only its own."""
    others = [number for number in torch.randperm(len(logits)).tolist() if number != model] or [model]
    chosen = others[: max(1, len(others) // 4)]
    return weighted_mean([logits[number] for number in chosen], [weights[number] for number in chosen])


def grown(examples: Labelled, rows: list[Encoded], logits: Tensor, generation: int) -> Labelled:
    """`examples` and some of the unlabelled `rows`, drawn by confidence, in the classes' shares.

    A class that is predicted too seldom to fill its share gets only the rows that there are.
    """
    confidence, predicted = logits.softmax(1).max(1)
    # Where rows run out, every class gets less, so that the shares hold.
    per_example = min(GROWTH**generation - 1, len(rows) / len(examples))
    drawn: list[int] = []
    for target, count in enumerate(examples.targets.bincount().tolist()):
        candidates = (predicted == target).nonzero()[:, 0]
        if wanted := min(math.ceil(count * per_example), len(candidates)):
            drawn += candidates[confidence[candidates].multinomial(wanted)].tolist()
    guessed = replace(examples, rows=rows, targets=predicted, weights=logits.new_ones(len(rows)))
    return examples + guessed.take(drawn)


_EXTRA_TEMPLATES = {
    1: ["{mask}: {text}", "{text} ( {mask} )"],
    2: ['"{text}"? {mask}, "{text_pair}"', "{text}. {mask}, {text_pair}"],
}
"""By the number of texts in a row. They have no words, so they suit any task and language."""
_STUDENT_BATCH_SIZE = 16
_ENOUGH_UNLABELLED = 500


class _Teacher(NamedTuple):
    prompt: Prompt
    weight: float
    """Its template's accuracy on the training rows, before training."""
    curve: Curve


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class PETClassifier(PromptClassifier):
    """Fine-tunes a model for each of several templates, and distils them into one plain classifier.

    That takes unlabelled texts. With none, or fewer than both the labelled rows and 500, the models answer as
    an ensemble.

    Parameters
    ----------
    extra_templates : list of str, optional
        The templates beside `template`. By default two with no words of their own, such as "{mask}: {text}".
    generations : int, default=0
        For iPET, whose authors use 3. In each, the models start afresh on five times the rows, labelled by
        other models.
    distill_steps : int, default=500
        The plain classifier trains for so many steps of 16 rows, or for one pass over the texts if that is
        more.

    Attributes
    ----------
    templates_ : dict
        Each template's weight: its accuracy on the training rows, before training.
    prompt_ : dict
        The first "template", its "verbalizer", and all the "templates".
    curve_ : list of dict
        Each epoch's losses: those of each template's last model in turn, and then the plain classifier's.

    References
    ----------
    Schick and Schütze 2021, "Exploiting Cloze Questions for Few Shot Text Classification and Natural Language
    Inference", arXiv:2001.07676.

    Examples
    --------
    >>> clf = PETClassifier("distilbert/distilroberta-base", max_epochs=1, distill_steps=2)
    >>> len(clf.fit(["A joy.", "A bore."], ["good", "bad"], unlabelled=["A treat.", "A mess."]).templates_)
    3
    """

    extra_templates: Sequence[str] | None = None
    generations: int = number(0, at_least=0)
    distill_steps: int = number(500, at_least=0)

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
        unlabelled: Texts | None = None,
    ) -> Self:
        """Train the templates' models, and then the classifier that they teach.

        Parameters
        ----------
        unlabelled : list of str, list of pairs, or DataFrame, optional
            More texts, in the form of X, for the templates' models to label.
        """
        task = self.check_input(X, y, validation, sample_weight, unlabelled)
        with self.fitting(task):
            tasks = [replace(task, template=template) for template in self._templates(task)]

            # 1. A model for each template.
            teachers = [self._teacher(each) for each in tasks]
            weights = [teacher.weight for teacher in teachers]

            # 2. iPET: each starts again, on rows that others have labelled.
            for generation in range(1, self.generations + 1 if task.unlabelled else 0):
                logits = [each.prompt.logits(task.unlabelled) for each in teachers]
                teachers = []  # Frees their memory.
                for model, each in enumerate(tasks):
                    teachers.append(self._teacher(each, others_logits(logits, weights, model), generation))

            self.network_ = ensemble = Ensemble([teacher.prompt for teacher in teachers], weights)
            self.curve_ = [epoch for teacher in teachers for epoch in teacher.curve]
            self.templates_ = dict(zip(self._templates(task), weights, strict=True))
            self.finish_network()  # Sets `template_` and `verbalizer_`, which the plain classifier has not.

            # 3. The plain classifier.
            if _can_distil(task):
                self.network_, curve = self._student(task, ensemble)
                self.curve_ += curve
        return self

    def check_input(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
        unlabelled: Texts | None = None,
    ) -> Task:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        task = super().check_input(X, y, validation, sample_weight)
        if not isinstance(self.extra_templates, list | tuple | None):
            raise InputError(f"extra_templates must be a list of templates, not {self.extra_templates!r}.")
        for template in self._templates(task):
            if choose_template(template, task.fields)[1] != task.fields:
                raise InputError(f"The template {template!r} must read the same texts as {task.template!r}.")
        rows = (
            []
            if unlabelled is None
            else as_rows(unlabelled, task.fields, "unlabelled", task.has_column_names)
        )
        return replace(task, unlabelled=[row for row in dict.fromkeys(rows) if "".join(row).strip()])

    def restore_network(self, state: State) -> FittedNetwork:
        if "members" in state:
            return Ensemble.restore(state, self._restore_prompt)
        student = FirstTokenScorer(state["backbone"], state["pattern"], len(self.classes_))
        return student.load_weights(state["weights"])

    @property
    def prompt_(self) -> dict[str, object]:
        words = {str(label): words for label, words in self.verbalizer_.items()}
        return {"template": self.template_, "verbalizer": words, "templates": list(self.templates_)}

    def _templates(self, task: Task) -> list[str]:
        extra = (
            _EXTRA_TEMPLATES.get(len(task.fields), [])
            if self.extra_templates is None
            else self.extra_templates
        )
        return list(dict.fromkeys(map(str, [task.template, *extra])))

    def _teacher(self, task: Task, logits: Tensor | None = None, generation: int = 0) -> _Teacher:
        """Train one template's model. In iPET, `logits` are other models' on the unlabelled rows."""
        backbone = task.load(self.model)
        pattern = task.pattern(backbone)
        examples, held_out = task.split(pattern)
        prompt = self._new_network(task, backbone, pattern, examples)
        weight = examples.accuracy(prompt.infer(examples.rows))
        if logits is not None:
            examples = grown(examples, pattern.encode(task.unlabelled), logits, generation)
        return _Teacher(prompt, weight, self.train_prompt(prompt, examples, held_out))

    def _student(self, task: Task, ensemble: Ensemble) -> tuple[FirstTokenScorer, Curve]:
        """Train the plain classifier on the ensemble's soft labels."""
        examples, validation = task.split_examples()
        rows = examples.rows + task.unlabelled
        with progress.bar("Labelling", len(rows)) as advance:
            logits = ensemble.logits(rows, advance)
        backbone = task.load(self.model)
        pattern = replace(task, template=None).pattern(backbone)
        student = FirstTokenScorer(backbone, pattern, len(task.classes))
        targets = soft_labelled(pattern.encode(rows), logits, self.distill_steps * _STUDENT_BATCH_SIZE)
        held_out = task.labelled(validation, pattern) if validation else None
        schedule = replace(Schedule.of(self), batch_size=_STUDENT_BATCH_SIZE, max_epochs=1, decays=True)
        return student, train(student, targets, held_out, schedule)


def _can_distil(task: Task) -> bool:
    """Return whether there are enough unlabelled texts. A new head learns little from a handful."""
    count = len(task.unlabelled)
    is_enough = count >= min(len(task.rows), _ENOUGH_UNLABELLED)
    if count < _ENOUGH_UNLABELLED:
        outcome = "its classifier may be weak" if is_enough else "its templates' models answer as an ensemble"
        log.warning(f"pet has {count} unlabelled texts, so {outcome}. Give it {_ENOUGH_UNLABELLED} or more.")
    return is_enough
