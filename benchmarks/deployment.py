"""The tools around a model: its students, their exports, the server, and the labelling page."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import urllib.request
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil

import clozekit
import rival
from clozekit.models.hardware import Hardware
from clozekit.registry import DEFAULT_STUDENT
from harness import ROOT, command, main, partly_labelled, rows_a_second, show, shuffled, timed

SAVED = ROOT / "build" / "students"
MODELS = tuple(SAVED / "trec" / name for name in ("student", "static", "teacher"))
"""What `students` saves, which the other commands read by default."""
CLOZEKIT = [sys.executable, "-m", "clozekit"]
# Measured in the page, from the key to the frame that shows the next text.
STOPWATCH = """() => {
  window.waits = [];
  let pressed;
  document.addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  new MutationObserver(() => requestAnimationFrame(() => waits.push(performance.now() - pressed)))
    .observe(document.querySelector("#text"), { childList: true });
}"""


class ReadOnce:
    """A teacher that reads the texts for its first student, and gives the others the same answers."""

    def __init__(self, teacher: clozekit.FewShotClassifier) -> None:
        self.teacher, self.known, self.seconds = teacher, {}, 0.0

    def __getattr__(self, name: str) -> object:
        return getattr(self.teacher, name)

    def predict_proba(self, X: list) -> np.ndarray:
        texts = np.ravel(X).tolist()
        if new := [text for text in texts if text not in self.known]:
            probabilities, seconds = timed(self.teacher.predict_proba, new)
            self.known.update(zip(new, probabilities, strict=True))
            self.seconds += seconds
        return np.array([self.known[text] for text in texts])


@command(tasks=["trec"], effort="quick", texts=60, test_rows=12, peers=[])
def students(
    tasks=("trec", "snips", "complaints", "tweet-emotion"),
    effort="default",
    texts=3000,
    test_rows=500,
    peers=("setfit", "model2vec"),
    out=SAVED,
):
    """The students beside their teacher, which learns from 8 rows of each class. It saves them all.

    The peers need `pip install setfit model2vec skeletoken`. model2vec learns the teacher's answers, and
    SetFit is only timed.
    """
    tables = {}
    for task in tasks:
        rows, test = partly_labelled(task, texts), shuffled(task, "test", test_rows)
        tables[task] = measure_students(rows, test, effort, peers, out / task)
        show(tables[task], task)
    show(pd.concat(tables).groupby(level=1, sort=False).mean(), f"Mean, on {Hardware.choose().description()}")


def measure_students(
    rows: pd.DataFrame, test: pd.DataFrame, effort: str, peers: list[str], out: Path
) -> pd.DataFrame:
    texts, labels, train = rows["text"].tolist(), rows["label"].tolist(), rows.dropna(subset="label")
    teacher = ReadOnce(clozekit.FewShotClassifier(effort=effort).fit(train["text"], train["label"]))
    guesses = teacher.classes_[teacher.predict_proba(texts).argmax(1)].tolist()
    teacher.save(out / "teacher")
    predictors, seconds = {"teacher": teacher.teacher.predict}, {}
    for name in "student", "static":
        student, seconds[name] = timed(clozekit.distill, teacher, texts, labels, static=name == "static")
        student.save(out / name)
        predictors[name] = clozekit.load(out / name).predict
    if "model2vec" in peers:
        targets = [guess if label is None else label for label, guess in zip(labels, guesses, strict=True)]
        predictors["model2vec"] = rival.fit_model2vec(DEFAULT_STUDENT, texts, targets)
    only_timed = {"setfit": rival.untrained_setfit().predict} if "setfit" in peers else {}
    speeds = rows_a_second(predictors | only_timed, test["text"].tolist(), rounds=1)
    answers = pd.DataFrame({name: predict(test["text"].tolist()) for name, predict in predictors.items()})
    table = {
        "Accuracy": 100 * answers.eq(test["label"].to_numpy(), axis=0).mean(),
        "Agrees with the teacher": 100 * answers.eq(answers["teacher"], axis=0).mean(),
        "Seconds to distil": teacher.seconds + pd.Series(seconds),
        "Rows a second": speeds,
    }
    return pd.DataFrame(table | {f"Over {name}": speeds / speeds[name] for name in ("teacher", *only_timed)})


@command(test_rows=12, rounds=1, peers=[])
def student_speed(task="trec", model=MODELS[0], test_rows=500, rounds=3, peers=("setfit",)):
    """A saved student in each of its forms, beside SetFit and its ONNX export.

    The peer needs `pip install setfit skl2onnx`.
    """
    cpu, predictors = Hardware.choose("cpu"), {}
    with TemporaryDirectory() as folder:
        if "setfit" in peers:
            setfit = rival.untrained_setfit()
            predictors["SetFit"] = setfit.predict
            predictors["SetFit's ONNX export"] = rival.setfit_onnx(setfit, Path(folder, "setfit.onnx"))
        for precision in dict.fromkeys(["fp32", cpu.precision, "int8"]):
            predictors[f"The student, {precision}"] = clozekit.load(model, "cpu", precision).predict
        for precision in "fp32", "int8":
            clozekit.export(clozekit.load(model, "cpu", "fp32"), Path(folder, precision), precision)
            predictors[f"Its export, {precision}"] = clozekit.load(Path(folder, precision)).predict
        speeds = rows_a_second(predictors, shuffled(task, "test", test_rows)["text"].tolist(), rounds)
    show(
        pd.DataFrame({"Rows a second": speeds, "Over the first": speeds / speeds.iloc[0]}), cpu.description()
    )


@command(models=MODELS[:1], test_rows=12)
def exports(task="trec", models=MODELS, test_rows=500):
    """Each saved model's exports, run in a new virtual environment that has only their requirements.txt.

    Last, the first model's Dockerfile is followed there.
    """
    texts = shuffled(task, "test", test_rows)["text"].tolist()
    with TemporaryDirectory() as name:
        scratch, results = Path(name), {}
        venv.create(scratch / "venv", with_pip=True)
        python = scratch / "venv/bin/python"
        for saved in models:
            results |= measure_exports(saved, texts, python, scratch)
        show(pd.DataFrame(results).T, f"{len(texts)} test texts of {task}")
        folder, some = scratch / f"{models[0].name}-int8", texts[:100]
        served = np.array(follow_dockerfile(python, folder, scratch / "app", some))
        same = (served == run_predict(python, folder, some)[0]).sum()
        print(f"\nAfter the Dockerfile's steps, the server answers {same} of {len(some)} as predict.py does.")


def pip(python: Path, *arguments: str, folder: Path) -> None:
    subprocess.run([python, "-m", "pip", "--quiet", *arguments], cwd=folder, check=True)


def run_predict(python: Path, folder: Path, texts: list[str]) -> tuple[list[str], float]:
    """Return the predictions, and the seconds from starting the process to its first line."""
    with (folder.parent / "lines.txt").open("w+") as lines:
        print(*map(json.dumps, texts), sep="\n", file=lines, flush=True)
        lines.seek(0)
        start = time.perf_counter()
        arguments = [python, "-E", folder / "predict.py", "--json"]
        with subprocess.Popen(arguments, stdin=lines, stdout=subprocess.PIPE) as process:
            first, seconds = process.stdout.readline(), time.perf_counter() - start
            return [json.loads(line)["prediction"] for line in [first, *process.stdout]], seconds


def measure_exports(
    saved: Path, texts: list[str], python: Path, scratch: Path
) -> dict[str, dict[str, float]]:
    as_loaded = clozekit.load(saved).predict(texts)
    original = clozekit.load(saved, precision="fp32")
    expected, results = original.predict(texts), {}
    for precision in "fp32", "int8":
        folder = scratch / f"{saved.name}-{precision}"
        clozekit.export(original, folder, precision)
        megabytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        pip(python, "install", "-r", "requirements.txt", folder=folder)
        (predicted, first_line), seconds = timed(run_predict, python, folder, texts)
        results[f"{saved.name}, {precision}"] = {
            "MB": megabytes,
            "Agreement with fp32": 100 * np.mean(expected == predicted),
            "With the default precision": 100 * np.mean(as_loaded == predicted),
            "Milliseconds to the first line": 1000
            * median([first_line, *(run_predict(python, folder, texts[:1])[1] for _ in range(2))]),
            "Rows a second after it": (len(texts) - 1) / (seconds - first_line),
        }
    return results


def follow_dockerfile(python: Path, folder: Path, app: Path, texts: list[str]) -> list[str]:
    """Return the predictions of its server, which here listens on loopback and runs as the present user."""
    app.mkdir()
    for line in (folder / "Dockerfile").read_text().splitlines():
        step, _, rest = line.partition(" ")
        if step == "COPY":
            *names, target = (word for word in rest.split() if not word.startswith("--"))
            for name in names:
                (shutil.copytree if (folder / name).is_dir() else shutil.copy)(folder / name, app / target)
        elif step == "RUN":
            pip(python, *shlex.split(rest.removeprefix("pip ")), folder=app)
        elif step == "CMD":
            arguments = [python, "-E", *json.loads(rest)[1:], "--host", "127.0.0.1", "--port", "0"]
    with running(arguments, cwd=app) as (address, _):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"{address}/health").close()
        body, headers = json.dumps({"texts": texts}).encode(), {"Content-Type": "application/json"}
        with direct.open(urllib.request.Request(f"{address}/predict", body, headers)) as response:
            return [each["prediction"] for each in json.load(response)["predictions"]]


@contextmanager
def running(arguments: list, **options: object) -> Iterator[tuple[str, int]]:
    """Start a server, and yield the address that it prints and its process id."""
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    ) as server:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:\d+(/\S*)?", line) for line in server.stdout)
            yield next(filter(None, addresses))[0], server.pid
        finally:
            server.terminate()


@command(models=MODELS[:1], rounds=1, requests=40)
def server(task="trec", models=MODELS, rounds=3, requests=10_000):
    """The server on loopback, for about four seconds a round. 32 clients each send one text at a time."""
    pool, table = shuffled(task, "test")["text"].tolist(), {}
    for folder in models:
        model, results = clozekit.load(folder), []
        rough_speed = rows_a_second({"batch": model.predict}, pool[: min(200, requests)], rounds=1).item()
        texts = np.resize(pool, min(requests, int(4 * rough_speed))).tolist()
        with running([*CLOZEKIT, "serve", folder, "--port", "0"]) as (address, pid):
            for _ in range(rounds):
                expected, batch_seconds = timed(model.predict, texts)
                (predicted, waits), seconds = timed(asyncio.run, send(urlsplit(address).port, texts))
                results.append(
                    {
                        "Texts a second": len(texts) / seconds,
                        "Share of its batch speed, %": 100 * batch_seconds / seconds,
                        "Median, ms": 1000 * np.median(waits),
                        "99th percentile, ms": 1000 * np.percentile(waits, 99),
                        "Same answers, %": 100 * np.mean(expected == predicted),
                        "MB": psutil.Process(pid).memory_info().rss / 1e6,
                    }
                )
        memory = {"MB, first round": results[0]["MB"], "MB, last": results[-1]["MB"]}
        table[folder.name] = dict(pd.DataFrame(results).median().drop("MB")) | memory
    show(pd.DataFrame(table).T, f"Medians of {rounds} rounds")


async def send(
    port: int, texts: list[str], clients: int = 32, size: int = 1
) -> tuple[list[str], list[float]]:
    """Return the predictions, and each request's seconds. Plain sockets leave the cores to the server."""
    predictions, seconds, waiting = [""] * len(texts), [], iter(range(0, len(texts), size))

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for first in waiting:
            body, start = json.dumps({"texts": texts[first : first + size]}).encode(), time.perf_counter()
            head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            answer = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1])))
            predictions[first : first + size] = [each["prediction"] for each in answer["predictions"]]
            seconds.append(time.perf_counter() - start)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return predictions, seconds


