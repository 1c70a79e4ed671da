"""LM-BFF in full: demonstrations, searched label words and generated templates."""

import os
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from clozekit.blend.views.embedding import EmbeddingView
from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.errors import InputError
from clozekit.methods.base.classifier import FittedNetwork
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number, one_of
from clozekit.methods.lmbff_demonstrations import DemonstratedPrompt, Pool
from clozekit.methods.lmbff_search import Candidate, Trials, generate_templates, rank_word_combinations
from clozekit.models.checkpoint import check_generator
from clozekit.models.hub import model_revision
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.ensemble import Ensemble
from clozekit.models.networks.prompt import Prompt
from clozekit.models.task import Task
from clozekit.models.training import Schedule
from clozekit.templates.verbalizer import LabelWords, Verbalizer


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class LMBFFClassifier(PromptClassifier):
    """A prompt that is followed by an answered training row of each class. It can also search for its prompt.

    A fitted or saved model holds the training texts, since it needs them as demonstrations.

    Parameters
    ----------
    demonstrations : bool, default=True
        Whether training rows follow each input.
    n_draws : int, default=4
        A prediction is the mean over so many draws of demonstrations. The authors use 16, and 4 for MNLI.
    embedder : str, path or None, default="sentence-transformers/all-MiniLM-L6-v2"
        Demonstrations come from the half of a class that it finds nearest to the input. With None they come
        from the whole class.
    search_label_words : bool, default=False
        Whether to search for label words, in the place of `verbalizer`.
    generate_templates : bool, default=False
        Whether `generator` writes templates, in the place of `template`.
    generator : str or path, default="google-t5/t5-small"
        A T5 model. The authors use T5-3B.
    beam_width : int, default=10
        The generator's. The authors use 100.
    n_trials : int, default=3
        Each search fine-tunes a model for so many of its best finds, and validation chooses among them.
    ensemble : bool, default=False
        Whether to keep all the models of the last search, and average their logits.

    Attributes
    ----------
    template_ : str
        The template that the fit ended with. In an ensemble this is the best model's, as the label words and
        the curve are.

    References
    ----------
    Gao, Fisch and Chen 2021, "Making Pre-trained Language Models Better Few-shot Learners", arXiv:2012.15723.

    Examples
    --------
    >>> clf = LMBFFClassifier("distilbert/distilroberta-base", template="{text} It was {mask}.", max_epochs=1)
    >>> clf.fit(["A joy.", "A bore."], ["great", "terrible"]).predict(["A wonderful film."])[0]
    'great'
    """

    demonstrations: bool = one_of(True, False)
    n_draws: int = number(4, at_least=1)
    embedder: str | os.PathLike[str] | None = "sentence-transformers/all-MiniLM-L6-v2"
    search_label_words: bool = one_of(False, True)
    generate_templates: bool = one_of(False, True)
    generator: str | os.PathLike[str] = "google-t5/t5-small"
    beam_width: int = number(10, at_least=1)
    n_trials: int = number(3, at_least=1)
    ensemble: bool = one_of(False, True)

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fine-tune the model with demonstrations, once for each prompt that there is to try."""
        task = self.check_input(X, y, validation, sample_weight)
        with self.fitting(task):
            trials = Trials(task, self.model, Schedule.of(self), self._pool(task))

            # 1. Label words, for the written template.
            candidates = [Candidate(task.template, words) for words in self._label_words(task)]

            # 2. Templates, for the best of those words.
            if self.generate_templates:
                _, words = trials.best(candidates).candidate if len(candidates) > 1 else candidates[0]
                examples, device = task.split_examples()[0], task.hardware.device
                answers = [words[label][0] for label in examples.labels]
                templates = generate_templates(
                    self.generator, examples.rows, answers, self.beam_width, device
                )
                candidates = [Candidate(template, words) for template in templates[: self.n_trials]]

            # 3. Fine-tuning.
            kept = trials.ranked(candidates) if self.ensemble else [trials.best(candidates)]
            prompts, self.curve_ = [trial.prompt for trial in kept], kept[0].curve
            self.network_ = prompts[0] if len(prompts) == 1 else Ensemble(prompts, [1.0] * len(prompts))
        return self

    def check_input(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Task:
        """Check the settings and the arguments of `fit`, as far as can be done without loading weights."""
        task = super().check_input(X, y, validation, sample_weight)
        if self.ensemble and not (self.search_label_words or self.generate_templates):
            raise InputError("An ensemble needs prompts: set generate_templates or search_label_words too.")
        for name, model in self._other_models().items():
            if not isinstance(model, str | os.PathLike):
                raise InputError(f"{name} must be a hub name or a folder, not a {type(model).__name__}.")
        if self.demonstrations and self.embedder:
            EmbeddingView(self.embedder).check()
        if self.generate_templates:
            check_generator(self.generator)
            if len(task.fields) > 2:
                raise InputError(f"Templates are generated for one text or two, not {len(task.fields)}.")
        return task

    def restore_network(self, state: dict[str, Any]) -> FittedNetwork:
        if "members" in state:
            return Ensemble.restore(state, self._restore_prompt)
        return self._restore_prompt(state)

    def model_revision(self) -> str:
        return ",".join(map(model_revision, [self.model, *self._other_models().values()]))

    def _restore_prompt(self, state: dict[str, Any]) -> Prompt:
        parts = state["backbone"], state["pattern"], state["verbalizer"]
        prompt = DemonstratedPrompt(*parts, Pool(**state["pool"])) if "pool" in state else ClozePrompt(*parts)
        return prompt.eval()

    def _pool(self, task: Task) -> Pool | None:
        if not self.demonstrations:
            return None
        examples = task.split_examples()[0]
        embedder = EmbeddingView(self.embedder).fit(task) if self.embedder else None
        return Pool.of(examples.rows, task.targets(examples), embedder, int(self.n_draws))

    def _label_words(self, task: Task) -> list[LabelWords]:
        """Return the label words to try. Where the classes' names are only codes, words are searched for."""
        backbone, classes = task.load(self.model), task.classes.tolist()
        pattern = task.pattern(backbone)
        examples, _ = task.split(pattern)
        if not self.search_label_words:
            if task.given_words:
                return [task.given_words]
            if named := Verbalizer.from_names(classes, pattern):
                return [named.words]
        count = self.n_trials if self.search_label_words else 1
        found = rank_word_combinations(backbone, pattern, examples, count)
        return [{label: [word] for label, word in zip(classes, words, strict=True)} for words in found]

    def _other_models(self) -> dict[str, str | os.PathLike[str]]:
        """Return the embedder and the generator, by setting, where they are in use."""
        models = {"embedder": self.embedder} if self.demonstrations and self.embedder else {}
        return models | ({"generator": self.generator} if self.generate_templates else {})
