"""An export's folder: its scripts, its own check, and what it may replace."""

import ast
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
from pathlib import Path

import pytest

import clozekit
import tiny
from clozekit import InputError
from clozekit.runtime import lines
from clozekit.runtime.exported import ExportedModel
from clozekit.runtime.graphs import OnnxEncoder
from clozekit.runtime.head import Head
from clozekit.runtime.pieces import FilePieces
from clozekit.runtime.tokens import Encoded

TEXTS = tiny.reviews(8, seed=1)[0]
ALONE = (
    "import runpy, sys; sys.argv.pop(0); sys.path.insert(0, '.');"
    "sys.modules.update(dict.fromkeys('clozekit torch transformers sklearn scipy pandas onnx'.split()));"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
"""Runs a script where the packages that an export must do without cannot be imported."""


def started(folder, *arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", ALONE, *arguments], cwd=folder, text=True, **pipes)


def assert_same(found, expected):
    assert found == [each | {"confidence": pytest.approx(each["confidence"], abs=2e-4)} for each in expected]


@pytest.fixture
def copy(deployed, tmp_path):
    return shutil.copytree(deployed, tmp_path / "deploy")


@pytest.fixture
def predict(deployed, monkeypatch, capsys):
    """Runs `predict.py`'s code on some bytes, and returns its exit status, its answers and its errors."""

    def predict(data, *arguments, folder=deployed):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        status = 0
        try:
            lines.main(lambda threads: ExportedModel(folder, threads), list(arguments))
        except SystemExit as stop:
            status = stop.code
        out, errors = capsys.readouterr()
        return status, list(map(json.loads, out.splitlines())), errors

    return predict


def test_predict_answers_each_line_before_it_reads_the_next(quick, copy):
    answers = []
    with started(copy, "predict.py") as process:
        for text in TEXTS:
            print(text, file=process.stdin, flush=True)
            answers.append(json.loads(process.stdout.readline()))
        assert process.communicate() == ("", "")
    assert process.returncode == 0
    assert_same(answers, quick.answer(TEXTS).records())


def test_serve_answers_as_the_original_does(quick, copy):
    with started(copy, "serve.py", "--port", "0") as process:
        try:
            address = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in process.stderr)))[0]
            body, headers = json.dumps({"texts": TEXTS}).encode(), {"Content-Type": "application/json"}
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(urllib.request.Request(f"{address}/predict", body, headers)) as response:
                answers = json.load(response)["predictions"]
        finally:
            process.terminate()
    assert_same(answers, quick.answer(TEXTS).records())


def test_telemetry_is_off_before_onnx_runtime_is_imported(copy):
    # It stops at the import, so ONNX Runtime never starts, even where this test fails.
    watch = (
        "import os, sys; sys.addaudithook(lambda event, details: event == 'import' and "
        "details[0] == 'onnxruntime' and sys.exit(f\"switch: {os.getenv('ORT_DISABLE_TELEMETRY')}\"));"
    )
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    for code in (ALONE, "import clozekit; clozekit.load('.')"):
        command = [sys.executable, "-c", watch + code, "predict.py"]
        stopped = subprocess.run(command, cwd=copy, env=variables, input="", capture_output=True, text=True)
        assert stopped.stderr.strip() == "switch: 1"


def test_the_copied_code_imports_only_itself_and_its_requirements(deployed):
    allowed = {"numpy", "onnxruntime", "tokenizers", "predict", *sys.stdlib_module_names}
    for_serving = {"fastapi", "fastapi_offline", "prometheus_client", "pydantic", "starlette", "uvicorn"}
    for path in deployed.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        for module in modules:
            own = deployed.joinpath(*module.split("."))
            is_own = own.is_dir() or own.with_suffix(".py").is_file()
            outside = allowed | (for_serving if "serve" in path.parts else set())
            outside |= {"pandas"} if path.name == "predictor.py" else set()  # For `explain` alone.
            outside |= {"model2vec_rs"} if path.name == "static.py" else set()
            assert is_own or module.partition(".")[0] in outside, (path, module)


def test_serving_an_export_has_the_bounds_that_are_tested_for_the_extra(deployed):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    _, *required = (deployed / "requirements-serve.txt").read_text().replace('"', "'").splitlines()
    assert required == project["optional-dependencies"]["serve"]


def test_the_requirements_and_the_dockerfile_name_what_is_there(deployed):
    required = re.findall(r"^(\w+)==\d", (deployed / "requirements.txt").read_text(), re.M)
    assert required == ["numpy", "onnxruntime", "tokenizers"]
    steps = re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", (deployed / "Dockerfile").read_text(), re.M)
    assert set(" ".join(steps).split()) == {path.name for path in deployed.iterdir()} - {
        "Dockerfile",
        "README.md",
    }


def test_lines_keep_their_order_whatever_their_ends_and_blanks_get_no_answer(quick, predict, monkeypatch):
    monkeypatch.setattr(lines, "_BYTES_AT_ONCE", 200)
    texts = [*TEXTS * 3, "a d\u00fcll\tfilm\u2028"]
    status, answers, _ = predict(("\ufeff" + "\r\n".join([texts[0], " ", *texts[1:]])).encode())
    assert (status, answers.pop(1)) == (0, {"prediction": None, "confidence": None})
    assert_same(answers, quick.answer(texts).records())


def test_an_export_explains_as_the_estimator_does(quick, deployed, predict):
    assert clozekit.load(deployed).explain(TEXTS).equals(quick.explain(TEXTS))
    assert_same(predict("\n".join(TEXTS).encode(), "--explain")[1], quick.explanations(TEXTS))


