"""Running an export's ONNX graphs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clozekit.runtime.pieces import FilePieces
from clozekit.runtime.rows import Row, RowTokenizer, layout_from_state
from clozekit.runtime.tokens import Encoded, Role

Outputs = dict[str, NDArray[np.float32]]

_TOKENS_PER_PASS = 1024
"""With padding. More would only spill out of the processor's cache."""


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off. Its official builds send some by default."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read once, when ONNX Runtime starts.
    import onnxruntime

    # The variable does not reach Windows' own tracing, or an ONNX Runtime that the caller started earlier.
    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Session:
    """One graph. Several threads may call it at once."""

    def __init__(self, path: Path, threads: int | None) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or _default_threads()
        # An export may have several graphs, and one's idle threads must not keep the cores from the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Without VNNI, x86 sums pairs of 8-bit products in 16 bits. This picks a kernel that cannot overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.enable_mem_pattern = False  # It keeps a plan for each shape, and texts come in any length.
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> Outputs:
        """It takes those of `inputs` that the graph has."""
        values = self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})
        return dict(zip(self._outputs, values, strict=True))


class Reader:
    """An encoder's graph, with the tokenizer and the layout of its input."""

    def __init__(self, folder: Path, state: Mapping[str, Any], threads: int | None) -> None:
        reserved = {int(token): text for token, text in state["reserved"].items()}
        pieces, layout = FilePieces(folder / state["tokenizer"], reserved), layout_from_state(state["layout"])
        self.tokenizer = RowTokenizer(pieces, layout, state["max_length"], state["max_windows"])
        self._session = Session(folder / state["graph"], threads)

    def means(self, rows: Sequence[Row]) -> Outputs:
        """Each output's mean over each row's windows."""
        outputs, starts = self.windows(rows)
        counts: NDArray[Any] = np.diff(starts).astype(np.float32)[:, None]
        return {name: np.divide(np.add.reduceat(each, starts[:-1]), counts) for name, each in outputs.items()}

    def windows(self, rows: Sequence[Row]) -> tuple[Outputs, NDArray[np.int64]]:
        """The outputs for every window, and where each row's windows start, with the last one's end."""
        by_row = self.tokenizer.windows(rows)
        windows = [window for row in by_row for window in row]
        order = np.argsort([-len(window) for window in windows], kind="stable")
        parts = [self._session(_padded(group)) for group in _passes([windows[i] for i in order])]
        places = order.argsort()
        outputs = {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}
        return outputs, np.cumsum([0, *map(len, by_row)])


def _default_threads() -> int:
    """ONNX Runtime ignores the variable that NumPy and torch obey. With 0 it takes every core."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() else 0


def _passes(longest_first: list[Encoded]) -> Iterator[list[Encoded]]:
    start = 0
    while start < len(longest_first):
        end = start + max(1, _TOKENS_PER_PASS // len(longest_first[start]))
        yield longest_first[start:end]
        start = end


def _padded(rows: list[Encoded]) -> dict[str, NDArray[np.int64]]:
    ids, segments, mask = np.zeros((3, len(rows), max(map(len, rows))), dtype=np.int64)
    for number, row in enumerate(rows):
        place = number, slice(len(row))
        ids[place], segments[place], mask[place] = row.ids, row.segments, 1
    answers = np.array([(row.roles == Role.ANSWER).argmax() for row in rows], dtype=np.int64)
    return {"input_ids": ids, "token_type_ids": segments, "attention_mask": mask, "answer_position": answers}
