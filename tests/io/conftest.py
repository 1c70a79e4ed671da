import numpy as np
import openpyxl
import pytest


class StandIn:
    """Picks its second class for a text that holds "good"."""

    def __init__(self):
        self.fields_ = ("text",)
        self.classes_ = np.array(["negative", "positive"])
        self.calls = []
        self.loads = []

    def predict_proba(self, rows):
        assert all(len(row) == len(self.fields_) and all(text.strip() for text in row) for row in rows)
        self.calls.append(rows)
        return np.array([[0.1, 0.9] if "good" in row[0] else [0.75, 0.25] for row in rows], dtype="float32")


@pytest.fixture
def model(monkeypatch):
    stand_in = StandIn()

    def load(directory, device, precision):
        stand_in.loads.append({"device": device, "precision": precision})
        return stand_in

    monkeypatch.setattr("clozekit.saving.loading.load", load)
    return stand_in


@pytest.fixture
def predict(cli, model):
    return lambda *arguments: cli("predict", "model", *arguments)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook
