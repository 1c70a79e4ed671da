from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

import tiny
from clozekit.methods import autoprompt
from clozekit.methods.autoprompt import mean_losses, propose, search_triggers
from clozekit.parts import Role

TEXTS, LABELS = tiny.reviews(16)


def start_of_search(estimator, texts, labels):
    """The network, the encoded rows and the all-mask triggers that a search begins with."""
    estimator.set_params(search_rounds=0, max_epochs=0).fit(texts, labels)
    network = estimator.network_
    return network, tiny.labelled(estimator, texts, labels), network.pattern.ids(Role.TRIGGER)


def test_candidates_lower_the_real_loss_more_than_random_tokens_do(make):
    # One class only is scored, so that a single token can do much for every row.
    network, examples, triggers = start_of_search(
        make("autoprompt", verbalizer=tiny.VERBALIZER), TEXTS, LABELS
    )
    examples = examples.take(range(0, 16, 2))
    loss, candidates = propose(network, examples, Role.TRIGGER, triggers, position=1, count=10)
    vocabulary = range(5, len(network.backbone.tokenizer))
    losses = np.array(
        mean_losses(network, examples, Role.TRIGGER, [[triggers[0], token] for token in vocabulary])
    )
    assert loss == pytest.approx(mean_losses(network, examples, Role.TRIGGER, [triggers])[0], abs=1e-5)
    assert losses[np.array(candidates) - 5].mean() < np.quantile(losses, 0.15)


def test_special_tokens_and_label_words_are_never_candidates(make):
    network, examples, triggers = start_of_search(make("autoprompt"), TEXTS, LABELS)
    tokenizer = network.backbone.tokenizer
    _, everything = propose(network, examples, Role.TRIGGER, triggers, position=0, count=10_000)
    assert set(range(len(tokenizer))) - set(everything) == {
        *tokenizer.all_special_ids,
        *network.class_words.ids.tolist(),
    }
    assert all(parameter.grad is None for parameter in network.parameters())


def test_swaps_go_on_at_full_training_accuracy_and_only_ever_lower_the_loss(make):
    network, examples, triggers = start_of_search(make("autoprompt", n_triggers=4), TEXTS[:2], LABELS[:2])
    examples = replace(examples, targets=network.infer(examples.rows).argmax(1))
    found = [
        search_triggers(network, examples, None, rounds=rounds, candidates=10, rows_per_round=32)
        for rounds in range(7)
    ]
    losses = mean_losses(network, examples, Role.TRIGGER, found)
    assert all(later <= earlier + 1e-6 for earlier, later in pairwise(losses))
    assert sum(new != old for new, old in zip(found[-1], triggers, strict=True)) >= 3


def test_validation_decides_which_triggers_are_kept(make):
    network, examples, triggers = start_of_search(make("autoprompt"), TEXTS, LABELS)
    examples = examples.take(range(0, 16, 2))
    contrary = replace(examples, targets=1 - examples.targets)
    options = {"rounds": 4, "candidates": 5, "rows_per_round": 32}
    assert search_triggers(network, examples, examples, **options) != triggers
    assert search_triggers(network, examples, contrary, **options) == triggers


def test_the_searchs_cost_does_not_grow_with_k(make, monkeypatch):
    sizes = []
    monkeypatch.setattr(autoprompt, "mean_losses", lambda *a: sizes.append(len(a[1])) or mean_losses(*a))
    make("autoprompt", max_epochs=0, search_rows=8).fit(
        *tiny.reviews(200), validation=tiny.reviews(200, seed=1)
    )
    assert set(sizes) == {8, 32}


def test_found_triggers_are_in_the_rows_that_are_predicted(make):
    fitted = make("autoprompt").fit(TEXTS, LABELS)
    tokenizer = fitted.network_.backbone.tokenizer
    found = fitted.network_.pattern.ids(Role.TRIGGER)
    ids = fitted.network_.pattern.encode([("film",)])[0].ids.tolist()
    assert ids[-5:-2] == [*found, tokenizer.mask_token_id]
    assert found != [tokenizer.mask_token_id] * 2


def test_searched_words_separate_the_classes_with_the_model_frozen(make, tmp_path):
    texts, labels = tiny.reviews(64)
    taught = make("manual", template="{text} {mask}.", verbalizer=tiny.VERBALIZER, max_epochs=20, patience=20)
    taught.fit(texts, labels, validation=(texts, labels)).save(tmp_path / "taught")
    frozen = make("autoprompt", model=tmp_path / "taught", search_rounds=0, max_epochs=0, n_label_words=2)
    assert frozen.fit(texts, labels).score(*tiny.reviews(64, seed=1)) > 0.8
    assert len({word for words in frozen.verbalizer_.values() for word in words}) == 4


@pytest.mark.parametrize(("option", "rows"), [(False, 16), (True, 24)])
def test_label_words_come_from_training_rows_unless_asked(make, monkeypatch, option, rows):
    sizes, search = [], autoprompt.search_label_words
    monkeypatch.setattr(autoprompt, "search_label_words", lambda *a: sizes.append(len(a[1])) or search(*a))
    make("autoprompt", label_search_on_validation=option).fit(
        TEXTS, LABELS, validation=tiny.reviews(8, seed=1)
    )
    assert sizes == [rows]


@pytest.mark.real_model
def test_candidates_beat_random_tokens_on_a_pretrained_model(make):
    texts = ["A joy from start to end.", "A dreary mess.", "I loved it.", "I want my money back."]
    estimator = make(
        "autoprompt", model="distilbert/distilroberta-base", n_triggers=3, verbalizer=tiny.VERBALIZER
    )
    network, examples, masks = start_of_search(estimator, texts, ["positive", "negative"] * 2)
    random_tokens = torch.randint(10, 50_000, (3, 10), generator=torch.Generator().manual_seed(0)).tolist()
    candidates = [
        propose(network, examples, Role.TRIGGER, masks, position, count=10)[1] for position in range(3)
    ]

    def mean_loss(tokens):
        """Over all positions: the gradient is a first-order guess, which any one of them may belie."""
        trials = [[*masks[:i], token, *masks[i + 1 :]] for i in range(3) for token in tokens[i]]
        return np.mean(mean_losses(network, examples, Role.TRIGGER, trials))

    assert mean_loss(candidates) < mean_loss(random_tokens)
