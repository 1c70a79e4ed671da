from . import parts as parts
from .api import compare as compare
from .blend.classifier import FewShotClassifier as FewShotClassifier
from .deploy.distill import distill as distill
from .deploy.export import export as export
from .errors import InputError as InputError
from .evaluation.check import check as check
from .evaluation.cross_validation import cross_validate as cross_validate
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.suggest import suggest as suggest
from .evaluation.topics import topics as topics
from .methods.autoprompt import AutoPromptClassifier as AutoPromptClassifier
from .methods.dart import DartClassifier as DartClassifier
from .methods.finetune import FineTuneClassifier as FineTuneClassifier
from .methods.icl import InContextClassifier as InContextClassifier
from .methods.lmbff import LMBFFClassifier as LMBFFClassifier
from .methods.manual import ManualPromptClassifier as ManualPromptClassifier
from .methods.opro import InstructionSearchClassifier as InstructionSearchClassifier
from .methods.pet import PETClassifier as PETClassifier
from .methods.prefix import PrefixTuningClassifier as PrefixTuningClassifier
from .methods.ptr import PTRClassifier as PTRClassifier
from .methods.ptuning import PTuningClassifier as PTuningClassifier
from .methods.refine import RefinedPromptClassifier as RefinedPromptClassifier
from .methods.softprompt import SoftPromptClassifier as SoftPromptClassifier
from .methods.zeroshot import ZeroShotClassifier as ZeroShotClassifier
from .saving.loading import load as load

__version__: str