@command(task="trec", rows=40, answers=10)
def labelling_page(task="banking77", rows=5000, answers=30):
    """How long the page makes a user wait, in Chromium, with an empty cache and the models downloaded."""
    from playwright.sync_api import expect, sync_playwright

    sheet, seconds = shuffled(task, "train", rows), {}
    truth = dict(zip(sheet["text"].str.strip(), sheet["label"], strict=True))

    def label_some(when: str) -> None:
        page.evaluate("window.waits = []")
        for _ in range(answers):
            page.fill("#search", truth[page.locator("#text p").text_content().strip()])
            page.keyboard.press("Enter")
            page.wait_for_timeout(500)
        waits = np.array(page.evaluate("waits")) / 1000
        seconds[f"The next text, {when}"], seconds[f"At most, {when}"] = np.median(waits), waits.max()

    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.environ["CLOZEKIT_CACHE"] = folder
        sheet[["text"]].to_excel(Path(folder, "sheet.xlsx"), index=False)
        page = playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
        ).new_page()
        start = time.perf_counter()
        with running([*CLOZEKIT, "label", "sheet.xlsx", "--out", "labelled.xlsx"], cwd=folder) as (
            address,
            _,
        ):
            page.goto(address)
            page.wait_for_selector("#text p")
            seconds["The first text"] = time.perf_counter() - start
            page.evaluate(STOPWATCH)
            label_some("while the models read")
            expect(page.locator("#activity")).to_be_empty(timeout=900_000)
            seconds["The models to read all the texts"] = time.perf_counter() - start
            label_some("after that")
    show(pd.DataFrame({"Seconds": seconds}), f"Waits, with {len(sheet):,} rows of {task}")


if __name__ == "__main__":
    main(globals())
