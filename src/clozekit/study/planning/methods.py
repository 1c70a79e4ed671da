"""From a method's name, or a user's estimator, to the estimator that a run trains."""

import inspect
from importlib import import_module
from typing import Any

from sklearn.base import clone

from clozekit.errors import InputError, first_line
from clozekit.evaluation.adapter import applicable, parameters
from clozekit.io.sources.catalog import Settings
from clozekit.registry import METHODS, method_class, method_id
from clozekit.study.defaults import REFERENCE


def new_estimator(method: Any) -> Any:
    """An unfitted estimator for an id, for "package.module:Name", or like the one given."""
    found = method
    if isinstance(method, str):
        found = _imported(method) if ":" in method else method_class(method)
    try:
        estimator = found() if isinstance(found, type) or not hasattr(found, "fit") else found
    except TypeError as error:
        raise InputError(f"Cannot make an estimator of {method!r} with no arguments: {error}") from error
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise InputError(f"{method!r} is not an estimator: it needs fit(X, y) and predict(X).")
    return clone(estimator, safe=False)


def seeded(estimator: Any, seed: int) -> Any:
    copy = clone(estimator, safe=False)
    seeds = {name: seed for name in parameters(copy) if name.rpartition("__")[2] == "random_state"}
    return copy.set_params(**seeds) if seeds else copy


def is_ready_made(method: Any) -> bool:
    """Whether the user gave an estimator, and not the name, the class or a function to make one from."""
    return hasattr(method, "fit") and not isinstance(method, type)


def ancestor(estimator: Any) -> str:
    """The id of the nearest built-in method among its class and that class's bases, or else "manual"."""
    return next((name for kind in type(estimator).__mro__ if (name := method_id(kind)) in METHODS), REFERENCE)


def inheritable(settings: Settings, estimator: Any) -> Settings:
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


def _imported(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the method {path}: {first_line(error)}.") from error
