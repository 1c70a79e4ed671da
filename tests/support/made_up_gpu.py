"""A GPU for a study to share, which is really the CPU."""

from contextlib import contextmanager
from unittest.mock import patch

from clozekit.study.running.gpu import Gpu


class MadeUpGpu(Gpu):
    @contextmanager
    def running(self, is_shared):
        with patch("torch.cuda.reset_peak_memory_stats"), super().running(is_shared):
            yield

    def runs_that_fit(self):
        return 2
