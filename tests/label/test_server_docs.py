"""The prediction server's /docs. It shares the labelling page's Chromium, which can reach only loopback."""

import pytest
from playwright.sync_api import expect

from serving import Lengths, running


class SeveralLabels(Lengths):
    multi_label_ = True

    def decide(self, probabilities):
        return [self.classes_[row].tolist() for row in probabilities >= 0.5]


@pytest.mark.parametrize(
    ("model", "token"),
    [(Lengths(), "sesame"), (Lengths(("question", "answer")), None), (SeveralLabels(), None)],
    ids=["single-with-token", "pair", "multi-label"],
)
def test_its_example_is_answered_and_nothing_comes_from_outside(page, model, token):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with running(model, token) as client:
        page.goto(f"{client.url}/docs")
        if token:
            page.get_by_role("button", name="Authorize", exact=True).click()
            page.locator(".auth-container input").fill(token)
            page.locator(".auth-btn-wrapper .authorize").click()
            page.locator(".auth-btn-wrapper .btn-done").click()
        page.locator(".opblock-post .opblock-summary-control").click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/predict") as sent:
            page.get_by_role("button", name="Execute").click()
        assert (sent.value.status, len(sent.value.json()["predictions"])) == (200, 1)
        expect(page.locator(".live-responses-table")).to_contain_text("confidence")
    assert [url for url in requested if not url.startswith((client.url, "data:", "blob:"))] == []


@pytest.mark.parametrize("fields", [("text",), ("question", "answer"), ("title", "body", "author")])
def test_every_example_is_answered(fields):
    with running(Lengths(fields)) as client:
        body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
        examples = body["content"]["application/json"]["examples"].values()
        assert {client.post(example["value"]).status_code for example in examples} == {200}
