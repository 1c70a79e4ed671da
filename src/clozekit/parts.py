"""The parts from which to build a method or a view of your own. docs/new-method.md shows how.

Of these classes' members, those in docs/api.md are promised to keep working. `scripts/api_reference.py` lists
them.
"""

from clozekit.engine.backbone import Backbone
from clozekit.engine.batch import Batch
from clozekit.engine.task import Task
from clozekit.engine.training import Schedule, train
from clozekit.estimators.prompt_classifier import PromptClassifier
from clozekit.prompting.cloze import ClozePrompt
from clozekit.prompting.prompt import Prompt
from clozekit.prompting.search.label_words import choose_verbalizer
from clozekit.registry import register
from clozekit.runtime.tokens import Role
from clozekit.views.cloze import ClozeView
from clozekit.views.embedding import EmbeddingView
from clozekit.views.entailment import EntailmentView
from clozekit.views.ngrams import NgramView
from clozekit.views.view import View

__all__ = [
    "Backbone",
    "Batch",
    "ClozePrompt",
    "ClozeView",
    "EmbeddingView",
    "EntailmentView",
    "NgramView",
    "Prompt",
    "PromptClassifier",
    "Role",
    "Schedule",
    "Task",
    "View",
    "choose_verbalizer",
    "register",
    "train",
]
