"""The usual names of columns."""

import re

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


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()
