"""Where each token goes in the model's input: by a template, or in the model's own plain format."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from clozekit.runtime.pieces import Joint
from clozekit.runtime.rows import CLOSING_PUNCTUATION, Field, Fixed, Layout
from clozekit.runtime.tokens import Role
from clozekit.templates.piece_tokenizer import PieceTokenizer
from clozekit.templates.template import MASK, TRIGGERS, Template


def plain_layout(tokenizer: Any, columns: int) -> Layout:
    """A text or a pair as the tokenizer itself frames it, with the answer at the first token."""
    first, *rest = _special_tokens(tokenizer, columns)
    if isinstance(first, Field):  # The model has no start token, so a mask stands in for one.
        return [Fixed([tokenizer.mask_token_id], Role.ANSWER), first, *rest]
    return [Fixed(first.ids, Role.ANSWER, first.segment), *rest]


def template_layout(
    tokenizer: Any, template: Template, columns: Sequence[str], triggers: Sequence[int] = ()
) -> Layout:
    pieces, bound = PieceTokenizer(tokenizer), template.bind(columns)
    body: Layout = [Fixed(list(triggers), Role.TRIGGER)] if triggers and not template.has_triggers else []
    for piece, following in zip(template.pieces, [*template.pieces[1:], None], strict=True):
        if not piece.is_slot:
            body.append(Fixed(pieces.encode([piece.text], piece.joint)[0], Role.TEMPLATE))
        elif piece.text == MASK:
            body.append(Fixed([tokenizer.mask_token_id], Role.ANSWER))
        elif piece.text == TRIGGERS:
            body.append(Fixed(list(triggers), Role.TRIGGER))
        else:
            closed = following is not None and following.text[0] in CLOSING_PUNCTUATION
            body.append(Field(columns.index(bound[piece.text]), piece.joint, before_punctuation=closed))
    return [
        part
        for slot in _special_tokens(tokenizer, 1)
        for part in (body if isinstance(slot, Field) else [slot])
    ]


def _special_tokens(tokenizer: Any, columns: int) -> Layout:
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
            layout.append(Field(next(next_column), Joint.START, next(run)[2]))
    return layout
