"""Properties of how calls become tasks."""

import random
from dataclasses import dataclass

import pytest
from troc import _grouping
from troc._blobs import Blob
from troc._pickling import MAX_BLOBS, Pickled


@dataclass(eq=False)
class Call:
    kind: str
    pickled: Pickled
    runs_alone: bool
    is_canceled: bool

    def is_wanted(self):
        return not self.is_canceled


@pytest.mark.parametrize("seed", range(20))
def test_each_wanted_call_is_taken_once_in_order_and_only_quick_ones_share_a_task(seed):
    chance = random.Random(seed)

    def new_call():
        blobs = frozenset(Blob(str(chance.random()), 1) for _ in range(chance.choice([0, 0, 0, 100])))
        pickled = Pickled(bytes(chance.choice([10, 10, 10, 400_000])), [], blobs)
        kind = chance.choices(["quick", "slow", "unknown"], [50, 1, 1])[0]
        return Call(kind, pickled, chance.random() < 0.02, chance.random() < 0.1)

    grouping = _grouping.Grouping()
    grouping.on_measured("quick", 1e-5)
    grouping.on_measured("slow", 1e-5)
    grouping.on_measured("slow", 0.1)
    calls = [new_call() for _ in range(500)]
    grouping.waiting.extend(calls)
    tasks = list(iter(lambda: grouping.take_task(chance.randrange(5)), []))
    assert [call for task in tasks for call in task] == [call for call in calls if not call.is_canceled]
    shared = [task for task in tasks if len(task) > 1]
    assert shared
    for task in shared:
        assert all(call.kind == "quick" and not call.runs_alone for call in task)
        assert sum(len(call.pickled.data) for call in task) <= _grouping.MAX_TASK_BYTES
        assert sum(len(call.pickled.blobs) for call in task) <= MAX_BLOBS
