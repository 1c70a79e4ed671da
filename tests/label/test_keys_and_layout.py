"""The page in Chromium, with guesses that each test gives in place of a model's."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from clozekit.web.label.server import _serving
from clozekit.web.label.session import Advice
from clozekit.web.listening import listening

CLASSES = ["billing", "bug", "sales"]
MANY = [f"card_payment_wrong_exchange_rate_{number}" for number in range(45)]


@pytest.fixture
def show(opened, page):
    """Serves a session and opens its page."""
    with ExitStack() as stack:

        def show(classes=CLASSES, guess=None, **options):
            session = opened(classes=classes, **options)
            if guess:
                advise(session, guess)
            listener = stack.enter_context(listening("127.0.0.1", 0))
            stack.enter_context(_serving(session, listener))
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
            if not classes:  # No model is running, so the groups would never come.
                page.get_by_text("Looking for groups").wait_for()
                page.keyboard.press("Escape")
            page.wait_for_selector("#text p")
            return session

        yield show


def advise(session, guess):
    session.advice = Advice(guesses=dict.fromkeys(session.order, guess))


def answers(page, session, count):
    expect(page.locator("#progress")).to_contain_text(f"{count} of")
    return list(session.answers.labels.values())


def rename(page, name, to):
    page.click(f"#counts button:has-text('{name}')")
    page.fill("#name", to)
    page.keyboard.press("Enter")
    expect(page.locator("#said")).to_contain_text(f"Renamed to {to}")


@pytest.mark.parametrize(
    "button", ["#choices button >> nth=0", "#accept", "#skip", "#matches button >> nth=0"]
)
def test_a_double_click_answers_one_text(show, page, button):
    session = show(guess={"billing": 0.9})
    if "matches" in button:
        page.fill("#search", "bill")
    page.click(button)
    expect(page.locator("#said")).not_to_be_empty()
    page.mouse.down(click_count=2), page.mouse.up(click_count=2)
    rename(page, "sales", "orders")  # Steps are sent in order, so any second answer is in by now.
    assert len(session.answers.labels) + len(session.answers.skipped) == 1


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("name", ["defect", "sales"])
def test_a_guess_follows_a_rename_or_a_merge(show, page, multi_label, name):
    session = show(guess={"bug": 0.6, "billing": 0.3, "sales": 0.1}, multi_label=multi_label)
    rename(page, "bug", name)
    for count in 1, 2:  # The next text's guess is from before the rename too.
        page.keyboard.press("Enter")
        assert answers(page, session, count) == [(name,)] * count


def test_a_tick_follows_a_rename_and_its_undoing(show, page):
    session = show(multi_label=True)
    page.keyboard.press("2")
    rename(page, "bug", "defect")
    page.keyboard.press("u")
    expect(page.locator("#said")).to_have_text("Undid renaming bug to defect")
    page.keyboard.press("Enter")
    assert answers(page, session, 1) == [("bug",)]


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_late_guess_is_what_enter_saves(show, page, multi_label):
    advise(session := show(MANY, multi_label=multi_label), {MANY[30]: 0.8})
    expect(page.locator("#guess")).to_contain_text(MANY[30])
    expect(page.locator("#choices :is(.best, [aria-pressed=true])")).to_contain_text(MANY[30])
    page.keyboard.press("Enter")
    assert answers(page, session, 1) == [(MANY[30],)]


def test_with_no_classes_each_can_be_typed_in_turn(show, page):
    session, names = show([]), ["bug", "bug", "urgent", "spam", "bug"]
    for count, name in enumerate(names, 1):
        if count == 5:
            page.keyboard.press("Escape")
        page.keyboard.type(f"{name}\n")
        assert answers(page, session, count) == [(name,) for name in names[:count]]
    page.keyboard.press("2")
    assert answers(page, session, 6)[-1] == ("urgent",)


@pytest.mark.parametrize("repeats", [1, 200])
def test_45_classes_fit_a_laptop(show, page, tmp_path, repeats):
    texts = [f"text {number} " + "about a payment " * repeats for number in range(9)]
    (tmp_path / "sheet.csv").write_text("\n".join(["text", *texts]))
    page.set_viewport_size({"width": 1366, "height": 657})
    session = show(MANY)
    page.keyboard.press("1")
    answers(page, session, 1)
    session.advice = Advice(suspects=dict.fromkeys(session.answers.labels, ((MANY[0],), (MANY[44],))))
    expect(suggested := page.locator("#suspects small", has_text=MANY[44])).to_be_in_viewport(ratio=1)
    assert suggested.evaluate("each => each.scrollWidth <= each.clientWidth")

    page.keyboard.type("/card")
    expect(page.locator("#matches button")).to_have_count(9)
    for part in page.locator("#matches button, #search, #actions, #text").all():
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == 0


def test_undo_says_what_it_undid(show, page):
    session = show()
    text = page.inner_text("#text")
    page.keyboard.press("2")
    answers(page, session, 1)
    page.keyboard.press("s")
    expect(page.locator("#said")).to_have_text("Skipped")
    for said in "Undid skipping “", f"Undid the answer bug for “{text[:10]}":
        page.keyboard.press("u")
        expect(page.locator("#said")).to_contain_text(said)


def test_an_audit_row_shows_no_guess_and_enter_alone_answers_nothing(show, page):
    session = show(guess={"bug": 0.9}, multi_label=True)
    for count in 1, 2:
        page.keyboard.press("Enter")
        answers(page, session, count)
    expect(page.locator("#guess")).to_contain_text("Audit row")
    expect(page.locator("#choices :is(small, [aria-pressed=true])")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#said")).to_contain_text("Choose a class")
    page.keyboard.press("-")
    assert answers(page, session, 3) == [("bug",), ("bug",), ()]
