import numpy as np
import pytest
import torch

import tiny
from clozekit.methods.dart import fluency_loss, hide_some_text
from clozekit.parts import Role

TEXTS, LABELS = tiny.reviews(16)
PROMPT = {"template": tiny.TEMPLATE, "verbalizer": {"negative": "bad", "positive": ["good", "goodish"]}}


def test_it_starts_as_the_manual_prompt_token_for_token(make):
    dart, manual = (make(method, max_epochs=0, **PROMPT).fit(TEXTS, LABELS) for method in ("dart", "manual"))
    np.testing.assert_allclose(dart.predict_proba(TEXTS), manual.predict_proba(TEXTS), atol=1e-6)
    assert [(token, near[0]) for token, near in dart.prompt_["template_neighbours"]] == [
        (token, token) for token in [".", "It", "was", "."]
    ]
    assert dart.prompt_["label_neighbours"]["negative"][0] == "bad"


@pytest.mark.parametrize("name", ["template_vectors", "label_vectors"])
def test_each_vector_moves_and_changes_the_output(make, name):
    start = getattr(make("dart", max_epochs=0, **PROMPT).fit(TEXTS, LABELS).network_, name)
    # With the model frozen and no decay, only a gradient of their own can move them.
    fitted = make("dart", learning_rate=0, weight_decay=0, prompt_learning_rate=0.02, **PROMPT).fit(
        TEXTS, LABELS
    )
    trained, before = getattr(fitted.network_, name), fitted.predict_proba(TEXTS)
    assert ((trained - start).norm(dim=1) > 0.02).all()
    trained.data.copy_(start)
    assert np.abs(fitted.predict_proba(TEXTS) - before).max() > 1e-3


def test_a_tenth_of_the_text_is_hidden_and_nothing_else(make):
    fitted = make("dart", max_epochs=0, **PROMPT).fit(TEXTS, LABELS)
    for words, hidden in [(41, 4), (1, 1)]:
        [row] = fitted.network_.pattern.encode([("a" + " film" * (words - 1),)])
        copy = hide_some_text(row, mask_id=4)
        assert row.roles[copy.ids != row.ids].tolist() == [Role.TEXT] * hidden
        assert copy.roles[row.roles == Role.ANSWER].tolist() == [Role.FILLED]


def test_fluency_loss_is_binary_cross_entropy_on_the_hidden_words_probability():
    probabilities = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.5, 0.25, 0.25]])
    loss = fluency_loss(
        probabilities.log() + 3, [np.array([0]), np.array([1, 2])], torch.tensor([True, False]), torch.ones(2)
    )
    assert loss.item() == pytest.approx(-np.log(0.7) - (np.log(0.4) + np.log(0.75)) / 2)
    assert (
        fluency_loss(
            torch.tensor([[200.0, 0.0]]), [np.array([0])], torch.tensor([False]), torch.ones(1)
        ).item()
        == 200
    )


def test_fluency_loss_reads_the_label_vectors_and_reaches_the_whole_vocabulary(make):
    fitted = make("dart", max_epochs=0, **PROMPT).fit(TEXTS, LABELS)
    network = fitted.network_
    examples = tiny.labelled(fitted, TEXTS, LABELS)

    def gradients(weight):
        network.fluency_weight = weight
        with network.backbone.hardware.seeded(0):
            return torch.autograd.grad(
                network.loss(examples), [network.label_vectors, network.backbone.word_table]
            )

    (labels_without, words_without), (labels_with, words_with) = gradients(0.0), gradients(1.0)
    assert ((labels_with - labels_without).norm(dim=1) > 1e-3).all()
    assert words_with.any(dim=1).all()
    assert not words_without.any(dim=1).all()
