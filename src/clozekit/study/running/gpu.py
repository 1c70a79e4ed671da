"""Several runs on one GPU, which a few-shot run alone leaves mostly idle.

The first run of each method and model has the GPU to itself, and its peak memory tells how many fit.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import psutil
from joblib import cpu_count

from clozekit.errors import InputError
from clozekit.evaluation.adapter import components, device_of, parameters
from clozekit.study.planning.plan import Run

if TYPE_CHECKING:
    from clozekit.models.weight_cache import WeightCache

GB = 2**30
MEMORY_WITH_MODEL = 4 * GB
"""Above the peak of a fit of RoBERTa-base in docs/benchmarks.md."""
_MOST_RUNS = 8
"""Processes take turns on a GPU, so beyond some number another only adds its memory."""
_MARGIN, _PROCESS_MEMORY = 1.25, GB
"""Another seed may draw longer rows, and each process holds CUDA's own memory beside torch's."""


def kind_of(job: Sequence[Run]) -> tuple[str, str]:
    """Return what jobs of about the same memory have in common."""
    return job[0].record.method, job[0].record.model


def device_asked(run: Run) -> str:
    """The most demanding device among its parts. With none named, a pretrained model may use a GPU."""
    if run.record.precision == "int8":
        return "cpu"
    devices = [device_of(part) for part in components(run.estimator) if "device" in parameters(part)]
    default = "auto" if run.record.model else "cpu"
    return max(devices, key=lambda device: (device.startswith("cuda"), device != "cpu"), default=default)


@dataclass(frozen=True)
class Gpu:
    """A CUDA device. torch is imported only when there may be one."""

    name: str

    @classmethod
    def of(cls, job: Sequence[Run]) -> "Gpu | None":
        """Return the one that a job would use here. Another library's estimator has none that we know of."""
        if not job[0].record.precision:
            return None
        from clozekit.models.hardware import Hardware

        with suppress(InputError):  # The run itself reports it.
            device = Hardware.choose(device_asked(job[0])).device
            return cls(str(device)) if device.type == "cuda" else None
        return None

    @contextmanager
    def running(self, is_shared: bool) -> Iterator[None]:
        """The block of one job. In it a model is read from disk only once, and after it the GPU is freed."""
        import torch

        from clozekit.models.batch import passes_may_shrink
        from clozekit.models.hardware import Hardware

        Hardware.choose(self.name)  # Starts CUDA in a new process, or says why it cannot.
        # Smaller passes draw other dropout. So that a result never depends on its neighbours, a job that
        # runs out of memory beside others fails, and is run again alone.
        token = passes_may_shrink.set(not is_shared)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.name)
        try:
            with weights_on(self.name).in_use():
                yield
        finally:
            passes_may_shrink.reset(token)
            torch.cuda.empty_cache()

    def runs_that_fit(self) -> int:
        """Return how many jobs like the last one could run at once."""
        import torch

        if not (peak := torch.cuda.max_memory_reserved(self.name)):
            return 1
        on_gpu = torch.cuda.mem_get_info(self.name)[0] // (_MARGIN * peak + _PROCESS_MEMORY)
        on_host = psutil.virtual_memory().available // MEMORY_WITH_MODEL
        return max(1, int(min(on_gpu, on_host, cpu_count(), _MOST_RUNS)))


@cache
def weights_on(device: str) -> "WeightCache":
    import torch

    from clozekit.models.weight_cache import WeightCache

    return WeightCache(torch.device(device))
