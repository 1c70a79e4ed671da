"""The default student: a small encoder, fine-tuned on its teacher's probabilities."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from clozekit import progress
from clozekit.data.inputs import SomeLabels, Texts
from clozekit.deploy.students.base import Student
from clozekit.deploy.students.logistic import fit_logistic, fit_temperature
from clozekit.deploy.students.training_set import SoftLabelled, StudentData
from clozekit.methods.base.settings import number
from clozekit.models.backbone import Backbone
from clozekit.models.checkpoint import load_with_new_head
from clozekit.models.networks.sequence_classifier import SequenceClassifier
from clozekit.models.objective import Labelled, Objective
from clozekit.models.training import Schedule, train
from clozekit.registry import Estimator
from clozekit.runtime.manifest import State
from clozekit.templates.truncation import report_truncation

_HEAD_PENALTY = 0.1
_MOST_HEAD_ROWS = 4096


@dataclass(eq=False, repr=False, kw_only=True)
class EncoderStudent(Student):
    """Its model is a Transformers sequence classifier, with the temperature folded into its last layer.

    That layer is fitted first, on the frozen encoder, so that fine-tuning has less to change (Kumar et al.
    2022, "Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution").
    """

    max_windows: int = number(1, at_least=1)
    batch_size: int = number(32, at_least=1)
    learning_rate: float = number(1e-4, at_least=0.0)
    weight_decay: float = number(0.01, at_least=0.0)
    max_epochs: int = number(3, at_least=0)

    def fit(self, X: Texts, y: SomeLabels | None = None, teacher: Estimator = None) -> Self:
        """`y` has None for a text with no label."""
        data = self.check_input(X, y, teacher)
        with self.learning(data) as objective:
            self.network_ = network = self._new_network(data)
            trained, held_out = data.split()
            report_truncation(network.truncated(trained.rows), len(trained.rows), "of the student's texts")
            examples = _windows(trained, network, objective)
            _fit_output_layer(network, examples.sample(_MOST_HEAD_ROWS))
            rate = self.learning_rate
            schedule = Schedule(self.batch_size, rate, rate, self.weight_decay, self.max_epochs, 1, True)
            self.curve_ = train(network, examples, None, schedule)
            logits = torch.from_numpy(network.read(held_out.rows, with_vectors=False).logits)
            temperature = fit_temperature(logits, held_out.targets, objective)
            network.divide_logits(temperature)
            self.judge(data, trained, held_out, logits / temperature, objective)
        return self

    def restore_network(self, state: State) -> SequenceClassifier:
        return SequenceClassifier(state["backbone"], state["pattern"]).eval()

    def _new_network(self, data: StudentData) -> SequenceClassifier:
        task, names = data.task, [str(label) for label in self.classes_.tolist()]
        backbone = Backbone(*load_with_new_head(self.model, names, self.multi_label_), task.hardware)
        pattern = replace(task, max_windows=int(self.max_windows)).pattern(backbone)
        # With these two saved, Transformers cuts a long text where we do, and "[SEP]" in one is plain text.
        tokenizer = backbone.tokenizer
        tokenizer.model_max_length = pattern.max_length
        tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
        return SequenceClassifier(backbone, pattern)


def _windows(examples: SoftLabelled, network: SequenceClassifier, objective: Objective) -> Labelled:
    """Each window is an example with its row's target, and they share the row's weight."""
    rows = network.pattern.windows(examples.rows)
    counts = torch.tensor([len(row) for row in rows])
    targets, weights = examples.targets.repeat_interleave(counts, 0), (1 / counts).repeat_interleave(counts)
    windows = [window for row in rows for window in row]
    return Labelled(windows, targets.to(network.device), weights.to(network.device), objective)


def _fit_output_layer(network: SequenceClassifier, examples: Labelled) -> None:
    with progress.bar("Reading the texts", len(examples)) as advance:
        features = network.output_layer_inputs(examples.rows, advance)
    weight, bias = fit_logistic(features, examples.targets, examples.objective, _HEAD_PENALTY)
    network.output_layer.load_state_dict({"weight": weight, "bias": bias})
