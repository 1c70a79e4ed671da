"""Changes some cells of a workbook, and nothing else in it.

openpyxl would drop text boxes and the results of formulas, so this edits the worksheet's XML.
"""

import zipfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import cast
from xml.dom import minidom

import openpyxl
from openpyxl.formula.translate import Translator
from openpyxl.utils import coordinate_to_tuple, get_column_letter

from clozekit.io.formats.xlsx import escaped, reporting_damage
from clozekit.io.table import as_string

_CALCULATION_ORDER = "xl/calcChain.xml"


def worksheets(path: Path) -> dict[str, str]:
    """By title, where each worksheet is in the archive."""
    with reporting_damage(path), closing(openpyxl.load_workbook(path, read_only=True)) as book:
        return {sheet.title: sheet._worksheet_path for sheet in book.worksheets}


def write_cells(source: Path, title: str, cells: Mapping[int, Mapping[int, object]], target: Path) -> None:
    """Copy `source` to `target` with these cells, which are by row and then by column, both from 1."""
    member = worksheets(source)[title]
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        document = minidom.parseString(old.read(member))
        formulas = len(document.getElementsByTagNameNS("*", "f"))
        _set_cells(document, cells)
        # Excel rebuilds that part if it is missing, but complains if it names a formula that is gone.
        is_order_stale = formulas != len(document.getElementsByTagNameNS("*", "f"))
        for name in old.namelist():
            if not (is_order_stale and name == _CALCULATION_ORDER):
                new.writestr(name, document.toxml("utf-8") if name == member else old.read(name))


def _set_cells(document: minidom.Document, cells: Mapping[int, Mapping[int, object]]) -> None:
    data = document.getElementsByTagNameNS("*", "sheetData")[0]
    rows = _numbered(data)
    for number, values in cells.items():
        row = _child(data, rows, number, "row", str(number))
        columns = _numbered(row)
        for column, value in values.items():
            _set_value(data, _child(row, columns, column, "c", f"{get_column_letter(column)}{number}"), value)
        if row.hasAttribute("spans"):  # Like the dimension, an optional hint that may now be too small.
            row.removeAttribute("spans")
    for dimension in document.getElementsByTagNameNS("*", "dimension"):
        cast(minidom.Element, dimension.parentNode).removeChild(dimension)


def _numbered(parent: minidom.Element) -> dict[int, minidom.Element]:
    """A sheet's rows, or a row's cells. One with no reference follows the one before it."""
    children, number = {}, 0
    for child in parent.childNodes:
        if isinstance(child, minidom.Element) and child.localName in ("row", "c"):
            reference = child.getAttribute("r") or str(number + 1)
            number = int(reference) if reference.isdecimal() else coordinate_to_tuple(reference)[1]
            children[number] = child
    return children


def _child(
    parent: minidom.Element, children: dict[int, minidom.Element], number: int, tag: str, reference: str
) -> minidom.Element:
    """The row or cell with this number, which is put in its place if it is new."""
    if number not in children:
        following = min((other for other in children if other > number), default=0)
        children[number] = _inserted(parent, tag, children.get(following))
    children[number].setAttribute("r", reference)
    return children[number]


def _set_value(data: minidom.Element, cell: minidom.Element, value: object) -> None:
    """The cell keeps its style. A string is never a formula."""
    for formula in cell.getElementsByTagNameNS("*", "f"):
        if formula.getAttribute("t") == "shared" and formula.firstChild:
            _unshare(data, formula, cell.getAttribute("r"))
    del cell.childNodes[:]
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 10**15
    text = as_string(value)
    cell.setAttribute("t", "n" if is_number or not text else "inlineStr")
    if is_number:
        _inserted(cell, "v", text=text)
    elif text:
        _inserted(_inserted(cell, "is"), "t", text=escaped(text)).setAttribute("xml:space", "preserve")


def _unshare(data: minidom.Element, first: minidom.Element, origin: str) -> None:
    """A formula that was filled down is stored only in its first cell, so give the others their own."""
    translator = Translator(f"={cast(minidom.Text, first.firstChild).data}", origin)
    for other in data.getElementsByTagNameNS("*", "f"):
        if other is not first and other.getAttribute("si") == first.getAttribute("si"):
            cell = cast(minidom.Element, other.parentNode)
            _inserted(cell, "f", other, translator.translate_formula(cell.getAttribute("r"))[1:])
            cell.removeChild(other)


def _inserted(
    parent: minidom.Element, tag: str, before: minidom.Element | None = None, text: str = ""
) -> minidom.Element:
    document = cast(minidom.Document, parent.ownerDocument)
    child = document.createElementNS(parent.namespaceURI, f"{parent.prefix}:{tag}" if parent.prefix else tag)
    if text:
        child.appendChild(document.createTextNode(text))
    parent.insertBefore(child, before)
    return child
