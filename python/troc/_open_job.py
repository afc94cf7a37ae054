"""An open job that ends with this process."""

import contextlib
import http.client
import itertools
import json
import threading
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _api, _options
from ._api import Connection, Json
from ._batches import Batch
from ._errors import Error, RefusedError, UnreachableError


class OpenJob:
    """The node cancels the job once nobody follows its results, which a thread of this object does.

    The `options` are `name`, `priority`, `max_running`, `site_only`, and `grid` with one name or several.
    That thread gives each result to `on_result`. Last, it gives `on_end` the reason why no more will come.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        on_result: Callable[[Json], None] = lambda result: None,
        on_end: Callable[[str], None] = lambda reason: None,
    ) -> None:
        self.socket_path = _api.find_socket()
        # Batches must go over the connection that has uploaded their blobs.
        self.connection = Connection(self.socket_path)
        self._keys = itertools.count()
        self.id: str = self._submit(options)
        self._follower = threading.Thread(
            target=self._follow, args=(on_result, on_end), name="troc-results", daemon=True
        )
        self._follower.start()

    def add(self, batch: Batch) -> int:
        """Adds a batch, and gives the number of its first task."""
        options = batch["spec"].get("options", {}) | {"key": str(next(self._keys))}
        keyed = batch | {"spec": batch["spec"] | {"options": options}}
        (added,) = self.connection.post(f"/jobs/{self.id}/batches", {"batches": [keyed]})
        return int(added["first_task"])

    def cancel_tasks(self, tasks: Iterable[int]) -> None:
        self.connection.post(f"/jobs/{self.id}/cancel-tasks", {"tasks": [[task, task] for task in tasks]})

    def close(self) -> None:
        """Lets the job end with the tasks that it has."""
        self.connection.post(f"/jobs/{self.id}/close")

    def cancel(self) -> None:
        """Stops the job. If the node is not running, it does that by itself after its next start."""
        with (
            contextlib.closing(Connection(self.socket_path, 0)) as own,
            contextlib.suppress(UnreachableError),
        ):
            own.post(f"/jobs/{self.id}/cancel")

    def disconnect(self) -> None:
        self.connection.close()

    def _submit(self, options: Mapping[str, Any]) -> str:
        given = {name: value for name, value in options.items() if value is not None}
        names = (urllib.parse.quote(name, safe="") for name in _options.texts_of(given.pop("grid", [])))
        grids = [self.connection.get(f"/grids/{name}/id") for name in names]
        spec = given | {"grid": next(iter(grids), None)}
        spec["options"] = {"open": True, "ends_with_client": True, "more_grids": grids[1:]}
        try:
            return str(self.connection.post("/jobs", {"spec": spec})["id"])
        except RefusedError as error:
            if "unknown field `ends_with_client`" in str(error) or "unknown field `options`" in str(error):
                raise RefusedError(
                    "the running node is older than this package; stop it with `troc node stop`, and start it again"
                ) from None
            raise

    def _follow(self, on_result: Callable[[Json], None], on_end: Callable[[str], None]) -> None:
        connection = Connection(self.socket_path)
        reason, last_seq = "its results could not be read", 0
        try:
            while True:
                # A job that had ended before the stream began has all its results in that stream.
                state = connection.get(f"/jobs/{self.id}")["state"]
                stream = connection.open_stream(
                    f"/jobs/{self.id}/results/stream?answers=true&after={last_seq}"
                )
                while line := _next_line(stream):
                    result = json.loads(line)
                    last_seq = result["seq"]
                    on_result(result)
                connection.close()
                if _api.has_ended(state):
                    reason = f"job {self.id} {'was canceled' if state == 'canceled' else 'has ended'}"
                    return
        except Error as error:
            reason = str(error)
        finally:
            connection.close()
            on_end(reason)


def _next_line(stream: http.client.HTTPResponse) -> bytes | None:
    """Gives nothing at the stream's end, or if it has broken."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        line = stream.readline()
        return line if line.endswith(b"\n") else None
    return None
