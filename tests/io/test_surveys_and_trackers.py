"""Headers of several rows, repeated columns, ARFF, and advice that is safe to follow."""

import csv
import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from clozekit import InputError
from clozekit.cli.options import parse_classes
from clozekit.io.sources.reading import read_examples
from clozekit.io.table import ReadOptions

SAMPLES = Path(__file__).parent / "samples"
THREE_EACH = {"billing": 3, "bug": 3, "delivery": 3}


def grid(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def counts(path, **options):
    return read_examples(path, ReadOptions(**options)).counts()


IDS, QUESTIONS, IMPORT_IDS, *ANSWERS = QUALTRICS = grid(SAMPLES / "qualtrics.csv")
MONKEY, JIRA = grid(SAMPLES / "surveymonkey.xlsx"), grid(SAMPLES / "jira.csv")
WITH_PROGRESS = [[*row, 100] for row in ANSWERS]
TRIMMED = [row[2:] for row in (IDS, QUESTIONS, *ANSWERS)]


def monkey(ids, kinds):
    rows = ([1000 + number, 2000 + number, *row[2:]] for number, row in enumerate(ANSWERS))
    return [[*ids, *QUESTIONS[2:]], ["", "", *kinds], *rows]


SURVEYS = {
    "Qualtrics": QUALTRICS,
    "no import ids": [IDS, QUESTIONS, *ANSWERS],
    "no questions": [IDS, IMPORT_IDS, *ANSWERS],
    "one header row": [IDS, *ANSWERS],
    "title": [["Survey", "March"], [], IDS, QUESTIONS, IMPORT_IDS, *ANSWERS],
    "two columns": [row[2:] for row in QUALTRICS],
    "usual names as questions": [IDS, [*QUESTIONS[:2], "Topic", "Comment"], *ANSWERS],
    "translated": [[*IDS, "Progress"], ["Anfang", "Antwort-ID", "Thema", "Was war", "Stand"], *WITH_PROGRESS],
    "legacy": [["V1", "Q1", "Q2"], ["ResponseID", *QUESTIONS[2:]], *(row[1:] for row in ANSWERS)],
    "numbers as names": [[*IDS, "2024"], [*QUESTIONS, "1"], *WITH_PROGRESS],
    "no response ids": [["V8", "V2", "Q1", "Q2", "Accuracy"], [*QUESTIONS, "Accuracy"], *WITH_PROGRESS],
    "saved by pandas": [["", *IDS], *([number, *row] for number, row in enumerate([QUESTIONS, *ANSWERS]))],
    "SurveyMonkey": MONKEY,
    "SurveyMonkey, translated": monkey(["ID du participant", "ID du collecteur"], ["Réponse", "Texte libre"]),
    "SurveyMonkey, a form": monkey(["Respondent ID", "Start Date"], ["Team", "What went wrong"]),
    "SurveyMonkey, two columns": [row[4:6] for row in MONKEY],
}


@pytest.fixture(params=["commas.csv", "semicolons.csv", "tabs.tsv", "book.xlsx"])
def save(request, tmp_path, workbook):
    """Saves rows in each of the ordinary ways."""

    def save(rows):
        if request.param == "book.xlsx":
            return workbook(data=rows)
        path = tmp_path / request.param
        separator = {"commas": ",", "semicolons": ";", "tabs": "\t"}[path.stem]
        with path.open("w", newline="", encoding="utf-8-sig" if separator == ";" else "utf-8") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        return path

    return save


@pytest.mark.parametrize("name", SURVEYS)
def test_no_row_of_a_surveys_header_is_data(save, name):
    assert counts(save(SURVEYS[name])) == THREE_EACH


def test_no_row_of_a_joined_exports_header_is_data(save):
    path = save([IDS, QUESTIONS, *ANSWERS] * 2)
    assert counts(path, text=("Q2",), label="Q1") == dict.fromkeys(THREE_EACH, 6)


@pytest.mark.parametrize("rows", [QUALTRICS, [row[4:6] for row in MONKEY]])
def test_no_row_of_a_converted_surveys_header_is_data(tmp_path, rows):
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert counts(tmp_path / "a.parquet") == counts(tmp_path / "a.jsonl") == THREE_EACH


def test_a_name_that_is_merged_downwards_shows_a_second_header_row(workbook):
    rows = [["Ticket", "Details"], [None, "Team", "Complaint"], *([7, *row[2:]] for row in ANSWERS)]
    book = openpyxl.load_workbook(path := workbook(data=rows))
    book.active.merge_cells("A1:A2")
    book.save(path)
    assert counts(path, text=("3",), label="2") == THREE_EACH


def test_a_question_with_checkboxes_is_read_whole(save):
    header = [["Why?", "", "", "", "Tell us"], [*THREE_EACH, "Other (please specify)", "Open-Ended Response"]]
    rows = [[*(box * (box == row[2]) for box in THREE_EACH), row[1], row[3]] for row in ANSWERS]
    path = save(header + rows)
    assert counts(path, label="Why?", multi_label=True) == THREE_EACH
    assert counts(path, indicators=tuple(THREE_EACH), multi_label=True) == THREE_EACH
    with pytest.raises(InputError, match=r"Columns 1, 2, 3 .* add --multi-label"):
        counts(path, label="Why?")


@pytest.mark.parametrize(("text", "label"), [("Q2", "Q1"), ("4", "3"), (QUESTIONS[3], QUESTIONS[2])])
def test_a_surveys_column_goes_by_id_number_or_question(text, label):
    assert counts(SAMPLES / "qualtrics.csv", text=(text,), label=label) == THREE_EACH


@pytest.mark.parametrize(("name", "size"), [("qualtrics.csv", 3), ("surveymonkey.xlsx", 2)])
def test_predict_keeps_the_whole_header_and_predicts_none_of_it(predict, tmp_path, name, size):
    predict(SAMPLES / name, "--out", tmp_path / name)
    written = grid(tmp_path / name)
    assert [row[:-3] for row in written] == grid(SAMPLES / name)
    assert [row[-3] or None for row in written] == ["prediction", *[None] * (size - 1), *["negative"] * 9]


@pytest.mark.parametrize(
    "rows",
    [
        TRIMMED,
        [["day", "label", "text"], ["Date", "Team", "Their words"], *([row[0], *row[2:]] for row in ANSWERS)],
    ],
)
def test_a_second_row_that_may_be_either_needs_a_choice(save, rows):
    with pytest.raises(
        InputError, match=r"row 2 may be a second row of the header, since '.* --header-rows 2"
    ):
        counts(path := save(rows))
    assert counts(path, header_rows=2) == THREE_EACH
    assert sum(counts(path, header_rows=1).values()) == 10


@pytest.mark.parametrize(
    "first",
    [
        ["", "", "rare", "Where is it?"],
        ["unknown", "R_9", "bug", "text"],
        ["2024-01-01", "", "Response", "Hi there"],
    ],
)
def test_an_odd_first_row_is_still_data(save, first):
    assert sum(counts(save([["day", "id", "label", "text"], first, *ANSWERS])).values()) == 10


def test_a_header_is_no_class_when_columns_go_by_number(save):
    _, *rows = whole = grid(SAMPLES / "header-by-number.csv")
    assert counts(save(whole), text=("2",), label="1") == THREE_EACH
    assert counts(save(rows), text=("2",), label="1") == THREE_EACH
    with pytest.raises(InputError, match=r"whether row 1 .* --header-rows 1"):
        counts(path := save([["Maker", "Product Name"], *rows]), text=("2",), label="1")
    assert counts(path, text=("2",), label="1", header_rows=1) == THREE_EACH
    assert counts(path, text=("2",), label="1", header_rows=0) == THREE_EACH | {"Maker": 1}


@pytest.mark.parametrize("names", [["Labels", "Labels"], ["Labels", "Labels.1"], ["Labels", "Labels_4"]])
@pytest.mark.parametrize("options", [{"label": "Labels"}, {}, {"indicators": ("3", "4")}])
def test_a_repeated_column_holds_a_label_each(save, names, options):
    path = save([[*JIRA[0][:2], *names], *JIRA[1:], ["Nobody has read this one", "AB-9", "", ""]])
    examples = read_examples(path, ReadOptions(multi_label=True, **options))
    assert (len(examples), examples.counts()) == (9, THREE_EACH | {"urgent": 4})


def test_the_columns_given_to_label_may_hold_a_label_each(save):
    path = save([[*JIRA[0][:2], "First code", "Second code"], *JIRA[1:]])
    found = counts(path, indicators=("First code", "Second code"), multi_label=True)
    assert found == THREE_EACH | {"urgent": 4}


def test_doccanos_joined_labels_are_no_class(write):
    path = write("a.csv", "text,label\nFirst text,bug\nSecond text,bug#urgent\nThird text,C#\n")
    with pytest.raises(InputError, match=r"Row 3 .* --multi-label"):
        counts(path)
    assert counts(path, multi_label=True) == {"C#": 1, "bug": 2, "urgent": 1}


@pytest.mark.parametrize("span", ["[0, 2, 'A']", "(0, 2, 'A')", "[array([0, 2, 'A'], dtype=object)]"])
def test_a_lone_span_is_no_label(workbook, span):
    with pytest.raises(InputError, match=r"Row 2 .* Spans inside a text are no classes"):
        counts(workbook(data=[["text", "label"], ["An ant", span]]))


@pytest.mark.parametrize("label", ["Labels", None])
def test_a_repeated_column_needs_multi_label(label):
    with pytest.raises(InputError, match="add --multi-label"):
        counts(SAMPLES / "jira.csv", label=label)


@pytest.mark.parametrize(
    "spans",
    ["[[0, 2, 'A']]", '[[0, 2, "A"], [3, 5, "B"]]', "[(0, 2, 'A')]", "[{'start_offset': 0, 'label': 'A'}]"],
)
@pytest.mark.parametrize("multi_label", [False, True])
def test_spans_in_a_cell_are_no_labels(workbook, spans, multi_label):
    with pytest.raises(InputError, match=r"Row 3 .* Spans inside a text are no classes"):
        counts(workbook(data=[["text", "label"], ["None", "[]"], ["An ant", spans]]), multi_label=multi_label)


def test_doccanos_spans_are_refused(write):
    row = {"text": "An ant", "annotations": [{"label": 7, "start_offset": 0}], "annotation_approver": None}
    for path in SAMPLES / "doccano-spans.csv", write("a.jsonl", json.dumps(row)):
        with pytest.raises(InputError, match="Spans inside a text are no classes"):
            counts(path)


@pytest.mark.parametrize(
    "spelling",
    [None, "%Y-%m-%dT%H:%M:%SZ", "%d/%b/%y %I:%M %p", "%a, %d %B %Y %H:%M GMT", "AB-%d", "%d@a.org"],
)
def test_dates_and_ids_never_stand_in_for_an_empty_text_column(workbook, spelling):
    days = [datetime(2024, 3, day, 9) for day in range(1, 10)]
    rows = [[day.strftime(spelling) if spelling else day, None, "ab"[day.day % 2]] for day in days]
    with pytest.raises(InputError, match=r"no text column .* Nothing is written in 'What happened'"):
        counts(workbook(data=[["When", "What happened", "label"], *rows]))


def test_names_never_stand_in_for_an_empty_text_column(write):
    with pytest.raises(InputError, match=r"No row .* text from column 'comment'"):
        counts(write("a.csv", "who,comment,label\nFirst Person,,a\nSecond Person,,b\n"))


def test_a_survey_is_found_among_other_sheets(workbook):
    assert counts(workbook(notes=[["Read me first"]], answers=MONKEY)) == THREE_EACH


def test_labels_that_never_repeat_get_their_likely_cause(save, caplog):
    counts(save(grid(SAMPLES / "merged.xlsx")))
    assert "If those cells were merged" in caplog.text
    counts(SAMPLES / "header-by-number.csv", text=("1",), label="2")
    assert "not swapped" in caplog.text


def test_a_header_alone_is_no_row(save):
    with pytest.raises(InputError, match="has no rows"):
        counts(save([["Maker Group", "Product Name"]]), text=("2",), label="1")


def test_numbered_columns_of_marks_are_classes(write):
    path = write("a.csv", "text,Q1,Q1.1\nFirst text,1,0\nSecond text,1,1\n")
    assert counts(path, indicators=("Q1", "Q1.1"), multi_label=True) == {"Q1": 2, "Q1.1": 1}


def test_arff(write):
    assert counts(SAMPLES / "tickets.arff") == THREE_EACH
    header = "% Note\r\n@RELATION r\n@ATTRIBUTE 'the text' STRING\n@attribute @@class@@{a,'b c'}\n@DATA\r\n"
    rows = "'It\\'s 5\\%, or\\nso' , a % why\n\n% more\n\"A \\\"b\\\" c\",'b c',{2}\n'Not read yet',?\n"
    examples = read_examples(write("a.txt", header + rows))
    assert (examples.rows, examples.labels) == ([("It's 5%, or\nso",), ('A "b" c',)], ["a", "b c"])
    for row in "{0 'Some text'}", "'Left open,a", "No quotes here,a":
        with pytest.raises(InputError, match=r"Line 6 .* ARFF"):
            counts(write("a.arff", header + row))


def test_label_first_is_not_advised_for_sentences(write):
    with pytest.raises(InputError, match="two columns of a CSV file"):
        counts(write("a.txt", "\n".join([*(row[3] for row in ANSWERS), "Why so slow", "Thanks a lot"])))


@pytest.mark.parametrize(("other", "encoding"), [("It cost £5", "cp1252"), ("It cost 5", "utf-16")])
def test_no_encoding_is_advised_that_would_garble_other_files(write, tmp_path, other, encoding):
    write("a/1.txt", other)
    write("b/2.txt", "A café".encode(encoding))
    with pytest.raises(InputError, match=r"but for '.*2\.txt'\. Save that one as UTF-8 too\.$"):
        counts(tmp_path)


def test_no_encoding_is_advised_that_would_garble_other_lines(write):
    with pytest.raises(InputError, match=r"but for line 3\. .* as UTF-8\.$"):
        counts(write("a.csv", "text,label\nIt cost £5,a\n".encode() + "A café,b\n".encode("cp1252")))


@pytest.mark.parametrize(
    "values",
    [
        ["Billing, refunds", "bug", "delivery"],
        ["Billing, refunds", "bug,delivery"],
        ['"Billing, refunds", bug, delivery'],
    ],
)
def test_labels_can_name_a_class_with_a_comma(values):
    assert parse_classes(values) == list(counts(SAMPLES / "comma-class.csv"))
