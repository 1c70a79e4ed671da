import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tiny
from clozekit import InputError
from clozekit.runtime import rows
from clozekit.runtime.tokens import Role
from clozekit.templates.pattern import Pattern
from clozekit.templates.template import Template

FIELDS = ["text", "text_pair"]


@pytest.fixture(scope="module", params=["byte", "wordpiece", "sentencepiece"])
def tokenizer(request):
    return getattr(tiny, f"{request.param}_tokenizer")()


def encode(tokenizer, template, *texts, max_length=64):
    return Pattern(tokenizer, FIELDS[: len(texts)], max_length, template).encode([texts])[0]


@pytest.mark.parametrize(
    ("template", "texts", "running_text"),
    [
        ("{text} It was {mask}.", ["a fine film!"], "a fine film! It was good."),
        ("{text} . It was {mask} .", ["a fine film"], "a fine film. It was good."),
        ("{text}. It was {mask}.", ["  a fine film . "], "a fine film. It was good."),
        ("{text}? {mask}, {text_pair}.", ["the plot?!", "the cast."], "the plot? good, the cast."),
        ('This  {mask}: "{text}"', ["music"], 'This  good: "music"'),
        ("{{{text}}} {mask}", ["{mask} {0} }{"], "{{mask} {0} }{} good"),
    ],
)
def test_tokens_are_those_of_running_text(tokenizer, template, texts, running_text):
    row = encode(tokenizer, template, *texts)
    good = tokenizer(" good", add_special_tokens=False)["input_ids"]
    assert (
        row.with_ids(Role.ANSWER, good).ids.tolist()
        == tokenizer(running_text.replace("  ", " "))["input_ids"]
    )


def test_the_prompt_has_the_models_start_and_end_tokens(tokenizer):
    ids = encode(tokenizer, "{mask}: {text}", "film").ids.tolist()
    assert ids[:2] == [tokenizer.cls_token_id, tokenizer.mask_token_id]
    assert ids[-1] == tokenizer.sep_token_id


def test_special_tokens_in_a_text_stay_text(tokenizer):
    text = f"a {tokenizer.mask_token} and {tokenizer.sep_token} {tokenizer.pad_token}"
    row = encode(tokenizer, tiny.TEMPLATE, text)
    own = row.ids[row.roles == Role.TEXT].tolist()
    assert set(own).isdisjoint(tokenizer.all_special_ids)
    assert tokenizer.decode(own).replace(" ", "").lower() == text.replace(" ", "").lower()


@pytest.mark.parametrize(("sizes", "kept"), [((50, 3), (12, 3)), ((3, 50), (3, 12)), ((50, 60), (7, 8))])
def test_the_longest_field_is_cut_first(tokenizer, sizes, kept):
    row = encode(
        tokenizer, "It {text} {mask} {text_pair}", "film " * sizes[0], "plot " * sizes[1], max_length=99
    )
    fixed = int((row.roles != Role.TEXT).sum())
    row = encode(
        tokenizer,
        "It {text} {mask} {text_pair}",
        "film " * sizes[0],
        "plot " * sizes[1],
        max_length=fixed + 15,
    )
    decoded = tokenizer.decode(row.ids)
    assert (decoded.count("film"), decoded.count("plot")) == kept
    assert row.truncated


def test_many_long_texts_reach_the_tokenizer_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(rows, "CHARACTERS_AT_ONCE", 500)
    pattern = Pattern(tiny.byte_tokenizer(), ["text"], 64, tiny.TEMPLATE)
    texts = [(text * 5,) for text in tiny.reviews(40)[0]]
    expected, sizes = [pattern.encode([row])[0].ids.tolist() for row in texts], []
    encode = pattern.pieces.encode
    monkeypatch.setattr(
        pattern.pieces,
        "encode",
        lambda texts, spacing: sizes.append(len("".join(texts))) or encode(texts, spacing),
    )
    assert [each.ids.tolist() for each in pattern.encode(texts)] == expected
    assert max(sizes) < 1000 < sum(sizes)


