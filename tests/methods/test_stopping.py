"""The stopping rule, and the runs that were stored before it was a setting."""

from pathlib import Path

import pytest

import clozekit
import tiny
from clozekit.models import training
from clozekit.parts import Schedule
from clozekit.registry import method_class
from clozekit.study.planning.design import read_study_file
from clozekit.study.planning.identity import has_settings
from clozekit.study.storage.store import Store

ROOT = Path(__file__).parents[2]
# A new head is at chance with a low loss, and then grows right and overconfident at once.
ACCURACIES = [0.5, 0.5, 0.5, 0.5, 0.8, 0.8, 0.8, 0.7, 0.7, 0.7]
LOSSES = [0.69, 0.70, 0.71, 0.72, 0.95, 0.90, 0.99, 1.2, 1.3, 1.4]


@pytest.mark.parametrize(
    ("select_by", "min_steps", "kept", "last"),
    [
        ("loss", 0, 1, 3),
        ("loss", 9, 1, 5),
        ("accuracy", 0, 1, 3),
        ("accuracy", 9, 6, 8),
        ("accuracy", 99, 6, 10),
    ],
)
def test_the_rule_keeps_its_best_epoch(make, monkeypatch, select_by, min_steps, kept, last):
    weights = []

    def scripted(network, validation):
        weights.append(network.head[-1].weight.detach().clone())
        return {
            "validation_accuracy": ACCURACIES[len(weights) - 1],
            "validation_loss": LOSSES[len(weights) - 1],
        }

    monkeypatch.setattr(training, "validate", scripted)
    fitted = make("finetune", select_by=select_by, min_steps=min_steps, patience=2, max_epochs=10)
    fitted.fit(*tiny.reviews(16), validation=tiny.reviews(2, seed=1))  # Two steps in an epoch.
    assert len(fitted.curve_) == last
    assert fitted.network_.head[-1].weight.equal(weights[kept - 1])


def test_the_default_method_keeps_its_own_rule():
    ours, blends = (Schedule.of(each()) for each in (clozekit.FineTuneClassifier, clozekit.FewShotClassifier))
    assert (ours.select_by, ours.min_steps > 0) == ("accuracy", True)
    assert (blends.select_by, blends.min_steps) == ("loss", 0)


@pytest.mark.parametrize("name", ["base", "k-curve", "large", "refine"])
def test_a_published_study_names_the_rule_that_its_runs_used(name):
    settings = read_study_file(ROOT / "results" / name / "study.toml")["settings"]
    rule = {setting: settings[setting] for setting in ("select_by", "min_steps")}
    for run in Store(ROOT / "results" / name).current():
        method = method_class(run.estimator)
        assert run.method_revision == method.revision
        assert has_settings(method(**run.settings, **rule), run.settings)
        assert not has_settings(method(**run.settings), run.settings)


def test_a_model_saved_before_the_setting_shows_the_rule_that_it_used():
    loaded = clozekit.load(ROOT / "tests/formats/model-2/dart", precision="fp32")
    assert (loaded.select_by, loaded.min_steps) == ("loss", 0)
