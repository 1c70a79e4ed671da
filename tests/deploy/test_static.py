"""How the static student reads text, and what it needs in order to predict."""

import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

import clozekit
import tiny
from clozekit.runtime import words
from clozekit.runtime.networks import Static
from clozekit.runtime.words import WordTokenizer
from clozekit.saving.loading import load_to_predict

SAMPLES = Path(__file__).parents[1] / "formats"
PARTS = [*"abAB1.,-'#_[]= \n\x00\u0301\u4f53\u80b2\u0130\U0001f642", "[SEP]", "ab", "b" * 60]


def bert(added=(), **options):
    letters = "abAB1i.,-'#_[]=\u4f53"
    tokens = ["[UNK]", "[CLS]", "[SEP]", "ab", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertWordPieceTokenizer({token: number for number, token in enumerate(tokens)}, **options)
    tokenizer.add_tokens(list(added))
    return Tokenizer.from_str(tokenizer.to_str())


def static(tokenizer):
    vectors = np.random.RandomState(0).randn(tokenizer.get_vocab_size(), 384)
    return Static(tokenizer, vectors, np.ones((2, 384)), np.zeros(2))


@pytest.mark.parametrize(
    "tokenizer",
    [bert(), bert(lowercase=False), bert(handle_chinese_chars=False), bert(["ba"]), bert(["a-b"])],
    ids=["uncased", "cased", "no Chinese", "an added word", "an added word with a hyphen"],
)
@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
@example("Ab, aba-b a[SEP]. \u4f53\u4f53a")
def test_words_get_the_tokenizers_own_ids(tokenizer, text):
    assert WordTokenizer(tokenizer)(text).tolist() == tokenizer.encode(text, add_special_tokens=False).ids


def test_the_cache_of_words_is_bounded_and_is_not_pickled(monkeypatch):
    monkeypatch.setattr(words, "_MOST_BYTES", 1000)
    cache, text = WordTokenizer(bert()), " ".join(["a" * length for length in range(1, 50)] + ["secret"])
    assert cache(text).tolist() == bert().encode(text, add_special_tokens=False).ids
    assert len(cache) < 10 and "secret" in cache
    assert b"secret" not in pickle.dumps(cache)


def test_a_long_text_is_read_whole():
    tokenizer = Tokenizer.from_str(tiny.byte_tokenizer().backend_tokenizer.to_str())
    network, text = static(tokenizer), " ".join(tiny.reviews(600)[0] + ["plot"] * 2000)
    total = network.vectors[tokenizer.encode(f" {text}", add_special_tokens=False).ids].sum(0, float)
    np.testing.assert_allclose(
        network.read([(text,)]).vectors[0][0], total / np.linalg.norm(total), atol=1e-5
    )


@pytest.mark.parametrize("unit", ["a.", "a ", "\u4f53"])
def test_a_huge_text_takes_little_memory_beyond_its_own(unit):
    network, text = static(bert()), unit * 1_000_000
    tracemalloc.start()
    try:
        network.read([(text,)])
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("sample", ["model-2/static", "model-3/static"])
def test_a_saved_student_answers_the_same_without_its_estimator(sample):
    texts = [*tiny.reviews(20)[0], "zzz \U0001f642"]
    alone, estimator = load_to_predict(SAMPLES / sample), clozekit.load(SAMPLES / sample)
    assert alone.answer(texts, 0.6).records() == estimator.answer(texts, 0.6).records()
    assert np.array_equal(alone.novelty(texts), estimator.novelty(texts))


def test_the_command_predicts_without_torch(tmp_path):
    (tmp_path / "in.csv").write_text("text\na good film\n")
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'sklearn']));"
        "from clozekit.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "predict", SAMPLES / "model-3/static", tmp_path / "in.csv"]
    [expected] = clozekit.load(SAMPLES / "model-3/static").answer(["a good film"]).records()
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[1] == "a good film,{prediction},{confidence}".format(**expected)
