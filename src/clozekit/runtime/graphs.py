"""Running an export's ONNX graphs."""

import math
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from clozekit.cgroups import cpu_limits
from clozekit.runtime.encoder import Arrays, Floats, Reader, passes
from clozekit.runtime.manifest import State
from clozekit.runtime.pieces import FilePieces
from clozekit.runtime.rows import RowTokenizer, layout_from_state
from clozekit.runtime.tokens import Encoded, Role

_TOKENS_PER_PASS = 512
"""With padding. More would only spill out of the processor's cache."""
_CPU_INFO = Path("/proc/cpuinfo")


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off. Its official builds send some by default."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, when ONNX Runtime starts.
    import onnxruntime

    # The variable does not reach Windows' own tracing, or an ONNX Runtime that the caller started earlier.
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def int8_can_overflow() -> bool:
    """Return whether this is an x86 processor that may lack VNNI, and so sum pairs of products in 16 bits."""
    features = _CPU_INFO.read_bytes().split() if _CPU_INFO.exists() else []
    return platform.machine() in ("x86_64", "AMD64") and {b"avx_vnni", b"avx512_vnni"}.isdisjoint(features)


class OnnxSession:
    """One graph. Several threads may call it at once."""

    def __init__(self, path: Path, threads: int | None) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or _default_threads()
        # An export may have several graphs, and one's idle threads must not keep the cores from the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if int8_can_overflow():  # Elsewhere this safe kernel would only give up the speed of VNNI and AMX.
            options.add_session_config_entry("session.x64quantprecision", "1")
        options.enable_mem_pattern = False  # It keeps a plan for each shape, and texts come in any length.
        # ONNX Runtime refuses weights that are a link to another folder, as in the hub's cache, so it is
        # handed their contents. The releases that lack this method follow any link.
        weights = path.with_suffix(".weights")
        if weights.is_symlink() and hasattr(options, "add_external_initializers_from_files_in_memory"):
            contents = np.memmap(weights, mode="r")
            options.add_external_initializers_from_files_in_memory(
                [weights.name], [contents], [len(contents)]
            )
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def run(self, inputs: Arrays) -> dict[str, Floats]:
        """Return the graph's outputs by name. It takes those of `inputs` that the graph has."""
        values = self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})
        return dict(zip(self._outputs, values, strict=True))


class OnnxEncoder(OnnxSession):
    """The `Encoder` of an export."""

    def __call__(self, windows: Sequence[Encoded]) -> dict[str, Floats]:
        groups = list(passes(windows, _TOKENS_PER_PASS, padded=True))
        parts = [self.run(_padded([windows[i] for i in group])) for group in groups]
        places = np.concatenate(groups).argsort()
        return {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}


def open_reader(folder: Path, state: State, threads: int | None) -> Reader:
    """Return the graph and the tokenizer that `state` describes."""
    reserved = {int(token): text for token, text in state["reserved"].items()}
    pieces, layout = FilePieces(folder / state["tokenizer"], reserved), layout_from_state(state["layout"])
    options = {name: state.get(name, False) for name in ("keeps_end", "folds_capitals")}
    tokenizer = RowTokenizer(pieces, layout, state["max_length"], state["max_windows"], **options)
    return Reader(tokenizer, OnnxEncoder(folder / state["graph"], threads))


def _default_threads() -> int:
    """Return the number of cores that this process may use, or 0 if it has the whole machine.

    ONNX Runtime takes every physical core for 0. It ignores `OMP_NUM_THREADS` and a container's limits.
    """
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(given)
    if sys.platform != "linux":
        return 0
    allowed = min([len(os.sched_getaffinity(0)), *map(math.ceil, cpu_limits())])
    return 0 if allowed == os.cpu_count() else allowed


def _padded(rows: list[Encoded]) -> dict[str, NDArray[np.int64]]:
    ids, segments, mask = np.zeros((3, len(rows), max(map(len, rows))), dtype=np.int64)
    for number, row in enumerate(rows):
        place = number, slice(len(row))
        ids[place], segments[place], mask[place] = row.ids, row.segments, 1
    answers = np.array([(row.roles == Role.ANSWER).argmax() for row in rows], dtype=np.int64)
    return {"input_ids": ids, "token_type_ids": segments, "attention_mask": mask, "answer_position": answers}