def test_a_blank_line_needs_review_as_a_blank_row_does(predict):
    _, answers, _ = predict(b" \n", "--target-accuracy", "0.9")
    assert answers == [{"prediction": None, "confidence": None, "needs_review": True}]


def test_lines_may_be_json_and_may_ask_for_review(quick, predict):
    texts = ["good\nfilm", "zzz \ud800", *TEXTS]
    _, answers, errors = predict(
        "\n".join(map(json.dumps, texts)).encode(), "--json", "--target-accuracy", "0.9"
    )
    assert_same(answers, quick.answer(texts, 0.9).records())
    assert quick.review_cutoff(0.9).message in errors


@pytest.mark.parametrize(
    ("line", "arguments"),
    [(b"caf\xe9", []), (b"{", ["--json"]), (b"3", ["--json"]), (b'["a", "b"]', ["--json"])],
)
def test_a_bad_line_is_named_once_those_before_it_are_answered(predict, line, arguments):
    status, answers, errors = predict(b'"good"\n"bad"\n' + line + b'\n"fine"', *arguments)
    assert (status, len(answers)) == (2, 2)
    assert errors.startswith("Line 3 cannot be read")


def test_the_command_exports_pairs_and_checks_them_on_a_file(make, cli, predict, tmp_path):
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    clf = make("finetune", max_epochs=1).fit(pairs, tiny.reviews(8)[1])
    clf.save(tmp_path / "model")
    table = "".join(f"{first}\t{second}\n" for first, second in pairs)
    (tmp_path / "own.tsv").write_text("text\ttext_pair\n" + table)
    folder = tmp_path / "deploy"
    status, out, errors = cli("export", tmp_path / "model", "--out", folder, "--check", tmp_path / "own.tsv")
    assert status == 0, errors
    rows, difference = re.search(
        r"on (\d+) texts: the largest difference .* is (\S+), and 100.0%", out
    ).groups()
    assert (int(rows), float(difference)) == (24 + len(pairs), pytest.approx(0, abs=1e-5))
    status, answers, errors = predict((table + "no tab").encode(), folder=folder)
    assert_same(answers, clf.answer(pairs).records())
    assert "Line 9 cannot be read: the model takes 2 texts, with a tab between them." in errors
    assert (
        "Choose from 'fp32', 'int8'"
        in cli("export", tmp_path / "model", "--out", folder, "--precision", "bf16").err
    )
    assert "not an export" in cli("export", tmp_path / "model", "--out", tmp_path / "model").err


def cut_long_texts_shorter(monkeypatch):
    encode = OnnxEncoder.__call__

    def shorter(self, windows):
        cut = [Encoded(each.ids[:20], each.roles[:20], each.segments[:20], True) for each in windows]
        return encode(self, cut)

    monkeypatch.setattr(OnnxEncoder, "__call__", shorter)


def lose_accents(monkeypatch):
    tokenise = FilePieces._tokenise
    monkeypatch.setattr(
        FilePieces,
        "_tokenise",
        lambda self, texts: tokenise(self, [each.replace("\u00e9", "e") for each in texts]),
    )


def swap_the_classes(monkeypatch):
    from_arrays = Head.from_arrays
    monkeypatch.setattr(Head, "from_arrays", lambda arrays: lambda views: from_arrays(arrays)(views)[:, ::-1])


@pytest.mark.parametrize(
    ("fault", "precision"),
    [(cut_long_texts_shorter, "fp32"), (lose_accents, "int8"), (swap_the_classes, "int8")],
)
def test_an_export_that_differs_is_not_written(quick, tmp_path, monkeypatch, fault, precision):
    fault(monkeypatch)
    with pytest.raises(InputError, match=r"differs from the original|gives other tokens"):
        clozekit.export(quick, tmp_path / "deploy", precision)
    assert not list(tmp_path.iterdir())


def test_an_earlier_export_is_replaced_unless_work_would_be_lost(make, copy):
    clf, dockerfile = make("manual", max_epochs=0).fit(*tiny.reviews(4)), (copy / "Dockerfile").read_bytes()
    for name in ("Dockerfile", "notes.txt"):
        (copy / name).write_text("mine")
        with pytest.raises(InputError, match=f"{name} was added or edited"):
            clozekit.export(clf, copy)
        assert (copy / name).read_text() == "mine"
        (copy / "Dockerfile").write_bytes(dockerfile)
    (copy / "notes.txt").unlink()
    clozekit.export(clf, copy)
    assert ExportedModel(copy).method == "manual"
    assert not (copy / "model/head.npz").exists()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "model/view_0.weights",
            lambda data: data[:-1] + bytes([data[-1] ^ 1]),
            "view_0.weights has changed",
        ),
        ("export.json", lambda data: data[:50], "cannot be read"),
        ("export.json", lambda data: data.replace(b'"layout"', b'"other"'), "does not describe it"),
        ("export.json", lambda data: data.replace(b'"format_version": 2', b'"format_version": 3'), "newer"),
    ],
)
def test_damage_is_named(copy, predict, name, change, message):
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    status, answers, errors = predict(b"good", folder=copy)
    assert (status, answers) == (2, [])
    assert message in errors


@pytest.mark.parametrize("X", ["a text", [None], [("a", "pair")], {"text": ["a"]}])
def test_rows_of_the_wrong_shape_are_refused(deployed, X):
    with pytest.raises(InputError, match="must be"):
        ExportedModel(deployed).predict(X)


def test_a_missing_extra_names_its_install_command(quick, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=re.escape("pip install 'clozekit[export]'")):
        clozekit.export(quick, tmp_path / "deploy")
