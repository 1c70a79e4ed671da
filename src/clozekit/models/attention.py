"""Keeps torch's attention clear of two faults on GPUs. On a CPU, none of it does anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any) -> Tensor:
    """torch's attention, which on MPS misreads strided inputs with few queries (pytorch#181133)."""
    if _misreads_strides(queries.device):
        queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
        mask = None if mask is None else mask.contiguous()
    return F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask, **options)


def mend_stock_attention(model: Any, device: torch.device) -> None:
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
