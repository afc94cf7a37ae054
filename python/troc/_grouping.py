"""Which waiting calls become the next task. This does no IO, and reads no clock.

A task costs about a millisecond, which is more than a quick call takes. So only a few tasks for each slot are at the
node at once. The calls that pile up meanwhile share tasks, as far as earlier calls have shown them to be quick.
"""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import Generic, Protocol, TypeVar

from ._blobs import Blob
from ._pickling import MAX_BLOBS, Pickled

TASK_SECONDS = 0.05
MAX_TASK_CALLS = 2000
MAX_TASK_BYTES = 1 << 20

_TASKS_PER_SLOT = 2
# Even with few slots, some tasks must wait at the node, or it would never rent further nodes.
_LEAST_TASKS = 8
_MAX_KINDS = 1000
# The share of the estimate that the latest measurement makes up.
_NEW_WEIGHT = 0.25


class Groupable(Protocol):
    # Calls of one kind are expected to take about the same time.
    kind: Hashable
    pickled: Pickled
    runs_alone: bool

    def is_wanted(self) -> bool: ...


Call = TypeVar("Call", bound=Groupable)


def most_tasks(slots: int) -> int:
    """How many tasks may be at the node at once."""
    return max(_LEAST_TASKS, _TASKS_PER_SLOT * slots + 2)


class Grouping(Generic[Call]):
    def __init__(self) -> None:
        self.waiting: deque[Call] = deque()
        self._seconds: dict[Hashable, float] = {}

    def put_back(self, calls: Iterable[Call]) -> None:
        """Lets calls that must run again go first."""
        self.waiting.extendleft(reversed(list(calls)))

    def on_measured(self, kind: Hashable, seconds: float) -> None:
        before = self._seconds.pop(kind, seconds)
        # A slow call counts in full at once, because grouping slow calls costs more than not grouping quick ones.
        self._seconds[kind] = seconds if seconds > TASK_SECONDS else before + _NEW_WEIGHT * (seconds - before)
        if len(self._seconds) > _MAX_KINDS:
            del self._seconds[next(iter(self._seconds))]

    def take_task(self, slots: int) -> list[Call]:
        """Takes the calls of one task, and leaves enough for the other slots. It is empty if no call waits."""
        most_calls = min(MAX_TASK_CALLS, len(self.waiting) // max(slots, 1) + 1)
        calls: list[Call] = []
        seconds, size, blobs = 0.0, 0, set[Blob]()
        while self.waiting and len(calls) < most_calls:
            call = self.waiting[0]
            if call.is_wanted():
                seconds += TASK_SECONDS if call.runs_alone else self._seconds.get(call.kind, TASK_SECONDS)
                size += len(call.pickled.data)
                blobs.update(call.pickled.blobs)
                if calls and (seconds >= TASK_SECONDS or size > MAX_TASK_BYTES or len(blobs) > MAX_BLOBS):
                    break
                calls.append(call)
            self.waiting.popleft()
        return calls
