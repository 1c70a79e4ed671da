"""Starting and stopping the server."""

import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import tiny
from clozekit.saving import loading
from serving import Client, wait_until

SCRIPT = """
import sys, threading
from clozekit.web.serve.script import main
from serving import Lengths

model = Lengths()

def hold_until_told():
    model.is_waiting.wait()
    input("busy\\n")
    model.go.set()

threading.Thread(target=hold_until_told).start()
main(lambda: model, ["--port", "0"])
print(sorted({"torch", "sklearn", "pandas"} & set(sys.modules)))
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_sigterm_finishes_the_requests_that_have_come():
    environment = os.environ | {"PYTHONPATH": str(Path(tiny.__file__).parent)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, text=True, **pipes)
    try:
        client = Client(int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stderr.readline())[1]))
        with ThreadPoolExecutor() as pool:
            running = pool.submit(client.predictions, ["wait"])
            assert process.stdout.readline() == "busy\n"
            queued = pool.submit(client.predictions, ["a"])
            client.wait_for_queue(1)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(client.port))
            assert process.communicate("\n", timeout=60) == ("[]\n", "")
        assert [each.result()[0]["confidence"] for each in (running, queued)] == [0.96, 0.99]
        assert process.returncode == 0
    finally:
        process.kill()


@pytest.fixture
def serve(cli, monkeypatch):
    """Runs the command, calls `use` with a client, and then stops the server as Ctrl-C does."""

    def serve(use, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        ended = []

        def use_and_stop():
            wait_until(lambda: ended or is_listening(port))
            try:
                return use(Client(port))
            finally:
                if is_listening(port):
                    os.kill(os.getpid(), signal.SIGINT)

        with ThreadPoolExecutor() as pool:
            result = pool.submit(use_and_stop)
            ended.append(outcome := cli("serve", *arguments, "--port", port))
        assert outcome.status == 0, outcome.err
        return result.result()

    return serve


def test_the_command_serves_a_saved_model_with_the_token_from_the_environment(
    serve, make, tmp_path, monkeypatch
):
    clf = make("blend", max_epochs=0).fit(*tiny.reviews(20))
    clf.save(tmp_path)
    monkeypatch.setenv("CLOZEKIT_TOKEN", "sesame\n")
    body, headers = {"texts": ["good", "a dull plot"]}, {"Authorization": "Bearer sesame"}
    refused, answered, described = serve(
        lambda client: (
            client.post(body),
            client.post(body, headers=headers),
            client.get("/model", headers=headers),
        ),
        *(tmp_path, "--max-texts", 7, "--precision", "fp32"),
    )
    assert refused.status_code == 401
    assert answered.json() == {"predictions": clf.answer(body["texts"]).records()}
    assert described.json()["classes"] == ["negative", "positive"]
    assert described.json()["limits"]["max_texts"] == 7


def test_the_command_explains_with_examples_and_keeps_within_its_open_files(serve, tmp_path, monkeypatch):
    texts, labels = tiny.reviews(8)
    pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "examples.csv", index=False)
    monkeypatch.setattr(
        os, "sysconf", lambda name, real=os.sysconf: 256 if name == "SC_OPEN_MAX" else real(name)
    )
    [answer], limits = serve(
        lambda client: (client.predictions(texts[:1], explain=True), client.get("/model").json()["limits"]),
        *(Path(__file__).parents[1] / "formats/model-3/static", "--examples", tmp_path / "examples.csv"),
    )
    assert answer["examples"][0] == {"text": texts[0], "label": labels[0]}
    assert limits["max_idle"] == 128


def test_mistakes_are_found_before_the_model_loads(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "load_to_predict", pytest.fail)

    def complaint(*arguments):
        outcome = cli("serve", tmp_path, *arguments)
        assert outcome.status == 2
        return outcome.err

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in complaint("--port", taken.getsockname()[1])
    assert "port 70000" in complaint("--port", 70000)
    assert "--host is empty" in complaint("--host", "")
    assert "--max-queue must be at least 1" in complaint("--max-queue", 0)
    monkeypatch.setenv("CLOZEKIT_TOKEN", "")
    assert "CLOZEKIT_TOKEN is empty" in complaint("--port", 0)


def test_a_missing_extra_names_its_install_command(cli, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "clozekit.web.serve.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'clozekit[serve]'" in cli("serve", tmp_path).err
