"""The labelling page in Chromium, against the real command."""

import csv

import pandas as pd
from playwright.sync_api import expect

import clozekit
from serving import wait_until

KEYS = {"negative": "1", "positive": "2"}
expect.set_options(timeout=60_000)


def shown(page):
    return page.locator("#text p").first.inner_text()


def press(page, key, labelled):
    page.keyboard.press(key)
    expect(page.locator("#progress")).to_contain_text(f"{labelled} of")


def test_keys_label_and_undo_and_a_killed_server_loses_nothing(label, page, sheet, tmp_path):
    before = (tmp_path / "sheet.csv").read_bytes()
    server, address = label("--labels", "negative,positive")
    page.goto(address)
    given = {}
    for count in range(1, 11):
        given[text] = sheet[text := shown(page)]
        press(page, KEYS[sheet[text]], count)

    mistake = shown(page)
    press(page, "1", 11)
    press(page, "u", 10)
    assert shown(page) == mistake
    page.keyboard.press("s")
    expect(page.locator("#progress")).to_contain_text("1 skipped")
    given[text] = sheet[text := shown(page)]
    press(page, KEYS[sheet[text]], 11)

    server.kill()
    expect(page.locator("#notices")).to_contain_text("run the same command")
    server, address = label()
    page.goto(address)
    expect(page.locator("#progress")).to_contain_text(f"11 of {len(sheet)} labelled, 1 skipped")
    expect(page.locator("#guess")).to_contain_text("Model's guess")
    expect(page.locator("#accuracy")).to_contain_text("%")
    expect(page.locator("#accuracy-note")).to_contain_text("From 4 audit rows")

    page.click("#finish")
    page.click("#finishing .primary")
    expect(page.locator("#outcome")).to_contain_text("clozekit predict")
    assert server.wait(60) == 0
    written = pd.read_csv(tmp_path / "out.csv")
    assert dict(written.dropna(subset="label")[["text", "label"]].to_numpy()) == given
    assert written["text"].tolist() == list(sheet)
    assert clozekit.load(tmp_path / "out-model").classes_.tolist() == list(KEYS)
    assert (tmp_path / "sheet.csv").read_bytes() == before


def test_a_reply_that_is_cut_short_is_a_lost_server_and_the_page_recovers(label, page, sheet):
    _, address = label("--labels", "negative,positive")
    page.goto(address)
    shown(page)
    page.route("**/api/state", lambda route: route.fulfill(body='{"phase": "label'))
    expect(page.locator("#notices")).to_contain_text("run the same command")
    page.unroute("**/api/state")
    expect(page.locator("#notices")).not_to_contain_text("run the same command")
    press(page, "1", 1)


def test_several_labels_many_classes_and_markup_on_a_phone(label, page, tmp_path):
    texts = [f"<img src=x onerror=document.title='run'><b>{number}</b>" + "w" * 200 for number in range(5)]
    with (tmp_path / "sheet.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *([text] for text in texts)])
    classes = [f"topic {letter * 3}" for letter in "abcdefghijkl"]
    server, address = label("--multi-label", "--labels", ",".join(classes))
    page.set_viewport_size({"width": 360, "height": 720})
    page.goto(address)
    assert (first := shown(page)) in texts

    for typed, ticked in ("lll", 1), ("<i>new</i>", 2):
        page.keyboard.press("/")
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
        expect(page.locator("#choices [aria-pressed=true]")).to_have_count(ticked)
    press(page, "Enter", 1)
    page.click("#counts button:has-text('topic lll')")
    page.fill("#name", "last")
    page.keyboard.press("Enter")
    expect(page.locator("#recent")).to_contain_text("<i>new</i>, last")

    assert page.locator("main img, #text b, bdi i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    server.terminate()
    assert server.wait(60) == 0
    assert pd.read_csv(tmp_path / "out.csv").dropna().to_numpy().tolist() == [[first, "<i>new</i>, last"]]


def test_a_stale_save_loses_nothing_that_was_typed_in_either_place(label, page, sheet, tmp_path):
    server, address = label("--labels", "negative,positive")
    page.goto(address)
    out, given = tmp_path / "out.csv", {}

    def wait_for_output():
        wait_until(
            lambda: out.exists() and dict(pd.read_csv(out)[["text", "label"]].dropna().to_numpy()) == given
        )

    for count in range(1, 13):
        given[shown(page)] = "negative"
        press(page, "1", count)
        if count == 2:
            wait_for_output()
            stale = pd.read_csv(out)
    page.click("#counts button:has-text('negative')")
    page.fill("#name", "bad")
    page.keyboard.press("Enter")
    given = dict.fromkeys(given, "bad")
    wait_for_output()

    typed = next(text for text in sheet if text not in given)
    stale.loc[stale["text"] == typed, "label"] = given[typed] = "très bien"
    stale.assign(notes="mine").to_csv(out, index=False, encoding="cp1252")
    expect(page.locator("#notices")).to_contain_text("put back")
    expect(page.locator("#progress")).to_contain_text("13 of")
    server.terminate()
    assert server.wait(60) == 0
    wait_for_output()
    assert pd.read_csv(out)[["notes", "audit"]].count().tolist() == [len(sheet), 4]
