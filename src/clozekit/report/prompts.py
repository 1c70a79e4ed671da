"""The table of the prompts that the runs used or learned."""

from collections.abc import Iterable

from clozekit.report.table import ReportTable, TableCell
from clozekit.report.wording import distinct
from clozekit.study.analysis.grid import Grid, column_of
from clozekit.study.storage.documents import has_type
from clozekit.study.storage.record import Record
from clozekit.text import JsonObject

_PARTS = {
    "template": str,
    "templates": list[str],
    "verbalizer": dict[str, str | list[str]],
    "triggers": list[str],
    "template_neighbours": list[tuple[str, str | list[str]]],
    "label_neighbours": dict[str, str | list[str]],
}


def prompts_table(grid: Grid) -> ReportTable:
    # Runs that ended with the same prompt share a row, so that a fixed prompt shows once.
    alike: dict[tuple[str, str, tuple[TableCell, ...]], list[Record]] = {}
    for run in sorted(grid.finished, key=lambda run: grid.columns.index(column_of(run))):
        cells = _cells(run.prompt)
        if any(cell.text for cell in cells):
            alike.setdefault((run.dataset, grid.label(column_of(run)), cells), []).append(run)
    groups: dict[str, list[list[TableCell]]] = {dataset: [] for dataset in grid.datasets}
    for (dataset, label, cells), runs in alike.items():
        ks, seeds = distinct(run.k for run in runs), distinct(sorted(run.seed for run in runs))
        groups[dataset].append([TableCell(label), TableCell(f"K={ks}; seed {seeds}"), *cells])
    caption = (
        "Triggers fill a template's {triggers} slot, in order. Where a method learns vectors in place of "
        "words, an arrow leads from a vector's starting token, or its class, to its nearest words after "
        "training."
    )
    header = ["Method", "Runs", "Template", "Learned tokens", "Label words"]
    return ReportTable(
        "prompts", caption, header, {name: rows for name, rows in groups.items() if rows}, prose=True
    )


def _cells(prompt: JsonObject) -> tuple[TableCell, ...]:
    # Another library's `prompt_` may use these names for other shapes.
    prompt = {part: prompt[part] for part, kind in _PARTS.items() if has_type(prompt.get(part), kind)}
    learned = [f"{_token(start)} → {_words(near)}" for start, near in prompt.get("template_neighbours", [])]
    if triggers := prompt.get("triggers"):
        learned.insert(0, " ".join(map(_token, triggers)))
    if nearest := prompt.get("label_neighbours"):
        labels = [f"{name} → {_words(words)}" for name, words in nearest.items()]
    else:
        labels = [f"{name}: {_words(words)}" for name, words in prompt.get("verbalizer", {}).items()]
    templates = prompt.get("templates") or [prompt.get("template", "")]
    return (
        _listed(templates) if len(templates) > 1 else TableCell(templates[0]),
        _listed(learned),
        _listed(labels),
    )


def _listed(lines: list[str]) -> TableCell:
    return TableCell("; ".join(lines), lines=tuple(lines))


def _words(words: str | Iterable[str]) -> str:
    return ", ".join(map(_token, [words] if isinstance(words, str) else words))


def _token(token: str) -> str:
    """Quoted where it would vanish, or pass for the punctuation between tokens."""
    bare = token.strip()
    return bare if any(map(str.isalnum, bare)) else f'"{token}"'
