"""Writing an encoder's graph with its tokenizer, for the runtime's `Reader`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from clozekit.deploy.export.graphs.encoder import EncoderGraph
from clozekit.deploy.export.graphs.graph import Graph, Value, unsupported
from clozekit.deploy.export.graphs.kernels import Int8Kernels, Kernels
from clozekit.deploy.export.samples import sample_texts
from clozekit.models.backbone import Backbone
from clozekit.models.fast.architectures import is_known
from clozekit.runtime.manifest import State
from clozekit.runtime.pieces import FilePieces, Pieces, Spacing
from clozekit.runtime.rows import RowTokenizer, layout_state

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

"""A part's description in the manifest."""


@dataclass(frozen=True)
class Writer:
    folder: Path
    precision: str

    def graph(self, name: str) -> Graph:
        return Graph(self.folder / f"{name}.onnx")

    def kernels(self, backbone: Backbone | None = None) -> Kernels:
        return Int8Kernels(backbone) if self.precision == "int8" else Kernels()

    def tokenizer(self, name: str, tokenizer: "PreTrainedTokenizerBase") -> str:
        """`tokenizer` is one of the tokenizers library's."""
        file = f"{name}.tokenizer.json"
        (self.folder / file).write_text(tokenizer.to_str(), encoding="utf-8")
        return file

    def reader(
        self,
        name: str,
        backbone: Backbone,
        rows: RowTokenizer,
        outputs: Callable[[EncoderGraph], Mapping[str, Value]],
        added_vectors: Tensor | None = None,
    ) -> State:
        tokenizer = self.tokenizer(name, backbone.tokenizer.backend_tokenizer)
        _check_same_tokens(rows.pieces, FilePieces(self.folder / tokenizer, rows.pieces.reserved))
        graph = self.graph(name)
        graph.save(outputs(EncoderGraph(graph, backbone, self.kernels(backbone), added_vectors)))
        return {
            "graph": f"{name}.onnx",
            "tokenizer": tokenizer,
            "reserved": rows.pieces.reserved,
            "layout": layout_state(rows.layout),
            "max_length": rows.max_length,
            "max_windows": rows.max_windows,
            "keeps_end": rows.keeps_end,
            "folds_capitals": rows.folds_capitals,
        }


def check_backbone(backbone: Backbone) -> None:
    if not is_known(backbone.model):
        raise unsupported(f"a model of the architecture {backbone.model.config.model_type}")
    if not hasattr(backbone.tokenizer, "backend_tokenizer"):
        raise unsupported(f"a {type(backbone.tokenizer).__name__}, which the tokenizers library cannot run")


def _check_same_tokens(original: Pieces, exported: Pieces) -> None:
    """In int8 a few wrong tokens could hide among the rounding errors, so they are compared by themselves."""
    texts = sample_texts()
    if any(original.encode(texts, spacing) != exported.encode(texts, spacing) for spacing in Spacing):
        raise unsupported("this model's tokenizer, which gives other tokens outside Transformers")
