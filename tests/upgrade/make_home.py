#!/usr/bin/env python3
"""Has a released version make the home folder that tests open, in tests/released/VERSION."""

import argparse
import contextlib
import json
import shutil
import socket
import sqlite3
from pathlib import Path

from nodes import Grid, Json, Node, expect, numbers, temporary_grid, wait_until
from releases import RELEASED_COMMITS, REPOSITORY, Program, build_release

# The pool `stuck` rents a node that never joins and cannot be stopped, so the node stays in its book.
CONFIG = """\
[node]
name = "keeper"
slots = 1
listen = "127.0.0.1:0"
keep_jobs = "36500d"

[transfer]
small = "7MiB"

[properties]
room = "basement"

[[rules]]
restrict = ["job.name = unwanted"]
weight = 2

[pools.stuck]
provider = "command"
min = 1
max = 1
interval = "1s"
start = "echo $TROC_NODE > stuck-node"
list = "cat stuck-node || true"
stop = "false"
"""
FINISHED_JOBS = ["copy", "broken", "canceled"]
ROUTES_OF_A_JOB = ["", "/spec", "/results", "/tasks/1", "/explain", "/timeline"]


def get(node: Node, path: str) -> Json:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(node.home / "run/api.sock"))
        connection.sendall(f"GET /v1{path} HTTP/1.0\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            head, body = answer.read().split(b"\r\n\r\n", 1)
    expect(head.split()[1] == b"200", f"GET {path}: {body!r}")
    return json.loads(body)


def run_finished_jobs(grid: Grid, keeper: Node, lender: Node, mate: Node) -> None:
    (grid.files / "input").write_text(numbers(1500))
    script = "mkdir -p out/{}; tac input > out/{}/reversed; ln -s reversed out/{}/link; "
    script += "echo task {}; sleep 0.2"
    keeper.collect(keeper.submit("--name copy -i input -o out/{} --range 1-2", script, on=lender))
    script = "echo oops >&2; [ {} = 2 ] || exit 3"
    keeper.collect(keeper.submit("--name broken -o absent --range 1-2", script, on=mate), status=1)
    keeper.submit("--name canceled --require 'node.name = nobody'", "true")
    keeper.troc("cancel canceled")
    (grid.files / "lenders-input").write_text(numbers(1600))
    lender.collect(lender.submit("-i lenders-input", "sleep 0.2", on=keeper))
    wait_until("the favour is in the ledger", lambda: keeper.json("ledger")[0]["supplied"] > 0)


def publish_data(grid: Grid, keeper: Node, mate: Node) -> dict[str, str]:
    """Gives the digests of what the keeper published, and of a file that it only fetched."""
    (grid.files / "folder").mkdir()
    (grid.files / "folder/numbers").write_text(numbers(1700))
    (grid.files / "file").write_text(numbers(1800))
    (grid.files / "fetched").write_text(numbers(1900))
    digests = {
        "folder": keeper.troc("data put folder").strip(),
        "file": keeper.troc("data put file --grid").strip(),
        "fetched": mate.troc("data put fetched").strip(),
    }
    keeper.troc(f"data get {digests['fetched']} -o fetched.copy")
    return digests


def rent_and_release_a_node(keeper: Node) -> None:
    def states() -> list[str]:
        [pool] = [pool for pool in keeper.json("pool status") if pool["name"] == "extra"]
        return [node["state"] for node in pool["nodes"]]

    terms = 'provider = "local", price = 2.5, release = "newest", interval = "1s"'
    keeper.set("pools.extra", f"{{ {terms}, min = 1, max = 1 }}")
    wait_until("a node is rented", lambda: states() == ["ready"])
    keeper.set("pools.extra", f"{{ {terms}, max = 0 }}")
    wait_until("the node is given back", lambda: states() == [])


def start_unfinished_job(keeper: Node) -> None:
    """Task 1 ends, task 2 stops with a checkpoint that lets it end at its next start, and task 3 waits."""
    script = "[ {} != 2 ] || [ -e state ] || { seq 2000 > state; echo saved; sleep 600; }; "
    script += "echo task {} has $(cat state 2>/dev/null | wc -l) lines"
    job = keeper.submit("--name unfinished --checkpoint state --max-running 1 --range 1-3", script, on=keeper)
    wait_until("task 2 has saved its state", lambda: keeper.attempt(f"logs {job} 2").stdout == "saved\n")


def make(program: Program, fixture: Path) -> None:
    with temporary_grid() as grid:
        keeper = grid.add("keeper", program)
        keeper.troc("grid create lab --site north")
        (keeper.home / "config.toml").write_text(CONFIG)
        keeper.start()
        mate = grid.join("mate", program, keeper)
        # The tests' mate learns the ban, the rules and the ledger only from the keeper.
        mates_credentials = (mate.home / "state/credentials.json").read_bytes()
        lender = grid.join("lender", program, keeper, new_site="south")
        rogue = grid.join("rogue", program, keeper, new_site="west")
        grid.wait_until_all_have_met()
        keeper.troc("grid ban --site west")
        rogue.stop()
        mate.set("site_rules", '[{ restrict = ["job.name = barred"], hard = true }]')
        wait_until(
            "the keeper has the site's rule", lambda: "job.name = barred" in json.dumps(keeper.status())
        )
        run_finished_jobs(grid, keeper, lender, mate)
        digests = publish_data(grid, keeper, mate)
        rent_and_release_a_node(keeper)
        keeper.troc("--json dashboard")
        lender.stop()
        keeper.stop()

        # This keeps the fixture small: only what follows stays in the write-ahead log.
        with contextlib.closing(sqlite3.connect(keeper.home / "state/journal.sqlite")) as journal:
            journal.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        keeper.start()
        start_unfinished_job(keeper)
        status = keeper.status()
        recorded = {
            "identity": {key: status[key] for key in ["id", "name", "site", "site_id", "grids"]},
            "digests": digests,
            "commands": {
                words: keeper.json(words) for words in ["grid list", "grid ban", "ledger", "cache ls"]
            },
            "pools": {pool["name"]: pool for pool in keeper.json("pool status")},
            "routes": {
                f"/jobs/{job}{route}": get(keeper, f"/jobs/{job}{route}")
                for job in FINISHED_JOBS
                for route in ROUTES_OF_A_JOB
            },
        }
        keeper.stop()

        shutil.copytree(keeper.home, fixture / "home", ignore=shutil.ignore_patterns("run", "work", "*-shm"))
        (fixture / "mate/state").mkdir(parents=True)
        shutil.copy(mate.home / "version", fixture / "mate")
        (fixture / "mate/state/credentials.json").write_bytes(mates_credentials)
        (fixture / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=RELEASED_COMMITS)
    parser.add_argument("--troc", type=Path, help="that version's binary (default: build it)")
    arguments = parser.parse_args()
    fixture = REPOSITORY / "tests/released" / arguments.version
    if fixture.exists():
        raise SystemExit(f"{fixture} exists; remove it first to make it anew")
    program = Program.at(arguments.troc) if arguments.troc else build_release(arguments.version)
    expect(program.version == arguments.version, f"{program.path} is version {program.version}")
    make(program, fixture)


if __name__ == "__main__":
    main()
