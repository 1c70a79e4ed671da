"""bf16's arithmetic on a CPU with no instructions for it, where torch's own is many times slower."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class RoundedLinear:
    """Rounds its operands to bf16, sums their products in fp32 and rounds again, as the instructions do."""

    def __init__(self, linear: nn.Linear) -> None:
        self.linear = linear

    def __call__(self, inputs: Tensor) -> Tensor:
        operands = (each.bfloat16().float() for each in (inputs, self.linear.weight, self.linear.bias))
        with torch.autocast("cpu", enabled=False):
            return F.linear(*operands).bfloat16()
