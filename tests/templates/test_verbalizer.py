import pytest

import tiny
from clozekit import InputError
from clozekit.runtime.pieces import Spacing
from clozekit.templates.pattern import PieceTokenizer
from clozekit.templates.verbalizer import checked_words, label_tokens, names_as_words


def spelt(tokenizer, verbalizer, spacing=Spacing.SPACE):
    tokens = label_tokens(verbalizer, PieceTokenizer(tokenizer), spacing)
    return [[tokenizer.convert_ids_to_tokens(word) for word in words] for words in tokens]


def test_a_word_after_a_space_takes_its_spaced_form():
    verbalizer = {0: ["bad"], 1: ["good", "goodish"]}
    assert spelt(tiny.byte_tokenizer(), verbalizer) == [[["Ġbad"]], [["Ġgood"], ["Ġgood", "i", "s", "h"]]]
    assert spelt(tiny.byte_tokenizer(), verbalizer, Spacing.GLUED)[0] == [["b", "a", "d"]]


def test_words_that_share_their_first_character_are_kept_apart():
    assert spelt(tiny.sentencepiece_tokenizer(), {0: ["体育"], 1: ["体制"]}) == [
        [["体", "育"]],
        [["体", "制"]],
    ]


@pytest.mark.parametrize(("word", "message"), [("Good", "same word"), ("体", "cannot spell")])
def test_words_that_the_model_cannot_tell_apart_are_refused(word, message):
    with pytest.raises(InputError, match=message):
        spelt(tiny.wordpiece_tokenizer(), {0: ["good"], 1: [word]})


def test_keys_may_be_the_labels_text():
    assert checked_words({"7": "good", "1": ["bad"]}, [1, 7]) == {1: ["bad"], 7: ["good"]}
    assert checked_words({"true": "good", False: "bad"}, [False, True]) == {
        False: ["bad"],
        True: ["good"],
    }


def test_names_serve_as_words_unless_they_are_numbers():
    assert names_as_words(["card_lost", "other"]) == {"card_lost": ["card lost"], "other": ["other"]}
    assert names_as_words(["007", "1"]) is None
    assert names_as_words([False, True]) is None


@pytest.mark.parametrize("classes", [[0, 1], ["1", "2.5"], ["A", "B"], ["LABEL_0", "LABEL_1"], [False, True]])
def test_codes_are_not_taken_for_words(classes):
    assert names_as_words(classes) is None


@pytest.mark.parametrize("classes", [["no", "ok"], ["\u597d", "\u574f"], ["0", "spam"]])
def test_short_words_are(classes):
    assert list(names_as_words(classes)) == classes
