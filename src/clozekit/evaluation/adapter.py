"""How studies and commands read an estimator, ours or anyone's. Imports no torch.

Only `fit(X, y)` and `predict(X)` are required. The rest of the public face is optional, in any combination:

- `get_params`, `set_params`: its settings, as in scikit-learn. A study sets `random_state`, and reads the
  parameters `model`, `device` and `precision` where they exist.
- `accepts_pairs`: X is a DataFrame with a column for each text. Otherwise it is a list of strings.
- `accepts_multi_label`: `y` may hold a list of labels for each row, and `predict` then gives such lists.
  False refuses multi-label data. If the attribute is absent, `y` is an indicator matrix, as in scikit-learn.
- `decide(probabilities)`: the lists that `predict` would give, from `predict_proba`, so one call gives both.
- `fit(X, y, unlabelled=texts)`: a study gives it other texts of the training pool, in the form of X.
- `needs_validation`: False if `fit` takes `validation=(X, y)` but should train on those rows instead.
- `takes_triggers`: its template holds "{triggers}", so written templates are not for it.
- `searches_label_words`: with `takes_triggers`, it is not given a written prompt's label words either.
- `revision`: a number, raised when a fix changes its results, so that studies do not reuse older runs.
- `watch_code`: False if an edit to the user's own class should not make a study run it afresh.
- `former_defaults`: a dict on the class. For a setting added later, the value that gives the behaviour from
  before it existed, where that is not its default. For a removed setting, the value that now always holds.
- `note`: a sentence to show beside its results.
- `check_input(X, y)`: raises InputError for any fault that can be seen without training.
- `model_revision()`: a string that changes whenever its pretrained weights do.
- `first_model()`: the name of its main pretrained model, where its setting `model` does not say.
- `predict_proba(X)` with `classes_`: gives a study the calibration error.
- `predict_is_argmax`: True if `predict` is the argmax of `predict_proba`, so that one call gives both.
- After a fit: `hardware_` (a dict), `curve_` (a dict of numbers for each epoch), `prompt_` (a dict) and
  `models_` (the names of its pretrained models).
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from clozekit.data.examples import Examples
from clozekit.data.label_inputs import indicator_columns
from clozekit.data.splits import Split
from clozekit.errors import InputError, listing, unknown
from clozekit.io.sources.catalog import CatalogEntry, Settings
from clozekit.labels import Label, RowLabel
from clozekit.metrics import indicator_matrix
from clozekit.registry import Estimator, method_ids

Inputs: TypeAlias = Any
"""An `X` in whichever form its estimator takes: strings, rows or a table."""

PROMPT = ("template", "verbalizer")
_ROUNDING = 1e-6
"""How far a probability may lie outside the range from 0 to 1."""


def parameters(estimator: Estimator) -> Settings:
    """Its own and those of the estimators inside it."""
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def components(estimator: Estimator) -> list[Estimator]:
    """The estimator and those inside it, such as a pipeline's steps."""
    return [estimator, *(value for value in parameters(estimator).values() if hasattr(value, "fit"))]


def model_revisions(estimator: Estimator) -> str:
    """Identifies the pretrained weights of the estimator and of those inside it."""
    return ",".join(
        part.model_revision() for part in components(estimator) if hasattr(part, "model_revision")
    )


def model_name(estimator: Estimator) -> Any:
    """The pretrained model that it uses first, or else its `model`, which may be anything, or ""."""
    ask = getattr(estimator, "first_model", None)
    return ask() if ask else getattr(estimator, "model", "")


def device_of(estimator: Estimator) -> str:
    device = parameters(estimator).get("device")
    return "auto" if device is None else str(device)


def takes_precision(estimator: Estimator) -> bool:
    """Whether it has a parameter `precision` in our sense. Another library's may mean something else."""
    precision = parameters(estimator).get("precision")
    is_ours = precision in ("auto", "fp32", "bf16", "int8") or hasattr(estimator, "model_revision")
    return isinstance(precision, str) and is_ours


def configured(estimator: Estimator, settings: Settings) -> Estimator:
    """Apply `settings` in place. A name that the estimator does not take is an InputError."""
    for name in settings:
        if name not in parameters(estimator):
            raise unknown(f"setting of {type(estimator).__name__}:", name, parameters(estimator))
    return estimator.set_params(**settings) if settings else estimator


