"""Loading a data set by its id, from `$CLOZEKIT_DATA` or from the Hugging Face hub."""

import os
from pathlib import Path

from clozekit.data.examples import Examples
from clozekit.data.splits import split_off_test
from clozekit.errors import InputError, first_line, listing
from clozekit.io.formats.folders import split_files
from clozekit.io.sources.catalog import CatalogEntry, catalog
from clozekit.io.sources.reading import read_examples
from clozekit.io.table import ReadOptions
from clozekit.labels import NumberedLabel, matching_class

DATA_VARIABLE = "CLOZEKIT_DATA"


def load_named(name: str) -> tuple[Examples, Examples]:
    """The training rows and the test rows."""
    entry = catalog()[name]
    if not (root := os.environ.get(DATA_VARIABLE)):
        return _from_hub(name, entry)
    folder = Path(root, name)
    train, test = split_files(folder) or (None, None)
    if train is None or test is None:
        raise InputError(
            f"{DATA_VARIABLE} is set, so {folder} must hold train.* and test.*, and it does not."
        )
    return _from_file(train, entry), _from_file(test, entry)


def _from_file(path: Path, entry: CatalogEntry) -> Examples:
    examples = read_examples(path, ReadOptions(text=entry.fields), fields=entry.fields)
    classes = [NumberedLabel.of(name, number) for number, name in enumerate(entry.labels)]
    names = {label: str(name) for label, name in matching_class(examples.counts(), classes).items()}
    if unexpected := [label for label in examples.counts() if label not in names]:
        raise InputError(f"{path} has the labels {listing(unexpected)}; expected {listing(entry.labels)}.")
    return Examples(entry.fields, examples.rows, [names[label] for label in examples.labels])


def _from_hub(name: str, entry: CatalogEntry) -> tuple[Examples, Examples]:
    import datasets

    hub = entry.hub
    try:
        splits = datasets.load_dataset(hub.path, hub.name)
    except Exception as error:  # The hub's clients share no narrower type.
        raise InputError(
            f"Cannot load {name} ({hub.path}) from the Hugging Face hub. To use a local copy, set "
            f"{DATA_VARIABLE} to a folder that holds {name}/train.* and {name}/test.*. ({first_line(error)})"
        ) from error

    def examples(split: str) -> Examples:
        *texts, labels = (splits[split][column][:] for column in (*entry.fields, hub.label_column))
        rows = [tuple((text or "").strip() for text in row) for row in zip(*texts, strict=True)]
        usable = [i for i, row in enumerate(rows) if all(row) and labels[i] >= 0]  # -1 stands for no label.
        return Examples(entry.fields, [rows[i] for i in usable], [entry.labels[labels[i]] for i in usable])

    if hub.test_split:
        return examples("train"), examples(hub.test_split)
    return split_off_test(examples("train"), hub.test_share)
