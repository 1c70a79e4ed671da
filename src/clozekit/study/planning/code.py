"""A hash of the user's own code in an estimator, so that a study notices when she edits her method.

It covers the source of the files, or of a notebook's cells, that define that code, and of the files of hers
that those import. Comments, docstrings and layout do not count.
"""

import ast
import dis
import linecache
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import joblib

from clozekit.data.examples import digest

UNKNOWN = "unknown"
"""Stands for the hash where the code that would run cannot be told from other code."""

_Code = ModuleType | type | FunctionType
_File = tuple[str, str]
"""A module's name, and its path or the name of a notebook's cell."""

_WRAPPED = ("__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords")


def code_digest(estimator: object) -> str:
    """Return the hash, or `UNKNOWN`, or "" if all its code is clozekit's or an installed package's."""
    try:
        own = list(_own_code(estimator, {}))
        files = list({file for code in own if (file := _file_of(code))})
        for file in files:  # The list grows by what each file imports.
            files += set(_imported_by(*file)).difference(files)
        for file in files:
            _check_is_loaded(*file)
        hashes = {digest([module, ast.dump(_parsed(_source(path)))]) for module, path in files}
        hashes |= {position(code) for code in own if isinstance(code, FunctionType)}
        hashes |= {joblib.hash(data) for code in own if (data := _data(_variables(code)))}
    except Exception:  # There is no source, or it is not what was loaded, or a value cannot be pickled.
        return UNKNOWN
    return digest(sorted(hashes)) if own else ""


def position(function: FunctionType) -> str:
    """Return where a function is in its source, which tells it from another of the same name."""
    code = function.__code__
    try:
        lines = [getattr(node, "lineno", 0) for node in ast.walk(_parsed(_source(code.co_filename)))]
    except (OSError, SyntaxError):
        return UNKNOWN
    above = sum(0 < line < code.co_firstlineno for line in lines)  # Of nodes, so that no comment moves it.
    return digest([above, [each[2:] for each in code.co_positions() if code.co_name == "<lambda>"]])


def _own_code(value: object, seen: dict[int, object]) -> Iterator[_Code]:
    """Yield the user's modules, classes and functions in a value, such as an estimator with its settings."""
    if id(value) in seen or not getattr(value, "watch_code", True):
        return
    seen[id(value)] = value
    inner: list[object] = []
    if isinstance(value, FunctionType | MethodType | classmethod | staticmethod | property | partial):
        inner = [getattr(value, name, None) for name in _WRAPPED]
    elif isinstance(value, list | tuple | Mapping):
        inner = list(value.values() if isinstance(value, Mapping) else value)
    elif not isinstance(value, ModuleType | type):
        has_attributes = callable(value) or _is_own(type(value))
        attributes = getattr(value, "__dict__", None) if has_attributes else None
        inner = [type(value), value.get_params(deep=False) if hasattr(value, "get_params") else attributes]
    if isinstance(value, _Code) and _is_own(value):
        yield value
        inner += [_variables(value), *([value.__bases__, vars(value)] if isinstance(value, type) else [])]
    for each in inner:
        yield from _own_code(each, seen)


def _is_own(code: _Code) -> bool:
    """Return whether the user wrote it. The methods that a dataclass or a named tuple gains do not count."""
    name = _module_name(code)
    is_generated = isinstance(code, FunctionType) and code.__code__.co_qualname.startswith("__create_fn__")
    if is_generated or name.startswith("namedtuple_"):
        return False
    return _is_own_module(name, getattr(sys.modules.get(name), "__file__", None))


@cache
def _is_own_module(name: str, file: str | None) -> bool:
    """Return whether a module is neither clozekit's, nor Python's, nor an installed package's."""
    package, path = name.partition(".")[0], Path(file or "")
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    is_pythons = package in sys.stdlib_module_names or path.is_relative_to(sysconfig.get_path("stdlib"))
    return not (package == "clozekit" or is_installed or is_pythons)


