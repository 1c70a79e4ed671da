"""A template as one model's tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby, islice
from typing import TYPE_CHECKING

from clozekit.data.examples import Row
from clozekit.runtime.manifest import State
from clozekit.runtime.pieces import Pieces, Spacing
from clozekit.runtime.rows import CLOSING_PUNCTUATION, Field, Fixed, Layout, RowTokenizer
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.template import MASK, TRIGGERS, Piece, Template

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class PieceTokenizer(Pieces):
    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        reserved = {*tokenizer.all_special_ids, *turn_markers(tokenizer)} - {tokenizer.unk_token_id}
        super().__init__({token: self.decode(token) for token in sorted(reserved)})

    def decode(self, *ids: int) -> str:
        """Tokens as people read them. What is only a space, or part of a character, shows raw."""
        text = self.tokenizer.decode(list(ids)).strip()
        is_readable = text and text.isprintable() and "\ufffd" not in text
        return (
            text if is_readable else "".join(self.tokenizer.convert_ids_to_tokens(i) or f"#{i}" for i in ids)
        )

    def with_special_tokens(self, text: str) -> list[int]:
        """Return the ids of a chat template's own text, in which special tokens are meant as such."""
        added = self.tokenizer.get_added_vocab()
        names = "|".join(map(re.escape, sorted(added, key=len, reverse=True)))
        parts = re.split(f"({names})", text) if added else [text]
        ids = ([added[part]] if part in added else self.encode([part], Spacing.GLUED)[0] for part in parts)
        return [token for each in ids for token in each]

    def _tokenise(self, texts: list[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(texts, **options)["input_ids"] if texts else []


def turn_markers(tokenizer: "PreTrainedTokenizerBase") -> dict[int, str]:
    """Return the added tokens that a chat template writes, by id. Some models do not mark them as special."""
    added, template = tokenizer.get_added_vocab(), str(tokenizer.chat_template or "")
    return {token: text for text, token in added.items() if len(text.strip()) > 1 and text in template}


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
    body += _laid_out(template.pieces, pieces, {name: columns.index(bound[name]) for name in bound}, triggers)
    return [
        part
        for slot in _special_tokens(tokenizer, 1)
        for part in (body if isinstance(slot, Field) else [slot])
    ]


def causal_layout(
    tokenizer: "PreTrainedTokenizerBase", template: Template, columns: Sequence[str], triggers: Sequence[int]
) -> tuple[Layout, Spacing]:
    """A decoder's layout, in its chat template if it has one, and how an answer meets what is before it."""
    pieces = PieceTokenizer(tokenizer)
    places = {name: columns.index(column) for name, column in template.bind(columns).items()}
    if tokenizer.chat_template:
        layout: Layout = []
        frames = in_chat_template(tokenizer, "{text}").split("{text}")
        for frame, (first, *rest) in zip(frames, template.as_turns(), strict=True):
            turn = [replace(first, spacing=Spacing.SPACE if frame.endswith(" ") else Spacing.GLUED), *rest]
            layout += [Fixed(pieces.with_special_tokens(frame.rstrip(" ")), Role.SPECIAL)]
            layout += _laid_out(turn, pieces, places, triggers)
    else:
        start, turn = _special_tokens(tokenizer, 1)[0], template.up_to_mask()
        layout = [start if isinstance(start, Fixed) else Fixed([], Role.SPECIAL)]
        layout += _laid_out(turn, pieces, places, triggers)
    if triggers and not template.has_triggers:
        layout.insert(1, Fixed(list(triggers), Role.TRIGGER))
    return layout, turn[-1].spacing


def in_chat_template(tokenizer: "PreTrainedTokenizerBase", content: str) -> str:
    """Return a user's message as the model reads it, up to its reply. One that can think first does not."""
    messages = [{"role": "user", "content": content}]
    options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
    # Some templates write today's date, which would change a saved model's answers from day to day.
    return tokenizer.apply_chat_template(messages, strftime_now=date(2025, 1, 1).strftime, **options)


def _laid_out(
    written: Sequence[Piece], pieces: PieceTokenizer, columns: Mapping[str, int], triggers: Sequence[int]
) -> Layout:
    """`columns` has the position in a row of each field's text."""
    body: Layout = []
    for piece, following in zip(written, [*written[1:], None], strict=True):
        if not piece.is_slot:
            body.append(Fixed(pieces.encode([piece.text], piece.spacing)[0], Role.TEMPLATE))
        elif piece.text == MASK:  # A decoder has no mask token, and never reads this one.
            body.append(Fixed([pieces.tokenizer.mask_token_id or 0], Role.ANSWER))
        elif piece.text == TRIGGERS:
            body.append(Fixed(list(triggers), Role.TRIGGER))
        else:
            closed = following is not None and following.text[0] in CLOSING_PUNCTUATION
            body.append(Field(columns[piece.text], piece.spacing, before_punctuation=closed))
    return body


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
        is_causal: bool = False,
        keeps_end: bool = False,
        folds_capitals: bool = False,
    ) -> None:
        """With no `template`, a text or a pair is laid out as the tokenizer itself would.

        `triggers` fill the template's `{triggers}`, or go before a template that has none. `template_ids`, if
        given, replace the tokens of its words one for one. `RowTokenizer` explains how texts are cut.
        """
        self.tokenizer, self.pieces = tokenizer, PieceTokenizer(tokenizer)
        self.fields, self.max_length, self.template = tuple(fields), max_length, template
        self.max_windows, self._template_ids = max_windows, list(template_ids)
        self.is_causal = is_causal
        if is_causal:
            plain = "{text}\n{text_pair} {mask}" if len(fields) > 1 else "{text} {mask}"
            layout, self.answer_spacing = causal_layout(
                tokenizer, Template(template or plain), fields, triggers
            )
        elif template is None:
            layout = plain_layout(tokenizer, len(fields))
        else:
            written = template_layout(tokenizer, Template(template), fields, triggers)
            layout = _with_template_ids(written, template_ids) if template_ids else written
        self.row_tokenizer = RowTokenizer(
            self.pieces, layout, max_length, max_windows, keeps_end, folds_capitals
        )

    def state(self) -> State:
        """The arguments that make this pattern again, apart from the tokenizer."""
        return {
            "fields": list(self.fields),
            "max_length": self.max_length,
            "template": self.template,
            "triggers": self.ids(Role.TRIGGER),
            "template_ids": self._template_ids,
            "max_windows": self.max_windows,
            **({"is_causal": True} if self.is_causal else {}),
            "keeps_end": self.row_tokenizer.keeps_end,
            "folds_capitals": self.row_tokenizer.folds_capitals,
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
