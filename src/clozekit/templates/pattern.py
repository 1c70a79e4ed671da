"""A template as one model's tokens."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from clozekit.data.examples import Row
from clozekit.runtime.rows import Fixed, Layout, RowTokenizer
from clozekit.runtime.tokens import Encoded, Role
from clozekit.templates.layout import plain_layout, template_layout
from clozekit.templates.piece_tokenizer import PieceTokenizer
from clozekit.templates.template import Template


class Pattern:
    """A template as one model's tokens, which turns rows of text into its input. `Task.pattern` makes one."""

    def __init__(
        self,
        tokenizer: Any,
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
