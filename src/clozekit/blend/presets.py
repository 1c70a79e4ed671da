"""Which views the default method reads a task in."""

import os
from collections.abc import Sequence

from sklearn.base import clone

from clozekit import registry
from clozekit.blend.language import foreign_languages
from clozekit.blend.settings import AUTO, BlendSettings
from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.blend.views.ngrams import NgramView
from clozekit.blend.views.view import View
from clozekit.data.examples import Row, digest
from clozekit.errors import InputError, listing, unknown
from clozekit.models import known
from clozekit.models.task import Task
from clozekit.progress import log

EFFORTS = ("quick", "default", "best")

PRESETS = {
    "english": {"model": known.ROBERTA, "embedder": known.E5},
    "multilingual": {"model": known.XLM_ROBERTA, "embedder": known.GRANITE},
}
"""For each language, the models that "auto" stands for."""
_ADDED_BY_BEST: list[View] = [EmbeddingView(known.MPNET), ClozeView(known.ROBERTA_LARGE, frozen=True)]
_FEWEST_ROWS_WITHOUT_ENTAILMENT = 2
"""For each class, on average."""


def check_view_settings(estimator: BlendSettings) -> None:
    for setting, choices in ("effort", EFFORTS), ("language", (AUTO, *PRESETS)):
        if (given := getattr(estimator, setting)) not in choices:
            raise unknown(setting, str(given), choices)
    for setting in (models := ("model", "embedder", "entailment")):
        if not isinstance(given := getattr(estimator, setting), str | os.PathLike | None):
            raise InputError(f'{setting} must be "auto", a hub name, a folder or None, not {given!r}.')
    for setting in ["extra_views"] if estimator.views == AUTO else ["views", "extra_views"]:
        if not isinstance(given := getattr(estimator, setting), list | tuple):
            raise InputError(f"{setting} must be a list of views or of their ids, not {given!r}.")
    named = [setting for setting in models if getattr(estimator, setting) != AUTO]
    if named and estimator.views != AUTO:
        raise InputError(f"views lists every model, so leave out {' and '.join(named)}.")


def choose_language(estimator: BlendSettings, rows: Sequence[Row]) -> str:
    """Return the key of the preset for these rows."""
    if estimator.language != AUTO:
        return estimator.language
    uses_preset = estimator.views == AUTO and AUTO in (estimator.model, estimator.embedder)
    if not uses_preset or not (languages := foreign_languages(rows)):
        return "english"
    log.warning(
        f"Using multilingual models, since many texts are not in English but in {listing(languages[:3])}. "
        "The setting language=english overrules that."
    )
    return "multilingual"


def choose_views(estimator: BlendSettings, language: str, task: Task | None = None) -> list[View]:
    """Return the views that the settings ask for, new and unfitted. With no `task`, those of a usual one."""
    check_view_settings(estimator)
    extra = list(map(_new_view, estimator.extra_views))
    if estimator.views != AUTO:
        views = list(map(_new_view, estimator.views)) + extra
    else:
        views = _preset_views(estimator, language, task) + extra
        if not any(isinstance(view, EntailmentView) for view in extra):
            views += _entailment_views(estimator, language, task)
    if not any(view.is_pretrained for view in views):
        raise InputError("views must hold a ClozeView or an EmbeddingView, by which novelty is judged.")
    if estimator.model is None and (estimator.template or estimator.verbalizer):
        raise InputError("template and verbalizer are for the masked LM, which model=None leaves out.")
    if task and not should_tune(estimator, task):
        views = [view.set_params(frozen=True) if view.is_pretrained else view for view in views]
    return views


def _preset_views(estimator: BlendSettings, language: str, task: Task | None) -> list[View]:
    model, embedder = (
        preset if (given := getattr(estimator, setting)) == AUTO else given
        for setting, preset in PRESETS[language].items()
    )
    views: list[View] = [ClozeView(model)] if model else []
    views += [EmbeddingView(embedder, lower_layer=True)] if embedder else []
    if estimator.effort == "best" and _is_english_preset(estimator, language):
        views += map(clone, _ADDED_BY_BEST)
    return [*views, NgramView()] if task and task.examples.is_multi_label else views


def _entailment_views(estimator: BlendSettings, language: str, task: Task | None) -> list[View]:
    if estimator.entailment != AUTO:  # A named one is always used, so a task that it cannot serve is refused.
        return [EntailmentView(estimator.entailment)] if estimator.entailment else []
    if not task or estimator.effort == "quick" or not _is_english_preset(estimator, language):
        return []
    has_few_rows = len(task.examples) < _FEWEST_ROWS_WITHOUT_ENTAILMENT * len(task.classes)
    pays = len(task.fields) > 1 or (task.class_names and has_few_rows)
    return [EntailmentView()] if pays and not task.examples.is_multi_label else []


def _is_english_preset(estimator: BlendSettings, language: str) -> bool:
    """Someone who names a model may have a language that the preset's further models cannot read."""
    return language == "english" and estimator.model == estimator.embedder == estimator.views == AUTO


def allows_cascade(estimator: BlendSettings, language: str, fields: Sequence[str]) -> bool:
    """Whether the embedder may answer for all the views. A model or prompt that the user chose must count."""
    has_own_parts = estimator.template or estimator.verbalizer or estimator.extra_views
    return _is_english_preset(estimator, language) and len(fields) == 1 and not has_own_parts


def may_read_briefly(estimator: BlendSettings) -> bool:
    """Whether the user has left open how much of a long text is read. A template may need the room."""
    has_own_limit = estimator.max_windows or estimator.max_length != BlendSettings.max_length
    return not has_own_limit and not estimator.template


def should_tune(estimator: BlendSettings, task: Task) -> bool:
    """Tuning pulls a row towards its one class and away from the others, so it needs two with rows."""
    has_two_classes = not task.examples.is_multi_label and len(task.examples.counts()) > 1
    return estimator.effort != "quick" and estimator.max_epochs > 0 and has_two_classes


def usual_views(estimator: BlendSettings) -> list[View]:
    """Return the views as far as they are known before the texts are."""
    return choose_views(estimator, "multilingual" if estimator.language == "multilingual" else "english")


def views_revision(estimator: BlendSettings) -> str:
    """Return what identifies the usual views' weights. The presets' others are pinned to a commit."""
    revisions = [view.model_revision() for view in usual_views(estimator)]
    # A study cannot see the revision or the defaults of a view that is given by its id, so add those.
    listed = [*(() if estimator.views == AUTO else estimator.views), *estimator.extra_views]
    named = [_new_view(view) for view in listed if isinstance(view, str)]
    revisions += [digest([view.revision, repr(view.get_params())]) for view in named]
    return "+".join(filter(None, revisions))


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
