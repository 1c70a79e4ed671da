"""What clozekit knows of some hub models, beyond what their own files say."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class KnownModel:
    commit: str
    """The one that is loaded, so that a change on the hub cannot change a user's results."""
    licence: str
    caveat: str = ""


ROBERTA = "FacebookAI/roberta-base"
ROBERTA_LARGE = "FacebookAI/roberta-large"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
MPNET = "sentence-transformers/all-mpnet-base-v2"
E5 = "intfloat/e5-base-v2"
GRANITE = "ibm-granite/granite-embedding-278m-multilingual"
DEBERTA = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"

KNOWN_MODELS = {
    ROBERTA: KnownModel("e2da8e2f811d1448a5b465c236feacd80ffbac7b", "mit"),
    ROBERTA_LARGE: KnownModel("722cf37b1afa9454edce342e7895e588b6ff1d59", "mit"),
    XLM_ROBERTA: KnownModel("e73636d4f797dec63c3081bb6ed5c7b0bb3f2089", "mit"),
    MPNET: KnownModel("e8c3b32edf5434bc2275fc9bab85f82640a19130", "apache-2.0"),
    E5: KnownModel("f52bf8ec8c7124536f0efb74aca902b2995e5bcd", "mit"),
    GRANITE: KnownModel("a9cb5338491faf32b73dd17b714a31821c021bbf", "apache-2.0"),
    DEBERTA: KnownModel(
        "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
        "mit",
        "Some of its training data is for non-commercial use only.",
    ),
}


_MNLI = {"mnli": "MNLI"}
TRAINING_DATA = {
    DEBERTA: _MNLI
    | {
        "agnews": "AG News",
        "banking77": "Banking77",
        "sst2": "film reviews that overlap SST-2",
        "tweetshateoffensive": "the hate tweets",
        "tweetemotion": "other emotion sets",
        "enronspam": "other spam sets",
    },
    f"{DEBERTA}-c": _MNLI,
    "cross-encoder/nli-deberta-v3-base": _MNLI,
    "facebook/bart-large-mnli": _MNLI,
    "google/flan-t5-base": _MNLI | {"sst2": "SST-2", "qnli": "QNLI", "trec": "TREC", "agnews": "AG News"},
    MPNET: _MNLI,
    "sentence-transformers/all-MiniLM-L6-v2": _MNLI,
    E5: _MNLI,
}
"""What each model has seen of some public tasks, going by its authors' lists."""


def trained_on(model: str, dataset: str) -> str | None:
    """Return what a model is known to have seen of a task, going by their names, such as "SST-2_train"."""
    task = re.sub(r"[^a-z0-9]|(mis)?matched|train|test", "", dataset.lower())
    seen = (data for name, data in TRAINING_DATA.items() if Path(name).name == Path(model).name)
    return next(seen, {}).get(task)


def known_prompt(name: str | os.PathLike[str]) -> str:
    """Return what an embedder needs before each text, though its files do not say so."""
    is_e5 = re.fullmatch(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", Path(name).name)
    return "query: " if is_e5 else ""
