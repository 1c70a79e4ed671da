import numpy as np
import pytest
import torch
from torch.nn import functional as F

import clozekit
import tiny
from clozekit.methods import pet
from clozekit.methods.base import trained_classifier
from clozekit.methods.pet import grown, others_logits, soft_labelled
from clozekit.models.objective import Labelled

TEXTS, LABELS = tiny.reviews(16)
UNLABELLED = tiny.reviews(200, seed=3)[0]
SECOND = "{mask} {text}"


def test_the_plain_classifier_learns_from_the_prompts_and_comes_back(make, tmp_path):
    fitted = make("pet", extra_templates=[SECOND], max_epochs=12, batch_size=16, distill_steps=100)
    fitted.fit(*tiny.reviews(128), validation=tiny.reviews(32, seed=1), unlabelled=UNLABELLED).save(tmp_path)
    loaded = clozekit.load(tmp_path, precision="fp32")
    assert loaded.score(*tiny.reviews(100, seed=2)) > 0.85
    assert len(list(tmp_path.rglob("model.safetensors"))) == 1
    assert loaded.prompt_ == fitted.prompt_
    assert loaded.prompt_["templates"] == ["{text}. This is {mask}.", SECOND]


def test_with_too_few_texts_the_prompts_answer_weighted_by_their_untrained_accuracy(make, caplog):
    fitted = make("pet", extra_templates=[SECOND], max_epochs=0).fit(TEXTS, LABELS, unlabelled=["a", " "])
    assert "pet has 1 unlabelled texts, so its templates' models answer as an ensemble" in caplog.text
    members = [make("manual", template=each, max_epochs=0).fit(TEXTS, LABELS) for each in fitted.templates_]
    weights = [member.score(TEXTS, LABELS) for member in members]
    assert list(fitted.templates_.values()) == weights
    logits = np.average([np.log(member.predict_proba(TEXTS)) for member in members], axis=0, weights=weights)
    np.testing.assert_allclose(fitted.predict_proba(TEXTS), torch.tensor(logits).softmax(1), atol=1e-5)


def test_the_soft_labels_loss_is_kl_at_temperature_2():
    teacher, student = torch.tensor([[3.0, 0.0, -1.0]]), torch.tensor([[0.0, 1.0, 0.5]])
    expected = 4 * F.kl_div((student / 2).log_softmax(1), (teacher / 2).softmax(1), reduction="sum")
    assert soft_labelled(["row"], teacher, at_least=1).losses(student).item() == pytest.approx(expected)


def test_ipet_grows_fivefold_in_the_labelled_shares_by_the_predicted_labels():
    examples = Labelled(["given"] * 3, torch.tensor([0, 0, 1]), torch.ones(3))
    logits = torch.tensor([[1.0, 0.0], [0.0, 1.0]]).repeat(100, 1)
    for generation, counts in (1, [10, 5]), (2, [50, 25]):
        more = grown(examples, list(range(200)), logits, generation)
        assert more.targets.bincount().tolist() == counts
        assert [row % 2 for row in more.rows[3:]] == more.targets[3:].tolist()
        assert len(set(more.rows[3:])) == sum(counts) - 3


def test_in_ipet_a_model_learns_from_another_unless_it_is_alone():
    logits = list(torch.eye(3))
    assert all(others_logits(logits, [0.0] * 3, model)[model] == 0 for model in [0, 1, 2] * 5)
    assert others_logits(logits[:1], [1.0], 0).equal(logits[0])


def test_ipet_ends_when_a_class_is_never_predicted(make, monkeypatch):
    counts, train = [], trained_classifier.train

    def counting(network, examples, *arguments):
        counts.append(examples.targets.bincount().tolist())
        return train(network, examples, *arguments)

    monkeypatch.setattr(trained_classifier, "train", counting)
    monkeypatch.setattr(pet, "others_logits", lambda logits, *_: torch.tensor([[1.0, 0.0]] * len(logits[0])))
    make("pet", extra_templates=[], generations=2, max_epochs=1).fit(TEXTS, LABELS, unlabelled=["a", "film"])
    assert counts == [[8, 8], [9, 8], [9, 8]]