def applicable(settings: Settings, estimator: Estimator) -> Settings:
    """Of settings meant for no method in particular, those that this one can take."""
    taken = {name: value for name, value in settings.items() if name in parameters(estimator)}
    has_triggers = "{triggers}" in str(taken.get("template"))
    if has_triggers != getattr(estimator, "takes_triggers", False):
        # The template is of the wrong kind. Written label words still serve, unless the method seeks its own.
        dropped = (
            PROMPT if has_triggers or getattr(estimator, "searches_label_words", False) else ["template"]
        )
        return {name: value for name, value in taken.items() if name not in dropped}
    return taken


def catalog_settings(
    method: object, estimator: Estimator, entry: CatalogEntry | None, model: Any = None
) -> Settings:
    """A method named by its id takes the data set's prompt and settings, which are for masked LMs."""
    if entry is None or method not in method_ids():
        return {}
    if model and getattr(estimator, "accepts_decoders", False):
        from clozekit.models.checkpoint import is_decoder  # It imports torch.

        if is_decoder(model):
            return {}
    return applicable(entry.prompt, estimator) | entry.methods.get(method, {})


def needs_validation(estimator: Estimator) -> bool:
    """Whether `fit` should get the validation rows apart. Otherwise it trains on those rows too."""
    return has_fit_parameter(estimator, "validation") and getattr(estimator, "needs_validation", True)


def takes_unlabelled(estimator: Estimator) -> bool:
    return has_fit_parameter(estimator, "unlabelled")


def accepts_multi_label(estimator: Estimator) -> bool | None:
    """None if it does not say. A pipeline hands `y` to its last step, so that step speaks for it."""
    if isinstance(estimator, Pipeline):
        return accepts_multi_label(estimator[-1])
    return getattr(estimator, "accepts_multi_label", None)


def labels_for(examples: Examples, estimator: Estimator, classes: list[Label]) -> ArrayLike:
    """The `y` to pass. If that is an indicator matrix, `classes` are its columns."""
    if not examples.is_multi_label:
        return examples.labels
    if accepts_multi_label(estimator) is None:
        return indicator_matrix(examples.labels, classes).astype(int)
    return [list(labels) for labels in examples.labels]


def texts_for(examples: Examples, estimator: Estimator) -> Inputs:
    """Scikit-learn's text estimators take one string a row, so a pair is joined unless they say otherwise."""
    if any(getattr(part, "accepts_pairs", False) for part in components(estimator)):
        return examples.frame()
    return ["\n".join(row) for row in examples.rows]


def fit_on(split: Split, estimator: Estimator, pooled: bool = False) -> None:
    """Train on the split's training rows, or if `pooled` on its validation rows too."""
    train, validation = split.train + split.validation if pooled else split.train, split.validation
    classes = list(train.counts())
    options: dict[str, Any] = {}
    if needs_validation(estimator) and not pooled:
        options["validation"] = texts_for(validation, estimator), labels_for(validation, estimator, classes)
    if split.unlabelled:
        options["unlabelled"] = texts_for(split.unlabelled, estimator)
    estimator.fit(texts_for(train, estimator), labels_for(train, estimator, classes), **options)


def classes_of(estimator: Estimator) -> list[Label]:
    """A fitted estimator's classes. For an indicator matrix with no names, those are its columns' numbers."""
    classes = estimator.classes_
    return list(range(len(classes))) if _values_by_column(estimator) else np.asarray(classes).tolist()


