"""The usual names of columns."""

import re
from collections.abc import Sequence

PAIRS = [
    ("text", "textpair"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
]
# In each list, a name of the first set wins over any of the second.
TEXTS = [
    {"text", "texts"},
    {"body", "comment", "commenttext", "content", "description", "document", "feedback", "message", "query"}
    | {"question", "review", "reviewtext", "sentence", "sms", "tweet", "tweettext", "utterance"},
]
LABELS = [
    {"label", "labels", "goldlabel"},
    {"category", "class", "emotion", "intent", "labelname", "labeltext", "polarity", "sentiment", "tag"}
    | {"target", "topic", "y"},
]
LABEL_LISTS = {"categories", "classes", "emotions", "genres", "intents", "tags", "targets", "topics"}
"""Names that say most for a column with several labels in a cell."""
INDEXES = {"id", "idx", "index", "row", "unnamed0"}
AUDIT_COLUMN, AUDIT_MARK = "audit", "random"
"""The column in which `suggest` and the page mark the rows that they drew at random, and the mark."""
KNOWN_NAMES = set().union(*PAIRS, *TEXTS, *LABELS, INDEXES)
NAME_ENDINGS = KNOWN_NAMES | {"code", "group", "kind", "name", "subject", "summary", "title", "type"}
"""The last words of many columns' names."""
ORIGINAL = "original_prediction"
"""The column in which `predict` repeats each prediction, so that one that was typed over can be told."""
_PREDICTED = ("prediction", "confidence", "needs_review", "runner_up", "reason", "words", "examples")
_FINDINGS = ("doubt", "suspect", "row")
"""What `check` and `evaluate` write after their predictions."""


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def prediction_columns(header: Sequence[str]) -> list[dict[str, int]]:
    """Return for each time that `predict` added to a sheet the positions of its columns, by their names."""
    keys = list(map(name_key, header))
    written = []
    for at, key in enumerate(keys):
        match = re.fullmatch(r"(original)?prediction(\d*)", key)
        # Where the predictions were deleted, their copy stands for them.
        if match and not (match[1] and f"prediction{match[2]}" in keys):
            starts = dict.fromkeys(_PREDICTED + _FINDINGS, at) | {ORIGINAL: 0}
            found = {
                name: keys.index(own, start)
                for name, start in starts.items()
                if (own := name_key(name) + match[2]) in keys[start:]
            }
            written.append({"prediction": at} | found)
    return written
