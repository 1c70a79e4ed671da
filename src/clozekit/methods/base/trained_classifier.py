"""The base of the methods that train by gradient descent, with the one `fit` that they share."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from numpy.typing import ArrayLike

from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.errors import InputError
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.inputs import labelled_task, with_checked_model
from clozekit.methods.base.settings import number, one_of
from clozekit.models.backbone import Backbone
from clozekit.models.lora import require_peft
from clozekit.models.networks.prompt import Prompt
from clozekit.models.objective import Labelled
from clozekit.models.task import Task
from clozekit.models.training import Curve, Schedule, train
from clozekit.templates.pattern import Pattern


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class TrainedClassifier(Classifier):
    """The base of a method that builds one network on a pretrained model, and trains it on labelled rows.

    Parameters
    ----------
    batch_size : int, default=4
        Rows in each step.
    learning_rate : float, default=2e-5
        AdamW's. It warms up over the first epoch, and then holds.
    weight_decay : float, default=0.01
        AdamW's, on everything but biases and LayerNorm.
    max_epochs : int, default=100
        The most epochs to train. With no rows to validate on, 10 at most.
    patience : int, default=5
        Stop after this many epochs with no new best one.
    select_by : {"accuracy", "loss"}, default="accuracy"
        What makes an epoch the best on the validation rows. Loss breaks ties in accuracy.
    min_steps : int, default=100
        Early stopping waits for this many steps.
    lora_rank : int, optional
        Freeze the model, and train [LoRA adapters](methods.md#lora) of this rank in its place.

    Attributes
    ----------
    network_ : Prompt, or an ensemble of them
        What the fit has trained.
    curve_ : list of dict
        Each epoch's losses.
    accuracy_ : HeldOutAccuracy or None
        Its accuracy on held-out rows, beside that of guessing. None if no labelled row has tested it.
    review_ : dict of ndarray
        What `novelty` and `needs_review` go by. It holds no text.
    """

    batch_size: int = number(4, at_least=1)
    learning_rate: float = number(2e-5, at_least=0.0)
    weight_decay: float = number(0.01, at_least=0.0)
    max_epochs: int = number(100, at_least=0)
    patience: int = number(5, at_least=1)
    select_by: str = one_of("accuracy", "loss")
    min_steps: int = number(100, at_least=0)
    lora_rank: int | None = number(None, at_least=1)

    needs_mlm_head: ClassVar[bool] = True
    former_defaults: ClassVar[dict[str, object]] = {"select_by": "loss", "min_steps": 0}
    """How a model stopped training if it was saved without these two settings."""

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train on the labelled rows, and keep the epoch that does best on the validation rows.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        y : list of str, int or bool
            Each row's label.
        validation : tuple (X, y), optional
            Texts and labels that decide when to stop. By default a fifth of each class is held out.
        sample_weight : list of float, optional
            How much each row counts, relative to the others.
        """
        task = self.check_input(X, y, validation, sample_weight)
        with self.fitting(task):
            backbone = task.load(self.model, self.needs_mlm_head)
            pattern = task.pattern(backbone, self.initial_triggers(backbone))
            examples, held_out = task.split(pattern)
            self.network_ = prompt = self._new_network(task, backbone, pattern, examples)
            self.curve_ = self.train_prompt(prompt, examples, held_out)
        return self

    def check_input(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Task:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights.

        It returns them as a `Task`, or raises `InputError`.
        """
        task = labelled_task(self, X, y, validation, sample_weight)
        if self.lora_rank:
            if self.freezes_model:
                raise InputError(f"{type(self).__name__} does not train the model, so it takes no lora_rank.")
            require_peft()
            task = replace(task, lora_rank=int(self.lora_rank))
        return self._checked_task(with_checked_model(self, task, self.needs_mlm_head))

    def initial_triggers(self, backbone: Backbone) -> list[int]:
        """Return the token ids that `fit` puts at the template's `{triggers}`. By default there are none.

        Parameters
        ----------
        backbone : Backbone
            The pretrained model.
        """
        return []

    def train_prompt(self, prompt: Prompt, examples: Labelled, held_out: Labelled | None) -> Curve:
        """Train the prompt in place, and return its learning curve. By default it calls `train` once.

        Parameters
        ----------
        prompt : Prompt
            From `make_prompt`.
        examples : labelled rows
            The rows to train on.
        held_out : labelled rows or None
            The rows to validate on.
        """
        return train(prompt, examples, held_out, Schedule.of(self))

    def _checked_task(self, task: Task) -> Task:
        """Return the task, after the checks that only this method needs."""
        return task

    def _new_network(self, task: Task, backbone: Backbone, pattern: Pattern, examples: Labelled) -> Prompt:
        """Return the untrained network."""
        raise NotImplementedError