def _module_name(code: _Code) -> str:
    if isinstance(code, FunctionType):
        return str(code.__globals__.get("__name__"))
    return code.__name__ if isinstance(code, ModuleType) else code.__module__


def _variables(code: _Code) -> dict[str, object]:
    """Return the values that the code reads and its source may not show.

    A closure gets them from its maker, a script from its command line, and a notebook from any of its cells.
    """
    is_script = _module_name(code) == "__main__"
    if not isinstance(code, FunctionType):
        return {name: each for name, each in vars(code).items() if is_script and not name.startswith("_")}
    cells = zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
    variables = {name: cell.cell_contents for name, cell in cells}
    if is_script:
        steps = [step for inner in _with_inner(code.__code__) for step in dis.get_instructions(inner)]
        names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & code.__globals__.keys()
        variables |= {name: code.__globals__[name] for name in names}
        variables |= {"*": code.__defaults__, "**": code.__kwdefaults__}
    return variables


def _data(variables: dict[str, object]) -> dict[str, object]:
    """Return the variables that hold no code, whose source is hashed instead."""
    return {
        name: value
        for name, value in variables.items()
        if not isinstance(value, _Code) and not hasattr(value, "__get__")
    }


def _file_of(code: _Code) -> _File | None:
    """Return the file or cell that defines it. A notebook's class has none, but its methods have."""
    module = _module_name(code)
    if not isinstance(code, FunctionType):
        path = getattr(sys.modules.get(module), "__file__", None)
        return (module, path) if path else None
    path, loader = code.__code__.co_filename, code.__globals__.get("__loader__")
    if isinstance(loader, SourceFileLoader) and code.__code__ not in _compiled(_source(path)):
        raise OSError(f"{path} has changed since it was imported.")
    return module, path


def _check_is_loaded(module: str, path: str) -> None:
    """Raise OSError if the file was saved after its import, so that other code than its own would run."""
    loaded = getattr(sys.modules.get(module), "__dict__", {})
    compiled = None if sys.dont_write_bytecode else loaded.get("__cached__")
    if compiled and Path(compiled).is_file() and Path(compiled).stat().st_mtime < Path(path).stat().st_mtime:
        raise OSError(f"{path} has changed since it was imported.")
    for value in list(loaded.values()):
        if isinstance(value, FunctionType) and value.__globals__ is loaded:
            _file_of(value)


def _imported_by(module: str, path: str) -> Iterator[_File]:
    """Yield the user's files that a file imports, inside its functions too, without importing them."""
    package = module if Path(path).stem == "__init__" else module.rpartition(".")[0]
    package = getattr(sys.modules.get(module), "__package__", None) or package
    names = [package]
    for node in ast.walk(_parsed(_source(path))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{parent}.{alias.name}" for alias in node.names]
    for top, *rest in (name.split(".") for name in names):
        spec = find_spec(top) if top not in ("", "__main__") else None
        if spec and _is_own_module(top, spec.origin):
            found = [(top, Path(spec.origin))] if spec.origin else []
            for folder in spec.submodule_search_locations or []:
                for depth in range(1, len(rest) + 1):
                    name, stem = ".".join([top, *rest[:depth]]), Path(folder, *rest[:depth])
                    found += [(name, stem / "__init__.py"), (name, stem.with_suffix(".py"))]
            files = [(name, str(file)) for name, file in found if file.is_file()]
            yield from (file for file in files if _is_own_module(*file))


def _source(path: str) -> bytes:
    """Return a file's source, or a cell's, which a notebook keeps in `linecache`."""
    cell = [] if Path(path).is_file() else linecache.getlines(path)
    return "".join(cell).encode() or Path(path).read_bytes()


@cache
def _parsed(source: bytes) -> ast.Module:
    """Return the syntax tree, with no docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return tree


@cache
def _compiled(source: bytes) -> set[CodeType]:
    """Return the code of every function that importing this source would define."""
    return set(_with_inner(compile(source, "", "exec", dont_inherit=True)))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
