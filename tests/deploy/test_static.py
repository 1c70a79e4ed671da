"""How the static student reads text, and what it needs in order to predict."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import model2vec_rs
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

import clozekit
import tiny
from clozekit.methods.tfidf import TfidfClassifier
from clozekit.runtime.static import BagOfTokens, Static

SAMPLES = Path(__file__).parents[1] / "formats"
PARTS = [
    *"abAB1.,-'#_[]= \n\x00\u0301\u4f53\u80b2\u0130\U0001f642",
    *"z\x0b\x1f\x85",
    "[SEP]",
    "[UNK]",
    "<unk>",
    "ab",
    "b" * 60,
]


def bert(added=(), **options):
    letters = "abAB1i.,-'#_[]=\u4f53"
    tokens = ["[UNK]", "[CLS]", "[SEP]", "ab", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertWordPieceTokenizer({token: number for number, token in enumerate(tokens)}, **options)
    tokenizer.add_tokens(list(added))
    return Tokenizer.from_str(tokenizer.to_str())


def plain(wrapped):
    return Tokenizer.from_str(wrapped.backend_tokenizer.to_str())


def random_vectors(tokenizer):
    return np.random.RandomState(0).randn(tokenizer.get_vocab_size(), 384).astype(np.float32)


def direction(vectors, ids):
    total = vectors[ids].sum(0, float)
    return total / max(np.linalg.norm(total), 1e-12)


@pytest.fixture(
    scope="module",
    params=[
        bert,
        lambda: bert(["a-b"], lowercase=False),
        lambda: plain(tiny.byte_tokenizer()),
        lambda: plain(tiny.sentencepiece_tokenizer()),
    ],
    ids=["BERT", "cased, with an added word", "RoBERTa", "XLM-R"],
)
def stored(request):
    """A tokenizer, and a bag in which the unknown token has a vector, as in an earlier release's student."""
    tokenizer = request.param()
    return tokenizer, BagOfTokens(tokenizer, random_vectors(tokenizer))


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
@example("Ab, aba-b a[SEP]. \u4f53\u80b2a a\U0001f642\U0001f642 [UNK] a\x85b " + "b" * 101)
@example(" ".join(tiny.reviews(600)[0] + ["plot \U0001f642"] * 2000))
def test_a_stored_student_sums_the_tokens_of_every_word_known_or_not(stored, text):
    tokenizer, bag = stored
    ids = [i for word in text.split() for i in tokenizer.encode(f" {word}", add_special_tokens=False).ids]
    np.testing.assert_allclose(bag.directions(["a", text])[1], direction(bag.vectors, ids), atol=1e-4)


def test_a_new_student_skips_unknown_tokens_and_is_read_by_the_fast_tokenizer(tmp_path):
    tiny.save_model(tmp_path, "bert")
    wrapped = tiny.wordpiece_tokenizer()
    wrapped.add_special_tokens({"mask_token": AddedToken("[MASK]", lstrip=True, special=True)})
    wrapped.save_pretrained(tmp_path)
    texts, labels = tiny.reviews(40)
    teacher = TfidfClassifier().fit(texts, labels)
    network = clozekit.distill(teacher, texts, static=True, model=str(tmp_path)).network_
    assert model2vec_rs.Tokenizer.from_str(network.tokenizer.to_str()).backend == "wordpiece"
    known, mixed, unknown = network.bag.directions(["a good film", "a good \U0001f642 film", "\u80b2"])
    assert np.array_equal(known, mixed) and known.any() and not unknown.any()


def test_a_pickle_predicts_the_same():
    network = Static(bert(), random_vectors(bert()), np.ones((2, 384)), np.zeros(2))
    rows = [("ab \U0001f642",), ("a, b",)]
    assert np.array_equal(pickle.loads(pickle.dumps(network)).read(rows).logits, network.read(rows).logits)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak of memory from /proc.")
def test_a_huge_text_takes_little_memory_beyond_its_own(tmp_path):
    plain(tiny.byte_tokenizer()).save(str(tmp_path / "bytes.json"))
    bert().save(str(tmp_path / "bert.json"))
    code = """if True:
        import pathlib, numpy, tokenizers
        from clozekit.runtime.static import BagOfTokens

        def peak():
            return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

        before = peak()
        for name in "bytes.json", "bert.json":
            bag = BagOfTokens(tokenizers.Tokenizer.from_file(name), numpy.ones((999, 384), "f"))
            bag.directions(["a." * 200_000, "\\u4f53" * 200_000])
        print(peak() - before)
    """
    kilobytes = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert int(kilobytes.stdout) < 60_000


def test_an_export_needs_no_onnx_runtime(tmp_path):
    student = clozekit.load(SAMPLES / "model-3/static")
    clozekit.export(student, tmp_path)
    required = re.findall(r"^([\w-]+)==\d", (tmp_path / "requirements.txt").read_text(), re.M)
    assert required == ["numpy", "model2vec-rs", "tokenizers"]
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['clozekit', 'onnxruntime', 'torch']));"
        "import predict; print(*predict.load().predict(['a good film']))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == student.predict(["a good film"]).tolist(), done.stderr
