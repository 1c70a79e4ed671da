"""Which rows count as near repeats."""

import numpy as np
import pytest

from clozekit.data.repeats import near_repeat_groups

TEXTS = [
    "I was charged twice for my order",
    "The app crashes when I open it",
    "My parcel has not arrived yet",
    "Please send me the invoice for March",
    "Tracking shows nothing new",
]
LONG = (
    "Last week I ordered a blue kettle from your shop, and the courier left it in the rain beside our gate. "
    "When we opened the box, the lid was cracked and the cable was missing."
)


def groups(texts):
    return near_repeat_groups([(text,) for text in texts]).tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        *("{}.", "  {} !!", "RE: {}", "Fwd: RE: {}", "[EXTERNAL] AW: {}", "RT @shop: {} https://t.co/a{n}"),
        *("[Ticket #{n}] {}", "{} (ref {n})", "SUP-{n}: {}", "{} {n}", "{} #{n}"),
        *("Hi team,\n{}", "Dear Sir or Madam, {}", "Hello {}", "{} thanks", "{}. Thanks, Ann"),
        *("{}\n\nBest regards,\nAnn Lee\nAcme Ltd", "{}\n-- \nAnn", "{}\nSent from my phone"),
    ],
)
def test_what_is_added_around_a_text_leaves_it_in_its_group(spelling):
    copies = [spelling.format(text, n=4100 + 37 * i) for i, text in enumerate(TEXTS * 2)]
    assert groups(TEXTS + copies) == [0, 1, 2, 3, 4] * 3
    assert groups(copies) == [0, 1, 2, 3, 4] * 2


@pytest.mark.parametrize(
    "copies",
    [
        [
            "I was charged twice for my order",
            "I was chraged twice for my order",
            "I was charged twice for my oder",
        ],
        ["refund not received", "REFUND NOT RECIEVED", "refund notreceived"],
        ["My café isn't listed", "My cafe\u0301 isn\u2019t listed", "my cafe isnt listed"],
        [LONG, LONG.replace("cracked", "badly cracked"), LONG.replace("blue", "new blue")],
        ["The driver never rang the bell", "The driver never rang the bell. Mit freundlichen Grüßen"],
        ["我的包裹到现在还没有送到", "我的包裹到现在还没有送到。", "回复\uff1a我的包裹到现在还没有送到"],
    ],
)
def test_typos_and_a_few_more_words_leave_a_text_in_its_group(copies):
    assert groups([*copies, "The screen freezes"]) == [0] * len(copies) + [1]


@pytest.mark.parametrize(
    "texts",
    [
        ["error 404", "error 500", "#1", "#2", "👍", "👎", "", "hi", "thanks"],
        ["turn on the light", "turn off the light", "turn on the radio", "it works", "it never works"],
        [
            "Thanks, the parcel came",
            "Thanks, the app works",
            "Hi my card broke, help",
            "Hi my parcel left, help",
        ],
        [f"{letter * 5}. {LONG}" for letter in "abcdefghijklmn"],
    ],
)
def test_texts_that_say_different_things_stay_apart(texts):
    assert groups(texts) == list(range(len(texts)))


def test_likenesses_do_not_form_a_chain():
    words = [a + b + a + b for a in "bcdfghjklm" for b in "aeiou"]
    texts = [" ".join(words[start : start + 20]) for start in range(30)]
    assert np.bincount(groups(texts)).max() <= 3


def test_pairs_are_near_repeats_only_if_both_fields_are():
    rows = [(LONG, text) for text in TEXTS] + [(f"RE: {LONG}", f"{TEXTS[1]}."), (TEXTS[0], LONG)]
    assert near_repeat_groups(rows).tolist() == [0, 1, 2, 3, 4, 1, 5]


def test_no_rows_have_no_groups():
    assert near_repeat_groups([]).shape == (0,)
