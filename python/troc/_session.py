"""The threads and the state behind an executor: sending its calls as tasks, and settling their futures."""

import contextlib
import itertools
import os
import pickle
import threading
import time
from collections.abc import Callable
from typing import Any

from . import _grouping
from ._api import Connection, Json
from ._calls import Call, failure_of
from ._errors import BrokenExecutorError, Error, UnreachableError
from ._open_job import OpenJob
from ._prints import Prints
from ._shipment import Shipment
from ._watch import Watch, count_slots
from ._worker import Reply

_WATCH_SECONDS = 0.5
_RECOUNT_SECONDS = 10

# The calls that travel as one task.
_Task = list[Call]


class Session:
    """One thread sends tasks, one takes their results, and one watches the job. `_changed` guards the state."""

    def __init__(self, shipment: Shipment, job_options: dict[str, Any], cpus: int) -> None:
        self.process_id = os.getpid()
        self._shipment = shipment

        self._job_options = job_options
        self._cpus = cpus
        self._changed = threading.Condition()
        self._grouping = _grouping.Grouping[Call]()
        self._unsent: list[_Task] = []
        self._being_sent: list[_Task] = []
        self._sent: dict[int, _Task] = {}
        # The results whose futures are being settled.
        self._settling = 0
        self._has_cancellations = False
        self._is_closing = False
        # Why the job takes no more tasks, once that is so.
        self.end_reason: str | None = None
        self._ended = threading.Event()
        self._prints = Prints()
        self.job = OpenJob(job_options, self._on_result, self._on_job_ended)
        self._downloads = Connection(self.job.socket_path)
        self.slots = self._count_slots(self.job.connection)
        for name, target in (("troc-tasks", self._keep_sending), ("troc-watch", self._keep_watching)):
            threading.Thread(target=target, name=name, daemon=True).start()

    def check_open(self) -> None:
        if os.getpid() != self.process_id:
            raise RuntimeError("a forked process cannot use its parent's executor; make another one")
        if self._is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self.end_reason is not None:
            raise BrokenExecutorError(self.end_reason)

    def add(self, call: Call) -> None:
        with self._changed:
            self.check_open()
            self._shipment.check_modules()
            call.future.add_done_callback(self._on_future_done)
            self._grouping.waiting.append(call)
            self._make_tasks()

    def close(self, cancels_waiting: bool = False) -> None:
        """Takes no more calls, and lets the job end after the last one."""
        if os.getpid() != self.process_id:
            return

        with self._changed:
            self._is_closing = True
            waiting = list(self._grouping.waiting) if cancels_waiting else []
            self._changed.notify_all()
        for call in waiting:
            call.future.cancel()

    def wait(self) -> None:
        """Waits for the end that follows `close`. Ctrl-C cancels all calls."""
        try:
            self._ended.wait()
        except KeyboardInterrupt:
            self.abort()
            raise

    def abort(self) -> None:
        """Cancels the job, and every call that has not ended."""
        self.close()
        for call in self._stop_and_take_calls("the executor was stopped"):
            call.future.cancel()
        self.job.cancel()
        self._ended.set()

    def _count_slots(self, connection: Connection) -> int:
        slots = count_slots(connection, self._job_options["grid"]) // self._cpus
        return min(slots, self._job_options["max_running"] or slots)

    def _tasks(self) -> list[_Task]:
        return [*self._unsent, *self._being_sent, *self._sent.values()]

    def _count_tasks(self) -> int:
        return len(self._unsent) + len(self._being_sent) + len(self._sent)

    def _make_tasks(self) -> None:
        """Makes tasks of the waiting calls, as far as the node may have more."""
        while self._count_tasks() < _grouping.most_tasks(self.slots):
            calls = self._grouping.take_task(self.slots)
            if not calls:
                break
            for call in calls:
                call.future._is_at_node = True
            self._unsent.append(calls)
        if self._unsent or self._is_closing:
            self._changed.notify_all()

    def _on_future_done(self, future: Any) -> None:
        if future.cancelled() and future._is_at_node:
            with self._changed:
                self._has_cancellations = True
                self._changed.notify_all()

    def _is_finished(self) -> bool:
        return self._is_closing and not (self._grouping.waiting or self._count_tasks() or self._settling)

    def _keep_sending(self) -> None:
        try:
            while self._send_once():
                pass
            if self.end_reason is None:
                self.job.close()
        except Exception as error:
            self._fail_all_calls(str(error))
            self.job.cancel()

    def _send_once(self) -> bool:
        """Waits for tasks to send or to cancel, and does that. Returns false if there will be no more."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._unsent or self._has_cancellations or self._is_finished() or self.end_reason
            )
            if self._is_finished() or self.end_reason:
                return False
            unwanted = self._take_unwanted() if self._has_cancellations else []
            tasks = self._being_sent = self._unsent
            self._unsent = []
        if unwanted:
            self.job.cancel_tasks(unwanted)
        if tasks:
            self._send(tasks)
        return True

    def _take_unwanted(self) -> list[int]:
        """Forgets the tasks all of whose calls are canceled, and gives the numbers of those that the node has."""
        self._has_cancellations = False
        self._unsent = [task for task in self._unsent if any(map(Call.is_wanted, task))]
        numbers = [number for number, task in self._sent.items() if not any(map(Call.is_wanted, task))]
        for number in numbers:
            del self._sent[number]
        self._make_tasks()
        return numbers

    def _send(self, tasks: list[_Task]) -> None:
        try:
            pickles = [[call.pickled for call in task] for task in tasks]
            first = self.job.add(self._shipment.batch_of(pickles, self.job.connection))
            self._shipment.on_added()
            numbered = dict(zip(itertools.count(first), tasks))
        except UnreachableError:
            raise
        except Error as error:
            numbered = {}
            for task in tasks:
                for call in task:
                    call.fail(type(error)(str(error)))
        with self._changed:
            self._being_sent = []
            self._sent |= numbered
            self._make_tasks()
            self._changed.notify_all()

    def _on_result(self, result: Json) -> None:
        with self._changed:
            # A result can come before the answer that gives its task's number.
            self._changed.wait_for(lambda: result["task"] in self._sent or not self._being_sent)
            task = self._sent.pop(result["task"], None)
            self._settling += 1
        try:
            if task:
                self._settle(task, result)
        finally:
            with self._changed:
                self._settling -= 1
                self._make_tasks()

    def _settle(self, calls: list[Call], result: Json) -> None:
        def read(content: Json) -> bytes:
            return self._downloads.read_content(self.job.id, content)

        try:
            logs = {log: read(result["report"][log]) for log in ("stdout", "stderr")}
            replies = (
                [Reply(*reply) for reply in pickle.loads(read(result["answer"]))]
                if "answer" in result
                else []
            )
        except Exception as error:
            for call in calls:
                call.fail(Error(f"cannot read the result from node {result['node']}: {error}"))
            return
        if replies:
            self._prints.show_rest(result, logs)
            self._settle_replies(calls, replies, result["node"])
        elif len(calls) > 1:
            # Any of the calls may be to blame.
            for call in calls:
                call.runs_alone = True
            self._prints.show_rest(result, {})
            self._run_again(calls)
        elif self._retry_if_allowed(calls[0]):
            self._prints.show_rest(result, logs)
        else:
            self._prints.show_rest(result, {"stdout": logs["stdout"]})
            calls[0].fail(failure_of(result, logs["stderr"].decode(errors="replace")))

    def _settle_replies(self, calls: list[Call], replies: list[Reply], node: str) -> None:
        with self._changed:
            for call, reply in zip(calls, replies, strict=False):
                self._grouping.on_measured(call.kind, reply.seconds)
            self._run_again(calls[len(replies) :])
        # Each call is let go of at once, so that its value lives no longer than the caller keeps it.
        del calls[len(replies) :]
        calls.reverse()
        for reply in replies:
            if reply.traceback is None or not self._retry_if_allowed(calls[-1]):
                calls.pop().settle(reply, node)
            else:
                calls.pop()

    def _retry_if_allowed(self, call: Call) -> bool:
        call.retries_left -= 1
        if call.retries_left >= 0:
            self._run_again([call])
        return call.retries_left >= 0

    def _run_again(self, calls: list[Call]) -> None:
        with self._changed:
            if self.end_reason is None:
                self._grouping.put_back(calls)
                return self._make_tasks()
        for call in calls:
            call.fail(BrokenExecutorError(self.end_reason))

    def _stop_and_take_calls(self, reason: str) -> list[Call]:
        """Ends the sending, and gives the calls that have not ended."""
        with self._changed:
            self.end_reason = self.end_reason or reason
            calls = [*(call for task in self._tasks() for call in task), *self._grouping.waiting]
            self._grouping.waiting.clear()
            self._unsent, self._being_sent, self._sent = [], [], {}
            self._changed.notify_all()
        return calls

    def _fail_all_calls(self, reason: str) -> None:
        for call in self._stop_and_take_calls(reason):
            call.fail(BrokenExecutorError(reason))

    def _on_job_ended(self, reason: str) -> None:
        self._fail_all_calls(reason)
        self._ended.set()

    def _keep_watching(self) -> None:
        watch = Watch(self.job.id, Connection(self.job.socket_path, 0))
        counted_at = time.monotonic()
        while not self._ended.wait(_WATCH_SECONDS):
            # A lasting failure reaches the futures through the other threads.
            with contextlib.suppress(Error):
                if self._sent:
                    self._prints.show_so_far(watch.connection, self.job.id, lambda task: task in self._sent)
                    watch.check_job(self._cancel_tasks_where)
                if self._count_tasks() and time.monotonic() > counted_at + _RECOUNT_SECONDS:
                    counted_at = time.monotonic()
                    self.slots = self._count_slots(watch.connection)
                    with self._changed:
                        self._make_tasks()
        for connection in (watch.connection, self._downloads, self.job.connection):
            connection.close()

    def _cancel_tasks_where(self, is_canceled: Callable[[int], bool]) -> None:
        with self._changed:
            calls = [call for number, task in self._sent.items() if is_canceled(number) for call in task]
        for call in calls:
            call.future.cancel()
