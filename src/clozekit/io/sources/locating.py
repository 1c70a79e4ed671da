"""What `DATA` may be: an id, a file or a folder. Only an id needs pandas, which `predict` does without."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from clozekit.data.examples import Examples
from clozekit.errors import InputError, first_line, listing, unknown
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
    from clozekit.data.splits import split_off_test

    return split_off_test(examples("train"), hub.test_share)


def catalog_entry(source: object) -> CatalogEntry | None:
    return catalog().get(source) if isinstance(source, str) else None


def paths(source: str | os.PathLike[str]) -> tuple[Path, Path | None]:
    """The file with the training rows, and the one with the test rows if there is one."""
    path = Path(source)
    if not path.exists() and str(source) == path.stem and path.stem != "-":
        raise unknown("data set or file", str(source), catalog())
    return split_files(path) or (path, None)


@contextmanager
def file_to_predict(source: str) -> Iterator[Path]:
    """A file or a folder as it is, or the test split of an id or of a folder of splits."""
    if not catalog_entry(source):
        yield paths(source)[1] or Path(source)
        return
    test = load_named(source)[1]
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{source}.jsonl")
        test.frame().assign(label=test.labels).to_json(path, orient="records", lines=True)
        yield path
