"""The texts on which every export is compared with its original."""

import random

from clozekit.data.examples import Row

_PLAIN = [
    "I was charged twice this month, and nobody answers my emails.",
    "What a warm, funny and beautifully acted film!",
    "The app crashes whenever I open the settings page.",
    "Who wrote the first dictionary, and when?",
    "Shares fell 3.5% after the bank cut its forecast.",
    "please set an alarm for 6 tomorrow",
    "The home side won with a goal in the last minute.",
    "Patients who took the drug had fewer infections than the controls.",
    "Could you add a way to sort the list by date?",
    "Slow, dull and far too long. Never again.",
    "Thanks, that worked.",
    "How do I change the address on my account?",
]
_ODD = [
    "",
    " \t ",
    "?!...",
    "  Spaces   around,\ta tab,\r\nand a new line.  ",
    "<mask> [MASK] </s> [SEP] <s> [CLS] <pad> <unk> {text} {mask}",
    "SHOUTING, \uff37\uff49\uff44\uff45 letters, caf\u00e9 and cafe\u0301, \u0130stanbul, Stra\u00dfe",
    "\u4eca\u65e5\u306f\u96e8\u3067\u3059\u3002 \u0634\u0643\u0631\u0627 \u0414\u0430",
    "Nice \U0001f600\U0001f44d\U0001f3fd",
    "A null\x00, a zero\u200bwidth space, a soft\u00adhyphen and a\u00a0hard space",
    "https://example.com/a?b=1&c=%20 @name #tag 1,234.50 " + "z" * 120,
]
_LONG_SENTENCES = (12, 500)
"""One text nearly fills a short window, and one overflows eight of the longest."""


def sample_texts() -> list[str]:
    draw = random.Random(0)
    return [*_PLAIN, *_ODD, *(" ".join(draw.choices(_PLAIN, k=count)) for count in _LONG_SENTENCES)]


def sample_rows(width: int) -> list[Row]:
    """In a pair, each text comes first once and second once."""
    texts = sample_texts()
    return [
        tuple(texts[(row + 5 * column) % len(texts)] for column in range(width)) for row in range(len(texts))
    ]
