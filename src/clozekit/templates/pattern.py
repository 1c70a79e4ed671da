"""A template as one model's tokens."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from clozekit.data.examples import Row
from clozekit.runtime.pieces import Pieces, Spacing
from clozekit.runtime.rows import CLOSING_PUNCTUATION, Field, Fixed, Layout, RowTokenizer
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.template import MASK, TRIGGERS, Template

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class PieceTokenizer(Pieces):
    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        reserved = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        super().__init__({token: self.decode(token) for token in sorted(reserved)})

    def decode(self, *ids: int) -> str:
        """Tokens as people read them. What is only a space, or part of a character, shows raw."""
        text = self.tokenizer.decode(list(ids)).strip()
        is_readable = text and text.isprintable() and "\ufffd" not in text
        return (
            text if is_readable else "".join(self.tokenizer.convert_ids_to_tokens(i) or f"#{i}" for i in ids)
        )

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(texts, **options)["input_ids"] if texts else []


def plain_layout(tokenizer: "PreTrainedTokenizerBase", columns: int) -> Layout:
    """A text or a pair as the tokenizer itself frames it, with the answer at the first token."""
    first, *rest = _special_tokens(tokenizer, columns)
    if isinstance(first, Field):  # The model has no start token, so a mask stands in for one.
        return [Fixed([tokenizer.mask_token_id], Role.ANSWER), first, *rest]
    return [Fixed(first.ids, Role.ANSWER, first.segment), *rest]


def template_layout(
    tokenizer: "PreTrainedTokenizerBase",
    template: Template,
    columns: Sequence[str],
    triggers: Sequence[int] = (),
) -> Layout:
    pieces, bound = PieceTokenizer(tokenizer), template.bind(columns)
    body: Layout = [Fixed(list(triggers), Role.TRIGGER)] if triggers and not template.has_triggers else []
    for piece, following in zip(template.pieces, [*template.pieces[1:], None], strict=True):
        if not piece.is_slot:
            body.append(Fixed(pieces.encode([piece.text], piece.spacing)[0], Role.TEMPLATE))
        elif piece.text == MASK:
            body.append(Fixed([tokenizer.mask_token_id], Role.ANSWER))
        elif piece.text == TRIGGERS:
            body.append(Fixed(list(triggers), Role.TRIGGER))
        else:
            closed = following is not None and following.text[0] in CLOSING_PUNCTUATION
            body.append(Field(columns.index(bound[piece.text]), piece.spacing, before_punctuation=closed))
    return [
        part
        for slot in _special_tokens(tokenizer, 1)
        for part in (body if isinstance(slot, Field) else [slot])
    ]


def _special_tokens(tokenizer: "PreTrainedTokenizerBase", columns: int) -> Layout:
    """Read the start, separator and end tokens off what the tokenizer does with a sample."""
    # Every call splits special tokens, because switching that is not safe while another thread tokenises.
    sample = tokenizer(
        *["a"] * columns,
        return_special_tokens_mask=True,
        return_token_type_ids=True,
        split_special_tokens=True,
    )
    segments = sample["token_type_ids"]
    if "token_type_ids" not in tokenizer.model_input_names:
        segments = [0] * len(segments)
    tokens = zip(sample["input_ids"], sample["special_tokens_mask"], segments, strict=True)
    layout: Layout = []
    next_column = iter(range(columns))
    for is_special, run in groupby(tokens, key=lambda token: token[1]):
        if is_special:
            layout += [Fixed([token_id], Role.SPECIAL, segment) for token_id, _, segment in run]
        else:
            layout.append(Field(next(next_column), Spacing.START, next(run)[2]))
    return layout


class Pattern:
    """A template as one model's tokens, which turns rows of text into its input. `Task.pattern` makes one."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        fields: Sequence[str],
        max_length: int,
        template: str | None = None,
        triggers: Sequence[int] = (),
        template_ids: Sequence[int] = (),
        max_windows: int = 1,
    ) -> None:
        """With no `template`, a text or a pair is laid out as the tokenizer itself would.

        `triggers` fill the template's `{triggers}`, or go before a template that has none. `template_ids`, if
        given, replace the tokens of its words one for one.
        """
        self.tokenizer, self.pieces = tokenizer, PieceTokenizer(tokenizer)
        self.fields, self.max_length, self.template = tuple(fields), max_length, template
        self.max_windows, self._template_ids = max_windows, list(template_ids)
        if template is None:
            layout = plain_layout(tokenizer, len(fields))
        else:
            written = template_layout(tokenizer, Template(template), fields, triggers)
            layout = _with_template_ids(written, template_ids) if template_ids else written
        self.row_tokenizer = RowTokenizer(self.pieces, layout, max_length, max_windows)

    def state(self) -> dict[str, Any]:
        """The arguments that make this pattern again, apart from the tokenizer."""
        return {
            "fields": list(self.fields),
            "max_length": self.max_length,
            "template": self.template,
            "triggers": self.ids(Role.TRIGGER),
            "template_ids": self._template_ids,
            "max_windows": self.max_windows,
        }

    def ids(self, role: Role) -> list[int]:
        """The ids of some of the tokens that every row has, in order.

        Parameters
        ----------
        role : Role
            `Role.TEMPLATE` for the template's own words, or `Role.TRIGGER` for its triggers.
        """
        return [i for ids in self._runs(role) for i in ids]

    def with_ids(self, role: Role, ids: Sequence[int]) -> "Pattern":
        """A copy with other tokens as its triggers, or in its template."""
        argument = {Role.TRIGGER: "triggers", Role.TEMPLATE: "template_ids"}[role]
        arguments = self.state()
        arguments[argument] = ids
        return Pattern(self.tokenizer, **arguments)

    def shown(self) -> str | None:
        """The template as it reads now that a search may have swapped its tokens."""
        if self.template is None or not self._template_ids:
            return self.template
        return Template(self.template).reworded(map(self.tokenizer.decode, self._runs(Role.TEMPLATE)))

    def encode(self, rows: Sequence[Row]) -> list[Encoded]:
        """Each row as one input, cut to fit."""
        return self.row_tokenizer.encode(rows)

    def windows(self, rows: Sequence[Row]) -> list[list[Encoded]]:
        """Each row as up to `max_windows` inputs, which share its texts evenly and each have the template."""
        return self.row_tokenizer.windows(rows)

    def truncated(self, rows: Sequence[Row]) -> dict[int, int]:
        """The positions of the rows that are too long, each with the number of tokens that it is cut to."""
        return self.row_tokenizer.truncated(rows)

    def _runs(self, role: Role) -> list[list[int]]:
        layout = self.row_tokenizer.layout
        return [part.ids for part in layout if isinstance(part, Fixed) and part.role is role]


def _with_template_ids(layout: Layout, ids: Sequence[int]) -> Layout:
    if len(ids) != sum(
        len(part.ids) for part in layout if isinstance(part, Fixed) and part.role is Role.TEMPLATE
    ):
        raise ValueError("the template has another number of tokens")
    remaining = iter(ids)
    return [
        replace(part, ids=list(islice(remaining, len(part.ids))))
        if isinstance(part, Fixed) and part.role is Role.TEMPLATE
        else part
        for part in layout
    ]
