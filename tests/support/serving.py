"""A server on loopback, in a thread, and a model whose answers and pauses a test controls."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import requests
from prometheus_client.parser import text_string_to_metric_families

from clozekit.errors import InputError
from clozekit.runtime.answers import Answers


class Lengths:
    """Gives "long" a hundredth for each character. The text "wait" holds its batch until `go` is set."""

    classes_, multi_label_ = np.array(["long", "short"]), False

    def __init__(self, fields=("text",)):
        self.fields_, self.batches = fields, []
        self.is_waiting, self.go = threading.Event(), threading.Event()

    def predict_proba(self, X):
        texts = ["".join(row) for row in X]
        self.batches.append(texts)
        if "wait" in texts:
            self.is_waiting.set()
            assert self.go.wait(60)
        for text in texts:
            if text.startswith("crash"):
                raise RuntimeError(f"Cannot read {text}")
            if text == "refuse":
                raise InputError("That text is refused.")
        shares = np.array([min(len(text), 100) / 100 for text in texts])
        return np.column_stack([shares, 1 - shares])

    def answer(self, X, target_accuracy, strict):
        probabilities = self.predict_proba(X)
        answers = Answers.of(self, probabilities)
        if target_accuracy is None:
            return answers
        reasons = ["unsure" if each < target_accuracy else None for each in answers.confidence]
        return Answers.joined(
            [answers], ["novel" if row == ("zzz",) else why for row, why in zip(X, reasons, strict=True)]
        )


class Client:
    def __init__(self, port, server=None):
        self.port, self.url, self.server = port, f"http://127.0.0.1:{port}", server

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # A proxy in the environment must not get these.
            return session.request(method, self.url + path, **{"timeout": 60} | options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, body=None, **options):
        return self.request("POST", "/predict", json=body, **options)

    def predictions(self, texts, **more):
        response = self.post({"texts": texts, **more})
        assert response.status_code == 200, response.text
        return response.json()["predictions"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for_queue(self, texts):
        wait_until(lambda: self.metric("clozekit_queue_texts") == texts)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def running(model, token=None, **limits):
    from clozekit.web.listening import listening
    from clozekit.web.serve.app import build_app
    from clozekit.web.serve.server import http_server
    from clozekit.web.serve.settings import Limits

    server = http_server(build_app(model, Limits(**limits), token), Limits(**limits))
    with listening("127.0.0.1", 0) as listener:
        client = Client(listener.getsockname()[1], server)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield client
        finally:
            if isinstance(model, Lengths):
                model.go.set()
            server.should_exit = True
            thread.join()
