"""The folder that `check --out` writes: a sheet, a page and the summary."""

import json
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from clozekit.atomic import write_text
from clozekit.errors import InputError
from clozekit.evaluation.check import Check
from clozekit.evaluation.check_file import FileCheck
from clozekit.io.annotated_rows import write_sheet
from clozekit.io.table import Table
from clozekit.io.writing import check_target, prepared_for
from clozekit.progress import log
from clozekit.report.check.page import page
from clozekit.report.check.summary import Summary, records

PAGE, SUMMARY = "check.html", "check.json"
_COLUMNS = ["prediction", "confidence", "doubt", "suspect"]


@dataclass(frozen=True)
class CheckFolder:
    """Users correct labels in the sheet, so one that has changed since it was written is never replaced."""

    sheet: Path

    @classmethod
    def ready(cls, folder: Path, source: Path, table: Table, xlsx: bool) -> Self:
        """Refuses the folder before any fit is spent on it."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give --out a folder.")
        self = cls(folder / ("checked.xlsx" if xlsx or table.format == "xlsx" else "checked.csv"))
        for target in self.sheet, folder / SUMMARY:
            check_target(target, source)
        prepared_for(table, self.sheet)
        self._refuse_changed_sheet()
        return self

    def write(self, job: FileCheck, result: Check, summary: Summary, verbatim: bool) -> None:
        rows = records(result.rows[_COLUMNS].round(4))
        findings = {number: list(row.values()) for number, row in zip(job.numbers, rows, strict=True)}
        write_text(self.sheet.with_name(PAGE), page(summary, self.sheet.name))
        write_text(self.sheet.with_name(SUMMARY), json.dumps(summary, ensure_ascii=False, indent=1) + "\n")
        self._refuse_changed_sheet()  # It may have been open while the fits ran.
        write_sheet(job.table, _COLUMNS, findings, result.classes.index.tolist(), self.sheet, verbatim)
        write_text(self._receipt, self._digest())
        log.info(f"Wrote {self.sheet.with_name(PAGE)}, {self.sheet} and {self.sheet.with_name(SUMMARY)}.")

    @property
    def _receipt(self) -> Path:
        return self.sheet.with_name(f".{self.sheet.name}.sha256")

    def _digest(self) -> str:
        return sha256(self.sheet.read_bytes()).hexdigest()

    def _refuse_changed_sheet(self) -> None:
        written = self._receipt.read_text("utf-8", errors="replace") if self._receipt.is_file() else None
        if self.sheet.exists() and self._digest() != written:
            raise InputError(
                f"{self.sheet} is not as check left it, and may hold your corrections. Move it, or give "
                "--out another folder."
            )
