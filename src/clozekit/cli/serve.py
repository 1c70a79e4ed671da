"""`clozekit serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clozekit.cli import options as o
from clozekit.errors import InputError
from clozekit.web.serve.settings import HELP, HOST, PORT, Limits


def serve(
    directory: Annotated[str, Argument(metavar="DIR", help="A saved or an exported model, or its hub id.")],
    host: Annotated[str, Option(help=HELP["host"])] = HOST,
    port: Annotated[int, Option(help=HELP["port"])] = PORT,
    max_bytes: Annotated[int, Option(help=HELP["max_bytes"])] = Limits.max_bytes,
    max_texts: Annotated[int, Option(help=HELP["max_texts"])] = Limits.max_texts,
    max_queue: Annotated[int, Option(help=HELP["max_queue"])] = Limits.max_queue,
    max_idle: Annotated[int, Option(help=HELP["max_idle"])] = Limits.max_idle,
    read_timeout: Annotated[int, Option(help=HELP["read_timeout"])] = Limits.read_timeout,
    examples: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Labelled rows. A request with explain gets the nearest, with their texts."
        ),
    ] = None,
    device: o.Device = None,
    precision: o.Precision = None,
) -> None:
    """Answer predictions over HTTP. Set CLOZEKIT_TOKEN to require a bearer token."""
    from clozekit.saving.loading import load_to_predict

    try:
        from clozekit.web.serve.server import Loaded
        from clozekit.web.serve.server import serve as run
    except ModuleNotFoundError as error:
        raise InputError("Serving needs the extra `serve`: pip install 'clozekit[serve]'") from error

    def load() -> Loaded:
        model = load_to_predict(directory, device or "auto", precision or "auto")
        if examples is None:
            return model, None
        from clozekit.deploy.predict import Request, prepared  # Reading files needs pandas.
        from clozekit.io.table import ReadOptions

        return model, prepared(Request(examples=examples), model, ReadOptions()).index

    run(load, host, port, Limits(max_bytes, max_texts, max_queue, max_idle, read_timeout))
