"""The data sets that have an id: where they are, and the prompts and settings that go with them."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

Settings = dict[str, Any]
"""An estimator's constructor arguments."""


@dataclass(frozen=True)
class HubSource:
    path: str
    name: str | None = None
    label_column: str = "label"
    test_split: str | None = None
    test_share: float = 0.0
    """Held out of the train split where the hub has no labelled test split."""


@dataclass(frozen=True)
class CatalogEntry:
    hub: HubSource
    fields: tuple[str, ...]
    labels: list[str]
    metric: str
    positive: str | None
    prompt: Settings
    candidates: list[Settings]
    methods: dict[str, Settings]


@cache
def catalog() -> dict[str, CatalogEntry]:
    tables = tomllib.loads(files("clozekit.io.sources").joinpath("catalog.toml").read_text(encoding="utf-8"))
    return {name: _entry(table) for name, table in tables.items()}


def _entry(table: dict[str, Any]) -> CatalogEntry:
    def prompt(changes: dict[str, Any]) -> Settings:
        whole = table["prompt"] | changes
        verbalizer = dict(zip(table["labels"], whole["words"], strict=True))
        return {"template": whole["template"], "verbalizer": verbalizer}

    return CatalogEntry(
        hub=HubSource(**table["hub"]),
        fields=tuple(table["fields"]),
        labels=table["labels"],
        metric=table["metric"],
        positive=table.get("positive"),
        prompt=prompt({}),
        candidates=[prompt(candidate) for candidate in table["candidates"]],
        methods=table["methods"],
    )
