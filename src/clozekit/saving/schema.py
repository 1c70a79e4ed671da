"""What `clozekit.json` holds, in format 3. To change any name here or in a `state` method is a new format.

    method, settings    The estimator's id, and its constructor's arguments.
    classes, ...        The task, as an export has it too: see `task_state` in `runtime/manifest.py`.
    label_column        The column that `clozekit fit` read the labels from.
    network             The `state()` of `network_`. A view in it has an id, settings, state and attributes.
    state               The estimator's fitted attributes, by the names in `ESTIMATOR`.
    attributes          Any others whose names end in an underscore, which only a user's own class has.

`packing.py` says how a value is written where JSON has no form for it.
"""

from collections.abc import Collection, Mapping

from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.blend.views.ngrams import NgramView
from clozekit.blend.views.view import View

Names = Mapping[str, str]
"""For each stored name, the attribute that holds its value. A backbone comes before its patterns."""

ESTIMATOR: Names = {
    "has_column_names": "has_column_names_",
    "predicts_matrix": "predicts_matrix_",
    "max_length": "max_length_",
    "template": "template_",
    "verbalizer": "verbalizer_",
    "curve": "curve_",
    "review": "review_",
    "text_filter": "_text_filter",
    "templates": "templates_",
    "agreement": "agreement_",
    "text_counts": "text_counts_",
}
"""An estimator has only some of these: the last three are PET's and the students'."""
STORED_APART = ("network_", "classes_", "fields_", "multi_label_", "joined_columns_")

_VIEWS: dict[type[View], Names] = {
    ClozeView: {"backbone": "backbone_", "pattern": "pattern_", "verbalizer": "verbalizer_"},
    EmbeddingView: {
        "embedder": "embedder_",
        "prompt": "prompt_",
        "lower_case": "lower_case_",
        "has_lower_layer": "has_lower_layer_",
        "pooling": "pooling_",
        "skipped_tokens": "skipped_tokens_",
        "layers": "layers_",
        "max_length": "max_length_",
        "max_windows": "max_windows_",
        "keeps_end": "keeps_end_",
        "folds_capitals": "folds_capitals_",
        "names": "names_",
    },
    EntailmentView: {
        "entailment": "entailment_",
        "pattern": "pattern_",
        "entailed": "entailed_",
        "hypotheses": "hypotheses_",
    },
    NgramView: {"names": "names_", "fewest_texts": "fewest_texts_", "ngrams": "ngrams_", "idf": "idf_"},
}


def view_names(view: View) -> Names:
    """Return the names of the built-in view that this one is, or extends."""
    return next((names for kind, names in _VIEWS.items() if isinstance(view, kind)), {})


def state_of(fitted: object, names: Names) -> dict[str, object]:
    """Return the values that `names` lists, as far as `fitted` has them."""
    return {name: vars(fitted)[attribute] for name, attribute in names.items() if attribute in vars(fitted)}


def own_attributes(fitted: object, known: Collection[str]) -> dict[str, object]:
    """Return the attributes that are not `known`, and that end in an underscore as scikit-learn's do."""
    found = {name: value for name, value in vars(fitted).items() if name.endswith("_") and name[0] != "_"}
    return {name: value for name, value in found.items() if name not in known}


def set_state(fitted: object, names: Names, state: Mapping[str, object], own: Mapping[str, object]) -> None:
    """Give `fitted` what `state_of` and `own_attributes` took."""
    vars(fitted).update({names[name]: value for name, value in state.items()}, **own)
