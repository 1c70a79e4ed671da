"""The default method's settings, which `presets.py` turns into views."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from clozekit.blend.class_weights import ClassWeight
from clozekit.blend.views.view import View
from clozekit.methods.base.classifier import Classifier
from clozekit.methods.base.docstrings import inherit_docs
from clozekit.methods.base.settings import number

AUTO = "auto"


@inherit_docs
@dataclass(eq=False, repr=False, kw_only=True)
class BlendSettings(Classifier):
    """The constructor's arguments of `FewShotClassifier`.

    Parameters
    ----------
    model : str, path or None, default="auto"
        A masked language model: a hub name or a folder. "auto" is the language's, which for English is
        FacebookAI/roberta-base. None leaves it out. Naming it or `embedder` leaves just those two views.
    labels : list or dict, optional
        The classes' names, or a dict of names and descriptions. A class in it needs no labelled row.
    embedder : str, path or None, default="auto"
        A sentence embedding model: a hub name or a folder. "auto" is the language's, which for English is
        intfloat/e5-base-v2. None leaves it out.
    entailment : str, path or None, default="auto"
        An entailment model: a hub name or a folder. "auto" is MoritzLaurer/deberta-v3-base-zeroshot-v2.0 for
        English pairs, or with under two rows a class. None leaves it out, and a named one is always used.
    language : {"auto", "english", "multilingual"}, default="auto"
        Which models "auto" stands for. By default it goes by the texts of the fit.
    views : "auto", or list of View or str, default="auto"
        The views to use in the place of the effort's, and of `model`, `embedder` and `entailment`.
    extra_views : list of View or str, default=()
        More views for the head to learn from. A registered view may be given by its id.
    effort : {"quick", "default", "best"}, default="default"
        "quick" tunes nothing, so the fit takes about as long as reading its rows. "best" adds MPNet and
        RoBERTa-large for English, and reads every row with every model.
    class_weight : "balanced" or dict, optional
        A weight for each class. "balanced" makes the classes count equally. By default common classes are
        likelier, as far as the labelled rows, the audit rows and the unlabelled texts show which they are.
    template : str, optional
        Such as "{text} It was {mask}.". By default "{text}. This is {mask}.", or for pairs "{text}? {mask},
        {text_pair}".
    verbalizer : dict, optional
        Each class's label word, or a list of them. By default the classes' names, unless those are codes.
    max_windows : int, optional
        A long row is read in up to this many windows of `max_length` tokens. By default 8, or where the
        labelled rows show no gain from those, one of 192 tokens from its start and its end.
    batch_size : int, default=8
        Rows in each step of tuning.
    learning_rate : float, default=1.5e-4
        AdamW's. It warms up over the first epoch, and then holds.
    weight_decay : float, default=0.01
        AdamW's, on everything but biases and LayerNorm.
    max_epochs : int, default=4
        The most epochs to tune each model.
    patience : int, default=5
        Stop after this many epochs with no new lowest validation loss.
    max_length : int, default=512
        The most tokens in a window, within each model's own limit.
    """

    model: str | os.PathLike[str] | None = field(default=AUTO, kw_only=False)  # type: ignore[assignment]
    labels: Sequence[Any] | Mapping[Any, str | None] | None = None
    embedder: str | os.PathLike[str] | None = AUTO
    entailment: str | os.PathLike[str] | None = AUTO
    language: str = AUTO
    views: Sequence[View | str] | str = AUTO
    extra_views: Sequence[View | str] = ()
    effort: str = "default"
    class_weight: ClassWeight | None = None
    template: str | None = None
    verbalizer: Mapping[Any, str | Sequence[str]] | None = None
    max_windows: int | None = number(None, at_least=1)
    batch_size: int = number(8, at_least=1)
    learning_rate: float = number(1.5e-4, at_least=0.0)
    weight_decay: float = number(0.01, at_least=0.0)
    max_epochs: int = number(4, at_least=0)
    patience: int = number(5, at_least=1)
