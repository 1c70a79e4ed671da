"""The parts from which to build a method or a view of your own. docs/new-method.md shows how.

Of these classes' members, those in docs/api.md are promised to keep working. `scripts/api_reference.py` lists
them.
"""

from clozekit.blend.views.cloze import ClozeView
from clozekit.blend.views.embedding import EmbeddingView
from clozekit.blend.views.entailment import EntailmentView
from clozekit.blend.views.ngrams import NgramView
from clozekit.blend.views.view import View
from clozekit.methods.base.label_words import choose_verbalizer
from clozekit.methods.base.prompt_classifier import PromptClassifier
from clozekit.models.backbone import Backbone
from clozekit.models.batch import Batch
from clozekit.models.networks.cloze import ClozePrompt
from clozekit.models.networks.prompt import Prompt
from clozekit.models.task import Task
from clozekit.models.training import Schedule, train
from clozekit.registry import register
from clozekit.runtime.tokens import Role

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
