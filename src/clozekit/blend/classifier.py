"""The default method: several views of a text, under one linear head."""

from dataclasses import dataclass
from typing import ClassVar, Self, cast

from numpy.typing import ArrayLike

from clozekit.blend import fit as steps
from clozekit.blend.class_weights import class_weights
from clozekit.blend.inputs import BlendTask, blend_task
from clozekit.blend.left_out import LeftOut
from clozekit.blend.long_texts import choose_reading_length
from clozekit.blend.network import FittedBlend
from clozekit.blend.presets import (
    allows_cascade,
    check_view_settings,
    choose_views,
    may_read_briefly,
    should_tune,
    usual_views,
    views_revision,
)
from clozekit.blend.review import review_by_leaving_out
from clozekit.blend.settings import BlendSettings
from clozekit.blend.training_set import TrainingSet
from clozekit.blend.views.view import model_names
from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.models.training import Schedule
from clozekit.runtime.manifest import State


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class FewShotClassifier(BlendSettings):
    """The recommended method. It needs no template or validation set, and calibrates its probabilities.

    It fine-tunes a sentence embedder and a masked LM, which give two views of a text. A ridge regression that
    starts from the classes' names learns from both. To save time, the masked LM may read only unsure rows.

    Attributes
    ----------
    multi_label_ : bool
        Whether a row may have any number of classes.
    models_ : list of str
        The pretrained models that it uses.
    template_ : str
        The masked LM's template.
    verbalizer_ : dict
        Each class's label words.
    prompt_ : dict
        The "template" and the "verbalizer" that the fit ended with.
    curve_ : list of dict
        Each epoch's losses in tuning the first view that was tuned.
    accuracy_ : HeldOutAccuracy or None
        Its accuracy on held-out rows, beside that of guessing. None if no labelled row has tested it.
    review_ : dict of ndarray
        What `novelty` and `needs_review` go by. It holds no text.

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

    # `Schedule.of` reads these two, which the prompt methods have as settings.
    select_by: ClassVar[str] = "loss"
    min_steps: ClassVar[int] = 0
    accepts_multi_label: ClassVar[bool] = True
    model_is_optional: ClassVar[bool] = True
    needs_validation: ClassVar[bool] = False
    revision: ClassVar[int] = 4

    def fit(
        self,
        X: Texts,
        y: Labels | None = None,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
        unlabelled: Texts | None = None,
        audit: ArrayLike | None = None,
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
            More texts to learn from, of which up to 1,000 are drawn: fewer with few classes or long texts.
        audit : list of bool, optional
            Whether each row was drawn at random. If any was, `accuracy_` and the cutoffs rest on those rows.
            By default, the rows that `suggest` drew at random are recognised.
        """
        checked = self.check_input(X, y, validation, sample_weight, unlabelled, audit)
        unfitted = choose_views(self, checked.language, checked)
        with self.fitting(checked):  # Seeds the block, and sets `classes_`.
            task = choose_reading_length(checked, unfitted) if may_read_briefly(self) else checked
            data = TrainingSet.of(task, self.class_weight, self.labels)
            views, judge = steps.fit_views(unfitted, task)
            steps.check_rows(views, data)
            tuning = steps.tune(views, data, Schedule.of(self)) if should_tune(self, task) else None
            supervised = steps.fit_supervised(steps.encode(views, data), data, tuning)
            left_out = LeftOut.of(data, supervised, tuning)
            reranker = steps.fit_reranker(judge, data, left_out) if judge else None
            self_training = steps.self_train(supervised, data, reranker)
            cascade = None
            if self.effort != "best" and not judge and allows_cascade(self, checked.language, task.fields):
                cascade, left_out = steps.fit_cascade(
                    views, data, supervised, tuning, self_training, left_out
                )
            blend = FittedBlend(views, self_training.refit(supervised), reranker, cascade)
            self.review_ = review_by_leaving_out(blend, data, supervised, tuning, left_out)
            self.network_ = steps.without_judge_cache(blend)
            self.curve_ = tuning.curve if tuning else []
        return self

    def check_input(
        self,
        X: Texts,
        y: Labels | None = None,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
        unlabelled: Texts | None = None,
        audit: ArrayLike | None = None,
    ) -> BlendTask:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        check_view_settings(self)
        task = blend_task(self, X, y, validation, sample_weight, unlabelled, audit)
        class_weights(self.class_weight, task.examples, task.classes.tolist(), self.labels)
        for view in choose_views(self, task.language, task):
            view.check()
        return task

    def restore_network(self, state: State) -> FittedBlend:
        return FittedBlend.from_state(state)

    def model_revision(self) -> str:
        return views_revision(self)

    def first_model(self) -> str:
        """For studies: the name of the first pretrained model that a fit would use."""
        return model_names(usual_views(self))[0]

    @property
    def models_(self) -> list[str]:
        return model_names(cast(FittedBlend, self.network_).all_views)
