"""The output is open in a spreadsheet while the page writes it. Nothing typed in either may be lost."""

import json
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font

from clozekit import InputError
from clozekit.web.label import output
from clozekit.web.label.output import write_output


class Desk:
    """A session and its output. Rows go by their place in the input."""

    def __init__(self, session, out):
        self.session, self.out, self.keys = session, out, list(session.sheet.ids.values())
        self.sync()

    def sync(self):
        write_output(self.session, self.out, False)

    def label(self, rows, *names):
        for row in rows:
            self.session.label(self.keys[row], list(names))
            self.sync()

    def open(self):
        kind = self.out.suffix
        read = {
            ".csv": pd.read_csv,
            ".xlsx": pd.read_excel,
            ".parquet": pd.read_parquet,
            ".json": pd.read_json,
        }
        return read[kind](self.out).astype({"label": object})

    def save(self, rows, **options):
        writers = {".csv": rows.to_csv, ".xlsx": rows.to_excel, ".parquet": rows.to_parquet}
        if self.out.suffix == ".json":
            rows.to_json(self.out, orient="records")
        else:
            writers[self.out.suffix](self.out, index=False, **options)
        self.sync()

    def labels(self):
        return self.open()["label"].dropna().to_dict()


@pytest.fixture
def desk(opened, tmp_path):
    def desk(kind="csv", rows=None, **options):
        if rows:
            pd.DataFrame(rows).to_csv(tmp_path / "sheet.csv", index=False)
        return Desk(opened(**options), tmp_path / f"out.{kind}")

    return desk


def each(rows, label):
    return dict.fromkeys(rows, label)


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "json"])
def test_a_stale_save_erases_no_answer_and_reverses_no_rename(desk, kind):
    (desk := desk(kind)).label(range(3), "negative")
    rows = desk.open()
    desk.label(range(3, 8), "positive")
    desk.session.rename("negative", "bad")
    desk.sync()
    rows.loc[[0, 20], "label"] = [None, "negative"]
    desk.save(rows)
    assert desk.labels() == each([1, 2, 20], "bad") | each(range(3, 8), "positive")
    assert desk.session.answers.classes == ["bad", "positive"]
    assert "put back" in desk.session.notices["saved"]


def test_an_old_name_means_the_renamed_class_unless_the_copy_showed_the_new_one(desk):
    rows = (desk := desk()).open()
    desk.session.rename("negative", "bad"), desk.sync()
    rows.loc[0, "label"] = "negative"
    desk.save(rows)
    (rows := desk.open()).loc[1, "label"] = "negative"
    desk.save(rows)
    assert desk.labels() == {0: "bad", 1: "negative"}


def test_a_spreadsheet_that_stays_open_saves_again_and_again_over_a_restart(desk):
    (first := desk()).label(range(4), "negative")
    rows = first.open()
    rows.loc[[10, 11], "label"] = "positive"
    first.save(rows)
    first.label([4, 10], "negative")
    rows.loc[11, "label"] = None
    desk().save(rows)
    assert first.labels() == each([0, 1, 2, 3, 4, 10], "negative")


@pytest.mark.parametrize("cleared", [[0], [7], [1, 3, 5], [0, 1, 2, 3]])
def test_a_label_cleared_in_a_fresh_copy_stays_cleared(desk, cleared):
    (desk := desk()).label(range(10), "negative")
    rows = desk.open()
    rows.loc[cleared, "label"], rows.loc[30, "label"] = None, "positive"
    desk.save(rows)
    assert desk.labels() == each(set(range(10)) - set(cleared), "negative") | {30: "positive"}


@pytest.mark.parametrize("typed", [[1], [2], [3, 6, 9]])
def test_typing_a_few_of_the_same_labels_in_a_stale_copy_clears_none(desk, typed):
    rows = (desk := desk()).open()
    desk.label(range(10), "negative")
    rows.loc[typed, "label"] = "negative"
    desk.save(rows)
    assert desk.labels() == each(range(10), "negative")


def test_typing_the_same_labels_in_a_stale_copy_does_not_make_it_fresh(desk):
    rows = (desk := desk()).open()
    desk.label(range(10), "negative")
    rows.loc[4:30, "label"] = "negative"
    desk.save(rows)
    assert desk.labels() == each(range(31), "negative")


def test_a_stale_save_brings_back_nothing_that_was_undone_and_undo_leaves_what_was_typed(desk):
    (desk := desk()).label(range(3), "negative")
    rows = desk.open()
    desk.session.undo(), desk.sync()
    rows.loc[9, "label"] = "positive"
    desk.save(rows)
    desk.session.undo(), desk.sync()
    assert desk.labels() == {0: "negative", 9: "positive"}


