"""The figures that show whether a file was read as its owner meant."""

from statistics import fmean, median_low

from clozekit.data import repeats
from clozekit.data.examples import Examples
from clozekit.io.sources.reading import Reading
from clozekit.text import JsonObject


def summarize(reading: Reading) -> JsonObject:
    """A JSON value."""
    examples = reading.examples
    conflicts = repeats.conflicts(examples)
    columns = reading.label_columns
    return {
        "rows": len(examples),
        "labels": examples.counts(),
        "format": reading.format,
        "text_columns": reading.text_columns,
        "label_column": columns[0] if len(columns) == 1 else columns,
        "skipped": {reason: len(numbers) for reason, numbers in reading.skipped.items()},
        "repeats": len(examples) - len(repeats.copies(examples)),
        "conflicts": len(conflicts),
        "conflicting_rows": [
            [reading.numbers[position] for position in group[:5]] for group in conflicts[:5]
        ],
        "characters": _lengths(examples),
        **({"joined": True} if reading.joined else {}),
        **(_label_sets(examples) if examples.is_multi_label else {}),
    }


def _label_sets(examples: Examples) -> JsonObject:
    sizes = [len(labels) for labels in examples.labels]
    return {
        "multi_label": True,
        "labels_per_row": {"min": min(sizes), "mean": round(fmean(sizes), 2), "max": max(sizes)},
        "rows_with_no_class": sizes.count(0),
    }


def _lengths(examples: Examples) -> dict[str, int]:
    """A pair counts as one text, since a model reads both at once."""
    lengths = [sum(map(len, row)) for row in examples.rows]
    return {"min": min(lengths), "median": median_low(lengths), "max": max(lengths)}
