"""`clozekit fit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clozekit.cli import options as o
from clozekit.cli.file_options import FileOptions, reads_files
from clozekit.registry import METHODS

_SAVABLE = [method for method in METHODS if method != "tfidf"]


@reads_files()
def fit(
    data: Annotated[
        list[str],
        Argument(metavar="DATA...", help="Files, folders or data sets' ids. A later label for a text wins."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to save the model.")],
    method: Annotated[str, Option(metavar="ID", help=f"One of {', '.join(_SAVABLE)}.")] = "blend",
    model: o.Model = None,
    template: o.TemplateText = None,
    verbalizer: o.LabelWords = None,
    effort: Annotated[str | None, Option(help="For blend: quick, default or best.")] = None,
    embedder: o.Embedder = None,
    cv: Annotated[
        int | None, Option("--cv", metavar="FOLDS", min=2, help="Also estimate accuracy by cross-validation.")
    ] = None,
    labels: o.Classes = None,
    describe: o.Descriptions = None,
    class_weight: o.ClassWeight = None,
    no_unlabelled: o.NoUnlabelled = False,
    overwrite: o.Overwrite = False,
    include_base: Annotated[
        bool, Option("--include-base", help="Save the weights of a frozen decoder or LoRA's base too.")
    ] = False,
    seed: o.Seed = 13,
    k: o.RowsPerClass = None,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    *,
    file_options: FileOptions,
) -> None:
    """Train a classifier on the rows of one or more files, and save it."""
    from clozekit.evaluation.cross_validation import estimate_on
    from clozekit.evaluation.fit_file import fit_and_save

    given = o.parse_settings(
        settings,
        model=model,
        template=template,
        verbalizer=o.parse_verbalizer(verbalizer),
        labels=o.parse_classes(labels),
        effort=effort,
        class_weight=class_weight,
        embedder=embedder,
        device=device,
        precision=precision,
    )
    options = file_options.read_options()
    fitted = fit_and_save(
        method,
        given,
        data[0],
        options,
        out,
        seed=seed,
        k=k,
        cv=cv,
        descriptions=o.parse_descriptions(describe),
        use_unlabelled=not no_unlabelled,
        overwrite=overwrite,
        include_base=include_base,
        later=data[1:],
    )
    estimator = fitted.estimator
    print(f"Fitted {method} on {fitted.rows:,} rows, for {len(estimator.classes_)} classes. Saved in {out}")
    for part, value in estimator.prompt_.items():
        if part in ("template", "verbalizer", "triggers") and method != "blend":
            print(f"{part.capitalize()}: {value}")
    if accuracy := getattr(estimator, "accuracy_", None):
        print(f"Held-out {'exact match' if estimator.multi_label_ else 'accuracy'}: {accuracy}")
    elif not fitted.folds:
        print("Its accuracy is unknown, since no labelled row was held out.")
    if fitted.folds:
        estimate = estimate_on(fitted.folds, estimator, fitted.unlabelled)
        low, high = estimate.interval
        title = "Accuracy" if estimate.micro_f1 is None else "Exact match"
        print(
            f"{title} by cross-validation: {estimate.accuracy:.1%} (95% interval {low:.0%} to {high:.0%}), "
            f"on {estimate.rows:,} {'audit' if estimate.audited else 'labelled'} rows. Always guessing the "
            f"commonest label would be right for {estimate.guessing:.1%}."
        )
        if estimate.micro_f1 is not None:
            print(f"Micro F1 by cross-validation: {estimate.micro_f1:.1%} (macro F1 {estimate.macro_f1:.1%})")