def test_a_text_labelled_in_both_places_shows_both_labels(desk):
    rows = (desk := desk()).open()
    desk.label([0, 1], "negative")
    rows.loc[1, "label"] = "positive"
    desk.save(rows)
    assert desk.labels() == {0: "negative", 1: "positive"}
    [conflict] = desk.session.state()["suspects"]
    assert (conflict["labels"], conflict["replaced"]) == (("positive",), ("negative",))


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        (["negative", "positive", "negative"], ["positive"] * 3),
        (["negative", "positive", "mixed"], ["negative", "positive", "mixed"]),
        (["negative", "", "negative"], ["negative", "", "negative"]),
    ],
)
def test_a_correction_on_any_copy_of_a_text_is_kept(desk, typed, kept):
    (first := desk(rows={"text": ["so so"] * 3 + ["a joy", "a bore"]})).label([0, 3], "negative")
    rows = first.open()
    rows.loc[:2, "label"] = typed
    first.save(rows)
    desk().label([4], "positive")
    assert first.open()["label"].fillna("").tolist() == [*kept, "negative", "positive"]


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "json"])
def test_other_cells_rows_and_columns_stay_as_they_were_saved(desk, kind):
    (first := desk(kind)).label([0, 1], "negative")
    rows = first.open().astype({"id": int}).assign(notes="mine").drop(index=[5, 6])
    first.label([2, 6], "positive")
    rows.loc[1, "text"], rows.loc[3, "id"] = "a text with its typo corrected", 333
    rows.loc[99] = {"id": 99, "text": "an added row", "label": "negative", "notes": "new"}
    first.save(rows := rows[::-1])
    (second := desk(kind)).session.rename("negative", "bad")
    second.label([4], "positive")

    saved = second.open().astype({"id": int})
    columns = ["id", "text", "notes"]
    assert saved[columns][:-1].to_numpy().tolist() == rows[columns].to_numpy().tolist()
    assert dict(saved.dropna(subset="label")[["id", "label"]].to_numpy()) == (
        each([0, 1, 99], "bad") | each([2, 4, 6], "positive")
    )
    assert not second.session.answers.is_open(second.keys[5])


def test_rows_added_to_the_input_and_audit_marks_join_an_edited_output(desk, tmp_path):
    (first := desk("xlsx")).save(first.open().assign(notes="mine"))
    with (tmp_path / "sheet.csv").open("a") as file:
        file.write("40,=a new text\n")
    session = (second := desk("xlsx")).session
    for _ in range(3):
        session.label(session.state()["text"]["id"], ["positive"])
    second.sync()
    rows = second.open()
    assert (rows["text"][40], rows["notes"].count(), rows["audit"].count()) == ("=a new text", 40, 1)


def test_a_workbook_keeps_its_other_worksheets_formulas_and_styles(desk):
    (desk := desk("xlsx")).label([0], "negative")
    book = openpyxl.load_workbook(desk.out)
    book.copy_worksheet(book.active).title = "Backup"
    book.create_sheet("Notes", 0)["A1"] = "=COUNTA(Predictions!C:C)"
    book["Predictions"]["E1"], book["Predictions"]["E2"] = "length", "=LEN(B2)"
    book["Predictions"]["C3"].font = Font(bold=True)
    book.save(desk.out)
    with zipfile.ZipFile(desk.out, "a") as archive:
        archive.writestr("xl/drawings/drawing9.xml", "<text-box/>")
    desk.label([1], "<b> & co")
    assert write_output(desk.session, desk.out, False) == "Predictions"

    book = openpyxl.load_workbook(desk.out)
    sheet = book["Predictions"]
    assert book.sheetnames == ["Notes", "Predictions", "Backup"]
    assert (book["Notes"]["A1"].value, sheet["E2"].value) == ("=COUNTA(Predictions!C:C)", "=LEN(B2)")
    assert (sheet["C2"].value, sheet["C3"].value, sheet["C3"].font.b) == ("negative", "<b> & co", True)
    with zipfile.ZipFile(desk.out) as archive:
        assert archive.read("xl/drawings/drawing9.xml") == b"<text-box/>"


