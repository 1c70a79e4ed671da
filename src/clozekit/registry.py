"""The ids of methods and views: ours, those given to `register`, and those of installed packages.

A class is imported only when it is asked for. A saved model names its classes by these ids alone, so
loading one never imports a module that the folder chose.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeAlias, TypeVar

from clozekit.errors import InputError, first_line, unknown

Estimator: TypeAlias = Any
"""A classifier of any make: it has `fit` and `predict`. `evaluation/adapter.py` lists its optional parts."""

DEFAULT_MODEL = "FacebookAI/roberta-base"
DEFAULT_DECODER = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_STUDENT = "sentence-transformers/all-MiniLM-L6-v2"

METHODS = {
    "blend": "clozekit.blend.classifier:FewShotClassifier",
    "finetune": "clozekit.methods.finetune:FineTuneClassifier",
    "manual": "clozekit.methods.manual:ManualPromptClassifier",
    "autoprompt": "clozekit.methods.autoprompt:AutoPromptClassifier",
    "dart": "clozekit.methods.dart:DartClassifier",
    "refine": "clozekit.methods.refine:RefinedPromptClassifier",
    "lmbff": "clozekit.methods.lmbff:LMBFFClassifier",
    "pet": "clozekit.methods.pet:PETClassifier",
    "softprompt": "clozekit.methods.softprompt:SoftPromptClassifier",
    "ptuning": "clozekit.methods.ptuning:PTuningClassifier",
    "prefix": "clozekit.methods.prefix:PrefixTuningClassifier",
    "ptr": "clozekit.methods.ptr:PTRClassifier",
    "zeroshot": "clozekit.methods.zeroshot:ZeroShotClassifier",
    "icl": "clozekit.methods.icl:InContextClassifier",
    "opro": "clozekit.methods.opro:InstructionSearchClassifier",
    "tfidf": "clozekit.methods.tfidf:TfidfClassifier",
}
STUDENTS = {
    "student": "clozekit.deploy.students.encoder:EncoderStudent",
    "static": "clozekit.deploy.students.static:StaticStudent",
}
"""They are saved and loaded as methods are, but only `distill` fits them."""
VIEWS = {
    "cloze": "clozekit.blend.views.cloze:ClozeView",
    "embedding": "clozekit.blend.views.embedding:EmbeddingView",
    "entailment": "clozekit.blend.views.entailment:EntailmentView",
    "ngrams": "clozekit.blend.views.ngrams:NgramView",
}

Class = TypeVar("Class", bound=type)


@dataclass
class Registry:
    noun: str
    built_in: dict[str, str]
    registered: dict[str, type] = field(default_factory=dict)

    def ids(self) -> list[str]:
        return list({**self._entry_points, **self.registered})

    def class_of(self, name: str) -> type[Estimator]:
        if name in self.registered:
            return self.registered[name]
        if name not in self._entry_points:
            raise unknown(self.noun, name, self.ids())
        try:
            return self._entry_points[name].load()
        except (ImportError, AttributeError) as error:
            path = self._entry_points[name].value
            raise InputError(
                f"Cannot import the {self.noun} {name!r} from {path}: {first_line(error)}."
            ) from error

    def saved_class(self, name: str) -> type[Estimator]:
        if name not in self.ids():
            raise InputError(
                f"The saved model needs the {self.noun} {name!r}, which is not registered. Install its "
                "package, or import the module that registers it, before loading."
            )
        return self.class_of(name)

    def id_of(self, kind: type) -> str | None:
        """The id of exactly this class. A subclass has none until it is registered."""
        for name, registered in self.registered.items():
            if registered is kind:
                return name
        for name, entry in self._entry_points.items():
            # The entry point may name a module that only imports the class, so the package is compared.
            may_be = _package(entry.module) == _package(kind.__module__) and entry.attr == kind.__qualname__
            if may_be and entry.load() is kind:
                return name
        return None

    def add(self, name: str, kind: type) -> None:
        taken = self.registered.get(name)
        # Running a notebook's cell again makes a new class of the same name, which may replace the old.
        if name in self.built_in or (taken and _path(taken) != _path(kind)):
            owner = _path(taken) if taken else "clozekit"
            raise InputError(f"The {self.noun} id {name!r} belongs to {owner}. Choose another.")
        self.registered[name] = kind

    @cached_property
    def _entry_points(self) -> dict[str, EntryPoint]:
        group = f"clozekit.{self.noun}s"
        ours = {name: EntryPoint(name, path, group) for name, path in self.built_in.items()}
        return ours | {entry.name: entry for entry in entry_points(group=group) if entry.name not in ours}


methods, views = Registry("method", METHODS | STUDENTS), Registry("view", VIEWS)
method_ids, method_class, method_id = methods.ids, methods.class_of, methods.id_of


def register(name: str) -> Callable[[Class], Class]:
    """A class decorator that gives a method or a view an id, so that it can be saved and loaded.

    A method's id also works wherever a built-in one does, and keys its runs in a study. It holds in any
    process that has imported the class. An entry point in the group `clozekit.methods` or
    `clozekit.views` does the same with no import, and so works on the command line too.

    Parameters
    ----------
    name : str
        The id: letters, digits, "-" and "_".
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise InputError(f'register takes an id of letters, digits, "-" and "_", not {name!r}.')

    def decorate(kind: Class) -> Class:
        if not isinstance(kind, type) or not (hasattr(kind, "predict") or hasattr(kind, "class_vectors")):
            raise InputError(f"Only the class of an estimator or of a view can be registered, not {kind!r}.")
        (views if hasattr(kind, "class_vectors") else methods).add(name, kind)
        return kind

    return decorate


def unregistered(kind: type) -> InputError:
    return InputError(
        f"Cannot save a {kind.__name__}, because loading runs no code from the folder. Give the class an id "
        'with @clozekit.parts.register("name").'
    )


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _package(module: str) -> str:
    return module.partition(".")[0]
