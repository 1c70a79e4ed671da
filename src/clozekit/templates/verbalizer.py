"""Which words stand for which class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from clozekit.data.label_inputs import are_class_indices, are_codes, recoded_names
from clozekit.errors import InputError, listing, unknown
from clozekit.labels import Label, matching_class
from clozekit.progress import log
from clozekit.runtime.pieces import Spacing
from clozekit.templates.pattern import Pattern, PieceTokenizer
from clozekit.templates.template import Template

LabelWords = dict[Label, list[str]]
"""Each class's words, in the order of the classes."""
LabelTokens = list[list[list[int]]]
"""For each class, for each of its words, the word's token ids."""


@dataclass(frozen=True)
class Verbalizer:
    """The label words, as people read them and as one model's tokens. `choose_verbalizer` makes one.

    Attributes
    ----------
    words : dict
        Each class's list of words, in the order of the classes.
    tokens : list
        For each class, for each of its words, the word's token ids.
    """

    words: LabelWords
    tokens: LabelTokens

    @classmethod
    def from_words(cls, words: LabelWords, pattern: Pattern) -> "Verbalizer":
        """Each word is tokenised as it would be in the place of the pattern's mask."""
        if pattern.is_causal:
            return cls(words, _continuations(words, pattern))
        spacings = Template(str(pattern.template)).mask_joints
        if len(spacings) == 1:
            return cls(words, label_tokens(words, pattern.pieces, *spacings))
        return cls(words, _tokens_for_each_mask(words, pattern.pieces, spacings))

    @classmethod
    def from_tokens(cls, classes: Sequence[Label], tokens: LabelTokens, pattern: Pattern) -> "Verbalizer":
        """From what a search has found."""
        words = [[pattern.pieces.decode(*word) for word in found] for found in tokens]
        return cls(dict(zip(classes, words, strict=True)), tokens)

    @classmethod
    def from_names(
        cls, classes: Sequence[Label], pattern: Pattern, texts: Sequence[str] | None = None
    ) -> "Verbalizer | None":
        """The classes' `texts`, or else their own names. None for codes, or if two are alike to the model."""
        words = (
            {label: [text] for label, text in zip(classes, texts, strict=True)}
            if texts
            else names_as_words(classes)
        )
        if words is None:
            if are_class_indices(classes):
                log.warning(
                    "The labels are the numbers from 0, which tell the model nothing. Where scikit-learn "
                    "has recoded names, as it does in voting, stacking and cross_val_predict, keep them "
                    "with verbalizer={name: name for name in set(y)}."
                )
            return None
        try:
            return cls.from_words(words, pattern)
        except InputError:
            return None


def checked_words(
    given: Mapping[Any, str | Sequence[str]], classes: Sequence[Label], masks: int = 1
) -> LabelWords:
    """The user's verbalizer, in the order of `classes`. A key may be a label's text: "1" for 1.

    With several `masks`, a class has one word for each, and classes may share some of their words.
    """
    if not isinstance(given, Mapping):
        raise InputError(f"A verbalizer is a dict such as {{'positive': 'good'}}, not {given!r}.")
    if names := recoded_names(classes, list(given)):
        log.warning(
            f"The labels are numbers, so they are taken for the verbalizer's keys in sorted order, as "
            f"scikit-learn recodes them: {listing(names.items(), most=4)}."
        )
        given = {number: given[name] for number, name in names.items()}
    matches = matching_class(given, classes)
    words: LabelWords = {label: [] for label in classes}
    for key, value in given.items():
        label = key if key in words else matches.get(key)
        if label is None:
            raise unknown("class in the verbalizer:", str(key), map(str, classes))
        listed: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(word, str) and word.strip() for word in listed):
            raise InputError(f"The verbalizer needs a word, or a list of words, for {key!r}, not {value!r}.")
        words[label] += [word.strip() for word in listed]
    if missing := [label for label in classes if not words[label]]:
        raise InputError(f"The verbalizer has no word for {listing(missing)}. Every class needs one.")
    if masks > 1 and (uneven := [label for label in classes if len(words[label]) != masks]):
        raise InputError(
            f"The template has {masks} masks, so the verbalizer needs a list of {masks} words for "
            f"{listing(uneven)}: one for each mask."
        )
    _refuse_shared(words, list(words.values()), together=masks > 1)
    return words


