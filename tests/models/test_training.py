import copy

import pytest
import torch
from torch.nn import functional as F

import tiny
from clozekit import InputError
from clozekit.models.backbone import Backbone
from clozekit.models.hardware import Hardware, Strategy
from clozekit.models.objective import Labelled
from clozekit.models.training import Schedule, train
from clozekit.parts import ClozePrompt, Role

WORDS = [270, 280]


@pytest.fixture
def network(request):
    tokenizer = tiny.byte_tokenizer()
    model = tiny.build_model("roberta", tokenizer, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    hardware = Hardware(torch.device("cpu"), "fp32", getattr(request, "param", Strategy.BY_LENGTH))
    return tiny.cloze_prompt(Backbone(model, tokenizer, hardware), [[[word]] for word in WORDS])


def labelled(network, count, seed=0, flipped=False):
    texts, labels = tiny.reviews(count, seed)
    targets = torch.tensor([int((label == "positive") != flipped) for label in labels])
    return Labelled(network.pattern.encode([(text,) for text in texts]), targets, torch.ones(count))


def schedule(**changes):
    plain = {"batch_size": 4, "learning_rate": 2e-3, "prompt_learning_rate": 2e-3, "weight_decay": 0.5}
    return Schedule(**plain | {"max_epochs": 2, "patience": 3} | changes)


def textbook_training(model, examples, mask_id, epochs):
    """The protocol on Transformers' own model: cross-entropy, clipping, warm-up, AdamW."""
    spared = [p for name, p in model.named_parameters() if "bias" in name or "norm" in name.lower()]
    decayed = [p for p in model.parameters() if all(p is not other for other in spared)]
    groups = [{"params": decayed, "weight_decay": 0.5}, {"params": spared, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, lr=2e-3)
    warm_up = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / (len(examples) / 4))
    )
    for _ in range(epochs):
        for indices in torch.randperm(len(examples)).split(4):
            rows = [torch.from_numpy(examples.rows[i].ids) for i in indices]
            logits = torch.cat([model(ids[None]).logits[0, ids == mask_id][:, WORDS] for ids in rows])
            optimiser.zero_grad()
            F.cross_entropy(logits, examples.targets[indices]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            warm_up.step()


def weights(model):
    # A key's bias cancels in the softmax, so its gradient is rounding noise, which Adam magnifies.
    return {name: value for name, value in model.state_dict().items() if not name.endswith("key.bias")}


@pytest.mark.parametrize("network", [Strategy.BY_LENGTH, Strategy.PADDED], indirect=True)
@pytest.mark.parametrize("tokens_per_pass", [1024, 20])
def test_every_weight_ends_where_a_textbook_loop_puts_it(network, monkeypatch, tokens_per_pass):
    monkeypatch.setattr(Hardware, "tokens_per_pass", tokens_per_pass)
    examples, reference = labelled(network, 12), copy.deepcopy(network.backbone.model)
    torch.manual_seed(1)
    train(network, examples, None, schedule())
    torch.manual_seed(1)
    textbook_training(reference, examples, network.backbone.tokenizer.mask_token_id, epochs=2)
    torch.testing.assert_close(weights(network.backbone.model), weights(reference), atol=1e-4, rtol=0)


def test_training_stops_after_its_patience_and_keeps_the_best_weights_not_the_last(network):
    examples, contrary = labelled(network, 16), labelled(network, 16, flipped=True)
    stopped_at_best = copy.deepcopy(network)
    torch.manual_seed(1)
    curve = train(network, examples, contrary, schedule(max_epochs=100))
    best = min(curve, key=lambda epoch: epoch["validation_loss"])
    assert len(curve) == best["epoch"] + 3
    kept_loss = F.cross_entropy(network.infer(contrary.rows), contrary.targets).item()
    assert kept_loss == pytest.approx(best["validation_loss"])
    assert kept_loss < curve[-1]["validation_loss"]
    torch.manual_seed(1)
    train(stopped_at_best, examples, contrary, schedule(max_epochs=best["epoch"]))
    torch.testing.assert_close(network.state_dict(), stopped_at_best.state_dict(), atol=0, rtol=0)


def test_divergence_is_an_error_and_not_a_model(network):
    with pytest.raises(InputError, match="diverged"):
        train(network, labelled(network, 8), None, schedule(learning_rate=1e30))


class SoftTemplate(ClozePrompt):
    def __init__(self, start):
        super().__init__(start.backbone, start.pattern, start.verbalizer)
        self.vectors = torch.nn.Parameter(
            self.backbone.word_vectors(self.pattern.ids(Role.TEMPLATE)).detach()
        )

    def input_vectors(self, batch):
        return batch.placed(self.backbone.word_vectors(batch.ids), Role.TEMPLATE, self.vectors)


def changed_by_training(network):
    before = copy.deepcopy(network.state_dict())
    train(network, labelled(network, 8), None, schedule())
    return {name for name, value in network.state_dict().items() if not value.equal(before[name])}


def test_a_frozen_model_neither_moves_nor_decays_nor_gets_a_gradient(network):
    soft, gradients = SoftTemplate(network), []
    soft.trained_parameters = lambda: [soft.vectors]
    for parameter in network.backbone.parameters():
        parameter.register_hook(gradients.append)
    assert changed_by_training(soft) == {"vectors"}
    assert not gradients
    assert all(parameter.requires_grad for parameter in soft.parameters())


def test_freezing_by_torchs_own_flag_works_too(network):
    network.backbone.requires_grad_(False)
    assert changed_by_training(SoftTemplate(network)) == {"vectors"}


def test_biases_can_train_alone(network):
    biases = {name: value for name, value in network.named_parameters() if name.endswith("dense.bias")}
    network.trained_parameters = biases.values
    assert changed_by_training(network) == set(biases)


@pytest.mark.parametrize("trained", [[], [torch.nn.Parameter(torch.zeros(1))]])
def test_trained_parameters_must_be_the_networks_own(network, trained):
    network.trained_parameters = lambda: trained
    with pytest.raises(InputError, match="trained_parameters"):
        changed_by_training(network)


@pytest.mark.parametrize(
    "read",
    [
        lambda backbone: backbone.word_vectors([275]),
        lambda backbone: backbone.word_vectors([len(backbone.tokenizer) - 1]),
        lambda backbone: backbone.output_embeddings(torch.tensor([275]))[0],
        lambda backbone: backbone.word_logits(torch.ones(1, 32)),
        lambda backbone: backbone.word_table,
    ],
)
def test_reading_an_undeclared_word_is_an_error_that_says_what_to_do(network, read):
    class Reading(ClozePrompt):
        def forward(self, batch):
            return super().forward(batch) + read(self.backbone).mean() * torch.tensor([0, 1])

    reading = Reading(network.backbone, network.pattern, network.verbalizer)
    with pytest.raises(InputError, match="words_used"):
        changed_by_training(reading)
    reading.words_used = lambda rows: None
    assert "backbone.model.roberta.embeddings.word_embeddings.weight" in changed_by_training(reading)


def test_an_undeclared_word_is_an_error_after_the_first_step_too(network):
    class Late(ClozePrompt):
        def forward(self, batch):
            if not self.training:
                self.backbone.word_vectors([275])
            return super().forward(batch)

    late = Late(network.backbone, network.pattern, network.verbalizer)
    with pytest.raises(InputError, match="token 275"):
        train(late, labelled(network, 8), labelled(network, 4), schedule())


def test_the_upper_thirds_cache_never_holds_dropout_or_stale_states():
    tokenizer = tiny.byte_tokenizer()
    whole = Backbone(tiny.build_model("roberta", tokenizer), tokenizer, Hardware.choose("cpu", "fp32"))
    plain, cached = (
        tiny.cloze_prompt(each, [[[word]] for word in WORDS]) for each in (whole, whole.upper_third())
    )
    rows = labelled(plain, 8).rows
    assert not any("layer.0" in name or "embeddings" in name for name in changed_by_training(cached))
    torch.testing.assert_close(cached.infer(rows), plain.infer(rows))
    cached.trained_parameters = cached.parameters
    assert any("layer.0" in name for name in changed_by_training(cached))
    torch.testing.assert_close(cached.infer(rows), plain.infer(rows))
