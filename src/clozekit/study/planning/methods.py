"""From a method's name, or a user's estimator, to the estimator that a run trains."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import TypeAlias

from sklearn.base import BaseEstimator, clone

from clozekit.errors import InputError, first_line
from clozekit.evaluation.adapter import applicable, parameters
from clozekit.io.sources.catalog import Settings
from clozekit.registry import METHODS, method_class, method_id
from clozekit.study.defaults import REFERENCE

Method: TypeAlias = str | BaseEstimator | Callable[[], BaseEstimator]
"""An id or "package.module:Name", an estimator, or its class or a function that makes one."""


def new_estimator(method: Method) -> BaseEstimator:
    """An unfitted estimator for an id, for "package.module:Name", or like the one given."""
    found = _named(method) if isinstance(method, str) else method
    try:
        estimator = found() if isinstance(found, type) or not hasattr(found, "fit") else found
    except TypeError as error:
        raise InputError(f"Cannot make an estimator of {method!r} with no arguments: {error}") from error
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise InputError(f"{method!r} is not an estimator: it needs fit(X, y) and predict(X).")
    return clone(estimator, safe=False)


def seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    copy = clone(estimator, safe=False)
    seeds = {name: seed for name in parameters(copy) if name.rpartition("__")[2] == "random_state"}
    return copy.set_params(**seeds) if seeds else copy


def is_ready_made(method: Method) -> bool:
    """Whether the user gave an estimator, and not the name, the class or a function to make one from."""
    return hasattr(method, "fit") and not isinstance(method, type)


def ancestor(estimator: BaseEstimator) -> str:
    """The id of the nearest built-in method among its class and that class's bases, or else "manual"."""
    return next((name for kind in type(estimator).__mro__ if (name := method_id(kind)) in METHODS), REFERENCE)


def inheritable(settings: Settings, estimator: BaseEstimator) -> Settings:
    """Of its ancestor's settings, those that a user's method takes.

    Where it has changed a default of its clozekit base class, that value is part of the method, and stays.
    """
    bases = [kind for kind in type(estimator).__mro__ if kind.__module__.startswith("clozekit.")]
    inherited = inspect.signature(bases[0]).parameters if bases else {}
    return {
        name: value
        for name, value in applicable(settings, estimator).items()
        if name not in inherited or parameters(estimator)[name] == inherited[name].default
    }


def _named(path: str) -> BaseEstimator | Callable[[], BaseEstimator]:
    if ":" not in path:
        return method_class(path)
    module, _, name = path.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the method {path}: {first_line(error)}.") from error
