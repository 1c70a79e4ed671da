"""What the server answers, and what it refuses."""

import http.client
import json
import urllib.error
import urllib.request

import pytest
import schemathesis
from huggingface_hub import InferenceClient, constants
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import tiny
from clozekit import InputError
from serving import Lengths, running

TEXTS = ["the film is good", "a dull plot", "体育 \x00 🙂", "very " * 300, "half an emoji \ud83d"]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server():
    with running(Lengths(), max_bytes=2000, max_texts=5) as client:
        yield client


def test_answers_are_the_classifiers_own(make, monkeypatch):
    clf = make("blend", max_epochs=0).fit(*tiny.reviews(40))
    probabilities = clf.predict_proba(TEXTS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)  # It would refuse even loopback.
    with running(clf) as client:
        answers = client.predictions(TEXTS)
        reviewed = client.predictions(TEXTS, target_accuracy=0.7)
        explained = client.predictions(TEXTS[:2], explain=True)
        at_root = InferenceClient(client.url, token="unused").text_classification(TEXTS[0])
        top = InferenceClient(f"{client.url}/predict", token="unused").text_classification(TEXTS[1], top_k=1)
    assert [list(each) for each in answers] == [["prediction", "confidence"]] * 5
    assert [each["prediction"] for each in answers] == clf.predict(TEXTS).tolist()
    assert [each["confidence"] for each in answers] == pytest.approx(probabilities.max(1), abs=1e-4)
    assert [each["needs_review"] for each in reviewed] == clf.needs_review(TEXTS, 0.7).tolist()
    assert explained == clf.explanations(TEXTS[:2])
    assert at_root[0].label == answers[0]["prediction"]
    assert {each.label: each.score for each in at_root} == pytest.approx(
        dict(zip(clf.classes_, probabilities[0], strict=True)), abs=1e-4
    )
    assert [each.label for each in top] == [answers[1]["prediction"]]


def test_strict_needs_a_target_in_python_too(make):
    with pytest.raises(InputError, match="strict needs a target"):
        make("blend", effort="quick").fit(*tiny.reviews(8)).answer(TEXTS, strict=True)


def test_several_labels_that_are_numbers(make):
    texts, labels = tiny.reviews(40)
    sets = [
        [1] * (label == "positive") + [2] * ("film" in text)
        for text, label in zip(texts, labels, strict=True)
    ]
    clf = make("blend", max_epochs=0).fit(texts, sets)
    with running(clf) as client:
        assert [each["prediction"] for each in client.predictions(texts)] == clf.predict(texts)
        assert client.metric("clozekit_predictions_total") == sum(map(len, clf.predict(texts)))
        [scores] = client.post({"inputs": texts[0], "parameters": {"function_to_apply": "sigmoid"}}).json()
        assert {each["label"] for each in scores} == {"1", "2"}
        assert client.get("/model").json()["multi_label"] is True


def test_pairs():
    with running(Lengths(("question", "answer"))) as client:
        assert client.predictions([["ab", "cde"]]) == [{"prediction": "short", "confidence": 0.95}]
        scores = client.post({"inputs": {"text": "ab", "text_pair": "cde"}}).json()
        assert scores == [[{"label": "short", "score": 0.95}, {"label": "long", "score": 0.05}]]
        for wrong in (["ab"], [["ab"]], [["a", "b", "c"]], [["a", " "]]):
            assert client.post({"texts": wrong}).status_code == 422
        assert client.post({"inputs": "ab"}).status_code == 422


def test_a_list_of_inputs_and_an_empty_list(server):
    scores = server.post({"inputs": ["a", "b" * 80], "parameters": {"top_k": 1}}).json()
    assert scores == [[{"label": "short", "score": 0.99}], [{"label": "long", "score": 0.8}]]
    assert server.predictions([]) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"texts": "secret"}', "texts: Input should be a valid list"),
        ('{"texts": ["secret", 5]}', "texts.1: Input should be a valid string"),
        ('{"texts": ["secret", " "]}', "texts.1: The text is blank"),
        ('{"texts": ["secret", ""]}', "texts.1: The text is blank"),
        ('{"texts": ["secret"], "strict": true}', "strict needs a target_accuracy"),
        ('{"texts": ["secret"], "ids": [1, 2]}', "1 texts, but 2 ids"),
        ('{"texts": ["secret"], "ids": [true]}', "ids.0: Input should be a valid integer"),
        ('{"texts": [["secret", "b"]]}', "texts.0"),
        ('{"texts": ["secret", "b", "c", "d", "e", "f"]}', "at most 5 items"),
        ('{"inputs": ["secret", "b", "c", "d", "e", "f"]}', "inputs: List should have at most 5 items"),
        ('{"text": "secret"}', "texts: Field required"),
        ('{"texts": ["secret"], "target": 0.9}', "target: Extra inputs"),
        ('{"texts": ["secret"], "\\udc00": 0.9}', ""),
        ('{"texts": ["secret"], "target_accuracy": 95}', "target_accuracy: Input should be less than 1"),
        ('{"texts": ["secret"], "target_accuracy": NaN}', "target_accuracy"),
        ('{"inputs": "secret", "parameters": {"function_to_apply": "sigmoid"}}', "come from softmax"),
        ('{"texts": ["secret"', "not valid JSON"),
        ('["secret"]', 'Send {"texts"'),
        ("", 'Send {"texts"'),
    ],
)
def test_a_wrong_body_is_explained_and_not_quoted(server, body, words):
    response = server.post(data=body, headers=JSON)
    assert response.status_code == 422
    assert words in response.json()["detail"]
    assert "secret" not in response.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_body_of_very_many_values_is_refused_before_it_is_parsed(encoding):
    keys = dict.fromkeys(map(str, range(2000)), "\u2022")
    with running(Lengths(), max_texts=5) as client:

        def post(body):
            return client.post(data=json.dumps(body, ensure_ascii=False).encode(encoding), headers=JSON)

        for body in (
            {"texts": ["a\\", 'b"']} | keys,
            {"inputs": "a", "parameters": keys},
            {"inputs": "a", "options": keys},
            {"texts": [[]] * 2000},
        ):
            assert post(body).json() == {"detail": "The body has too many values. Send at most 5 texts."}
        assert post({"texts": ["a\\", json.dumps([keys] * 3), ",[{" * 2000]}).status_code == 200


