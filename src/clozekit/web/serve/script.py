"""The command line of an export's `serve.py`, which has the address and the limits of `clozekit serve`."""

import argparse
from collections.abc import Callable
from dataclasses import asdict

from clozekit.errors import InputError
from clozekit.runtime.predictor import Predictor
from clozekit.web.serve.settings import HELP, HOST, PORT, TOKEN_VARIABLE, Limits


def main(load: Callable[[], Predictor], arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=f"Answer predictions over HTTP. Set {TOKEN_VARIABLE} to require a bearer token.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    for name, default in {"host": HOST, "port": PORT, **asdict(Limits())}.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=type(default), default=default, help=HELP[name]
        )
    options = vars(parser.parse_args(arguments))
    try:
        from clozekit.web.serve.server import serve
    except ModuleNotFoundError as error:
        parser.exit(2, f"Serving needs {error.name}: pip install -r requirements-serve.txt\n")
    try:
        serve(lambda: (load(), None), options.pop("host"), options.pop("port"), Limits(**options))
    except InputError as error:
        parser.exit(2, f"{error}\n")
