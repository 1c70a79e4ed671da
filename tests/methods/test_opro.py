"""Instruction search."""

import numpy as np
import pytest
import torch

import clozekit
import tiny
from clozekit import InputError, InstructionSearchClassifier
from clozekit.methods.chat.local import LocalModel
from clozekit.methods.chat.model import Message
from clozekit.models.causal import NO_PREFIX, CausalForwardPass

TRAIN, VALIDATION = tiny.reviews(8), tiny.reviews(8, seed=1)


@pytest.fixture
def scripted(monkeypatch):
    """Makes the model propose the given replies in turn, and returns the requests that it gets.

    It is right on the training rows if its instruction says "train", and on the others if it says "new".
    """

    def scripted(*rounds):
        replies, requests = iter(rounds), []

        def score(self, chats, answers, advance):
            def logits(instruction, text):
                is_right = ("train" if text in TRAIN[0] else "new") in instruction
                return np.eye(2)[int(any(word in text for word in tiny.GOOD) == is_right)]

            return np.array([logits(chat[0].content, chat[-1].content.split('"')[1]) for chat in chats])

        monkeypatch.setattr(LocalModel, "score", score)
        monkeypatch.setattr(
            LocalModel, "write", lambda _, chat, *rest: requests.append(chat[-1].content) or next(replies)
        )
        return requests

    return scripted


def test_training_rows_score_the_best_go_back_in_and_validation_chooses(make, scripted):
    requests = scripted(
        ["For train.", "Useless."], ['Sure, here it is:\n\n**Instruction:** "For new."', "For train."]
    )
    fitted = make("opro", search_rounds=2, calibration="none").fit(*TRAIN, validation=VALIDATION)
    assert [tuple(each.values()) for each in fitted.prompt_["search"]] == [
        ("Classify each text.", 0, 0, 0),
        ("For train.", 1, 1, 0),
        ("Useless.", 1, 0, 0),
        ("For new.", 2, 0, 1),
    ]
    assert fitted.prompt_["instruction"] == "For new."
    assert fitted.score(*VALIDATION) == 1
    assert "Useless.\nAccuracy: 0%\n\nInstruction: For train.\nAccuracy: 100%\n\nWrite" in requests[1]
    assert not any(f'"{text}"' in request for text in VALIDATION[0] for request in requests)


def test_with_no_validation_the_training_rows_choose_among_usable_proposals(make, scripted, caplog):
    scripted(["", "...", f"For train, as in {TRAIN[0][0]}.", "For train. " * 999, "For train."])
    fitted = make("opro", calibration="none").fit(*TRAIN)
    assert [each["instruction"] for each in fitted.prompt_["search"]] == ["Classify each text.", "For train."]
    assert fitted.prompt_["instruction"] == "For train."
    assert "the training rows choose" in caplog.text


def test_a_real_search_is_the_same_under_its_seed_and_once_loaded(make, tmp_path):
    fitted, again = (make("opro", n_candidates=2).fit(*TRAIN, validation=VALIDATION) for _ in range(2))
    assert len(fitted.prompt_["search"]) > 1
    fitted.save(tmp_path)
    for copy in again, clozekit.load(tmp_path, precision="fp32"):
        assert copy.prompt_ == fitted.prompt_
        assert np.array_equal(copy.predict_proba(TRAIN[0]), fitted.predict_proba(TRAIN[0]))
    assert "may have echoed them" in (tmp_path / "README.md").read_text()


def test_proposals_share_one_reading_of_the_request_and_end_with_their_line(make, monkeypatch):
    model = make("icl", n_examples=0).fit(*TRAIN).network_.model
    chat, lengths = [Message("system", "Write."), Message("user", "a film " * 200)], []
    table = model.backbone.model.get_input_embeddings()
    table.register_forward_pre_hook(lambda _, arguments: lengths.append(arguments[0].numel()))
    [newline] = model.backbone.tokenizer.encode("\n")
    head = model.backbone.model.get_output_embeddings()
    head.register_forward_hook(lambda _, inputs, logits: logits.index_fill(-1, torch.tensor(newline), 4))
    replies = model.write(chat, range(16), 64)
    assert sum(lengths) < 2 * model.length(chat) + 16 * 64
    assert all(reply.count("\n") == reply.endswith("\n") for reply in replies)
    assert any(reply.endswith("\n") for reply in replies)
    monkeypatch.setattr(CausalForwardPass, "prefix", lambda *arguments: NO_PREFIX)
    assert model.write(chat, range(16), 64) == replies


@pytest.mark.parametrize(("kind", "chat"), [("gemma2", True), ("bloom", False)])
def test_other_families_propose_too(make, kind, chat, tmp_path):
    folder = tiny.save_decoder(tmp_path, kind, chat, sliding_window=40, head_dim=8)
    (tmp_path / "generation_config.json").write_text('{"cache_implementation": "static"}')
    assert len(make("opro", model=folder, n_candidates=2).fit(*TRAIN).prompt_["search"]) > 1


def test_a_studys_report_shows_what_it_found(make, scripted, reviews_csv, tmp_path):
    scripted(["Label the new text."])
    clozekit.compare(
        reviews_csv, methods=[make("opro", calibration="none")], k=[4], seeds=[1], out=tmp_path / "study"
    )
    assert "Label the new text." in (tmp_path / "study/report.html").read_text()


def test_it_needs_labelled_rows(decoder):
    with pytest.raises(InputError, match="use the method icl"):
        InstructionSearchClassifier(decoder, labels=["negative", "positive"]).fit(TRAIN[0])