def test_only_the_start_of_a_huge_text_reaches_the_tokenizer(tokenizer, monkeypatch):
    pattern = Pattern(tokenizer, ["text"], 64, tiny.TEMPLATE)
    sizes, tokenise = [], pattern.pieces._tokenise
    monkeypatch.setattr(
        pattern.pieces, "_tokenise", lambda texts: sizes.extend(map(len, texts)) or tokenise(texts)
    )
    huge, long = pattern.encode([("the film " * 120_000,), ("the film " * 40,)])
    assert huge.ids.tolist() == long.ids.tolist()
    assert max(sizes) < 64 * 32


def test_a_template_that_fills_the_input_is_refused(tokenizer):
    with pytest.raises(InputError, match="no room for the text"):
        encode(tokenizer, tiny.TEMPLATE, "film", max_length=6)


@pytest.mark.parametrize("texts", [("the film",), ("the film", "a plot")])
def test_plain_rows_are_framed_as_the_tokenizer_frames_them(tokenizer, texts):
    row, reference = (
        Pattern(tokenizer, FIELDS[: len(texts)], 64).encode([texts])[0],
        tokenizer(*texts),
    )
    assert row.ids.tolist() == reference["input_ids"]
    assert row.segments.tolist() == reference.get("token_type_ids", [0] * len(row))
    assert (row.roles == Role.ANSWER).nonzero()[0].tolist() == [0]


TRAPS = st.sampled_from(
    ["<mask>", "[MASK]", "</s>", "[SEP]", "<s>", "<pad>", "{mask}", "{", "\0", "\ud800", " ", "."]
)
ANY_TEXT = st.lists(st.text() | TRAPS).map("".join)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(first=ANY_TEXT, second=ANY_TEXT, max_length=st.integers(20, 60))
@example(first="", second="", max_length=20)
@example(first="\uff1cmask\uff1e", second="<ma\u200bsk>", max_length=60)
def test_any_text_leaves_one_mask_and_the_template_within_the_length(tokenizer, first, second, max_length):
    template = 'It was "{text}"? {mask}, {text_pair}.'
    row = encode(tokenizer, template, first, second, max_length=max_length)
    usual = encode(tokenizer, template, "film", "plot")
    assert len(row) <= max_length
    assert (row.ids == tokenizer.mask_token_id).sum() == (row.roles == Role.ANSWER).sum() == 1
    assert (row.ids == tokenizer.sep_token_id).sum() == 1
    assert row.ids[row.roles != Role.TEXT].tolist() == usual.ids[usual.roles != Role.TEXT].tolist()


@pytest.mark.parametrize(
    ("columns", "template", "bound"),
    [
        (["q", "a"], "{text} {mask} {text_pair}", {"text": "q", "text_pair": "a"}),
        (["q", "a"], "{a} {mask} {q}", {"a": "a", "q": "q"}),
        (["title", "text"], "{text} {mask} {text_pair}", {"text": "title", "text_pair": "text"}),
        (["id", "e-mail: body"], "{e-mail: body} {mask}", {"e-mail: body": "e-mail: body"}),
    ],
)
def test_fields_go_by_name_or_else_by_position(columns, template, bound):
    assert Template(template).bind(columns) == bound


@given(st.integers(1, 150), st.integers(1, 4))
@settings(deadline=None, max_examples=25)
def test_windows_hold_each_token_once_in_even_parts_up_to_their_limit(tokenizer, words, most):
    row, whole = (
        (" ".join(tiny.FILLER[n % 12] for n in range(words)),),
        Pattern(tokenizer, ["text"], 999, tiny.TEMPLATE),
    )
    [windows] = Pattern(tokenizer, ["text"], 32, tiny.TEMPLATE, max_windows=most).windows([row])
    [uncut] = whole.encode([row])
    expected, parts = (
        uncut.ids[uncut.roles == Role.TEXT].tolist(),
        [each.ids[each.roles == Role.TEXT] for each in windows],
    )
    read = [token for part in parts for token in part]
    assert read == expected[: len(read)]
    assert windows[0].truncated == (read != expected)
    assert len(windows) == most if windows[0].truncated else len(windows) <= most
    assert max(map(len, windows)) <= min(32, min(map(len, windows)) + 1)
    assert all((each.roles == Role.ANSWER).sum() == 1 for each in windows)
