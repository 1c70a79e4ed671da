from dataclasses import replace

import numpy as np
import pytest

import tiny
from clozekit.methods.refine import refine
from clozekit.parts import Role
from clozekit.templates.template import Template

TEXTS, LABELS = tiny.reviews(32)
PROMPT = {"template": tiny.TEMPLATE, "verbalizer": tiny.VERBALIZER}


def test_with_no_search_it_is_the_manual_prompt(make):
    manual, unrefined = make("manual", **PROMPT), make("refine", search_rounds=0, **PROMPT)
    probabilities = [each.fit(TEXTS, LABELS).predict_proba(TEXTS) for each in (manual, unrefined)]
    np.testing.assert_allclose(*probabilities)
    assert unrefined.prompt_ == manual.prompt_


def test_the_search_changes_both_halves_of_the_prompt_and_lowers_the_validation_loss(make):
    def fitted(rounds):
        estimator = make("refine", search_rounds=rounds, max_epochs=0, **PROMPT)
        return estimator.fit(TEXTS, LABELS, validation=(TEXTS, LABELS))

    def loss(estimator):
        return -np.log(estimator.predict_proba(TEXTS)[range(32), [1, 0] * 16]).mean()

    start, middle, end = map(fitted, (0, 2, 6))
    assert loss(end) < loss(middle) < loss(start)
    assert all(end.prompt_[half] != start.prompt_[half] for half in PROMPT)
    assert Template(end.prompt_["template"]).fields == ["text"]


def test_a_change_that_validation_rejects_is_not_kept(make):
    fitted = make("refine", search_rounds=0, max_epochs=0, **PROMPT).fit(TEXTS, LABELS)
    prompt, examples = fitted.network_, tiny.labelled(fitted, TEXTS, LABELS).take([0])
    start = prompt.pattern.ids(Role.TEMPLATE), prompt.verbalizer

    def refined(validation):
        options = {"rounds": 4, "candidates": 5, "rows_per_round": 32}
        return refine(prompt.backbone, prompt.pattern, prompt.verbalizer, examples, validation, **options)

    assert refined(examples) != start
    assert refined(replace(examples, targets=1 - examples.targets)) == start


@pytest.mark.parametrize("template", ["{text} {mask}", "{{{text}}}: {mask}!"])
def test_a_template_with_no_words_or_with_braces_is_shown_as_it_was_written(make, template):
    rounds = 2 if template == "{text} {mask}" else 0
    fitted = make("refine", template=template, search_rounds=rounds, max_epochs=0).fit(TEXTS, LABELS)
    assert fitted.prompt_["template"] == template
