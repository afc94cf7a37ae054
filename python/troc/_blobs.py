"""Storing large pieces of memory at the node, each only once."""

import hashlib
import threading
from typing import NamedTuple

from ._api import Connection

# Pieces of one size are compared only if they agree in this many bytes at each end.
_SAMPLE_BYTES = 1024
# Comparing with a copy is several times as fast as hashing. The copies take at most this much memory.
_MAX_COPIED_BYTES = 1 << 30


class Blob(NamedTuple):
    digest: str
    size: int


class Blobs:
    """Uploads pieces that are new. It compares their bytes, as a program may change an array between two calls."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._breaks = connection.breaks
        self._stored: set[Blob] = set()
        self._samples: set[int] = set()
        # Copies of the pieces that have come more than once, by their samples. The one used last comes last.
        self._copies: dict[int, tuple[bytes, Blob]] = {}

    def store(self, piece: bytes | memoryview) -> Blob:
        sample = hash((len(piece), bytes(piece[:_SAMPLE_BYTES]), bytes(piece[-_SAMPLE_BYTES:])))
        with self._lock:
            if self._breaks != self._connection.breaks:
                # A node that has restarted has dropped the uploads that no job had.
                self._breaks = self._connection.breaks
                self._stored.clear()
            blob = self._identify(piece, sample) if sample in self._samples else None
            if blob is None or blob not in self._stored:
                blob = Blob(**self._connection.upload(piece))
                self._stored.add(blob)
                self._samples.add(sample)
            return blob

    def forget_copies(self) -> None:
        self._copies = {}

    def _identify(self, piece: bytes | memoryview, sample: int) -> Blob:
        copy, blob = self._copies.pop(sample, (b"", None))
        if blob is None or len(copy) != len(piece) or not copy.startswith(piece):
            blob = Blob(hashlib.sha256(piece).hexdigest(), len(piece))
            if blob not in self._stored or len(piece) > _MAX_COPIED_BYTES:
                return blob
            copy = bytes(piece)
        self._copies[sample] = (copy, blob)
        while sum(len(kept) for kept, _ in self._copies.values()) > _MAX_COPIED_BYTES:
            del self._copies[next(iter(self._copies))]
        return blob
