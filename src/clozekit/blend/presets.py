"""Which views the default method reads a task in."""

import os
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from clozekit import registry
from clozekit.blend.network import first_cloze
from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.blend.views.ngrams import NgramView
from clozekit.blend.views.view import View
from clozekit.data.examples import digest
from clozekit.errors import InputError, unknown
from clozekit.models.task import Task

AUTO = "auto"

ROBERTA = ClozeView(registry.DEFAULT_MODEL)
MPNET = EmbeddingView("sentence-transformers/all-mpnet-base-v2")
E5 = EmbeddingView("intfloat/e5-base-v2", prompt="query: ", frozen=True)
ROBERTA_LARGE = ClozeView("FacebookAI/roberta-large", frozen=True)
DEBERTA = EntailmentView()

PRESETS: dict[str, list[View]] = {
    "quick": [ROBERTA, MPNET],
    "default": [ROBERTA, MPNET, E5, DEBERTA],
    "best": [ROBERTA, MPNET, E5, ROBERTA_LARGE, DEBERTA],
}
"""Each effort's views."""
MULTI_LABEL_PRESETS: dict[str, list[View]] = {
    "quick": [ROBERTA, MPNET, NgramView()],
    "default": [ROBERTA, MPNET, NgramView()],
    "best": [ROBERTA, MPNET, E5, ROBERTA_LARGE, NgramView()],
}


def preset_name(estimator: Any) -> str:
    """The preset to start from. Someone who names a model may have a language that the others cannot read."""
    return estimator.effort if estimator.model == estimator.embedder == AUTO else "quick"


def scores_by_names(estimator: Any) -> bool:
    """Whether the classes' names score a text directly, and are not only the head's prior."""
    return estimator.labels is not None or (estimator.views == AUTO and preset_name(estimator) != "quick")


def choose_views(estimator: Any, task: Task | None = None) -> list[View]:
    """The views that the settings ask for, new and unfitted. With no `task`, those for one label a row."""
    _check_view_settings(estimator)
    extra = list(map(_new_view, estimator.extra_views))
    if estimator.views == AUTO:
        views, entailment = _preset_views(estimator, task)
    else:
        views, entailment = list(map(_new_view, estimator.views)), []
    views += extra if any(isinstance(view, EntailmentView) for view in extra) else extra + entailment
    if not (pretrained := [view for view in views if isinstance(view, ClozeView | EmbeddingView)]):
        raise InputError("views must hold a ClozeView or an EmbeddingView, by which novelty is judged.")
    if task and not tunes(estimator, task):
        for view in pretrained:
            view.frozen = True
    return views


def _preset_views(estimator: Any, task: Task | None) -> tuple[list[View], list[View]]:
    """The preset with the named models in their places, and apart from those its entailment model if any."""
    presets = MULTI_LABEL_PRESETS if task and task.examples.is_multi_label else PRESETS
    preset = presets[preset_name(estimator)]
    views = [
        _with_model(view, {ROBERTA: estimator.model, MPNET: estimator.embedder}.get(view, AUTO))
        for view in preset
        if view is not DEBERTA and not (view is MPNET and estimator.embedder is None)
    ]
    # A model that the user has named is always used, so that a task that it cannot serve gets an error.
    has_hypotheses = task is None or len(task.fields) > 1 or bool(task.class_names)
    is_wanted = DEBERTA in preset and has_hypotheses if estimator.entailment == AUTO else estimator.entailment
    return views, [_with_model(DEBERTA, estimator.entailment)] if is_wanted else []


def _with_model(view: View, model: str | os.PathLike[str]) -> View:
    return clone(view) if model == AUTO else clone(view).set_params(model=model)


def _check_view_settings(estimator: Any) -> None:
    if estimator.effort not in list(PRESETS):
        raise unknown("effort", str(estimator.effort), PRESETS)
    for setting in "embedder", "entailment":
        if not isinstance(given := getattr(estimator, setting), str | os.PathLike | None):
            raise InputError(f'{setting} must be "auto", a hub name, a folder or None, not {given!r}.')
    for setting in ["extra_views"] if estimator.views == AUTO else ["views", "extra_views"]:
        if not isinstance(given := getattr(estimator, setting), list | tuple):
            raise InputError(f"{setting} must be a list of views or of their ids, not {given!r}.")
    named = [name for name in ("model", "embedder", "entailment") if getattr(estimator, name) != AUTO]
    if named and estimator.views != AUTO:
        raise InputError(f"views lists every model, so leave out {' and '.join(named)}.")


def tunes(estimator: Any, task: Task) -> bool:
    """Tuning pulls a row towards its one class and away from the others, so it needs two with rows."""
    has_two_classes = not task.examples.is_multi_label and len(task.examples.counts()) > 1
    return estimator.effort != "quick" and estimator.max_epochs > 0 and has_two_classes


def views_revision(estimator: Any) -> str:
    revisions = [view.model_revision() for view in choose_views(estimator)]
    # A study cannot see the revision or the defaults of a view that is given by its id, so add those.
    listed = [*(() if estimator.views == AUTO else estimator.views), *estimator.extra_views]
    named = [_new_view(view) for view in listed if isinstance(view, str)]
    revisions += [digest([view.revision, repr(view.get_params())]) for view in named]
    return "+".join(filter(None, revisions))


def fit_views(task: Task, views: list[View]) -> tuple[list[View], EntailmentView | None]:
    """The views for the head, and the entailment model if it is to judge classes by their names.

    Unless the classes were named, the other views take the masked LM's label words for their names.
    """
    cloze = first_cloze(views)
    if cloze and (verbalizer := cloze.fit(task).verbalizer_).tokens and not task.class_names:
        task = replace(task, class_names=[", ".join(words) for words in verbalizer.words.values()])
    for view in views:
        if view is not cloze:
            view.fit(task)
    judges = [view for view in views if isinstance(view, EntailmentView) and view.hypotheses_]
    if len(judges) > 1 or (judges and task.examples.is_multi_label):
        raise InputError("A task with one label a row can have one entailment model, and any other none.")
    return [view for view in views if view not in judges], judges[0] if judges else None


def _new_view(given: View | str) -> View:
    if isinstance(given, View):
        return clone(given)
    if not isinstance(given, str):
        raise InputError(
            f"A list of views takes instances of clozekit.parts.View, or their ids, not {given!r}."
        )
    try:
        return registry.views.class_of(given)()
    except TypeError as error:
        raise InputError(f"The view {given!r} has settings with no default. Give the view itself.") from error
