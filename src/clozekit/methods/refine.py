"""A written prompt, improved by gradient-guided search: the proposal in the paper's section 3.4."""

from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from clozekit.data.inputs import Labels, Texts, Validation
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.label_words import choose_verbalizer
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.methods.base.settings import number
from clozekit.methods.refine_search import refine
from clozekit.runtime.tokens import Role


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class RefinedPromptClassifier(PromptClassifier):
    """Swaps the template's tokens and the label words in turn, where validation agrees, and then fine-tunes.

    Parameters
    ----------
    n_candidates : int, default=10
        Tokens that are tried in a round.
    search_rounds : int, default=8
        Rounds of the search. Each tries one token of the template, and one label word.
    search_rows : int, default=32
        Training rows that a round scores, so that its cost does not grow with their number.

    References
    ----------
    Zhou et al. 2023, "Revisiting Automated Prompting: Are We Actually Doing Better?", arXiv:2304.03609,
    section 3.4.

    Examples
    --------
    >>> clf = RefinedPromptClassifier("distilbert/distilroberta-base", search_rounds=2, max_epochs=1)
    >>> "{mask}" in clf.fit(["A joy.", "A bore."], ["good", "bad"]).prompt_["template"]
    True
    """

    n_candidates: int = number(10, at_least=1)
    search_rounds: int = number(8, at_least=0)
    search_rows: int = number(32, at_least=1)

    def fit(
        self,
        X: Texts,
        y: Labels,
        validation: Validation | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Improve the written prompt with the model frozen, and then fine-tune the model with it."""
        task = self.check_input(X, y, validation, sample_weight)
        with self.fitting(task):
            backbone = task.load(self.model)
            pattern = task.pattern(backbone)
            examples, held_out = task.split(pattern)

            # 1. The search, from the written prompt.
            template_ids, verbalizer = refine(
                backbone,
                pattern,
                choose_verbalizer(task, backbone, pattern, examples),
                examples,
                held_out,
                rounds=self.search_rounds,
                candidates=self.n_candidates,
                rows_per_round=self.search_rows,
            )
            pattern = pattern.with_ids(Role.TEMPLATE, template_ids)
            examples = examples.with_ids(Role.TEMPLATE, template_ids)
            held_out = held_out and held_out.with_ids(Role.TEMPLATE, template_ids)

            # 2. Fine-tuning, as with a written prompt.
            self.network_ = prompt = self.make_prompt(backbone, pattern, verbalizer)
            self.curve_ = self.train_prompt(prompt, examples, held_out)
        return self
