"""Every format and every ordinary variation gives the examples that a clean file does."""

import csv
import gzip
import io
import json
import unicodedata
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from clozekit import InputError
from clozekit.io import limits
from clozekit.io.formats.folders import split_files
from clozekit.io.sources.reading import read_examples
from clozekit.io.table import ReadOptions

TEXTS = [
    "The café was good, really",
    'She said "wow" and left',
    "Never again; too loud",
    "We waited two hours",
]
LABELS = ["yes", "yes", "no", "no"]
ROWS = [list(row) for row in zip(TEXTS, LABELS, strict=True)]
HEADER = ["text", "label"]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
PUBLISHED = Path(__file__).parents[3] / "shared" / "files"


def delimited(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


CSV = delimited([HEADER, *ROWS])
JSONL = FRAME.to_json(orient="records", lines=True)
FASTTEXT = "".join(f"__label__{label} {text}\n" for text, label in ROWS)
VARIANTS = {
    "clean.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "CRLF.CSV": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "decomposed-accents.csv": unicodedata.normalize("NFD", CSV),
    "semicolons.csv": delimited([HEADER, *ROWS], delimiter=";"),
    "separator-line.csv": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "bars.csv": delimited([HEADER, *ROWS], delimiter="|"),
    "tabs.csv": delimited([HEADER, *ROWS], delimiter="\t"),
    "all-quoted.tsv": delimited([HEADER, *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "plain-quotes.tsv": "".join(f"{text}\t{label}\n" for text, label in [HEADER, *ROWS]),
    "spaced.csv": "label, text\n" + "".join(f"{label}, {delimited([[text]])}" for text, label in ROWS),
    "empty-rows.csv": "\n" + CSV.replace("yes\n", "yes\n\n,\n") + "\n\n",
    "title.csv": "Feedback\nExported,Monday\n\n" + CSV,
    "padded-title.csv": "Feedback,\n,\n" + CSV,
    "joined.csv": CSV.replace("Never", "text,label\nNever"),
    "header-case.csv": delimited([[" Text ", "LABEL"], *ROWS]),
    "usual-names.csv": delimited([["Review Text", "sentiment"], *ROWS]),
    "other-names.csv": delimited([["Meinung", "Urteil"], *ROWS]),
    "title-and-other-names.csv": "Feedback\n" + delimited([["v1", "v2"], *ROWS]),
    "no-header.csv": delimited(ROWS),
    "no-header-semicolons.csv": delimited(ROWS, delimiter=";"),
    "no-header-index.csv": FRAME.to_csv(header=False),
    "numbered-header.csv": pd.DataFrame(ROWS).to_csv(),
    "index.csv": FRAME.to_csv(),
    "extras.csv": FRAME.set_axis(["a", "b"], axis=1)
    .assign(day="2024-05-01", score=0.5)
    .to_csv(index_label="id"),
    "no-extension": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "csv.txt": CSV,
    "rows.jsonl": JSONL,
    "bom-and-gaps.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL,
    "json.txt": JSONL,
    "array.json": FRAME.to_json(orient="records", indent=2),
    "array.jsonl": FRAME.to_json(orient="records"),
    "columns.json": FRAME.to_json(),
    "split.json": FRAME.to_json(orient="split"),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "grid.json": json.dumps([HEADER, *ROWS]),
    "wrapped.json": json.dumps({"version": 2, "data": FRAME.to_dict("records")}),
    "fasttext.train": FASTTEXT,
    "label-last.txt": "".join(f"{text} __label__{label}\n" for text, label in ROWS),
}


def pairs(path, **options):
    examples = read_examples(path, ReadOptions(**options))
    return [[*row, label] for row, label in zip(examples.rows, examples.labels, strict=True)]


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_reads_as_the_clean_file(write, name):
    assert pairs(write(name, VARIANTS[name])) == ROWS
    assert pairs(write(f"{name}.gz", gzip.compress(VARIANTS[name].encode()))) == ROWS


@pytest.mark.parametrize("separator", ",;\t")
def test_quoted_line_breaks_and_separators(write, separator):
    rows = [["one\r\ntwo", "a"], [f"three{separator}four", "b"], ["nul\0inside", "b"]]
    path = write("rows.csv", delimited([HEADER, *rows], delimiter=separator))
    assert pairs(path) == [["one\ntwo", "a"], *rows[1:]]


@pytest.mark.parametrize(
    "texts",
    [['"Opens here', "plain", 'closes here"'], ['"Never closes', "plain"], ['"Whole"', 'a "part" only']],
)
def test_tsv_quotes_that_are_text_join_no_rows(write, texts):
    path = write("rows.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert pairs(path) == [[text, "x"] for text in texts]


def test_json_array_longer_than_one_read(write):
    records = [{"text": f"{number} " + "x" * (number * 997), "label": number % 2} for number in range(50)]
    examples = read_examples(write("rows.json", json.dumps(records)))
    assert examples.rows == [(record["text"].strip(),) for record in records]


def test_half_an_emoji_is_replaced(write):
    assert pairs(write("rows.jsonl", '{"text": "cut \\ud83d", "label": "a"}')) == [["cut ?", "a"]]


def test_parquet(tmp_path):
    FRAME.set_axis([7, 3, 9, 1]).to_parquet(tmp_path / "rows.parquet")
    assert pairs(tmp_path / "rows.parquet") == ROWS


def test_xlsx_with_a_title_a_margin_and_a_side_note(workbook):
    rows = [[None, *row] for row in [HEADER, *ROWS]]
    assert pairs(workbook(data=[["Survey"], [], *rows[:2], [], [*rows[2], None, "check"], *rows[3:]])) == ROWS


def test_sheets(workbook):
    assert pairs(workbook(notes=[["Read me first"]], empty=[], data=[HEADER, *ROWS])) == ROWS
    path = workbook(May=[HEADER, *ROWS[:1]], June=[HEADER, *ROWS])
    assert pairs(path, sheet="june") == ROWS
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        pairs(path)
    with pytest.raises(InputError, match="Did you mean 'June'"):
        pairs(path, sheet="Jnue")


def test_hidden_sheets_are_passed_over(workbook):
    path = workbook(data=[HEADER, *ROWS], old=[HEADER, *ROWS[:1]])
    book = openpyxl.load_workbook(path)
    book["old"].sheet_state = "hidden"
    book.save(path)
    assert pairs(path) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_option(write, encoding):
    path = write("rows.csv", CSV.encode(encoding))
    assert pairs(path, encoding=encoding) == ROWS
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        pairs(path)
    with pytest.raises(InputError, match="Unknown encoding 'ansii'"):
        pairs(path, encoding="ansii")


def test_folder_per_class(write, tmp_path):
    for name in ["bus/1.txt", "bus/.DS_Store", "train/old.txt", "README"]:
        write(name, f"About {name}\n")
    assert split_files(tmp_path) is None
    assert pairs(tmp_path) == [["About bus/1.txt", "bus"], ["About train/old.txt", "train"]]
    write("bus/rows.csv", CSV)
    with pytest.raises(InputError, match=r"rows\.csv is a table"):
        pairs(tmp_path)


def test_split_files(write, tmp_path):
    train = write("Train.jsonl.gz", b"")
    assert split_files(train) is None
    assert split_files(tmp_path) == (train, None)
    test = write("test/yes/1.txt", "good").parents[1]
    assert split_files(tmp_path) == (train, test)
    with pytest.raises(InputError, match="holds splits"):
        pairs(tmp_path)
    write("train.csv", CSV)
    with pytest.raises(InputError, match="several train splits"):
        split_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "text,label\nfine,a\nwell, no,b\n", "Row 3 .* has 3 cells"),
        ("a.csv", 'text,label\nfine,a\n"open,b\nmore,a\n', "starts on line 3"),
        ("a.jsonl", JSONL + '{"text": "cut', "Line 5 .* not valid JSON"),
        ("a.jsonl", JSONL + "12", "Row 5 .* should be an object"),
        ("a.jsonl", '{"text": ["a", "b"], "label": 1}', "Row 1 .* not a text"),
        ("a.json", '[{"text": "a", "label": 1}, {"text"', "Row 2 .* not valid JSON"),
        ("a.json", '[{"text": "a", "label": 1}] [2]', "goes on after"),
        ("a.json", '{"yes": ["a"], "no": ["b"]}', "keys 'yes', 'no'"),
        ("a.txt", "One line\nAnother line\n", r"no label column .*\(plain lines\)"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "not a whole gzip file"),
        ("a.parquet", CSV, "as Parquet"),
        ("a.xlsx", CSV, "as xlsx"),
        ("a.xls", CSV, "Save it as CSV or xlsx"),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_broken_files_get_one_line(write, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        pairs(write(name, content))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["clean.csv", "rows.jsonl", "array.json", "fasttext.train"])
def test_field_limit(write, monkeypatch, name):
    path = write(name, VARIANTS[name].replace("We waited", "long " * 200_000))
    assert len(pairs(path)[-1][0]) > 1_000_000
    monkeypatch.setattr(limits, "MAX_FIELD_CHARACTERS", 300_000)
    with pytest.raises(InputError, match="limit of 300,000 characters"):
        pairs(path)


def test_unpacked_limit(write, workbook, tmp_path, monkeypatch):
    book = workbook(data=ROWS)
    with zipfile.ZipFile(book, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", " " * 200_000)
    pd.DataFrame({"text": ["a" * 200_000]}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100_000)
    for path in book, tmp_path / "a.parquet", write("a.csv.gz", gzip.compress(b"\n" * 200_000)):
        with pytest.raises(InputError, match="unpacks to more than the limit of 100,000"):
            pairs(path)


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="The published files are not part of the repository.")
@pytest.mark.parametrize(
    ("name", "encoding", "fields", "counts"),
    [
        ("qnli_dev.tsv", None, ("question", "sentence"), {"entailment": 2702, "not_entailment": 2761}),
        ("SMSSpamCollection", None, ("text",), {"ham": 4827, "spam": 747}),
        ("sms_kaggle_spam.csv", "cp1252", ("v2",), {"ham": 4825, "spam": 747}),
    ],
)
def test_published_files(name, encoding, fields, counts):
    examples = read_examples(PUBLISHED / name, ReadOptions(encoding=encoding))
    assert (examples.fields, examples.counts()) == (fields, counts)