def predict(
    estimator: Estimator, X: Inputs, classes: Sequence[Label], multi_label: bool
) -> tuple[list[RowLabel], NDArray[np.float64] | None]:
    """As `predict_labels`, with what `predict_probabilities` gives too if one pass over X yields both."""
    if multi_label:
        is_one_pass = hasattr(estimator, "decide") and getattr(estimator, "predict_is_argmax", True)
    else:
        is_one_pass = getattr(estimator, "predict_is_argmax", False)
    if not (is_one_pass and hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")):
        return predict_labels(estimator, X, classes, multi_label), None
    probabilities = predict_probabilities(estimator, X, multi_label)
    if multi_label:
        return _label_lists(estimator.decide(probabilities), classes, len(X)), probabilities
    own = classes_of(estimator)
    return _single_labels([own[best] for best in probabilities.argmax(1)], classes, len(X)), probabilities


def predict_labels(
    estimator: Estimator, X: Inputs, classes: Sequence[Label], multi_label: bool
) -> list[RowLabel]:
    """One of `classes` for each row, or a list of them. They name the columns of an indicator matrix."""
    answers = _dense(estimator.predict(X))
    if not multi_label:
        return _single_labels(answers, classes, len(X))
    may_be_matrix = getattr(estimator, "predicts_matrix_", not _takes_label_lists(estimator))
    if not may_be_matrix or not (getattr(answers, "ndim", 1) == 2 or indicator_columns(answers)):
        return _label_lists(answers, classes, len(X))
    matrix = np.asarray(answers)
    if matrix.shape != (len(X), len(classes)) or not np.isin(matrix, [0, 1]).all():
        raise InputError(
            f"predict must give a matrix of 0 and 1, of {len(X)} rows by {len(classes)} classes."
        )
    return [[classes[column] for column in np.flatnonzero(row).tolist()] for row in matrix]


def predict_probabilities(estimator: Estimator, X: Inputs, multi_label: bool) -> NDArray[np.float64]:
    """A probability for each row and each of the estimator's classes, whatever form `predict_proba` has."""
    given = _dense(estimator.predict_proba(X))
    if multi_label and isinstance(given, list | tuple | np.ndarray) and len(given) and np.ndim(given[0]) == 2:
        # Forests and the like give a table for each class, with a column for each of 0 and 1 that they saw.
        tables = list(zip(given, _values_by_column(estimator) or [[0, 1]] * len(given), strict=True))
        if any(np.shape(table)[1] != len(seen) for table, seen in tables):
            raise _no_probabilities()
        given = np.column_stack([np.asarray(table) @ np.equal(seen, 1) for table, seen in tables])
    probabilities = np.asarray(given, dtype=float)
    in_range = np.all((probabilities >= -_ROUNDING) & (probabilities <= 1 + _ROUNDING))
    if probabilities.ndim != 2 or len(probabilities) != len(X) or not in_range:
        raise _no_probabilities()
    return probabilities.clip(0, 1)


def by_class(
    probabilities: NDArray[np.float64], estimator: Estimator, classes: Sequence[Label], multi_label: bool
) -> NDArray[np.float64]:
    """What `predict_probabilities` gave, with its columns in the order of `classes`."""
    saw_matrix = multi_label and not _takes_label_lists(estimator)
    own = classes if saw_matrix or not hasattr(estimator, "classes_") else classes_of(estimator)
    if probabilities.shape[1] != len(own):
        raise _no_probabilities()
    column = {label: number for number, label in enumerate(own)}
    return probabilities[:, [column[label] for label in classes]]


def _takes_label_lists(estimator: Estimator) -> bool:
    """An export takes no `y` at all, but says that it is multi-label, and answers with lists."""
    return bool(accepts_multi_label(estimator) or getattr(estimator, "multi_label_", False))


def _values_by_column(estimator: Estimator) -> list[Any] | None:
    """The values in each column of the indicator matrix, for an estimator that lists those as `classes_`."""
    classes = getattr(estimator, "classes_", ())
    return list(classes) if np.ndim(next(iter(classes), 0)) else None


def _dense(answers: Any) -> Any:
    return answers.toarray() if issparse(answers) else answers


def _single_labels(answers: Any, classes: Sequence[Label], rows: int) -> list[Label]:
    own = {label: label for label in classes}  # NumPy's scalars become Python's.
    labels = list(answers)
    if len(labels) != rows or not all(np.isscalar(label) and label in own for label in labels):
        raise InputError(f"predict must give one of {listing(classes)} for each of the {rows} rows.")
    return [own[label] for label in labels]


def _label_lists(answers: Any, classes: Sequence[Label], rows: int) -> list[list[Label]]:
    own = {label: label for label in classes}
    lists = list(answers)
    are_lists = all(isinstance(each, list | tuple | set | np.ndarray) for each in lists)
    if len(lists) != rows or not are_lists or not all(own.keys() >= set(each) for each in lists):
        raise InputError(f"predict must give a list from {listing(classes)} for each of the {rows} rows.")
    return [[own[label] for label in each] for each in lists]


def _no_probabilities() -> InputError:
    return InputError("predict_proba must give a probability for each row and class.")
