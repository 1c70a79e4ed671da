"""Which device computes, in which precision, and with which of torch's attention kernels."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from threading import Lock, RLock
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from clozekit.errors import InputError, first_line, unknown
from clozekit.memory import is_out_of_memory
from clozekit.progress import log

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Strategy(Enum):
    """How the fast path attends within packed rows. A CPU can run `PADDED` too, which is how it is tested."""

    BY_LENGTH = auto()
    """A call for each run of rows of one length, so nothing is padded. On a CPU, arithmetic is the cost."""
    PADDED = auto()
    """One call, on rows padded to the longest. On a GPU, starting each kernel is much of the cost."""
    VARLEN = auto()
    """As `PADDED`, but with FlashAttention on the packed rows themselves wherever it applies."""


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a CPU tensor on `device`. On CUDA the copy is queued, where a plain one waits for all work."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """torch's attention, which on MPS misreads strided inputs with few queries (pytorch#181133)."""
    if _misreads_strides(queries.device):
        queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
        mask = None if mask is None else mask.contiguous()
    return F.scaled_dot_product_attention(
        queries, keys, values, attn_mask=mask, dropout_p=dropout_p, scale=scale
    )


def mend_transformers_attention(model: "PreTrainedModel", device: torch.device) -> None:
    """Transformers passes strided inputs too, so on MPS its models use their plain attention instead."""
    if _misreads_strides(device) and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation("eager")


def _misreads_strides(device: torch.device) -> bool:
    return device.type == "mps"


class _CudnnSwitch:
    """cuDNN's attention builds a plan for each new shape, and rows without padding have many shapes.

    torch has one switch for the whole process. `sdpa_kernel` in two threads at once would leave it wrong, so
    here the first thread in turns it off, and the last one out puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._was_on = Lock(), 0, False

    @contextmanager
    def off(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._was_on = torch.backends.cuda.cudnn_sdp_enabled()
                # A caller who has ruled out the plain fallback has chosen the kernels, and may need this one.
                if torch.backends.cuda.math_sdp_enabled():
                    torch.backends.cuda.enable_cudnn_sdp(False)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    torch.backends.cuda.enable_cudnn_sdp(self._was_on)


without_cudnn_attention = _CudnnSwitch().off


PRECISIONS = ("auto", "fp32", "bf16", "int8")
_GPU_BYTES_PER_TOKEN = 2**22
"""A few times the activations that training a large encoder keeps, which leaves room for its weights."""

_RANDOM_NUMBERS = RLock()
"""torch's dropout draws from one generator for the whole process, so seeded blocks take turns."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    """With "int8", only prediction's matrix products are in 8 bits. The rest, and training, are in fp32."""
    strategy: Strategy = field(default=Strategy.BY_LENGTH, repr=False)

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        chosen = _device("cpu" if (device, precision) == ("auto", "int8") else str(device))
        if precision not in PRECISIONS:
            raise unknown("precision", str(precision), PRECISIONS)
        if precision == "auto":
            precision = "bf16" if has_native_bf16(chosen) else "fp32"
        if precision == "int8" and not (chosen.type == "cpu" and _onednn_has("avx2")):
            raise InputError('The precision int8 needs the device "cpu", and an x86 processor with AVX2.')
        return cls(chosen, precision, strategy_for(chosen))

    @property
    def is_like_gpu(self) -> bool:
        """Whether to favour few, large operations over the least arithmetic."""
        return self.strategy is not Strategy.BY_LENGTH

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def tokens_per_pass(self) -> int:
        """Enough to keep the matrix units busy. On a CPU, more would only spill out of the cache."""
        if self.device.type == "cuda":  # Not by the free memory, which would make a seed's result vary.
            return torch.cuda.get_device_properties(self.device).total_memory // _GPU_BYTES_PER_TOKEN
        if self.device.type != "cpu":
            return 4096
        return 512 if self.precision == "int8" else 1024  # Its activations are fp32, and read more often.

    def description(self) -> dict[str, str | int]:
        processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        if self.device.type == "cuda":
            processor = torch.cuda.get_device_name(self.device)
        return {"processor": processor, "device": self.device.type, "threads": torch.get_num_threads()}

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        """Matrix products in the chosen precision. Weights and their updates stay in fp32.

        The backward pass needs no such block: it uses the kernels that the forward pass chose.
        """
        with (
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"),
            without_cudnn_attention() if self.device.type == "cuda" else nullcontext(),
        ):
            yield

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Random numbers that depend on `seed` alone, with the caller's own left as they were."""
        if self.device.type == "cpu":
            with _RANDOM_NUMBERS, torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                yield
        else:
            devices = range(torch.get_device_module(self.device).device_count())
            with _RANDOM_NUMBERS, torch.random.fork_rng(devices, device_type=self.device.type):
                torch.manual_seed(seed)
                yield


def _device(name: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *present] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto":
        return _first_working(tuple(each for each in present if each != "cuda:0"))  # "cuda" stands for it.
    if name not in present:
        raise InputError(f"There is no device {name!r} here. Choose from auto, {', '.join(present)}.")
    if fault := _fault(name):
        raise InputError(f"Cannot use the device {fault}")
    return torch.device(name)


@cache
def _first_working(names: tuple[str, ...]) -> torch.device:
    """Return the first device that works. It is cached, so each one passed over is reported once."""
    for name in names:
        if not (fault := _fault(name)):
            break
        log.warning(f"Passing over the device {fault}")
    return torch.device(name)


def _fault(name: str) -> str | None:
    """Return why torch cannot compute there. It calls a GPU available even if it has no kernels for it."""
    try:
        torch.ones(1, device=name).item()
    except RuntimeError as error:
        if is_out_of_memory(error):  # It works, and the fit will say that it is full.
            return None
        advice = " Install a build of torch that supports this GPU." if "kernel image" in str(error) else ""
        return f"{name}: {first_line(error).rstrip('.')}.{advice}"
    return None


def strategy_for(device: torch.device) -> Strategy:
    if device.type == "cpu":
        return Strategy.BY_LENGTH
    is_nvidia = device.type == "cuda" and torch.version.cuda is not None
    has_flash = is_nvidia and has_native_bf16(device) and torch.backends.cuda.is_flash_attention_available()
    return Strategy.VARLEN if has_flash else Strategy.PADDED


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only instructions made for it count."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and _onednn_has("avx512_bf16")


def _onednn_has(instructions: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(instructions)) and torch.backends.mkldnn.is_available()
