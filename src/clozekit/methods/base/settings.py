"""Declaring what an estimator's settings may be, and checking them before a fit."""

import os
from dataclasses import field, fields, is_dataclass
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from clozekit.errors import InputError, listing
from clozekit.progress import log

Value = TypeVar("Value")


def number(default: float | None, at_least: float) -> Any:
    """Declare a numeric setting. If `at_least` is an integer, the setting must be one too."""
    return field(default=default, metadata={"at_least": at_least, "is_optional": default is None})


def one_of(default: Value, *others: Value) -> Value:
    """Declare a setting that has a few possible values."""
    return field(default=default, metadata={"one_of": (default, *others)})


def check_settings(estimator: BaseEstimator) -> None:
    """Raise `InputError` for a setting that is outside what its field declares."""
    _report_ignored_settings(type(estimator))
    for name, least in _declared(type(estimator), "at_least").items():
        if (value := getattr(estimator, name)) is None and _declared(type(estimator), "is_optional")[name]:
            continue
        kind, noun = (Integral, "a whole number") if isinstance(least, int) else (Real, "a number")
        if not isinstance(value, kind) or not least <= float(value) < np.inf:
            raise InputError(f"{name} must be {noun}, at least {least:g}, not {value!r}.")
    for name, values in _declared(type(estimator), "one_of").items():
        if not np.isscalar(value := getattr(estimator, name)) or value not in values:
            raise InputError(f"{name} must be {' or '.join(map(repr, values))}, not {value!r}.")
    is_left_out = estimator.model is None and estimator.model_is_optional
    if not is_left_out and not isinstance(estimator.model, str | os.PathLike):
        raise InputError(f"model must be a hub name or a folder, not a {type(estimator.model).__name__}.")
    try:
        check_random_state(estimator.random_state)
    except ValueError as error:
        raise InputError(f"The seed must be from 0 to 2**32 - 1, not {estimator.random_state!r}.") from error


def _declared(kind: type, check: str) -> dict[str, Any]:
    """Return each setting's `check`. A subclass that gives a setting another default keeps its check."""
    every = (setting for each in reversed(kind.__mro__) if is_dataclass(each) for setting in fields(each))
    return {setting.name: setting.metadata[check] for setting in every if check in setting.metadata}


def _report_ignored_settings(kind: type) -> None:
    """Warn of defaults in a subclass with no `@dataclass`, which look like settings but do nothing."""
    if "__init__" in vars(kind):
        return
    settings = {setting.name for setting in fields(kind)}
    annotated = {name for name in vars(kind).get("__annotations__", {}) if not hasattr(kind.__mro__[1], name)}
    if ignored := sorted(annotated | (settings & vars(kind).keys())):
        log.warning(
            f"{kind.__name__} sets {listing(ignored)}, which are not its settings until the class has the "
            "decorator @dataclass(eq=False, repr=False, kw_only=True)."
        )
