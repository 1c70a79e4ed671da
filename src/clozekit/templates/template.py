"""The template language: literal text around fields, a `{mask}` or several, and perhaps `{triggers}`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from clozekit.data.examples import text_or_pair
from clozekit.errors import InputError, listing, unknown
from clozekit.runtime.pieces import Spacing
from clozekit.runtime.rows import CLOSING_PUNCTUATION

MASK, TRIGGERS = "mask", "triggers"
FIELD_ALIASES = ("text", "text_pair")

# The defaults, for single texts and for pairs.
_WRITTEN_TEMPLATES = ("{text}. This is {mask}.", "{text}? {mask}, {text_pair}")
_TRIGGER_TEMPLATES = ("{text} {triggers} {mask}.", "{text} {mask} {triggers} {text_pair}")
_CAUSAL_TEMPLATES = ("{text}. This is {mask}.", "{text}\n{text_pair}\nThis is {mask}.")

_LAST_SENTENCE = re.compile(rf"(.*[.?!\n\u3002\uff01\uff1f]|[{CLOSING_PUNCTUATION}]*)\s*(.*)", re.DOTALL)
_SYNTAX = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]|[^{}]+")
_SPACE_BEFORE_PUNCTUATION = re.compile(rf" +(?=[{CLOSING_PUNCTUATION}](?!\w))")


@dataclass(frozen=True)
class Piece:
    text: str
    """Literal text, or the name of a slot."""
    is_slot: bool
    spacing: Spacing


class Template:
    def __init__(self, source: str) -> None:
        if not isinstance(source, str):
            raise InputError(f"A template is a string such as '{{text}} It was {{mask}}.', not {source!r}.")
        self.source = source
        self.pieces = _joined(_split(source))
        slots = [piece.text for piece in self.pieces if piece.is_slot]
        self.fields = list(dict.fromkeys(slot for slot in slots if slot not in (MASK, TRIGGERS)))
        self.has_triggers = TRIGGERS in slots
        self.mask_joints = [piece.spacing for piece in self.pieces if piece.is_slot and piece.text == MASK]
        if not self.mask_joints:
            raise _wrong_mask_count(self)
        if slots.count(TRIGGERS) > 1:
            raise InputError(f"A template takes {{triggers}} once at most, but {source!r} repeats it.")
        if not self.fields:
            raise InputError(f"The template {source!r} has no place for the text. Add {{text}}.")

    def reworded(self, literals: Iterable[str]) -> str:
        """The source, with other text in the place of each literal piece."""
        texts, source = iter(literals), ""
        for piece in self.pieces:
            text = f"{{{piece.text}}}" if piece.is_slot else escaped(next(texts))
            source += " " * (piece.spacing is Spacing.SPACE and not text.startswith(" ")) + text
        return source

    def up_to_mask(self) -> list[Piece]:
        """Return the pieces that a decoder reads, which end in the mask. Only punctuation may follow it."""
        end = 1 + next(at for at, piece in enumerate(self.pieces) if piece.is_slot and piece.text == MASK)
        if any(piece.is_slot or any(map(str.isalnum, piece.text)) for piece in self.pieces[end:]):
            example = (
                "{text} Does it follow that {text_pair}? {mask}"
                if self.fields[1:]
                else "{text} It was {mask}."
            )
            raise InputError(
                f"A decoder reads from left to right, so {{mask}} must come last in the template, but "
                f"{self.source!r} goes on after it. Give one such as {example!r}."
            )
        return self.pieces[:end]

    def as_turns(self) -> tuple[list[Piece], list[Piece]]:
        """Return `up_to_mask` as a user's turn, and a reply that holds the mask's own sentence."""
        *question, last, mask = self.up_to_mask()
        if last.is_slot or not (parts := _LAST_SENTENCE.fullmatch(last.text)):
            return [*question, last], [mask]
        end, opening = ([replace(last, text=text)] if text else [] for text in (parts[1].rstrip(), parts[2]))
        return question + end, [*opening, mask]

    def bind(self, columns: Sequence[str]) -> dict[str, str]:
        """The column that each field stands for: its namesake, or else the first or second one."""
        spare = [column for column in columns if column not in FIELD_ALIASES]
        aliases = [alias for alias in FIELD_ALIASES[: len(columns)] if alias not in columns]
        known = dict(zip(aliases, spare, strict=False)) | {column: column for column in columns}
        if set(self.fields) == set(FIELD_ALIASES) != set(columns) and len(columns) == 2:
            known = dict(zip(FIELD_ALIASES, columns, strict=True))  # Even if the second is called "text".
        for field in self.fields:
            if field not in known:
                raise unknown("template field", field, [*known, MASK])
        bound = {field: known[field] for field in self.fields}
        # A template that names columns chooses among them. One that leaves out half of a pair is a mistake.
        left_out = [column for column in columns if column not in bound.values()]
        if left_out and (set(bound) - set(columns) or set(left_out) & set(FIELD_ALIASES)):
            raise InputError(
                f"The template {self.source!r} leaves out {listing(left_out)}. Add a field for every "
                "text, or pass only the texts that it uses."
            )
        return bound


def choose_template(
    given: str | None, columns: Sequence[str], with_triggers: bool | None = False, several_masks: bool = False
) -> tuple[str, tuple[str, ...]]:
    """The user's template or else the default one, and the columns that it reads.

    `with_triggers` is None for a method whose template may have `{triggers}` or not.
    """
    if given is None:
        defaults = _TRIGGER_TEMPLATES if with_triggers else _WRITTEN_TEMPLATES
        given = defaults[len(text_or_pair(columns)) - 1]
    template = Template(given)
    if len(template.mask_joints) > 1 and not several_masks:
        raise _wrong_mask_count(template)
    if with_triggers not in (None, template.has_triggers):
        problem = "needs {triggers} in" if with_triggers else "has no {triggers} to put in"
        raise InputError(f"This method {problem} the template {given!r}.")
    used = template.bind(columns).values()
    return given, tuple(column for column in columns if column in used)


def causal_template(given: str | None, fields: Sequence[str]) -> str:
    """The user's template, if a decoder can read it, or else a decoder's default one."""
    template = Template(_CAUSAL_TEMPLATES[len(fields) - 1] if given is None else given)
    template.up_to_mask()
    return template.source


def escaped(text: str) -> str:
    """Literal text as a template writes it."""
    return re.sub(r"[{}]", r"\g<0>\g<0>", text)


def _wrong_mask_count(template: Template) -> InputError:
    masks = len(template.mask_joints)
    return InputError(f"A template needs exactly one {{mask}}, but {template.source!r} has {masks}.")


def _split(source: str) -> list[tuple[str, bool]]:
    """Literal texts and slot names in order, each with whether it is a slot."""
    parts: list[tuple[str, bool]] = []
    literal = ""
    for match in _SYNTAX.finditer(source):
        if match[0] in ("{", "}"):
            raise InputError(f"The template {source!r} has a lone {match[0]!r}. Double it to mean a brace.")
        if match[1] is None:
            literal += match[0][0] if match[0] in ("{{", "}}") else match[0]
        else:
            parts += [(literal, False), (match[1].strip(), True)]
            literal = ""
    return [*parts, (literal, False)]


def _joined(parts: list[tuple[str, bool]]) -> list[Piece]:
    """Return the pieces, each with the `Spacing` that it would have in running text."""
    pieces: list[Piece] = []
    after_space = False
    for text, is_slot in parts:
        if not is_slot:
            text = _SPACE_BEFORE_PUNCTUATION.sub("", text)
        if is_slot or text.strip(" "):
            spacing = Spacing.SPACE if after_space or text.startswith(" ") else Spacing.GLUED
            pieces.append(Piece(text.strip(" "), is_slot, spacing if pieces else Spacing.START))
        after_space = text.endswith(" ")
    return pieces
