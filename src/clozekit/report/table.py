"""A table, and its forms as plain text, Markdown, LaTeX and CSV. Users' text stays text in each."""

import re
from dataclasses import dataclass

import pandas as pd
from rich.cells import cell_len, set_cell_size

from clozekit.text import printable, without_formula


@dataclass(frozen=True)
class TableCell:
    text: str
    mark: str = ""
    """"best" or "second", or on the page alone "better" or "worse"."""
    aside: str = ""
    """A smaller figure that stands beside the text."""
    lines: tuple[str, ...] = ()
    """The text as a list, for the page, which has room for one."""


@dataclass(frozen=True)
class ReportTable:
    name: str
    """The stem of its files."""
    caption: str
    header: list[str]
    groups: dict[str, list[list[TableCell]]]
    """Rows under the name of their data set, or all under "" where the table is not split by data set."""
    numbers: pd.DataFrame | None = None
    """What the CSV holds in place of the printed text: unrounded, one value to a column."""
    prose: bool = False
    """Whether it holds long text, which has to wrap."""
    note: str = ""
    """What a reader must not miss. Unlike the caption, it shows in the LaTeX and the CSV too."""

    def flat(self) -> tuple[list[str], list[list[TableCell]]]:
        """The header and the rows, with the data set as a first column."""
        if set(self.groups) <= {""}:
            return self.header, self.groups.get("", [])
        rows = [[TableCell(group), *row] for group, rows in self.groups.items() for row in rows]
        return ["Data set", *self.header], rows


def as_files(table: ReportTable) -> dict[str, str]:
    """The table in every form, by file name."""
    forms = {"md": as_markdown, "csv": as_csv, "tex": as_latex}
    return {f"{table.name}.{suffix}": form(table) for suffix, form in forms.items()}


def as_text(table: ReportTable) -> str:
    header, rows = table.flat()
    lines = [
        header,
        *([cell.text + (" *" if cell.mark == "best" else "") for cell in row] for row in rows),
    ]
    lines = [[printable(text) for text in line] for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)


def as_markdown(table: ReportTable) -> str:
    def written(cell: TableCell) -> str:
        marked = {"best": "**{}**", "second": "<ins>{}</ins>"}.get(cell.mark, "{}")
        return marked.format(markdown(cell.text)) + (f" ({markdown(cell.aside)})" if cell.aside else "")

    header, rows = table.flat()
    lines = [map(markdown, header), ["---"] * len(header), *(map(written, row) for row in rows)]
    below = markdown(f"{table.caption} {table.note}".rstrip())
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{below}\n"


def as_latex(table: ReportTable) -> str:
    """A `tabular` that needs no package, with its caption as a comment."""

    def written(cell: TableCell) -> str:
        text = latex(cell.text)
        if command := {"best": "textbf", "second": "underline"}.get(cell.mark):
            text = rf"\{command}{{{text}}}"
        return rf"\shortstack[r]{{{text} \\ \scriptsize {latex(cell.aside)}}}" if cell.aside else text

    width = len(table.header)
    columns = rf"p{{{0.8 / width:.2f}\linewidth}}" * width if table.prose else "l" + "r" * (width - 1)
    lines = [f"% {printable(table.caption)}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    lines += [" & ".join(map(latex, table.header)) + r" \\", r"\hline"]
    for group, rows in table.groups.items():
        if group:
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\textit{{{latex(group)}}}}} \\")
        lines += [*(" & ".join(map(written, row)) + r" \\" for row in rows), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", *latex_note(table.note), ""])


def latex_note(note: str) -> list[str]:
    """The lines that print a note below a `tabular`."""
    return [rf"\par\smallskip{{\footnotesize {latex(note)}\par}}"] if note else []


def as_csv(table: ReportTable) -> str:
    if table.numbers is not None:
        return frame_as_csv(table.numbers, table.note)
    header, rows = table.flat()
    texts = [[cell.text for cell in row] for row in rows]
    return frame_as_csv(pd.DataFrame(texts, columns=header, dtype=object), table.note)


def with_note(frame: pd.DataFrame, note: str) -> pd.DataFrame:
    """A note is a last column, so that it stays with any rows that are copied out."""
    return frame.assign(note=note) if note else frame


def frame_as_csv(frame: pd.DataFrame, note: str = "") -> str:
    frame = with_note(frame, note)
    # As objects, or pandas would turn whole numbers with gaps into floats.
    cells = [[_no_formula(value) for value in row] for row in frame.astype(object).to_numpy()]
    safe = pd.DataFrame(cells, columns=[_no_formula(name) for name in frame.columns], dtype=object)
    return safe.to_csv(index=False, lineterminator="\n")


def _no_formula(value: object) -> object:
    return without_formula(printable(value)) if isinstance(value, str) else value


def markdown(text: str) -> str:
    # The last two alternatives keep addresses from turning into links.
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))


_LATEX = str.maketrans(
    # Brackets and stars are braced because `\\` at the end of the row before would take them as its own.
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
    }
)


def latex(text: str) -> str:
    return printable(text).translate(_LATEX)
