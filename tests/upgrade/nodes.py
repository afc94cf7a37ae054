"""Real nodes on loopback, in a temporary folder."""

import contextlib
import hashlib
import json
import os
import random
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from releases import Program

Json: TypeAlias = Any

KIB = 1 << 10
MIB = 1 << 20
TIMEOUT_SECONDS = 240
# Version 0.1.0 does not count the messages that it cannot decode. It logs this at the debug level.
UNDECODABLE = "ignored a message"


class CheckError(Exception):
    pass


def expect(condition: bool, problem: str) -> None:
    if not condition:
        raise CheckError(problem)


def expect_equal(what: str, found: object, expected: object) -> None:
    expect(found == expected, f"{what}: expected {expected!r:.500}, found {found!r:.500}")


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        expect(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(0.2)


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def numbers(last: int) -> str:
    """What `seq LAST` prints."""
    return "".join(f"{number}\n" for number in range(1, last + 1))


class Node:
    def __init__(self, name: str, program: Program, folder: Path) -> None:
        self.name = name
        self.program = program
        self.home = folder / name
        self.log = folder / f"{name}.log"
        # Commands run in this folder, which all nodes share.
        self.files = folder / "files"
        self.process: subprocess.Popen[bytes] | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.program.version})"

    def attempt(
        self, words: str, *more: str, client: Program | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs a troc command on this node's home. `words` are split as a shell would."""
        command = [str((client or self.program).path), "--home", str(self.home), *shlex.split(words), *more]
        return subprocess.run(
            command,
            cwd=self.files,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )

    def troc(self, words: str, *more: str, status: int = 0, client: Program | None = None) -> str:
        ran = self.attempt(words, *more, client=client)
        expect(
            ran.returncode == status, f"on {self}, `troc {words}` exits with {ran.returncode}: {ran.stderr}"
        )
        return ran.stdout

    def json(self, words: str) -> Json:
        return json.loads(self.troc(f"--json {words}"))

    def status(self) -> Json:
        return self.json("node status")

    def peer_names(self) -> set[str]:
        return {peer["name"] for peer in self.json("peers")}

    def set(self, key: str, value: str) -> None:
        self.troc("config set", key, value)

    def submit(self, options: str, script: str, on: "Node | None" = None) -> str:
        """Submits a shell script, and gives the job's id."""
        rule = ["--require", f"node.name = {on.name}"] if on else []
        return self.troc(f"submit {options}", *rule, "--shell", "--", script).strip()

    def collect(self, job: str, status: int = 0) -> list[Json]:
        """Waits for a job, writes its outputs, and gives its results in the order of the tasks."""
        printed = self.troc(f"--json results {job} --keep-order --overwrite", status=status)
        return [json.loads(line) for line in printed.splitlines()]

    def first_line(self, job: str) -> str:
        """Waits until a job's only task has printed a line while it runs."""
        line = ""

        def has_printed() -> bool:
            nonlocal line
            line = self.attempt(f"logs {job} 1").stdout
            return line.endswith("\n")

        wait_until(f"{self} sees what the task of {job} prints", has_printed)
        return line

    def traffic(self, direction: str, protocol: str = "ftp") -> int:
        return int(self.status()["transfer"][protocol][direction])

    def start(self, *flags: str) -> None:
        command = [str(self.program.path), "--home", str(self.home), "node", "--listen", "127.0.0.1:0"]
        environment = os.environ | {"TROC_LOG": "troc=debug"}
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [*command, "--name", self.name, *flags], stdin=subprocess.DEVNULL, stderr=log, env=environment
            )
        self.process = process

        def is_ready() -> bool:
            expect(process.poll() is None, f"{self} ended at its start: {self.log.read_text()[-2000:]}")
            return self.attempt("node status").returncode == 0

        wait_until(f"{self} is ready", is_ready)

    def stop(self) -> None:
        self.troc("node stop")
        if self.process is not None:
            expect_equal(f"the exit status of {self}", self.process.wait(TIMEOUT_SECONDS), 0)
            self.process = None

    def expect_no_undecodable_message(self) -> None:
        expect_equal(f"undecodable messages at {self}", self.status().get("undecodable_messages", 0), 0)
        lines = [
            line for line in self.log.read_text().splitlines() if UNDECODABLE in line or "panicked" in line
        ]
        expect_equal(f"the complaints in the log of {self}", lines, [])


class Grid:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.files.mkdir()
        self.nodes: list[Node] = []

    def add(self, name: str, program: Program) -> Node:
        """Adds a home folder on which no node runs yet."""
        node = Node(name, program, self.folder)
        self.nodes.append(node)
        return node

    def found(self, name: str, program: Program, site: str, *flags: str) -> Node:
        node = self.add(name, program)
        node.troc(f"grid create lab --site {site}")
        node.start(*flags)
        return node

    def join(
        self, name: str, program: Program, inviter: Node, *flags: str, new_site: str | None = None
    ) -> Node:
        node = self.add(name, program)
        token = inviter.troc("grid invite --new-site" if new_site else "grid invite").strip()
        node.start("--join", token, *(["--site", new_site] if new_site else []), *flags)
        return node

    def wait_until_all_have_met(self) -> None:
        names = {node.name for node in self.nodes}

        def have_met() -> bool:
            return all({node.name, *node.peer_names()} == names for node in self.nodes)

        wait_until("every node lists every other", have_met)

    def random_file(self, name: str, size: int) -> str:
        """Writes bytes that depend on the name, and gives their digest."""
        path = self.files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.Random(name).randbytes(size))
        return digest(path)


@contextlib.contextmanager
def temporary_grid() -> Iterator[Grid]:
    """Ends the grid's nodes afterwards. After a failure, it leaves their homes and logs."""
    grid = Grid(Path(tempfile.mkdtemp(prefix="troc-upgrade-")))
    # Tasks may run as another user, and some read a folder in this one.
    grid.folder.chmod(0o755)
    try:
        yield grid
    except BaseException:
        print(f"The nodes' homes and logs are in {grid.folder}", flush=True)
        raise
    finally:
        for node in grid.nodes:
            if node.process is None:
                # A pool may have started a node on this home.
                node.attempt("node stop")
            else:
                node.process.kill()
                node.process.wait()
    shutil.rmtree(grid.folder)
