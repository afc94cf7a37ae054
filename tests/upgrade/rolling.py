"""Upgrades each node of a grid in turn while jobs run, and checks that nothing is lost."""

import json
import shutil
from dataclasses import dataclass

from nodes import KIB, Grid, Json, Node, digest, expect, expect_equal, temporary_grid, wait_until
from releases import Program

TASKS = 600


@dataclass
class LongTask:
    """A task that keeps a random line in its checkpoint, and prints that line at each start."""

    job: str
    line: str


def start_long_task(grid: Grid, owner: Node, supplier: Node) -> LongTask:
    gate = grid.folder / "gate"
    script = "[ -e state ] || od -An -N16 -x /dev/urandom > state; cat state; "
    script += f"until [ -e {gate}/open ]; do sleep 1; done"
    job = owner.submit(f"--checkpoint state --priority 1 --use {gate}", script, on=supplier)
    return LongTask(job, owner.first_line(job))


def start_sweep(grid: Grid, owner: Node) -> str:
    """Starts a job whose tasks are slow until the gate opens."""
    gate = grid.folder / "gate"
    script = f"[ -e {gate}/open ] || sleep 2; echo {{}} $(sha256sum < input) > out/{{}}; echo task {{}}"
    return owner.submit(f"-i input -o out/{{}} --range 1-{TASKS} --use {gate}", script)


def results_so_far(owner: Node, job: str) -> list[Json]:
    return [json.loads(line) for line in owner.troc(f"--json logs {job}").splitlines()]


def lost_results(before: list[Json], after: list[Json]) -> list[Json]:
    """A newer version may add fields to a result, and must keep all the others as they were."""
    return [old for old in before if not any(old.items() <= new.items() for new in after)]


def wait_for_a_further_result(owner: Node, job: str, supplier: Node) -> None:
    def count() -> int:
        return sum(result["node"] == supplier.name for result in results_so_far(owner, job))

    before = count()
    wait_until(f"{supplier} delivers a further result", lambda: count() > before)


def expect_no_less(before: Json, node: Node) -> None:
    after = {line["site_id"]: line for line in node.json("ledger")}
    for line in before:
        for column in ["received", "supplied"]:
            found = after.get(line["site_id"], {}).get(column, 0)
            expect(
                found >= line[column],
                f"in the ledger of {node}, {column} fell from {line[column]} to {found}",
            )


def upgrade(node: Node, new: Program, flags: list[str]) -> None:
    print(f"upgrading {node} to {new.version}", flush=True)
    node.expect_no_undecodable_message()
    before = node.status()
    wait_until(f"{node} has a ledger", lambda: bool(node.json("ledger")))
    ledger = node.json("ledger")
    node.stop()
    node.program = new
    node.start(*flags)
    after = node.status()
    expect_equal("the version", after["version"], new.version)
    for key in ["id", "site_id", "grids"]:
        expect_equal(key, after[key], before[key])
    expect_no_less(ledger, node)


def go_back(node: Node, old: Program, finished_job: str) -> None:
    """Follows the manual's way back to the previous version."""
    print(f"taking {node} back to {old.version}", flush=True)
    node.stop()
    node.program = old
    state = node.home / "state"
    # There is a backup only if the journal's format has changed since that release.
    for backup in state.glob("journal.format-*.sqlite"):
        refused = node.attempt("node --listen 127.0.0.1:0")
        expect("a newer troc wrote it" in refused.stderr, f"{node} takes a newer journal: {refused.stderr}")
        for file in state.glob("journal.sqlite*"):
            file.unlink()
        shutil.move(backup, state / "journal.sqlite")
    node.start("--slots", "0")
    expect_equal("the old job's result", node.collect(finished_job)[0]["stdout"], "before\n")


def run(old: Program, new: Program) -> None:
    with temporary_grid() as grid:
        gate = grid.folder / "gate"
        gate.mkdir()
        flags = ["--slots", "2", "--set", f"sandbox.expose={gate}"]
        owner = grid.found("north_owner", old, "north", *flags)
        mate = grid.join("north_mate", old, owner, *flags)
        first_foreign = grid.join("south_first", old, owner, *flags, new_site="south")
        second_foreign = grid.join("south_second", old, first_foreign, *flags)
        grid.wait_until_all_have_met()

        published = {node: grid.random_file(node.name, 100 * KIB) for node in grid.nodes}
        for node in grid.nodes:
            node.troc(f"data put {node.name} --grid")
        finished_job = owner.submit("", "echo before", on=first_foreign)
        finished_results = owner.collect(finished_job)
        long_tasks = {node: start_long_task(grid, owner, node) for node in grid.nodes}
        input_digest = grid.random_file("input", 300 * KIB)
        sweep = start_sweep(grid, owner)

        # In this order, the owner has suppliers of the other version both before and after its own upgrade.
        for node in [first_foreign, owner, mate, second_foreign]:
            wait_for_a_further_result(owner, sweep, node)
            results = results_so_far(owner, sweep)
            upgrade(node, new, flags)
            expect_equal("the results that are lost", lost_results(results, results_so_far(owner, sweep)), [])
            task = long_tasks[node]
            expect_equal("the line in the checkpoint", owner.first_line(task.job), task.line)
            for supplier in grid.nodes:
                wait_for_a_further_result(owner, sweep, supplier)

        print("collecting the results", flush=True)
        (gate / "open").touch()
        printed = [result["stdout"] for result in owner.collect(sweep)]
        expect_equal(
            "what the tasks printed", printed, [f"task {number}\n" for number in range(1, TASKS + 1)]
        )
        for number in range(1, TASKS + 1):
            expect_equal(
                "an output", (grid.files / f"out/{number}").read_text(), f"{number} {input_digest} -\n"
            )
        for task in long_tasks.values():
            expect_equal("the long task's result", owner.collect(task.job)[0]["stdout"], task.line)
        expect_equal(
            "what is lost of the job from before",
            lost_results(finished_results, owner.collect(finished_job)),
            [],
        )
        for node, file_digest in published.items():
            fetcher = mate if node is owner else owner
            fetcher.troc(f"data get {file_digest} -o {node.name}.copy")
            expect_equal(f"what {node} published", digest(grid.files / f"{node.name}.copy"), file_digest)
            node.expect_no_undecodable_message()
        go_back(owner, old, finished_job)