def test_an_answer_in_the_first_cell_of_a_filled_formula_leaves_the_others_theirs(desk, tmp_path):
    desk = desk("xlsx")
    shutil.move(desk.out, tmp_path / "plain.xlsx")
    cells = {2: '<f t="shared" si="0" ref="C2:C3">T(A2)</f>', 3: '<f t="shared" si="0"/>'}
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as old, zipfile.ZipFile(desk.out, "w") as new:
        for name in old.namelist():
            xml = old.read(name).decode()
            for row, formula in cells.items():
                after = f'</row><row r="{row + 1}"'
                xml = xml.replace(after, f'<c r="C{row}" t="str">{formula}<v></v></c>{after}')
            new.writestr(name, xml)
    desk.label([0], "negative")
    sheet = openpyxl.load_workbook(desk.out).active
    assert (sheet["C2"].value, sheet["C3"].value) == ("negative", "=T(A3)")


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_copy_in_another_encoding_is_taken_in_and_gets_its_characters_back(desk, encoding, separator):
    texts = ["un café, s’il vous plaît", "great 👍", "很好", "不好", "plain"]  # noqa: RUF001
    (desk := desk(rows={"text": texts})).label([2], "好")
    rows = desk.open()
    desk.label([3], "negative")
    rows.loc[[0, 1], "label"] = "très bien"
    desk.save(rows, encoding=encoding, errors="replace", sep=separator)
    saved = pd.read_csv(desk.out, sep=separator).fillna("")
    assert saved.to_dict("list") == {"text": texts, "label": ["très bien", "très bien", "好", "negative", ""]}
    assert len(desk.session.answers.labels) == 4


def test_a_title_and_a_note_beside_the_table_stay(desk):
    desk = desk(rows={"text": ["a joy", "a bore"]})
    desk.out.write_bytes("My labels\ntext,label\na joy,,é =1\n".encode() + "a bore,très\n".encode("cp1252"))
    desk.label([0], "positive")
    assert desk.out.read_text() == "My labels,,\ntext,label,\na joy,positive,é =1\na bore,très,\n"


def test_several_labels_and_no_class_are_merged_too(desk):
    (desk := desk(multi_label=True)).label([0], "negative", "positive")
    rows = desk.open()
    desk.label([1])
    desk.session.rename("negative", "bad")
    rows.loc[2, "label"] = "negative; new"
    desk.save(rows)
    assert desk.labels() == {0: "bad, positive", 1: "[]", 2: "bad, new"}


def test_a_save_during_a_write_is_not_overwritten(desk, monkeypatch):
    rows, write_table = (desk := desk()).open(), output.write_table
    rows.loc[5, "label"] = "positive"

    def slow_write(*arguments):
        write_table(*arguments)
        rows.to_csv(desk.out, index=False)

    monkeypatch.setattr(output, "write_table", slow_write)
    desk.label([0], "negative")
    assert desk.labels() == {0: "negative", 5: "positive"}


@pytest.mark.parametrize(
    "content", ["", 'id,text,label\n1,"half a ro', "text,label\nanother sheet,x\n", "a,b\n1,2\n"]
)
def test_a_file_that_is_no_copy_is_left_as_it_is(desk, content):
    (desk := desk()).out.write_text(content)
    with pytest.raises(InputError, match="Will not overwrite"):
        desk.label([0], "negative")
    assert (desk.out.read_text(), len(desk.session.answers.labels)) == (content, 1)


def test_a_journal_of_format_2_knows_its_answers_and_the_versions_of_its_output(opened, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats/labels-2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "out.csv.journal").rename(tmp_path / "journal")
    write_output(session := opened(classes=["good", "dull"]), tmp_path / "out.csv", False)
    rows = pd.read_csv(tmp_path / "out.csv").fillna("")
    assert rows.to_numpy().tolist() == [
        ["a good film", "", ""],
        ["a dull plot", "bad", "random"],
        ["the music", "", ""],
        ["a fine cast", "good", ""],
        ["a long night", "bad", ""],
        ["the music", "", ""],
        ["an added row", "good", ""],
    ]
    assert session.answers.classes == ["good", "bad"]


def test_an_output_of_format_1_is_merged_and_its_journal_goes_on(opened, tmp_path):
    sample = Path(__file__).parents[1] / "formats/labels-1"
    shutil.copy(sample / "sheet.csv", tmp_path)
    note = json.dumps({"do": "write", "events": 11, "checksum": "of the file before it was edited"})
    (tmp_path / "journal").write_text(f"{(sample / 'out.csv.journal').read_text()}{note}\n")
    (tmp_path / "out.csv").write_text(
        "text,label\na good film,bad\na dull plot,bad\nthe music,\na fine cast,good\n"
    )
    write_output(opened(classes=["good"]), tmp_path / "out.csv", False)
    assert opened(classes=["good"]).answers.by_row() == {2: ("bad",), 3: ("bad",), 5: ("good",)}
