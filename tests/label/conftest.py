import csv
import os
import re
import shutil

import pytest

import tiny
from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.web.label.journal import Journal
from clozekit.web.label.session import Session


@pytest.fixture
def sheet(tmp_path):
    """Forty different texts with no labels, and each one's true label."""
    truth = dict(zip(*tiny.reviews(40), strict=True))
    with (tmp_path / "sheet.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(truth)])
    return truth


@pytest.fixture
def opened(sheet, tmp_path):
    """Opens a session on the sheet, with no model. Each goes on from the last one's journal."""

    def opened(name="sheet.csv", classes=("negative", "positive"), **options):
        journal = Journal(tmp_path / "journal")
        return Session(read_sheet(tmp_path / name, ReadOptions(**options)), journal, list(classes), 0)

    return opened


@pytest.fixture
def label(start, model, embedder):
    """Starts `clozekit label` on sheet.csv, and returns its process and the page's address."""
    processes = []

    def label(*arguments):
        models = "--model", model, "--embedder", embedder, "--effort", "quick"
        processes.append(process := start("label", "sheet.csv", "--out", "out.csv", *models, *arguments))
        lines = []
        for line in process.stdout:
            if address := re.search(r"http://127\.0\.0\.1:\d+/", line):
                return process, address[0]
            lines.append(line)
        raise AssertionError("".join(lines))

    yield label
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def browser():
    """One for each module, since no server can start in this thread while Playwright's event loop runs."""
    from playwright.sync_api import sync_playwright

    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "These tests need Chromium. `make chromium` installs it, or says how."
    with sync_playwright() as playwright:
        # No name resolves, so neither the page nor the browser itself can reach beyond loopback.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[rules, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