def test_ids_come_back_as_they_were_sent(server):
    ids = ["007", 2**70, "007", "\ud83d"]
    assert server.predictions([*TEXTS[:3], "a"], ids=ids) == [
        {"id": key} | each for key, each in zip(ids, server.predictions([*TEXTS[:3], "a"]), strict=True)
    ]


def test_metrics_count_predictions_by_class_and_reviews_by_reason():
    with running(Lengths()) as client:
        answers = client.predictions(["a", "zzz", "b" * 60, "b" * 70], target_accuracy=0.9)
        assert [list(each) for each in answers] == [["prediction", "confidence", "needs_review"]] * 4
        client.post({"inputs": "a"})
        counts = [
            client.metric("clozekit_predictions_total", **{"class": name}) for name in ("long", "short")
        ]
        assert counts == [2, 3]
        assert [client.metric("clozekit_needs_review_total", reason=why) for why in ("unsure", "novel")] == [
            2,
            1,
        ]


def test_a_body_that_is_not_json(server):
    assert "Content-Type: application/json" in server.post(data='{"texts": ["a"]}').json()["detail"]
    assert server.post(data=b'{"texts": ["\xff"]}', headers=JSON).status_code == 400
    assert server.post(data="[" * 1999, headers=JSON).status_code in (400, 422)


def test_the_limit_on_a_body_is_exact_with_or_without_a_length(server):
    fitting = json.dumps({"texts": ["a"]}).ljust(2000).encode()
    for wrap in (bytes, lambda body: iter([body[:1500], body[1500:]])):
        assert server.post(data=wrap(fitting), headers=JSON).status_code == 200
        response = server.post(data=wrap(fitting + b" "), headers=JSON)
        assert response.status_code == 413
        assert "2,000 bytes" in response.json()["detail"]


def test_a_large_body_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/predict", headers=JSON | {"Content-Length": "5000000"})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_client_that_reads_only_after_sending_still_sees_the_refusal(server):
    request = urllib.request.Request(f"{server.url}/predict", b" " * 20_000_000, JSON)
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_a_token_guards_all_that_tells_of_the_model():
    model = Lengths()
    with running(model, token="sesame") as client:
        for wrong in ("", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "Bearer sésame"):
            response = client.post({"texts": ["a"]}, headers={"Authorization": wrong})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert client.request("POST", "/", json={"inputs": "a"}).status_code == 401
        assert not model.batches
        assert [client.get(path).status_code for path in ("/model", "/metrics")] == [401, 401]
        assert client.get("/health").json() == {"status": "ok"}
        assert "swagger" in client.get("/docs").text
        assert client.get("/openapi.json").json()["paths"]["/predict"]["post"]["security"]
        assert client.post({"texts": ["a"]}, headers={"Authorization": "bearer sesame"}).status_code == 200


def test_metrics_count_and_neither_they_nor_the_log_hold_a_text(capfd):
    with running(Lengths()) as client:
        client.predictions(["secret", "secret " * 7], target_accuracy=0.9)
        assert client.post({"texts": ["crash secret"]}).status_code == 500
        assert client.get("/secret?text=secret").status_code == 404
        assert client.metric("clozekit_requests_total", route="/predict", status="200") == 1
        assert client.metric("clozekit_requests_total", route="/predict", status="500") == 1
        assert client.metric("clozekit_requests_total", route="other", status="404") == 1
        assert client.metric("clozekit_batch_texts_sum") == 2
        assert client.metric("clozekit_confidence_sum") == pytest.approx(0.94 + 0.51)
        assert client.metric("clozekit_needs_review_total") == 1
        assert "secret" not in client.get("/metrics").text
    log = "".join(capfd.readouterr())
    assert "RuntimeError" in log
    assert "secret" not in log


def test_generated_requests_get_no_500_and_answers_follow_the_openapi_document(make):
    with running(make("blend", max_epochs=0).fit(*tiny.reviews(20)), max_texts=5) as client:
        operation = schemathesis.openapi.from_dict(client.get("/openapi.json").json())["/predict"]["POST"]
        checks = schemathesis.checks
        statuses = set()

        @seed(0)
        @settings(
            max_examples=60,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])
        )
        def send(case):
            wanted = [
                checks.not_a_server_error,
                checks.status_code_conformance,
                checks.response_schema_conformance,
            ]
            statuses.add(case.call_and_validate(base_url=client.url, checks=wanted).status_code)

        send()
    assert {200, 422} <= statuses
