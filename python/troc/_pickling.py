"""Pickling calls, so that their large parts travel as blobs of their own."""

import functools
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle

from . import _reductions, _worker
from ._blobs import Blob, Blobs
from ._errors import RefusedError

# An array or an argument of this size is sent to each node only once.
LARGE_BYTES = 256 << 10
# One of a task's files holds its calls.
MAX_BLOBS = _worker.MAX_FILES - 1

# Each mapped array takes a descriptor at the node. An object's further arrays stay inside its pickle.
_MAX_MAPPED_ARRAYS = 64
_MAX_LARGE_ARGUMENTS = 32
# Large arguments are looked for inside tuples, lists and dicts of up to so many items, down to this depth.
_MAX_SEARCHED_ITEMS = 32
_MAX_SEARCH_DEPTH = 6


class Pickled(NamedTuple):
    """A pickle, the digests of its arrays in order, and all the blobs that loading it needs."""

    data: bytes
    buffer_digests: list[str]
    blobs: frozenset[Blob]


@dataclass(frozen=True, eq=False, repr=False)
class Ref:
    """What `Executor.put` gives. Wherever this is among a call's arguments, the call gets the object itself."""

    _store: Blobs
    _pickle_digest: str
    _buffer_digests: list[str]
    _blobs: frozenset[Blob]
    _is_kept: bool

    def __repr__(self) -> str:
        return f"<troc.Ref to {sum(blob.size for blob in self._blobs)} bytes>"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, store: Blobs) -> None:
        self._file = io.BytesIO()
        self._store = store
        self._arrays: list[pickle.PickleBuffer] = []
        self._blobs: set[Blob] = set()
        # A method as the callback would make a cycle, which would keep the caller's objects alive.
        super().__init__(self._file, 5, functools.partial(_stays_inside, self._arrays))

    def reducer_override(self, value: object) -> Any:
        if type(value) is not Ref:
            return _reductions.reduction_of(value) or super().reducer_override(value)
        if value._store is not self._store:
            raise RefusedError("an object from `put` can go only to calls of the same executor")
        self._blobs |= value._blobs
        return _worker.load_stored, (value._pickle_digest, value._buffer_digests, value._is_kept)

    def pickled(self, value: object) -> Pickled:
        self.dump(value)
        arrays = [self._store.store(array.raw()) for array in self._arrays]
        return Pickled(
            self._file.getvalue(), [blob.digest for blob in arrays], frozenset(self._blobs.union(arrays))
        )


def _stays_inside(arrays: list[pickle.PickleBuffer], array: pickle.PickleBuffer) -> bool:
    if array.raw().nbytes < LARGE_BYTES or len(arrays) == _MAX_MAPPED_ARRAYS:
        return True
    arrays.append(array)
    return False


class _ReplacingPickler(_Pickler):
    """Writes references in place of some objects, which are given by their ids."""

    def __init__(self, store: Blobs, refs: dict[int, Ref]) -> None:
        self._refs = refs
        super().__init__(store)

    def persistent_id(self, value: object) -> Ref | None:
        return self._refs.get(id(value))


def put(store: Blobs, value: object) -> Ref:
    return _stored(store, _Pickler(store).pickled(value), is_kept=True)


def pickle_call(store: Blobs, call: tuple[object, tuple[Any, ...], dict[str, Any]]) -> Pickled:
    """Pickles a function with its arguments and keyword arguments."""
    pickled = _Pickler(store).pickled(call)
    if len(pickled.data) >= LARGE_BYTES:
        refs: dict[int, Ref] = {}
        for part in _parts_of(call, _MAX_SEARCH_DEPTH):
            if id(part) not in refs and len(refs) < _MAX_LARGE_ARGUMENTS:
                alone = _Pickler(store).pickled(part)
                if len(alone.data) >= LARGE_BYTES:
                    refs[id(part)] = _stored(store, alone, is_kept=False)
        if refs:
            pickled = _ReplacingPickler(store, refs).pickled(call)
    if len(pickled.blobs) > MAX_BLOBS:
        raise RefusedError(
            f"a call may need at most {MAX_BLOBS} large arrays and objects from `put`; put them in one list"
        )
    return pickled


def _stored(store: Blobs, pickled: Pickled, is_kept: bool) -> Ref:
    blob = store.store(pickled.data)
    return Ref(store, blob.digest, pickled.buffer_digests, pickled.blobs | {blob}, is_kept)


def _parts_of(value: Any, depth: int) -> Iterator[object]:
    if depth > 0 and type(value) is functools.partial:
        inner = [value.func, *value.args, *value.keywords.values()]
    elif depth > 0 and type(value) in (tuple, list, dict) and len(value) <= _MAX_SEARCHED_ITEMS:
        inner = list(value.values() if type(value) is dict else value)
    else:
        yield value
        return
    for item in inner:
        yield from _parts_of(item, depth - 1)
