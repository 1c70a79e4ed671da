"""A saved model's card. Of all that the user gave, it holds the classes' names alone."""

import re

from huggingface_hub import ModelCardData, metadata_load
from yaml import YAMLError

from clozekit import __version__
from clozekit.blend.views.view import model_names
from clozekit.labels import Label
from clozekit.metrics import wilson_interval
from clozekit.models.hub import find_card, is_downloaded
from clozekit.models.known import KNOWN_MODELS
from clozekit.registry import Estimator
from clozekit.saving.privacy import privacy_notice
from clozekit.text import printable

_MOST_CLASSES = 200
_LOCAL = "A model from a local folder"
"""A path may tell of its owner, so none is given."""

_CARD = """\
---
{metadata}
---

# A text classifier

It gives {row} {answer} of {count:,} classes. clozekit {version} fitted it, with the method {method}.

## Classes

{classes}

## Accuracy

{accuracy}

## What it tells of its texts

{privacy}

## Base models

{bases}

## How to use it

`MODEL` is this folder, or its id on the Hugging Face Hub.

```python
import clozekit

classifier = clozekit.load("MODEL")
classifier.predict([{example}])
```

```sh
clozekit predict MODEL texts.csv --out predictions.csv
clozekit serve MODEL
```
"""


def model_card(estimator: Estimator, method: str) -> str:
    on_hub = list(filter(_is_on_hub, _base_models(estimator)))
    metadata = ModelCardData(
        library_name="clozekit",
        pipeline_tag="text-classification",
        base_model=on_hub or None,
        tags=["few-shot"],
    )
    is_pair = len(estimator.fields_) > 1
    return _CARD.format(
        metadata=metadata.to_yaml(),
        row="a pair of texts" if is_pair else "a text",
        answer="any number" if estimator.multi_label_ else "one",
        count=len(estimator.classes_),
        version=__version__,
        method=_code(method),
        classes=_classes(estimator.classes_.tolist()),
        accuracy=_accuracy(estimator),
        privacy=privacy_notice(estimator),
        bases=licences(estimator),
        example='("A text.", "Its partner.")' if is_pair else '"A text."',
    )


def licences(estimator: Estimator) -> str:
    """Return a Markdown table of the pretrained models that an estimator holds, with their licences."""
    if address := getattr(estimator, "base_url", None):
        return f"It holds no language model. **It sends every text to the server at {_code(address)}.**"
    lines = [
        "It holds or needs the weights of these models, or parts of them, so their licences apply to it.\n",
        "| Model | Licence, by its own card |\n|---|---|",
    ]
    for name in _base_models(estimator):
        title = f"[{name}](https://huggingface.co/{name})" if _is_on_hub(name) else _LOCAL
        lines.append(f"| {title} | {_licence(name)} |")
    return "\n".join(lines)


def _base_models(estimator: Estimator) -> list[str]:
    return getattr(estimator, "models_", None) or model_names([estimator])


def _is_on_hub(name: str) -> bool:
    return name in KNOWN_MODELS or is_downloaded(name)


def _classes(classes: list[Label]) -> str:
    listed = [f"- {_code(str(label))}" for label in classes[:_MOST_CLASSES]]
    if rest := len(classes) - len(listed):
        listed.append(f"- {rest:,} more, which `clozekit.json` lists")
    return "\n".join(listed)


def _accuracy(estimator: Estimator) -> str:
    advice = "To measure it on labelled rows: `clozekit evaluate MODEL labelled.csv`."
    claims = []
    if hasattr(estimator, "agreement_"):
        share, rows = estimator.agreement_, estimator.text_counts_["held_out"]
        low, high = wilson_interval(share, rows)
        claims.append(
            f"It is a student, and agrees with its teacher on {share:.0%} of {rows:,} held-out texts "
            f"(95% interval: {low:.0%} to {high:.0%})."
        )
    if accuracy := getattr(estimator, "accuracy_", None):
        claims.append(f"An estimate of its accuracy: {accuracy}")
    return " ".join([*(claims or ["It has not been estimated."]), advice])


def _licence(name: str) -> str:
    if known := KNOWN_MODELS.get(name):
        return f"`{known.licence}`. **{known.caveat}**" if known.caveat else f"`{known.licence}`"
    try:
        metadata = (path := find_card(name)) and metadata_load(path)
    except (OSError, ValueError, YAMLError):  # Another model's broken card must not stop a save.
        metadata = None
    licence = (metadata or {}).get("license")
    licences = licence if isinstance(licence, list) else [licence]
    return ", ".join(_code(str(each)).replace("|", r"\|") for each in licences if each) or "Not known"


def _code(text: str) -> str:
    """In a code span nothing is markup. Its fence must be longer than any run of backticks inside it."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * ("`" in text)
    return f"{fence}{space}{printable(text)}{space}{fence}"
