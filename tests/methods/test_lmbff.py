from itertools import permutations

import numpy as np
import pytest
import torch
import transformers

import clozekit
import tiny
from clozekit import InputError
from clozekit.methods.lmbff import DemonstrationPool, generate_templates
from clozekit.templates.pattern import Pattern

TEXTS, LABELS = tiny.reviews(16)
PROMPT = {"template": tiny.TEMPLATE, "verbalizer": tiny.VERBALIZER}


@pytest.fixture
def inputs(monkeypatch):
    """The text of every input that a model with a mask reads during the test."""
    texts, features = [], clozekit.parts.Backbone.features

    def watched(backbone, batch, *arguments):
        texts.extend(backbone.tokenizer.decode(row) for row in batch.ids.split(batch.lengths))
        return features(backbone, batch, *arguments)

    monkeypatch.setattr(clozekit.parts.Backbone, "features", watched)
    return texts


def test_one_answered_row_of_each_class_follows_the_query_and_overflow_is_cut(make, inputs):
    fitted = make("lmbff", max_epochs=0, n_draws=1, max_length=23, **PROMPT)
    fitted.fit(["a plot", "a film"], ["positive", "negative"]).predict(["a cast"])
    assert inputs[-1] == "<s>a cast. It was<mask>.</s>a film. It was bad.</s>a plot. It was</s>"


@pytest.mark.parametrize("with_embedder", [True, False])
def test_the_query_never_demonstrates_itself_even_as_a_repeat(make, embedder, inputs, with_embedder):
    texts = ["a film", "A  FILM", "a plot", "a cast", "a story", "a music"]
    fitted = make("lmbff", embedder=embedder if with_embedder else None, max_epochs=8, **PROMPT)
    fitted.fit(texts, ["positive"] * 3 + ["negative"] * 3).predict(texts)
    assert len(inputs) >= 8 * 6 + 4 * 6
    for text in filter(lambda text: text.lower().startswith("<s>a "), inputs):
        query, *shown = [part.split(".")[0].lower().split()[1] for part in text.split("</s>")[:-1]]
        assert len(shown) == 2
        assert query not in shown
    assert with_embedder or len(set(inputs[: 8 * 6])) > 6  # Training draws afresh.


def test_demonstrations_come_from_the_nearer_half():
    class OnACircle:
        def transform(self, rows):
            angles = torch.tensor([float(text) / 10 for (text,) in rows])
            return torch.stack([angles.cos(), angles.sin()], dim=1).numpy()

    pool = DemonstrationPool.of(
        [(str(n),) for n in range(8)], torch.tensor([0, 1] * 4), OnACircle(), draws=50
    )
    [query] = pool.queries(Pattern(tiny.byte_tokenizer(), ["text"], 64, tiny.TEMPLATE), [("9",)])
    assert [set(column) for column in pool.choose(query, pool.draws).T] == [{4, 6}, {5, 7}]


def test_with_no_demonstrations_it_is_the_manual_prompt(make):
    ours = make("lmbff", demonstrations=False, max_epochs=0).fit(TEXTS, LABELS)
    manual = make("manual", max_epochs=0).fit(TEXTS, LABELS)
    assert np.array_equal(ours.predict_proba(TEXTS), manual.predict_proba(TEXTS))


def test_the_searched_words_are_the_most_accurate_pair(make):
    fitted = make("lmbff", demonstrations=False, search_label_words=True, max_epochs=0).fit(TEXTS, LABELS)
    prompt = fitted.network_
    logits = prompt.backbone.word_logits(prompt.backbone.read(prompt.pattern, [(text,) for text in TEXTS]))
    words = prompt.backbone.tokenizer.convert_tokens_to_ids([f"Ġ{word}" for word in tiny.WORDS])
    is_positive = torch.tensor([label == "positive" for label in LABELS])
    best = max(
        ((logits[:, b] > logits[:, a]) == is_positive).float().mean() for a, b in permutations(words, 2)
    )
    assert fitted.score(TEXTS, LABELS) >= best > 0.5


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    """A tiny T5 that has learned to write ". It was" and "." round a word that follows a text."""
    folder = tmp_path_factory.mktemp("tiny-t5")
    pieces = ["<pad>", "</s>", "<unk>", "▁", ".", "{", *(f"▁{word}" for word in tiny.WORDS)]
    sentinels = [f"<extra_id_{n}>" for n in (2, 1, 0)]
    tokenizer = transformers.T5Tokenizer(vocab=[(each, -1.0) for each in pieces + sentinels], extra_ids=3)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **shape)
    source = tokenizer([f"{text}<extra_id_0> good<extra_id_1>" for text in TEXTS[:4]], padding=True)
    target = tokenizer.convert_tokens_to_ids(
        ["<extra_id_0>", ".", "▁It", "▁was", "<extra_id_1>", "{", "</s>"]
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.T5ForConditionalGeneration(config)
        optimiser = torch.optim.Adam(model.parameters(), 1e-2)
        for _ in range(40):
            optimiser.zero_grad()
            model(**source.convert_to_tensors("pt"), labels=torch.tensor([target] * 4)).loss.backward()
            optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_t5s_two_spans_go_on_either_side_of_the_mask(generator):
    def templates(rows):
        return generate_templates(generator, rows, ["good"] * len(rows), 3, torch.device("cpu"))

    assert set(templates([("a film",), ("the <extra_id_1> plot",)])[:2]) == {
        "{text}. It was {mask} {{",
        ". It was {mask} {{ {text}",
    }
    assert templates([("a film", "the plot")])[0] == "{text}. It was {mask} {{ {text_pair}"


def test_validation_chooses_among_the_prompts_and_an_ensemble_keeps_them_all(make, generator, tmp_path):
    search = {"search_label_words": True, "generate_templates": True, "generator": generator}
    search |= {"beam_width": 2, "n_trials": 2, "max_epochs": 1, "select_by": "loss", "n_draws": 1}
    validation = tiny.reviews(8, seed=1)
    one, both = (make("lmbff", ensemble=e, **search).fit(TEXTS, LABELS, validation) for e in (False, True))
    assert (one.template_, one.verbalizer_) == (both.template_, both.verbalizer_)
    assert len(set(both.prompt_["templates"])) == 2
    members = [member.logits([(text,) for text in validation[0]], int) for member in both.network_.members]
    losses = [torch.nn.functional.cross_entropy(each, torch.tensor([1, 0] * 4)) for each in members]
    assert losses[0] < losses[1]
    both.save(tmp_path)
    probabilities = clozekit.load(tmp_path, precision="fp32").predict_proba(validation[0])
    np.testing.assert_allclose(probabilities, (sum(members) / 2).softmax(1), atol=1e-6)


def test_the_generator_must_be_a_t5(make, model):
    with pytest.raises(InputError, match="is not a T5 model but a roberta"):
        make("lmbff", generate_templates=True, generator=model).fit(TEXTS, LABELS)
