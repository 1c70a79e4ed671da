"""Users' text in the form that a model reads, and in forms that are safe in a terminal or a spreadsheet."""

import re
import unicodedata
from typing import Any, TypeAlias

Json: TypeAlias = Any
"""A value that JSON can hold: a dict, a list, a string, a number, a bool or None."""
JsonObject = dict[str, Json]

# Control characters, text-direction overrides and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_FORMULA = re.compile(
    r"""
    [\t\r\n]*+ (?:
        =
      | [-+@] \s*+
        # Arithmetic, as in -2+3+SUM(1), and then
        (?: (?: [\w.]++ | "[^"]*+" | \{[^}]*+\} )? \s*+ [-+*/^&=<>%()@] \s*+ )*?
        (?: [^\W\d][\w.]*+ \(                                       # a function,
          | (?: (?: '[^']*+' | [\w.\[\]]++ ) ! )?                   # a reference, with or without a sheet,
            (?: \$? [A-Za-z]{1,3} \$? \d++ (?= \s*+ (?: $ | [-+*/^&=<>%)] ) | :\S )
              | \$? [A-Za-z]{1,3} : \$? [A-Za-z]{1,3} (?= \s*+ (?: $ | [-+*/^&=<>%)] ) )  # whole columns too,
            )
          | [\w.]++ (?: \| | \s++ \| \s*+ ' )                       # or a program and a pipe (DDE).
        )
    )
    """,
    re.VERBOSE,
)


def normalised(text: str) -> str:
    """The text as every model reads it: in Unicode NFC, with "\\n" for line ends and no outer spaces."""
    text = unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n").replace("\r", "\n"))
    return text.encode(errors="replace").decode()  # Tokenizers refuse the lone surrogates that JSON allows.


def printable(text: str) -> str:
    """One line, with escapes for the characters that would break a file's format or drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, but line ends stay, and the escapes are JSON's so that JSON keeps its meaning."""
    return _UNPRINTABLE.sub(lambda match: "\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}", text)


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run this CSV cell. "-2.5", "- a list item" and "@name hi" are not."""
    return bool(_FORMULA.match(cell))


def without_formula(cell: str) -> str:
    """A leading apostrophe makes a spreadsheet treat a CSV cell as text."""
    return f"'{cell}" if is_formula(cell) else cell
