"""`clozekit topics` on a user's file: in the terminal, as a column in a sheet, and on a page with a map."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale

from clozekit import atomic
from clozekit.deploy.predict import Source, open_source
from clozekit.errors import InputError
from clozekit.evaluation.suggest.file import check_no_labels_are_lost
from clozekit.evaluation.topics import Topics, topics
from clozekit.evaluation.topics.clustering import NONE
from clozekit.io.annotated_rows import free_names, write_sheet
from clozekit.io.sources.sheet import read_sheet
from clozekit.io.table import ReadOptions
from clozekit.progress import log
from clozekit.registry import Estimator
from clozekit.report.page import templates
from clozekit.text import printable

_MOST_POINTS = 1000
_GENERATOR = b'<meta name="generator" content="clozekit topics">'
_PRINTED_TEXTS = 3
_PRINTED_CHARACTERS = 100


def topics_file(
    path: Path,
    options: ReadOptions,
    out: Path | None,
    n: int | None,
    load: Callable[[], Estimator],
    verbatim: bool,
) -> Topics:
    """Return a file's topics. `out` is the page, or a sheet that gets the page beside it."""
    sheet = None if out is None or out.suffix.lower() == ".html" else out
    page = sheet.with_name(sheet.name.removesuffix(".gz")).with_suffix(".html") if sheet else out
    if page:
        atomic.check_writable(page.parent)
        if page.exists() and not (page.is_file() and _GENERATOR in page.read_bytes()):
            raise InputError(f"Will not overwrite {page}, which is no page of topics. Choose another --out.")
    with open_source(path, options, sheet, load) as source:
        if sheet and sheet.exists():
            known = read_sheet(path, options).labels_by_text() if source.label_columns else {}
            check_no_labels_are_lost(sheet, options, set(known))
        log.info(f"{source.table.name}: {source.texts}.")
        rows = {number: source.texts.read(number, cells) for number, cells in source.texts.table.rows()}
        fields = getattr(source.model, "fields_", source.texts.fields)
        found = topics(pd.DataFrame(rows.values(), list(rows), list(fields), dtype=object), n, source.model)
        if sheet:
            _write_sheet(source, found, sheet, verbatim)
    if page:
        atomic.write_text(page, _page(found, source.table.name))
        log.info(f"Wrote {sheet} and {page}." if sheet else f"Wrote {page}.")
    return found


def _write_sheet(source: Source, found: Topics, target: Path, verbatim: bool) -> None:
    # Without a label column, the other commands would take the column `topic` for the labels.
    # It is added apart, or it would share the suffix that the others get if one of their names is taken.
    table = source.table
    if not source.label_columns:
        rows = [(number, [*cells, None]) for number, cells in table.rows()]
        table = replace(
            table, header=table.header + free_names(["label"], table.header), rows=lambda: iter(rows)
        )
    keywords = found.summary["keywords"].map("/".join)
    findings = {number: [topic, keywords.get(topic)] for number, topic in found.rows["topic"].items()}
    write_sheet(table, ["topic", "keywords"], findings, (), target, verbatim)


def headline(found: Topics) -> str:
    """Return the finding in a sentence or two."""
    summary, rows = found.summary, len(found.rows)
    if found.classes is None:
        return f"{len(summary)} topic{'s' * (len(summary) != 1)} in {rows:,} rows."
    new = int(summary["is_new"].sum())
    verdict = f"{new} new topic{'s' * (new > 1)}." if new else "No new topic stands out."
    return f"{verdict} The model cannot place {summary['size'].sum():,} of the {rows:,} rows."


def topic_lines(found: Topics) -> Iterator[str]:
    """Yield the lines that the command prints."""
    yield headline(found)
    for topic, each in found.summary.iterrows():
        title = f"{topic:>2}  {'NEW  ' * each.get('is_new', False)}{', '.join(each['keywords'])}"
        yield from ("", printable(f"{title}  ({_size(each)})"))
        yield from (f"      {printable(_excerpt(text))}" for text in each["typical"][:_PRINTED_TEXTS])
    if found.classes is not None:
        names = [printable(str(name)) for name in found.classes.index]
        width = max(map(len, ["Class", *names]))
        yield from ("", f"{'Class':<{width}}  At the fit   Now")
        for name, each in zip(names, found.classes.itertuples(), strict=True):
            shares = f"{_percent(each.at_fit):>10}  {each.now:>4.0%}"
            yield f"{name:<{width}}  {shares}{'  changed' * each.changed}"


def _size(topic: pd.Series) -> str:
    size = f"{topic['size']:,} row{'s' * (topic['size'] > 1)}, {topic['share']:.0%}"
    return f"{size}, mostly predicted as {topic['predicted']}" if "predicted" in topic else size


def _percent(share: float) -> str:
    return "unknown" if np.isnan(share) else f"{share:.0%}"


def _excerpt(text: str, length: int = _PRINTED_CHARACTERS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def _page(found: Topics, name: str) -> str:
    """Return one HTML page that needs no other file, no network and no script."""
    texts, numbers, vectors = zip(*found.sample[:_MOST_POINTS], strict=True)
    # With random starts, t-SNE also copes with texts that all have one vector.
    tsne = TSNE(perplexity=min(30, len(texts) / 3), max_iter=500, init="random", random_state=0)
    x, y = minmax_scale(tsne.fit_transform(np.stack(vectors)).astype(float), (4, 96)).round(1).T
    points = pd.DataFrame({"text": texts, "topic": numbers, "x": x, "y": y})
    environment = templates()
    environment.filters |= {"excerpt": _excerpt, "percent": _percent, "size": _size}
    return environment.get_template("topics.html").render(
        name=name,
        headline=headline(found),
        found=found,
        points=points,
        middles=points[points["topic"] != NONE].groupby("topic")[["x", "y"]].median(),
    )
