"""The node's HTTP API, on its Unix socket."""

import http.client
import json
import os
import socket
import threading
import time
from typing import Any

from . import _program
from ._errors import Error, RefusedError, UnreachableError

Json = dict[str, Any]

# A node that restarts is waited for this long.
PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.1


def bytes_of(text: str | list[int]) -> bytes:
    """The API gives bytes as a string if they are UTF-8, and otherwise as numbers."""
    return text.encode() if isinstance(text, str) else bytes(text)


def has_ended(state: str) -> bool:
    """Whether a job in this state gets no more results."""
    return state not in ("queued", "running")


def find_socket() -> str:
    """The path of the node's socket. This starts a node if none is running, as the command line does."""
    return os.fsdecode(bytes_of(json.loads(_program.output_of("for-python", "connect"))))


class _UnixHttp(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("troc")
        self._path = path

    def connect(self) -> None:
        # A socket's path may have only 107 bytes, so the socket is reached through a descriptor.
        descriptor = os.open(self._path, os.O_PATH)
        try:
            self.sock = socket.socket(socket.AF_UNIX)
            self.sock.connect(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)


class Connection:
    """One connection, which threads may share. Each request must be safe to repeat, as it is after a break."""

    def __init__(self, socket_path: str, patience_seconds: float = PATIENCE_SECONDS) -> None:
        self._path = socket_path
        self._patience_seconds = patience_seconds
        self._http = _UnixHttp(socket_path)
        self._lock = threading.Lock()
        # Counts the breaks. What was uploaded before one may be gone.
        self.breaks = 0

    def get(self, route: str) -> Any:
        return json.loads(self.download(route))

    def post(self, route: str, body: Json | None = None) -> Any:
        return json.loads(self._request("POST", route, json.dumps(body).encode() if body else b""))

    def download(self, route: str) -> bytes:
        body: bytes = self._request("GET", route, None)
        return body

    def upload(self, content: bytes | memoryview) -> Json:
        """Stores a blob, and gives its `digest` and `size`."""
        blob: Json = json.loads(self._request("POST", "/blobs", content))
        return blob

    def open_stream(self, route: str) -> http.client.HTTPResponse:
        """Gives an answer that is still coming. The connection serves nothing else until `close`."""
        response: http.client.HTTPResponse = self._request("GET", route, None, reads=False)
        return response

    def read_content(self, job: str, content: Json) -> bytes:
        """The bytes that a `Content` of a job's result stands for."""
        if "inline" in content:
            return bytes_of(content["inline"])
        if "blob" in content:
            return self.download(f"/jobs/{job}/blobs/{content['blob']['digest']}")
        part = content["packed"]
        return self.read_content(job, {"blob": part["pack"]})[part["offset"] : part["offset"] + part["size"]]

    def close(self) -> None:
        with self._lock:
            self._http.close()

    def _request(self, method: str, route: str, body: bytes | memoryview | None, reads: bool = True) -> Any:
        deadline = None
        while True:
            try:
                return self._request_once(method, route, body, reads)
            except (OSError, http.client.HTTPException) as error:
                deadline = deadline or time.monotonic() + self._patience_seconds
                if time.monotonic() >= deadline:
                    raise UnreachableError(f"cannot reach the node at {self._path}: {error}") from None
                time.sleep(_RETRY_SECONDS)

    def _request_once(self, method: str, route: str, body: bytes | memoryview | None, reads: bool) -> Any:
        with self._lock:
            try:
                try:
                    self._http.request(method, "/v1" + route, body, {"content-type": "application/json"})
                except BrokenPipeError:
                    # A node that refuses an upload, as when its disk is full, answers before it has read all.
                    response = self._http.getresponse()
                    answer = response.read()
                    self._break()
                else:
                    response = self._http.getresponse()
                    if not reads and response.status == http.HTTPStatus.OK:
                        return response
                    answer = response.read()
            except BaseException:
                self._break()
                raise
        if response.status < http.HTTPStatus.BAD_REQUEST:
            return answer
        kind = RefusedError if response.status < http.HTTPStatus.INTERNAL_SERVER_ERROR else Error
        raise kind(json.loads(answer)["error"])

    def _break(self) -> None:
        self._http.close()
        self.breaks += 1
