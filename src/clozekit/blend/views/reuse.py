"""Work that many fits on one sheet can share: loading a frozen model, and reading a text with it."""

import hashlib
import os
import sqlite3
import time
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from torch import Tensor

from clozekit.blend.views.view import View
from clozekit.data.examples import Row
from clozekit.errors import InputError, first_line
from clozekit.models.backbone import Backbone, TorchEncoder, TorchReader
from clozekit.models.batch import Batch
from clozekit.models.checkpoint import is_pinned, load_bare
from clozekit.models.hardware import Hardware
from clozekit.progress import log
from clozekit.runtime.encoder import Floats, Reader
from clozekit.runtime.tokens import Encoded
from clozekit.templates.pattern import Pattern

_MEGABYTE = 10**6
_DEFAULT_MEGABYTES = 2000
_MOST_REMEMBERED_ROWS = 2000
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, written REAL, vector BLOB);
    CREATE INDEX IF NOT EXISTS by_age ON vectors (written);
"""
_USED_BYTES = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = "DELETE FROM vectors WHERE rowid IN (SELECT rowid FROM vectors ORDER BY written LIMIT 64)"


@dataclass(frozen=True)
class VectorCache:
    """One SQLite file, which threads and processes may share. When it is full, the oldest vectors go."""

    path: Path
    most_bytes: int

    @classmethod
    def from_environment(cls) -> "VectorCache | None":
        """None if the user has turned it off."""
        megabytes = os.environ.get("CLOZEKIT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"CLOZEKIT_CACHE_MB must be a whole number of megabytes, not {megabytes!r}.")
        caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        folder = Path(os.environ.get("CLOZEKIT_CACHE") or caches / "clozekit").expanduser()
        return cls(folder / "features.sqlite", int(megabytes) * _MEGABYTE) if int(megabytes) else None

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the vectors that it has, of those asked for. A damaged one counts as missing."""
        with self._transaction() as database:
            query = "SELECT key, vector FROM vectors WHERE key = ?"
            rows = [row for key in keys for row in database.execute(query, (key,))]
        return {key: stored[:-4] for key, stored in rows if stored == _with_checksum(key, stored[:-4])}

    def put(self, vectors: Mapping[bytes, bytes]) -> None:
        with self._transaction() as database:
            rows = [(key, time.time(), _with_checksum(key, vector)) for key, vector in vectors.items()]
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            while database.execute(_USED_BYTES).fetchone()[0] > self.most_bytes:
                if not database.execute(_DROP_OLDEST).rowcount:
                    break

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # A vector tells much about its text, so only its owner may read the file.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(mode=0o600)
        with closing(sqlite3.connect(self.path, timeout=60)) as database:
            database.executescript(_SCHEMA)
            with database:
                yield database


def _with_checksum(key: bytes, vector: bytes) -> bytes:
    """SQLite notices damage to its own structure, but not to the data in it."""
    return vector + zlib.crc32(key + vector).to_bytes(4)


@dataclass
class _Scope:
    cache: VectorCache | None
    backbones: set[Backbone] = field(default_factory=set)
    """Held here so that they stay loaded between fits."""
    rows: dict[str, dict[Row, Floats]] = field(default_factory=dict)
    """What each reader has given so far."""


_scope: ContextVar[_Scope | None] = ContextVar("reusing_features", default=None)
_shared: WeakValueDictionary[str, Backbone] = WeakValueDictionary()
_identities: WeakKeyDictionary[Backbone, str] = WeakKeyDictionary()
"""What tells a frozen model's outputs from any other's. A model that is not here is never cached."""


@contextmanager
def reusing_features() -> Iterator[None]:
    """In this block and this thread, a frozen model loads once, and its vectors are cached on disk."""
    token = _scope.set(_scope.get() or _Scope(VectorCache.from_environment()))
    try:
        yield
    finally:
        _scope.reset(token)


def frozen_backbone(
    view: View, hardware: Hardware, load: Callable[[], Backbone], usual_model: str | None = None
) -> Backbone:
    """Return the model of a view that will not be tuned, ready to predict.

    In `reusing_features` the `usual_model` opens without Transformers, whose import is most of the wait.
    """
    identity = f"{type(view).__name__} {view.revision} {view.model_revision()} {hardware}"
    scope = _scope.get()
    if scope is None or (backbone := _shared.get(identity)) is None:
        if scope and usual_model and is_pinned(view.get_params()["model"], usual_model):
            backbone = Backbone(*load_bare(usual_model), hardware)
        else:
            backbone = load()
        backbone.prepare_to_predict()
        _identities[backbone] = identity
    if scope:
        _shared[identity] = backbone
        scope.backbones.add(backbone)
    return backbone


def cached_reader(
    backbone: Backbone, pattern: Pattern, name: str, read: Callable[[Batch], Tensor], settings: str = ""
) -> Reader:
    """Return the reader whose output `name` is `read`. In `reusing_features`, it has a cache.

    `settings` are those that change what `read` gives for the same tokens.
    """
    encoder, scope = TorchEncoder(backbone, lambda batch: {name: read(batch)}), _scope.get()
    if scope is None or backbone not in _identities:
        return TorchReader(pattern.row_tokenizer, encoder)
    reader = f"{_identities[backbone]} {read.__name__} {settings}"

    def encode(windows: Sequence[Encoded]) -> dict[str, Floats]:
        if scope.cache is None:
            return encoder(windows)
        keys, vectors = [_key(reader, window) for window in windows], {}
        with _giving_up_on_errors(scope):
            vectors = scope.cache.get(keys)
        if missing := {key: window for key, window in zip(keys, windows, strict=True) if key not in vectors}:
            outputs = encoder(list(missing.values()))[name]
            vectors |= (new := {key: output.tobytes() for key, output in zip(missing, outputs, strict=True)})
            with _giving_up_on_errors(scope):
                if scope.cache:
                    scope.cache.put(new)
        return {name: np.stack([np.frombuffer(vectors[key], np.float32) for key in keys])}

    memory = scope.rows.setdefault(f"{reader} {pattern.state()}", {})
    return _RememberingReader(pattern.row_tokenizer, encode, name, memory)


@dataclass(frozen=True)
class _RememberingReader(Reader):
    """Every fold reads the same rows, and asking the tokenizer and the cache again slows `check` by 40%."""

    name: str
    memory: dict[Row, Floats]
    """The output for each of a row's windows."""

    def _encode(self, rows: Sequence[Row]) -> tuple[dict[str, Floats], list[int]]:
        found: dict[Row, Floats] = {}
        if new := [row for row in rows if row not in self.memory]:
            outputs, counts = super()._encode(new)
            found = dict(zip(new, np.split(outputs[self.name], np.cumsum(counts)), strict=False))
        if len(self.memory) < _MOST_REMEMBERED_ROWS:
            self.memory.update(found)
        by_row = list(map(ChainMap(found, self.memory).__getitem__, rows))
        return {self.name: np.concatenate(by_row)}, list(map(len, by_row))


def _key(reader: str, window: Encoded) -> bytes:
    """The tokens stand for the text, and for the template and the limit on its length too."""
    tokens = np.stack([window.ids, window.roles, window.segments])
    return hashlib.sha256(reader.encode() + tokens.tobytes()).digest()


@contextmanager
def _giving_up_on_errors(scope: _Scope) -> Iterator[None]:
    """A cache that is damaged, full or read-only should cost time, and not the user's work."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        assert scope.cache
        log.warning(
            f"Going on without the cache {scope.cache.path}: {first_line(error)}. It is safe to delete, and "
            "CLOZEKIT_CACHE names another folder for it."
        )
        scope.cache = None
