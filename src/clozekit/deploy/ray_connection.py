"""Connecting to a Ray cluster, or starting one on this machine, with the user's own modules on every node."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pickle import PicklingError
from types import FunctionType, ModuleType
from typing import Any

from clozekit.errors import InputError, first_line

LOCAL = "local"
_ATTEMPTS = 5
_INSTALL = "pip install 'ray[client,data]>=2.50,<2.64'"
# The second is Ray's default on macOS: it keeps every address on loopback. Ray reads it when imported.
LOCAL_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def connected(address: str, payload: list[object]) -> Iterator[ModuleType]:
    """Yield the module `ray`, ready for tasks that carry `payload`. An open connection is used as it is."""
    with _environment(LOCAL_VARIABLES if address == LOCAL else {}):
        try:
            import ray
        except ImportError as error:
            raise InputError(f"Running on Ray needs the extra `ray`: {_INSTALL}") from error
        if ray.is_initialized():
            yield ray
            return
        if address.startswith("ray://") and find_spec("grpc") is None:
            raise InputError(f"A ray:// address needs Ray's client: {_INSTALL}")
        options: dict[str, object] = {"include_dashboard": False} if address == LOCAL else {}
        if modules := own_modules(payload):
            options["runtime_env"] = {"py_modules": modules}
        _connect(ray, address, options)
        try:
            yield ray
        finally:
            ray.shutdown()


def _connect(ray: ModuleType, address: str, options: dict[str, object]) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            with without_dashboard_process():
                ray.init(address, log_to_driver=False, logging_level="error", **options)
            return
        except ray.exceptions.RuntimeEnvSetupError as error:
            ray.shutdown()
            raise InputError(f"Cannot send your modules to Ray: {' '.join(str(error).split())}") from error
        except ConnectionAbortedError as error:
            # The server that a head forks for each client sometimes dies as it starts (ray#63202).
            if attempt == _ATTEMPTS:
                reason = str(error).strip().splitlines()[-1]  # The message is the head's traceback.
                raise InputError(f"Ray at {address} could not take a client: {reason}") from error
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot reach Ray at {address}: {first_line(error)}") from error


@contextmanager
def without_dashboard_process() -> Iterator[None]:
    """A Ray head that starts inside this block has no dashboard process, which clozekit does not need.

    That process asks the metadata services of Azure, Google and AWS where it is running, even with the
    dashboard and usage statistics off. Ray has no setting against it, so its private method is replaced.
    """
    try:
        node = import_module("ray._private.node").Node
        original = node.start_api_server
    except (ImportError, AttributeError) as error:
        raise InputError("This version of Ray is not supported: pip install 'ray[client]<=2.61'") from error
    node.start_api_server = lambda *args, **kwargs: None
    try:
        yield
    finally:
        node.start_api_server = original


def own_modules(payload: list[object]) -> list[str]:
    """The paths of the uninstalled modules that these objects use, and of imported ones beside those."""
    from ray import cloudpickle

    used = set()

    class Recorder(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, type | FunctionType | ModuleType):
                name = value.__name__ if isinstance(value, ModuleType) else value.__module__
                used.add(str(name).partition(".")[0])
            return super().reducer_override(value)

    try:
        Recorder(io.BytesIO()).dump(payload)
    except (PicklingError, TypeError) as error:
        raise InputError(
            f"Ray needs methods and settings that can be pickled: {first_line(error)}."
        ) from error
    paths = {name: path for name in list(sys.modules) if (path := _uninstalled_path(name))}
    folders = {path.parent for name, path in paths.items() if name in used}
    return sorted(str(path) for path in paths.values() if path.parent in folders)


def _uninstalled_path(name: str) -> Path | None:
    """The file or folder of a top-level module, unless workers can be expected to have it."""
    spec = getattr(sys.modules[name], "__spec__", None) if name.isidentifier() else None
    if spec is None or spec.name != name or name in ("clozekit", *sys.stdlib_module_names):
        return None
    path = Path(next(iter(spec.submodule_search_locations or []), spec.origin or "")).absolute()
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    is_source = path.suffix == ".py" or (spec.submodule_search_locations and path.is_dir())
    return path if is_source and not is_installed else None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
