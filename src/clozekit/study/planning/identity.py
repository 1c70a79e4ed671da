"""An estimator's settings as JSON that changes whenever its results could, and comparing them with it."""

import inspect
import os
import re
from collections.abc import Mapping, Set
from functools import partial
from types import FunctionType
from uuid import uuid4

import joblib
import numpy as np
from sklearn.base import BaseEstimator

from clozekit.data.examples import digest
from clozekit.io.sources.catalog import Settings
from clozekit.registry import method_id
from clozekit.study.planning.code import UNKNOWN, code_digest, position

_LONGEST_SHOWN = 2000


def class_name(kind: type) -> str:
    """Return a method's id, which survives a move of its class, or else "package.module:Name"."""
    return method_id(kind) or _class_path(kind)


def is_named(kind: type, name: object) -> bool:
    """Return whether a stored name is this class's. Its path counts too, from before it was registered."""
    return name in (class_name(kind), _class_path(kind))


def settings_of(estimator: BaseEstimator) -> Settings:
    """Return the settings as a record stores them."""
    return {name: _shortened(_described(value)) for name, value in _settings(estimator).items()}


def has_settings(estimator: BaseEstimator, stored: Settings) -> bool:
    """Return whether the estimator behaves as it did when `settings_of` gave `stored`, at the same revision.

    A setting that only one side names was added or removed since. It must be at its former default.
    """
    current, former = _settings(estimator), _former_defaults(estimator)

    def agrees(name: str) -> bool:
        if name in stored and name in current:
            return _matches(current[name], stored[name])
        if name not in former:
            return False
        return _matches(former[name], stored[name] if name in stored else _described(current[name]))

    return all(map(agrees, current.keys() | stored.keys()))


def _settings(estimator: BaseEstimator) -> Settings:
    """Return all settings but the seed, which a run sets, and the device, which only decides precision."""
    if not hasattr(estimator, "get_params"):
        return vars(estimator)
    given = estimator.get_params(deep=False)
    return {name: value for name, value in given.items() if name not in ("random_state", "device")}


def _former_defaults(estimator: BaseEstimator) -> Settings:
    """Return, for each setting, the value that behaves as the class does without that setting."""
    arguments = inspect.signature(type(estimator).__init__).parameters.values()
    defaults = {each.name: each.default for each in arguments if each.default is not each.empty}
    for kind in reversed(type(estimator).__mro__):
        defaults |= vars(kind).get("former_defaults", {})
    return defaults


def _matches(value: object, stored: object) -> bool:
    """Return whether a setting's value is the one that was stored."""
    if isinstance(value, type):
        return is_named(value, stored)
    if isinstance(value, list | tuple) and isinstance(stored, list):
        return len(value) == len(stored) and all(map(_matches, value, stored))
    if isinstance(value, Mapping) and isinstance(stored, dict):
        items = {str(key): item for key, item in value.items()}
        return items.keys() == stored.keys() and all(_matches(items[key], stored[key]) for key in items)
    if hasattr(value, "get_params") and isinstance(stored, dict):
        header = _header(value)
        settings = {name: item for name, item in stored.items() if name not in header}
        return (
            is_named(type(value), stored.get("class"))
            and ("revision" not in header or stored.get("revision") == header["revision"])
            and has_settings(value, settings)
        )
    # Compared as JSON, because 1 and 1.0 can mean different things, and NaN is not equal to itself.
    described = _described(value)
    return digest(stored) in (digest(described), digest(_shortened(described)))


def _described(value: object) -> object:
    """Return a setting's value as JSON."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(_described, value), key=repr)
    if isinstance(value, type):
        return class_name(value)
    if hasattr(value, "get_params"):
        return _header(value) | settings_of(value)
    return f"{_class_path(value)} {_content_digest(value)}"


def _header(estimator: BaseEstimator) -> Settings:
    """Return what a nested estimator is stored with, besides its settings."""
    revision = {} if "revision" in _settings(estimator) else {"revision": getattr(estimator, "revision", 0)}
    return {"class": class_name(type(estimator)), **revision}


def _class_path(value: object) -> str:
    kind = value if isinstance(value, type | FunctionType) else type(value)
    return f"{kind.__module__}:{kind.__qualname__}"


def _content_digest(value: object) -> str:
    """Return a hash of an object that has no form in JSON."""
    if isinstance(value, FunctionType):
        if (code := code_digest(value)) == UNKNOWN:
            return uuid4().hex  # It matches no stored setting.
        held = [cell.cell_contents for cell in value.__closure__ or () if cell.cell_contents is not value]
        return digest([code, position(value), _described([value.__defaults__, value.__kwdefaults__, held])])
    if isinstance(value, partial):
        return digest(_described([value.func, value.args, value.keywords]))
    if isinstance(value, re.Pattern):
        return digest([repr(value.pattern), value.flags])
    return joblib.hash(value)[:16]


def _shortened(described: object) -> object:
    """Return a long setting, such as a vocabulary, as its hash. Estimators stay whole, to be compared."""
    is_long = len(repr(described)) > _LONGEST_SHOWN
    return f"digest {digest(described)}" if is_long and not _holds_estimator(described) else described


def _holds_estimator(described: object) -> bool:
    if isinstance(described, dict):
        return {"class", "revision"} <= described.keys() or any(map(_holds_estimator, described.values()))
    return isinstance(described, list) and any(map(_holds_estimator, described))
