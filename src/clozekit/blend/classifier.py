"""The default method: several views of a text, under one linear head."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, cast

from clozekit.blend.class_weights import class_weights, reweighted
from clozekit.blend.fit import (
    TrainingSet,
    check_rows,
    encode,
    final_head,
    fit_reranker,
    fit_supervised,
    review_by_leaving_out,
    tune,
    without_texts,
)
from clozekit.blend.inputs import blend_task
from clozekit.blend.network import FittedBlend
from clozekit.blend.presets import (
    AUTO,
    choose_views,
    fit_views,
    scores_by_names,
    tunes,
    views_revision,
)
from clozekit.blend.views.view import View, model_names
from clozekit.data.inputs import Labels, Texts
from clozekit.data.repeats import merged
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.settings import number
from clozekit.models.task import Task
from clozekit.models.training import Schedule

_MOST_WINDOWS = 8


@dataclass(eq=False, repr=False, kw_only=True)
class FewShotClassifier(Classifier):
    """The recommended method. It needs no template or validation set, and calibrates its probabilities.

    It reads a text in several views: as a masked LM's vector at the mask, and as sentence embeddings. A ridge
    regression that starts from the classes' names learns from them all. Where that is unsure, an entailment
    model judges the likeliest classes.

    Parameters
    ----------
    model : str or path, default="auto"
        A masked language model: a hub name or a folder. "auto" is the effort's, FacebookAI/roberta-base.
        Naming it or `embedder` leaves just those two views.
    labels : list or dict, optional
        The classes' names, or a dict of names and descriptions. A class in it needs no labelled row.
    embedder : str, path or None, default="auto"
        A sentence embedding model: a hub name or a folder. "auto" is the effort's,
        sentence-transformers/all-mpnet-base-v2. None leaves that view out.
    entailment : str, path or None, default="auto"
        An entailment model: a hub name or a folder. "auto" is the effort's, if it has one:
        MoritzLaurer/deberta-v3-base-zeroshot-v2.0. None leaves it out, and naming one adds it at any effort.
    views : "auto", or list of View or str, default="auto"
        The views to use in the place of the effort's, and of `model`, `embedder` and `entailment`.
    extra_views : list of View or str, default=()
        More views for the head to learn from. A registered view may be given by its id.
    effort : {"quick", "default", "best"}, default="default"
        "quick" reads with two frozen models, so the fit takes about as long as predicting its rows. "default"
        tunes those, and adds a second embedder and the entailment model. "best" adds RoBERTa-large too.
    class_weight : "balanced" or dict, optional
        A weight for each class. "balanced" makes up for uneven numbers of rows. The default does so in part,
        and less as the rows grow in number.
    template : str, optional
        Such as "{text} It was {mask}.". By default "{text}. This is {mask}.", or for pairs "{text}? {mask},
        {text_pair}".
    verbalizer : dict, optional
        Each class's label word, or a list of them. By default the classes' names, unless those are codes.
    max_windows : int, optional
        A long row is read in up to this many windows of `max_length` tokens. By default 8.
    batch_size : int, default=8
        Rows in each step of tuning.
    learning_rate : float, default=5e-5
        AdamW's. It warms up over the first epoch, and then holds.
    weight_decay : float, default=0.01
        AdamW's, on everything but biases and LayerNorm.
    max_epochs : int, default=6
        The most epochs to tune each model.
    patience : int, default=5
        Stop after this many epochs with no new lowest validation loss.
    max_length : int, default=512
        The most tokens in a window, within each model's own limit.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps". "auto" takes the first that works of CUDA, MPS and the CPU.
    precision : {"auto", "fp32", "bf16", "int8"}, default="auto"
        "auto" is bf16 where the hardware has instructions for it, and else fp32.
    random_state : int or None, default=13
        The seed.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    multi_label_ : bool
        Whether a row may have any number of classes.
    fields_ : tuple of str
        The names of a row's texts.
    models_ : list of str
        The pretrained models that it uses.
    template_ : str
        The template that the fit began with.
    verbalizer_ : dict
        Each class's label words.
    prompt_ : dict
        The "template" and the "verbalizer" that the fit ended with.
    curve_ : list of dict
        Each epoch's losses in tuning the first view.
    accuracy_ : HeldOutAccuracy or None
        Its accuracy on held-out rows, beside that of guessing. None if no labelled row has tested it.
    review_ : dict of ndarray
        What `novelty` and `needs_review` go by. It holds no text.
    max_length_ : int
        The number of tokens that a row is cut to.
    hardware_ : dict
        The processor, the device and the number of threads.

    References
    ----------
    The method is clozekit's own. It tunes towards prototypes, as in Snell, Swersky and Zemel 2017,
    "Prototypical Networks for Few-shot Learning", arXiv:1703.05175, and scales by a temperature, as in Guo
    et al. 2017, "On Calibration of Modern Neural Networks", arXiv:1706.04599.

    Examples
    --------
    >>> clf = FewShotClassifier("distilbert/distilroberta-base", effort="quick")
    >>> clf.fit(["A joy.", "A bore."], ["positive", "negative"]).predict(["A wonderful film."])[0]
    'positive'
    """

    model: str | os.PathLike[str] = field(default=AUTO, kw_only=False)
    labels: Sequence[Any] | Mapping[Any, str | None] | None = None
    embedder: str | os.PathLike[str] | None = AUTO
    entailment: str | os.PathLike[str] | None = AUTO
    views: Sequence[View | str] | str = AUTO
    extra_views: Sequence[View | str] = ()
    effort: str = "default"
    class_weight: str | Mapping[Any, float] | None = None
    template: str | None = None
    verbalizer: Mapping[Any, str | Sequence[str]] | None = None
    max_windows: int | None = number(None, at_least=1)
    batch_size: int = number(8, at_least=1)
    learning_rate: float = number(5e-5, at_least=0.0)
    weight_decay: float = number(0.01, at_least=0.0)
    max_epochs: int = number(6, at_least=0)
    patience: int = number(5, at_least=1)

    select_by: ClassVar[str] = "loss"
    min_steps: ClassVar[int] = 0
    accepts_multi_label: ClassVar[bool] = True
    needs_validation: ClassVar[bool] = False
    revision: ClassVar[int] = 3

    def fit(
        self,
        X: Texts,
        y: Labels | None = None,
        validation: tuple[Any, Any] | None = None,
        sample_weight: Any = None,
        unlabelled: Any = None,
        audit: Any = None,
    ) -> Self:
        """Tune the views, fit the head, and calibrate it. The head learns from `validation` too.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        y : list of labels, list of lists of labels, or matrix of 0 and 1, optional
            Each row's label, or in a multi-label task its labels. With `labels` it may be left out.
        validation : tuple (X, y), optional
            Texts and labels that decide when to stop. By default a fifth of each class is held out.
        sample_weight : list of float, optional
            How much each row counts, relative to the others.
        unlabelled : list of str, list of pairs, or DataFrame, optional
            More texts to learn from, of which 300 to 1,000 are drawn: more where there are more classes.
        audit : list of bool, optional
            Whether each row was drawn at random. If any was, `accuracy_` and the cutoffs rest on those rows.
            By default, the rows that `suggest` drew at random are recognised.
        """
        task = self.check_input(X, y, validation, sample_weight, unlabelled, audit)
        with self.fitting(task):  # Seeds the block, and sets `classes_`.
            data = self._training_set(task)
            views, judge = fit_views(task, choose_views(self, task))
            check_rows(views, data)
            tuning = tune(views, data, Schedule.of(self)) if tunes(self, task) else None
            supervised = fit_supervised(encode(views, data), data, tuning)
            reranker = fit_reranker(judge, data, supervised, tuning) if judge else None
            blend = FittedBlend(views, final_head(supervised, data, reranker), reranker)
            self.review_ = review_by_leaving_out(blend, data, supervised, tuning)
            self.network_ = without_texts(blend)
            self.curve_ = tuning.curve if tuning else []
        return self

    def check_input(
        self,
        X: Texts,
        y: Labels | None = None,
        validation: Any = None,
        sample_weight: Any = None,
        unlabelled: Any = None,
        audit: Any = None,
    ) -> Task:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        choose_views(self)
        task = blend_task(self, X, y, validation, sample_weight, unlabelled, audit)
        class_weights(self.class_weight, task.examples, task.classes.tolist(), self.labels)
        for view in choose_views(self, task):
            view.check()
        return replace(task, max_windows=int(self.max_windows or _MOST_WINDOWS))

    def restore_network(self, state: dict[str, Any]) -> FittedBlend:
        return FittedBlend.from_state(state)

    def model_revision(self) -> str:
        return views_revision(self)

    def first_model(self) -> str:
        """For studies: the name of the first pretrained model that a fit would use."""
        return model_names(choose_views(self))[0]

    @property
    def models_(self) -> list[str]:
        return model_names(cast(FittedBlend, self.network_).all_views)

    def _training_set(self, task: Task) -> TrainingSet:
        examples = merged(task.examples + task.validation if task.validation else task.examples)
        weights = class_weights(self.class_weight, examples, task.classes.tolist(), self.labels)
        are_named = self.labels is not None
        return TrainingSet(task, reweighted(examples, weights), weights, scores_by_names(self), are_named)
