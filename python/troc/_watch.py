"""What an executor must ask its node, as the stream of results does not tell it."""

import sys
import time
from collections.abc import Callable, Collection

from ._api import Connection

# A job may lack nodes for a moment, while its owner searches for them.
_WARN_AFTER_SECONDS = 10


def count_slots(connection: Connection, trusted_grids: Collection[str]) -> int:
    """The slots of the caller's site, and of the other sites in the trusted grids."""
    own = connection.get("/node")
    trusted = {name.lower() for name in trusted_grids}
    return int(own["slots"]) + sum(
        peer["slots"]
        for peer in connection.get("/peers")
        if peer["site_id"] == own["site_id"] or not trusted.isdisjoint(map(str.lower, peer["grids"]))
    )


def _why_waiting(connection: Connection, job: str) -> str:
    """A warning for a job that no node can run."""
    reasons = connection.get(f"/jobs/{job}/explain")["reasons"]
    lines = [f"  {reason['text']}" for reason in reasons]
    lines.append("  calls stay in your site, unless `trusted_grids` names the grids that they may go to")
    return "\n".join([f"troc: warning: no node can run the calls of job {job} so far:", *lines])


class Watch:
    """Notices tasks that a command has canceled, and warns if no node can run the job."""

    def __init__(self, job: str, connection: Connection) -> None:
        self.connection = connection
        self._job = job
        self._canceled_count = 0
        self._lacks_nodes_since: float | None = None
        self._has_warned = False

    def check_job(self, cancel_tasks_where: Callable[[Callable[[int], bool]], None]) -> None:
        status = self.connection.get(f"/jobs/{self._job}")
        if status["state"] != "canceled" and status["tasks"]["canceled"] != self._canceled_count:
            ranges = self.connection.get(f"/jobs/{self._job}/canceled")["tasks"]
            cancel_tasks_where(lambda task: any(first <= task <= last for first, last in ranges))
            self._canceled_count = status["tasks"]["canceled"]
        now = time.monotonic()
        self._lacks_nodes_since = (self._lacks_nodes_since or now) if status["lacks_nodes"] else None
        if now > (self._lacks_nodes_since or now) + _WARN_AFTER_SECONDS and not self._has_warned:
            self._has_warned = True
            print(_why_waiting(self.connection, self._job), file=sys.stderr)
