"""The groups that the labelling page opens on, and the page of `clozekit topics`, in Chromium."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from clozekit import InputError
from clozekit.web.label.session import Group

expect.set_options(timeout=60_000)


def test_with_no_classes_groups_are_named_or_passed_over(label, page, sheet, tmp_path):
    server, address = label()
    page.goto(address)
    first, second = (page.locator("#groups form").nth(place) for place in (0, 1))
    expect(first.get_by_role("textbox")).to_be_focused()
    expect(page.locator("#labelling")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(second.get_by_role("textbox")).to_be_focused()
    page.keyboard.type("slip\n")
    expect(second.get_by_role("button")).to_have_text("Named")
    page.click("#grouping-undo")
    expect(second.get_by_role("button")).to_have_text("Name")

    _, *ticked = first.locator("label").all_text_contents()
    first.get_by_role("checkbox").first.uncheck()
    first.get_by_role("textbox").fill("<i>unusual</i>")
    page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_contain_text(f"{len(ticked)} of 40 labelled")
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.keyboard.press("Escape")
    expect(page.locator("#choices bdi")).to_have_text(["<i>unusual</i>"])
    expect(page.locator("#search")).to_be_focused()

    server.terminate()
    assert server.wait(60) == 0
    written = pd.read_csv(tmp_path / "out.csv").dropna(subset="label")
    assert dict(written[["text", "label"]].to_numpy()) == dict.fromkeys(ticked, "<i>unusual</i>")


def test_only_shown_texts_are_labelled_and_none_in_a_multi_label_task(opened):
    assert opened().groups is None
    session = opened(classes=(), multi_label=True)
    shown, unseen = session.order[:2]
    session.groups = [Group(["plot"], 1, [shown])]
    with pytest.raises(InputError, match="no such group"):
        session.name_group(0, "plot", [unseen])
    session.name_group(0, "plot", [shown])
    assert (session.answers.classes, session.answers.labels) == (["plot"], {})


def test_the_page_of_topics_has_a_map_and_needs_nothing_else(cli, page, sheet, model, embedder, tmp_path):
    markup = "</title></svg><img src=x onerror=alert(1)>" + "w" * 200
    pd.DataFrame({"text": [*sheet, markup]}).to_csv(tmp_path / "sheet.csv", index=False)
    models, requests = ("--model", model, "--embedder", embedder), []
    assert (
        cli("topics", tmp_path / "sheet.csv", "--n", 3, "--out", tmp_path / "map.html", *models).status == 0
    )
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "map.html").as_uri())
    assert sorted(page.locator("circle title").all_text_contents()) == sorted([*sheet, markup])
    expect(page.locator("article")).to_have_count(3)
    page.hover("#topic-1")
    expect(page.locator("g.topic-0").first).to_have_css("opacity", "0.15")
    expect(page.locator("g.topic-1").first).to_have_css("opacity", "1")
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (requests, page.locator("img").count()) == ([address], 0)
