import json
import subprocess
import sys

MESSY = "id,text,label\n1,Good food,yes\n2,good  food,no\n3,Bad,No\n4,,no\n5,Later,\n6,Bad,no\n7,Odd,#N/A\n"


def test_json(cli, write):
    result = cli("inspect", write("a.csv", MESSY), "--json")
    assert json.loads(result.out) == {
        "rows": 4,
        "labels": {"no": 3, "yes": 1},
        "format": "CSV",
        "text_columns": ["text"],
        "label_column": "label",
        "skipped": {"no text": 1, "no label": 1, "a formula error as the label": 1},
        "repeats": 2,
        "conflicts": 1,
        "conflicting_rows": [[2, 3]],
        "characters": {"min": 3, "median": 3, "max": 10},
    }
    assert "text from column 'text', label from column 'label'" in result.err
    assert "skipped 1 row with no text (5)" in result.err


def test_folder_of_splits(cli, write, tmp_path):
    write("train.csv", MESSY)
    write("test.tsv", "text\tlabel\nFine\tyes\n")
    assert json.loads(cli("inspect", tmp_path, "--json").out)["rows"] == 4
    train, test = cli("inspect", tmp_path).out.split("\n\n")
    assert "1 with no label" in train
    assert "rows 2, 3" in train
    assert "75.0%  'no'" in train
    assert "test.tsv" in test


def test_a_missing_argument_is_named(cli):
    status, _, err = cli("inspect")
    assert (status, "Missing argument" in err) == (2, True)


def test_a_missing_file_is_one_line(cli):
    result = cli("inspect", "absent.csv")
    assert (result.status, result.out, result.err) == (2, "", "There is no file or folder absent.csv.\n")


def test_files_need_no_torch():
    code = "import sys, clozekit.deploy.predict; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
