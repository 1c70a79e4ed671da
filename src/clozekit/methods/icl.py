"""In-context learning: a language model answers after an instruction and some labelled examples."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, ClassVar, Self, cast

import torch

from clozekit.blend.views.embedding import EmbeddingView
from clozekit.data.examples import Examples, Row
from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.data.label_inputs import are_codes, class_array, described_classes
from clozekit.data.splits import distinct, independent, stratified_sample
from clozekit.errors import InputError
from clozekit.labels import Label
from clozekit.methods.base.accuracy import HeldOut, untested_evidence
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.inputs import labelled_task, unlabelled_task
from clozekit.methods.base.review import AccuracyTest, fit_review
from clozekit.methods.base.settings import number, one_of
from clozekit.methods.chat.local import LocalModel
from clozekit.methods.chat.model import LanguageModel
from clozekit.methods.chat.prompt import ChatPrompt, Example, embedded
from clozekit.methods.chat.server import STYLES, ServerModel, StoredAddress, check_server
from clozekit.models.checkpoint import is_decoder
from clozekit.models.hub import model_revision
from clozekit.models.task import Task
from clozekit.progress import bar, log
from clozekit.registry import DEFAULT_DECODER, DEFAULT_STUDENT, method_id
from clozekit.runtime.answers import probabilities_from
from clozekit.runtime.cutoff import Cutoff
from clozekit.runtime.encoder import Arrays
from clozekit.runtime.explain import ExampleIndex
from clozekit.runtime.manifest import State
from clozekit.runtime.predictor import Advance
from clozekit.runtime.review import Review
from clozekit.templates.truncation import report_truncation
from clozekit.templates.verbalizer import names_as_words
from clozekit.text import JsonObject

MOST_TESTED = 200
"""Of the rows that a fit reads to learn how far its confidence can be trusted."""
_USUAL_EXAMPLES = 32
_SAMPLE_SIZE = 64
"""Of the training rows that a prompt is calibrated on, unless the classes are more."""


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class InContextClassifier(Classifier):
    """Asks a language model for each text's class, after an instruction and some examples. Nothing trains.

    It works from the classes' names alone too. The model is frozen, and the examples are saved with it.

    Parameters
    ----------
    model : str or path, default="HuggingFaceTB/SmolLM2-360M-Instruct"
        A decoder: a hub name or a folder. With `base_url`, the name that the server has for its model.
    base_url : str, optional
        The address of an [OpenAI-compatible server](methods.md#on-a-server), such as
        "http://localhost:8000/v1". The texts are sent there, with the key in `OPENAI_API_KEY`.
    labels : list or dict, optional
        The classes, or a dict of each one's description. By default those that occur in `y`.
    instruction : str, default="Classify each text."
        What the task is. The prompt goes on to list the classes.
    n_examples : int, optional
        The most examples in a prompt. By default 32, or fewer to leave half of the rows to batch calibration.
    selection : {"random", "nearest"}, default="random"
        "random" draws one set of examples for all texts, evenly by class. "nearest" gives each text its
        nearest, which is far slower, since the prompts then share little.
    embedder : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        The sentence embedding model that finds the nearest examples.
    calibration : {"auto", "batch", "contextual", "none"}, default="auto"
        How the prompt's bias is measured, to be divided out: on up to 64 of the fit's texts, or on texts with
        no content. "auto" is "batch", or on a server "none".
    max_length : int, default=4096
        The most tokens in a prompt, or the model's own limit. Examples leave a quarter for the text, and
        are never cut.
    concurrency : int, default=8
        How many requests to a server run at once.
    timeout : float, default=120.0
        The seconds after which a request is tried again.

    Attributes
    ----------
    prompt_ : dict
        The "instruction", the same as a "template", and the number of "examples".
    accuracy_ : HeldOutAccuracy or None
        Its accuracy on held-out rows, beside that of guessing. None if no labelled row has tested it.
    review_ : dict of ndarray
        What `needs_review` goes by. It holds no text.

    References
    ----------
    Brown et al. 2020, "Language Models are Few-Shot Learners", arXiv:2005.14165. Liu et al. 2021, "What Makes
    Good In-Context Examples for GPT-3?", arXiv:2101.06804. Zhao et al. 2021, "Calibrate Before Use",
    arXiv:2102.09690. Zhou et al. 2023, "Batch Calibration", arXiv:2309.17249.

    Examples
    --------
    >>> clf = InContextClassifier("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> clf.fit(["A joy.", "A bore."], ["positive", "negative"]).predict(["A wonderful film."])[0]
    'positive'
    """

    model: str | os.PathLike[str] = field(default=DEFAULT_DECODER, kw_only=False)
    base_url: str | None = None
    labels: Sequence[Label] | Mapping[Label, str | None] | None = None
    instruction: str = "Classify each text."
    n_examples: int | None = number(None, at_least=0)
    selection: str = one_of("random", "nearest")
    embedder: str | os.PathLike[str] = DEFAULT_STUDENT
    calibration: str = one_of("auto", "batch", "contextual", "none")
    max_length: int = 4096
    concurrency: int = number(8, at_least=1)
    timeout: float = number(120.0, at_least=0.01)

    needs_validation: ClassVar[bool] = False

    def fit(self, X: Texts, y: Labels | None = None, validation: Validation | None = None) -> Self:
        """Write the prompt, and test it on up to 200 held-out rows.

        Parameters
        ----------
        X : list of str, list of pairs, or DataFrame
            The texts.
        y : list of str, int or bool, optional
            Each row's label. With none, `labels` must name the classes.
        validation : tuple (X, y), optional
            Texts and labels to test it on. By default a fifth of each class is held out, from 80 rows.
        """
        task = self.check_input(X, y, validation)
        with self.fitting(task):
            examples, held_out = task.split_examples()
            drawn = _drawn_evenly(distinct(examples), task.classes.tolist())
            tested = (
                _rows_to_test(examples, held_out)
                if y is not None
                else stratified_sample(examples, MOST_TESTED)
            )
            prompt = self._new_prompt(task, self._language_model(task), drawn if y is not None else [])
            sample = prompt.not_shown(drawn)[: max(_SAMPLE_SIZE, len(task.classes))]
            with _announced(prompt, len(STYLES) + self._chats_in_fit(prompt, len(sample), len(tested))):
                if isinstance(prompt.model, ServerModel):
                    blank = prompt.chat(prompt.context, ("N/A",) * len(task.fields))
                    prompt.model.choose_style(blank, prompt.answers)
                self.network_ = prompt = self._finished(prompt, task, sample, tested)
                self.review_ = _tested(prompt, task, tested, is_labelled=y is not None)
        return self

    def check_input(self, X: Texts, y: Labels | None = None, validation: Validation | None = None) -> Task:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        described = {} if self.labels is None else described_classes(self.labels)
        if y is not None:
            task = labelled_task(self, X, y, validation, None, list(described) or None)
        elif described and validation is None:
            task = unlabelled_task(self, X, class_array(list(described), None), None)
        else:
            raise InputError(
                "With no y, name the classes, as in labels=['billing', 'bug'], and give no validation."
            )
        if y is None and are_codes(list(described)) and not all(described.values()):
            raise InputError(
                "The labels are only numbers or codes. Describe each class, or give labelled rows."
            )
        if not isinstance(self.instruction, str) or not self.instruction.strip():
            raise InputError(f"instruction must be a text, not {self.instruction!r}.")
        if self.selection == "nearest":
            EmbeddingView(self.embedder).check()
        if self.base_url is not None:
            check_server(self.base_url)
        elif not is_decoder(self.model):
            raise InputError(
                f"{method_id(type(self)) or type(self).__name__} needs a decoder, and {self.model} is none. "
                f"Choose one such as {DEFAULT_DECODER}, or give a server's base_url."
            )
        return replace(task, is_causal=True, freezes_model=True)

    def finish_network(self) -> None:
        prompt = cast(ChatPrompt, self.network_)
        for backbone in prompt.backbones:
            backbone.prepare_to_predict()
        self.max_length_ = prompt.max_length

    def restore_network(self, state: State) -> ChatPrompt:
        stored = state.pop("model")
        if "base_url" not in stored:
            return ChatPrompt(model=LocalModel(**stored), **state)
        self.model = stored["name"]  # Among the settings, a name such as "llama3:8b" is taken for a path.
        self.base_url = stored["base_url"] = StoredAddress(stored["base_url"])
        return ChatPrompt(model=self._server(**stored), **state)

    def model_revision(self) -> str:
        own = f"{self.model} at {self.base_url}" if self.base_url else model_revision(self.model)
        return f"{own},{model_revision(self.embedder)}" if self.selection == "nearest" else own

    @property
    def hardware_(self) -> JsonObject:
        return {} if self.base_url else super().hardware_

    def announced(self, rows: int, explains: bool = False) -> AbstractContextManager[None]:
        """Return a block for predicting so many rows, which first says how many requests that takes."""
        prompt = cast(ChatPrompt, self.network_)
        return _announced(
            prompt, prompt.most_chats(rows), ", and a dozen or more to explain each text" * explains
        )

    def explanations(
        self,
        X: Texts,
        target_accuracy: float | None = None,
        strict: bool = False,
        examples: ExampleIndex | None = None,
    ) -> list[JsonObject]:
        rows = self._rows_to_predict(X)
        with self.announced(len(rows), explains=True):
            return super().explanations(rows, target_accuracy, strict, examples)

    @contextmanager
    def _predicting(self, rows: list[Row]) -> Iterator[Advance]:
        with self.announced(len(rows)), super()._predicting(rows) as advance:
            yield advance

    def _review(self) -> Review:
        super()._review()
        return _ReviewOfReplies(self.review_, len(self.classes_))

    def _language_model(self, task: Task) -> LanguageModel:
        if self.base_url:
            return self._server(name=os.fspath(self.model), base_url=self.base_url)
        return LocalModel(task.load(self.model))

    def _server(self, **arguments: Any) -> ServerModel:
        return ServerModel(concurrency=int(self.concurrency), timeout=self.timeout, **arguments)

    def _new_prompt(self, task: Task, model: LanguageModel, drawn: list[Example]) -> ChatPrompt:
        described = {} if self.labels is None else described_classes(self.labels)
        classes = task.classes.tolist()
        calibration = self.calibration.replace("auto", "none" if self.base_url else "batch")
        count = self._most_examples(len(drawn), len(classes), calibration)
        prompt = ChatPrompt(
            model=model,
            instruction=self.instruction.strip(),
            answers=_answers(classes),
            descriptions=list(map(described.get, classes)),
            columns=task.fields,
            max_length=min([task.max_length, *(each.longest_input for each in model.backbones)]),
            calibration=calibration,
            examples=drawn if count else [],
            n_examples=count,
        )
        prompt.check_room()
        if self.selection == "nearest" and prompt.examples:
            embedder = EmbeddingView(self.embedder, frozen=True).fit(task)
            return replace(
                prompt, embedder=embedder, vectors=embedded(embedder, [row for row, _ in prompt.examples])
            )
        if list(prompt.context) != (wanted := prompt.examples[:count]):
            log.warning(
                f"The {len(wanted)} examples that were drawn do not fit in {prompt.max_length} tokens, so "
                f"the prompt has {len(prompt.context)} that do. None is cut."
            )
        shuffled = [prompt.context[i] for i in torch.randperm(len(prompt.context))]
        return replace(prompt, examples=shuffled)

    def _most_examples(self, rows: int, classes: int, calibration: str) -> int:
        if self.n_examples is not None:
            return int(self.n_examples)
        needs_other_rows = calibration == "batch" and self.selection == "random"
        return min(_USUAL_EXAMPLES, max(rows // 2, classes)) if needs_other_rows else _USUAL_EXAMPLES

    def _finished(
        self, prompt: ChatPrompt, task: Task, sample: list[Example], held_out: Examples
    ) -> ChatPrompt:
        """Return the prompt to keep. `sample` are some of the training rows."""
        return prompt.fitted_on(sample)[0] if prompt.calibration == "batch" else prompt

    def _chats_in_fit(self, prompt: ChatPrompt, sample: int, tested: int) -> int:
        """Return the most chats that a fit puts to the model, given the numbers of rows."""
        return sample * (prompt.calibration == "batch") + prompt.most_chats(tested)


class _ReviewOfReplies(Review):
    """A reply that names no class gives even probabilities, and no cutoff lets those pass."""

    def __init__(self, state: Arrays, classes: int) -> None:
        super().__init__(state)
        self._lowest_cutoff = 1 / classes + 1e-9

    def cutoff(self, target_accuracy: float, strict: bool = False) -> Cutoff:
        cutoff = super().cutoff(target_accuracy, strict)
        return replace(cutoff, confidence=max(cutoff.confidence, self._lowest_cutoff))


def _announced(prompt: ChatPrompt, requests: int, further: str = "") -> AbstractContextManager[None]:
    return (
        prompt.model.announced(requests, further) if isinstance(prompt.model, ServerModel) else nullcontext()
    )


def _drawn_evenly(examples: Examples, classes: list[Label]) -> list[Example]:
    """Return the rows in a random order, in which the classes take turns. Unlabelled rows count as one."""
    by_class: dict[int, list[Example]] = {}
    targets = {label: number for number, label in enumerate(classes)}
    for position in torch.randperm(len(examples)).tolist():
        target = targets.get(examples.labels[position], -1)
        by_class.setdefault(target, []).append((examples.rows[position], target))
    return list(filter(None, chain(*zip_longest(*by_class.values()))))


def _answers(classes: list[Label]) -> list[str]:
    """Return the classes' names as plain words, or as they are if that would make two alike."""
    words = [word for (word,) in (names_as_words(classes) or {}).values()]
    return words if len(set(words)) == len(classes) else list(map(str, classes))


def _rows_to_test(examples: Examples, held_out: Examples | None) -> Examples:
    unseen = held_out and independent(held_out, apart_from=examples)
    return stratified_sample(unseen, MOST_TESTED) if unseen else examples.take([])


def _tested(prompt: ChatPrompt, task: Task, tested: Examples, is_labelled: bool) -> Arrays:
    """Return the `review_`, from the prompt's answers to some rows."""
    if not tested:
        return fit_review(task, False, AccuracyTest.on_nothing(), None)
    report_truncation(prompt.truncated(tested.rows), len(tested))
    with bar("Testing the prompt", len(tested)) as advance:
        probabilities = probabilities_from(prompt.read(tested.rows, advance).logits)
    if not is_labelled:
        return fit_review(task, False, AccuracyTest(untested_evidence(probabilities.max(1))), None)
    answers = HeldOut.of(probabilities, task.targets(tested).numpy(), tested.audit)
    return fit_review(
        task, False, AccuracyTest.on(answers, len(task.examples) + len(task.validation or ())), None
    )
