"""`clozekit inspect`."""

import json
from typing import Annotated

from typer import Argument

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.errors import listing
from clozekit.text import JsonObject, printable


@reads_files()
def inspect(
    data: Annotated[str, Argument(metavar="DATA", help="A file, a folder or a data set's id.")],
    *,
    file_options: FileOptions,
    as_json: o.AsJson = False,
) -> None:
    """Show how a file is read: its columns, classes, skipped rows and repeats."""
    from clozekit.io.sources.datasets import readings
    from clozekit.io.sources.summary import summarize

    options = file_options.read_options()
    splits = readings(data, options)
    if as_json:
        print(json.dumps(summarize(next(splits)[1]), ensure_ascii=False))
    else:
        print("\n\n".join(_plain(name, summarize(reading)) for name, reading in splits))


def _plain(name: str, summary: JsonObject) -> str:
    skipped = ", ".join(f"{count:,} with {reason}" for reason, count in summary["skipped"].items())
    conflicts = "; ".join(f"rows {listing(numbers)}" for numbers in summary["conflicting_rows"])
    label = summary["label_column"]
    facts = {
        "Format": summary["format"],
        "Text column": listing(summary["text_columns"]) + ", joined" * ("joined" in summary),
        "Label column": listing(label if isinstance(label, list) else [label]),
        **({"Multi-label": _label_sets(summary)} if "multi_label" in summary else {}),
        "Rows": f"{summary['rows']:,}",
        "Skipped": skipped or "0",
        "Repeats": f"{summary['repeats']:,}",
        "Conflicts": f"{summary['conflicts']:,}"
        + f" (one text, different labels: {conflicts})" * bool(conflicts),
        "Characters": "{min:,} to {max:,}, median {median:,}".format(**summary["characters"]),
        "Classes": f"{len(summary['labels']):,}",
    }
    classes = [
        f"{count:>13,} {count / summary['rows']:>7.1%}  {label!r}"
        for label, count in summary["labels"].items()
    ]
    return "\n".join([printable(name), *(f"  {title:<14}{fact}" for title, fact in facts.items()), *classes])


def _label_sets(summary: JsonObject) -> str:
    sizes = "{min:,} to {max:,} labels a row, mean {mean:.1f}".format(**summary["labels_per_row"])
    return f"{sizes}; {summary['rows_with_no_class']:,} with none"
