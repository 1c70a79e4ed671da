"""`predict`, and the commands that write a sheet with labels, change no other column."""

import csv
import io
import json
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clozekit import InputError
from clozekit.deploy.predict import Request, predict_file
from clozekit.deploy.predict_on_ray import _targets
from clozekit.io.annotated_rows import write_sheet
from clozekit.io.sources.reading import read_examples
from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.io.writing import prepared_for, write_table

SAMPLES = Path(__file__).parent / "samples"
SPARK = b"org.apache.spark.sql.parquet.row.metadata"
quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
AWKWARD = [*"\"',;|\t\r\n\0 =\\é😀", "\r\n", "NA", "007", "1e5", "1,50", "2024-03-01"]
STRINGS = st.lists(st.sampled_from(AWKWARD) | st.integers(32, 0x2FF).map(chr), max_size=5).map("".join)
TEXTS = st.sampled_from(["a good day", "a long day", " a; day, ", ""])


@pytest.fixture
def copy(model, tmp_path):
    def copy(source, suffix=None):
        target = tmp_path / f"out{suffix or source.suffix}"
        predict_file(source, ReadOptions(), target, lambda: model, True, Request())
        return target

    return copy


@quick
@given(
    rows=st.lists(st.tuples(st.integers(0, 99).map(str), TEXTS, STRINGS, STRINGS), min_size=1, max_size=5),
    separator=st.sampled_from(",;|\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_csv(copy, write, rows, separator, line_end, bom):
    rows, lines = [("id", "text", "a", "a"), *rows], io.StringIO()
    csv.writer(lines, delimiter=separator, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows(rows)
    written = copy(write("a.csv", bom + lines.getvalue())).read_bytes().decode()
    header = [*rows[0], "prediction", "confidence", "original_prediction"]
    assert written.startswith(bom + separator.join(header) + line_end)
    read = csv.reader(io.StringIO(written.removeprefix(bom), newline=""), delimiter=separator)
    assert [tuple(row[:-3]) for row in read] == rows


NUMBERS = st.builds("{}.{}e{}".format, st.integers(), st.integers(0, 10**30), st.integers(-400, 400))
JSON = st.recursive(
    NUMBERS | (st.none() | st.booleans() | st.integers() | st.just("\ud83d") | STRINGS).map(json.dumps),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]")
        | st.builds(lambda key, value: f"{{{json.dumps(key)}:{value}}}", STRINGS, inner)
    ),
    max_leaves=4,
)


@quick
@given(
    rows=st.lists(st.tuples(JSON, TEXTS, JSON), min_size=1, max_size=4), key=st.sampled_from(["", "b", "b.c"])
)
def test_json_lines(copy, write, rows, key):
    lines = [f'{{"a":{a},"text":"{text}","{key}":{b}}}' for a, text, b in [(0, "good", 0), *rows]]
    written = copy(write("a.jsonl", "\n".join(lines))).read_bytes().splitlines()
    parse = json.JSONDecoder(parse_float=lambda digits: [digits], object_pairs_hook=tuple).decode
    assert [parse(line.decode())[:-2] for line in written] == list(map(parse, lines))


def column_of(kind, values, size):
    return st.lists(st.none() | values, min_size=size, max_size=size).map(lambda cells: pa.array(cells, kind))


def columns(size):
    longs, orders = st.integers(-(2**62), 2**62), pa.array(["low", "unused", "high"])
    return st.one_of(
        *(
            column_of(pa.timestamp(unit, zone), longs, size)
            for unit in ("ms", "ns")
            for zone in (None, "UTC")
        ),
        column_of(pa.date32(), st.integers(-(10**7), 10**7), size),
        column_of(pa.time64("ns"), st.integers(0, 86_399 * 10**9), size),
        column_of(pa.duration("ns"), longs, size),
        column_of(pa.uint64(), st.integers(0, 2**64 - 1), size),
        column_of(pa.float32(), st.floats(width=32, allow_nan=False), size),
        column_of(pa.decimal128(38, 9), longs.map(lambda number: Decimal(number).scaleb(-9)), size),
        column_of(pa.binary(), st.binary(max_size=4), size),
        column_of(pa.large_string(), STRINGS, size),
        column_of(pa.list_(pa.timestamp("us")), st.lists(longs, max_size=2), size),
        column_of(pa.struct({"day": pa.date32()}), st.tuples(st.integers(0, 10**7)), size),
        column_of(pa.map_(pa.string(), pa.int8()), st.dictionaries(STRINGS, st.integers(0, 9)), size),
        column_of(pa.int32(), st.sampled_from([2, 0]), size).map(
            lambda codes: pa.DictionaryArray.from_arrays(codes, orders, ordered=True)
        ),
    )


@quick
@given(others=st.lists(columns(5), min_size=2, max_size=5), group=st.sampled_from([2, 5]))
def test_parquet(copy, tmp_path, monkeypatch, others, group):
    monkeypatch.setattr("clozekit.io.table.CHUNK_ROWS", 3)
    named = {f"c{at}": each for at, each in enumerate(others)}
    table = pa.table({"text": ["good", None, "bad", "", "good"], **named})
    pq.write_table(table, source := tmp_path / "a.parquet", row_group_size=group)
    written, read = (pq.read_table(path).combine_chunks() for path in (copy(source), source))
    assert written.select(table.column_names) == read
    assert written["prediction"].to_pylist() == ["positive", None, "negative", None, "positive"]


def test_sparks_parquet(copy, tmp_path):
    days = [datetime(9999, 12, 31), datetime(2024, 3, 4, 5, 6, 7, 8)]
    fields = [{"name": "text", "type": "string"}, {"name": "until", "type": "timestamp"}]
    metadata = {SPARK: json.dumps({"fields": fields}), b"parquet.avro.schema": "{}", b"owner": "sales"}
    table = pa.table({"text": ["good", "bad"], "until": days}, metadata=metadata)
    pq.write_table(table, source := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    written = pq.read_table(copy(source))
    assert written["until"].to_pylist() == days
    assert written.schema.metadata.keys() == {SPARK, b"owner"}
    types = {each["name"]: each["type"] for each in json.loads(written.schema.metadata[SPARK])["fields"]}
    assert types == {"text": "string", "until": "timestamp", "prediction": "string", "confidence": "double"}


def test_sparks_folder_of_parts_is_one_table(copy, write, tmp_path):
    folder = write("rows.parquet/_SUCCESS", "").parent
    parts = [pa.table({"text": [text], "until": [datetime(9999, 12, 31)]}) for text in ("good", "bad")]
    for number, part in enumerate(parts):
        pq.write_table(part, folder / f"part-{number}.snappy.parquet", use_deprecated_int96_timestamps=True)
    assert pq.read_table(copy(folder)).select(["text", "until"]) == pa.concat_tables(parts)
    pq.write_table(pa.table({"text": ["other"]}), folder / "part-2.parquet")
    with pytest.raises(InputError, match=r"Cannot read .*part-2\.parquet"):
        copy(folder)


def test_a_line_break_in_a_name_does_not_change_the_line_ends(copy, write):
    written = copy(write("a.csv", '"Your\nid",text\r\n1,good\r\n')).read_bytes()
    assert (written.count(b"\n"), written.count(b"\r\n")) == (3, 2)


def test_int96_keeps_any_nanoseconds(copy, tmp_path):
    table = pa.table({"text": ["good"], "when": pa.array([10**18 + 1], pa.timestamp("ns"))})
    pq.write_table(table, source := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert pq.read_table(copy(source))["when"] == table["when"]


def test_parquet_values_that_python_cannot_hold_become_text(copy, tmp_path):
    far, precise = pa.array([3_000_000], pa.date32()), pa.array([1], pa.time64("ns"))
    pq.write_table(pa.table({"text": ["good"], "a": far, "b": precise}), source := tmp_path / "a.parquet")
    assert "good,10183-09-21,00:00:00.000000001," in copy(source, ".csv").read_text()


def test_json_output_is_valid_and_no_format_rounds_a_number(copy, write):
    long = "0.12345678901234567890123"
    source = write(
        "a.jsonl", f'{{"text": "good", "a": {long}, "b": [NaN, -Infinity], "c": 1e999, "d": 1.50}}'
    )
    assert f'"a": {long}, "b": [null, "-Infinity"], "c": 1e999, "d": 1.50,' in copy(source).read_text()
    assert long in copy(source, ".csv").read_text()
    assert pq.read_table(copy(source, ".parquet")).select(["a", "d"]).to_pylist() == [{"a": long, "d": 1.5}]
    assert list(openpyxl.load_workbook(copy(source, ".xlsx")).active.values)[1][1:5:3] == (long, 1.5)


def test_a_copy_of_a_code_pages_file_opens_in_excel(predict, write, tmp_path):
    predict(
        write("a.csv", "id;text\n1;café\n".encode("cp1252")),
        "--encoding",
        "cp1252",
        "--out",
        tmp_path / "b.csv",
    )
    assert (
        (tmp_path / "b.csv")
        .read_bytes()
        .startswith("id;text;prediction;confidence;original_prediction\n1;café".encode("utf-8-sig"))
    )


def cells_of(path, width):
    sheet = openpyxl.load_workbook(path).active
    return sheet.title, [[(cell.value, cell.number_format) for cell in row[:width]] for row in sheet.rows]


def test_a_worksheet_keeps_its_name_and_number_formats(copy):
    source = SAMPLES / "zero-padded.xlsx"
    assert cells_of(copy(source), 5) == cells_of(source, 5)
    assert copy(source, ".csv").read_text().splitlines()[1].startswith("00042,2024-03-04,0.25,26:05:00,")


@pytest.mark.parametrize(
    ("number_format", "value", "shown"),
    [
        (r"00000\-0000", 12345678, "01234-5678"),
        ('"AB-"000', 12345, "AB-12345"),
        ("0.00", 7, "7"),
        ("[$-x-sysdate]dddd", date(2024, 3, 4), "2024-03-04"),
        ("dd/mm/yy hh:mm", date(2024, 3, 4), "2024-03-04T00:00:00"),
        ("dd/mm/yy", datetime(2024, 3, 4, 5), "2024-03-04T05:00:00"),
    ],
)
def test_each_cell_has_its_own_format(copy, workbook, number_format, value, shown):
    book = openpyxl.load_workbook(source := workbook(data=[["text", "a"], ["x", 1], ["y", value], ["z", 2]]))
    book.active["B3"].number_format = number_format
    book.save(source)
    assert [row[1] for row in csv.reader(copy(source, ".csv").read_text().splitlines())] == [
        "a",
        "1",
        shown,
        "2",
    ]
    assert cells_of(copy(source), 2) == cells_of(source, 2)


@pytest.mark.parametrize("title", [[], [["Tickets"]]])
def test_formulas_with_no_saved_value_are_kept(copy, workbook, caplog, title):
    row = 2 + len(title)
    formulas = [f"=LEN(A{row})", "=SUM(B$1:B9)", "=Other!A1"]
    source = workbook(data=[*title, ["text", "a", "b", "c"], ["good", *formulas]])
    written = openpyxl.load_workbook(copy(source)).active[2][1:4]
    assert [cell.value for cell in written] == ["=LEN(A2)", *formulas[1:]]
    assert [cell.data_type for cell in written] == ["f", "s" if title else "f", "s"]
    assert ",".join(formulas) in copy(source, ".csv").read_text()
    assert "no saved value" in caplog.text


def test_errors_and_names_that_are_no_text_keep_their_types(copy, workbook):
    rows = [["text", 2024, datetime(2024, 3, 1), "note"], ["good", "#N/A", "#DIV/0!", "#N/A"]]
    book = openpyxl.load_workbook(source := workbook(data=rows))
    book.active["D2"].data_type = "s"
    book.save(source)
    written = [row[:4] for row in openpyxl.load_workbook(copy(source)).active.rows]
    assert [[cell.value for cell in row] for row in written] == rows
    assert [cell.data_type for cell in written[1]] == ["s", "e", "e", "s"]


def test_a_merged_cell_is_for_all_of_its_rows_and_stays_merged(copy):
    source = SAMPLES / "merged.xlsx"
    for path in source, copy(source, ".csv"), copy(source):
        assert read_examples(path, ReadOptions(label="category")).counts() == {
            "billing": 4,
            "bug": 4,
            "delivery": 4,
        }
    assert cells_of(path, 2) == cells_of(source, 2)


def test_ray_takes_every_kind_of_table_and_names_the_rest(write, tmp_path, caplog):
    for name in "a.json", "b.xlsx", "c.csv.gz", "notes.txt", "_SUCCESS", "~$b.xlsx":
        write(f"in/{name}", "")
    assert [path.name for path in _targets(tmp_path / "in", tmp_path / "out")] == [
        "a.json",
        "b.xlsx",
        "c.csv.gz",
    ]
    assert "left out 'notes.txt'. Only" in caplog.text


def labelled(source, out, backwards=False):
    """Writes a sheet with its first row labelled, as the page does, or backwards, as `suggest` might."""
    sheet = read_sheet(source, ReadOptions(classes=("new", "billing")))
    source.unlink()
    table = sheet.with_labels(sheet.labels | {min(sheet.rows): ("new",)}, out)
    if backwards:
        write_sheet(replace(table, rows=lambda: reversed(list(table.rows()))), (), {}, (), out)
    else:
        write_table(prepared_for(table, out), out)
    return out


def test_a_labelled_parquet_file_keeps_its_other_columns(tmp_path):
    sizes = pd.Categorical(["high", "low", "high"], ["low", "middle", "high"], ordered=True)
    frame = pd.DataFrame(
        {"text": ["a b", "c d", "e f"], "size": sizes, "label": pd.array([None] * 3, "Int64")}
    )
    frame.to_parquet(source := tmp_path / "a.parquet")
    written = pd.read_parquet(labelled(source, tmp_path / "b.parquet", backwards=True))
    assert written["size"].array.equals(sizes[::-1])
    assert written.iloc[2][["text", "label", "row"]].tolist() == ["a b", "new", 1]


def test_a_labelled_workbook_keeps_its_other_columns(write, tmp_path):
    sample = SAMPLES / "zero-padded.xlsx"
    title, (header, *rows) = cells_of(sample, 5)
    out = labelled(write("a.xlsx", sample.read_bytes()), tmp_path / "b.xlsx", backwards=True)
    assert cells_of(out, 5) == (title, [header, *rows[::-1]])


def test_a_labelled_survey_keeps_its_header(write, tmp_path):
    content = (SAMPLES / "qualtrics.csv").read_bytes()
    out = labelled(write("a.csv", content), tmp_path / "b.csv")
    assert out.read_bytes() == content.replace(b"billing", b"new", 1)