def names_as_words(classes: Sequence[Label]) -> LabelWords | None:
    """The labels' own names, unless they are codes, which tell a model nothing: 0, A or LABEL_1."""
    if are_codes(classes):
        return None
    return {label: [re.sub(r"[\s_]+", " ", str(label)).strip()] for label in classes}


def label_tokens(verbalizer: LabelWords, pieces: PieceTokenizer, spacing: Spacing) -> LabelTokens:
    """Each word's tokens as they would stand in the mask's place."""
    tokens = [[_word_tokens(word, pieces, spacing) for word in words] for words in verbalizer.values()]
    # A word's score is a mean over its tokens, so their order cannot tell two words apart.
    _refuse_shared(verbalizer, [[tuple(sorted(ids)) for ids in words] for words in tokens])
    return tokens


def _continuations(verbalizer: LabelWords, pattern: Pattern) -> LabelTokens:
    """Each word's tokens as a decoder would write them in the answer slot."""
    tokens = [pattern.pieces.encode(words, pattern.answer_spacing) for words in verbalizer.values()]
    _refuse_shared(verbalizer, [list(map(tuple, words)) for words in tokens])
    ended = iter(
        prefix_free(
            [word for words in tokens for word in words], *pattern.pieces.encode(["."], Spacing.GLUED)
        )
    )
    return [list(islice(ended, len(words))) for words in tokens]


def prefix_free(answers: list[list[int]], end: list[int]) -> list[list[int]]:
    """Add `end` to each answer that begins another, or "card" would always beat "card fee"."""
    beginnings = {tuple(answer[:length]) for answer in answers for length in range(len(answer))}
    return [answer + end if tuple(answer) in beginnings else answer for answer in answers]


def _tokens_for_each_mask(
    verbalizer: LabelWords, pieces: PieceTokenizer, spacings: list[Spacing]
) -> LabelTokens:
    tokens = [
        [_word_tokens(word, pieces, spacing) for word, spacing in zip(words, spacings, strict=True)]
        for words in verbalizer.values()
    ]
    _refuse_shared(verbalizer, [[tuple(sorted(ids)) for ids in words] for words in tokens], together=True)
    return tokens


def _word_tokens(word: str, pieces: PieceTokenizer, spacing: Spacing) -> list[int]:
    # At the very start either form reads naturally, and many words are whole only with their space.
    spacings = [spacing, Spacing.SPACE] if spacing is Spacing.START else [spacing]
    ids = min((pieces.encode([word], each)[0] for each in spacings), key=len)
    ids = [i for i in ids if pieces.tokenizer.decode([i]).strip()]  # A lone space says nothing.
    if not ids or pieces.tokenizer.unk_token_id in ids:
        raise InputError(f"The model's vocabulary cannot spell the label word {word!r}. Choose another.")
    return ids


def _refuse_shared(verbalizer: LabelWords, forms: Sequence[Sequence[object]], together: bool = False) -> None:
    """If `together`, a class's words count as one phrase."""
    owners: dict[object, Label] = {}
    for (label, words), class_forms in zip(verbalizer.items(), forms, strict=True):
        if together:
            words, class_forms = [" ".join(words)], [tuple(class_forms)]
        for word, form in zip(words, class_forms, strict=True):
            if (owner := owners.setdefault(form, label)) != label:
                raise InputError(
                    f"The classes {owner!r} and {label!r} have the same word to the model, {word!r}. "
                    "Give each its own in the verbalizer."
                )
