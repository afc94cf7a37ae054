"""Real nodes on 127.0.0.1, for the tests."""

import json
import os
import subprocess
import sys
import textwrap
import time

from troc import _program

DEADLINE_SECONDS = 120


def wait_until(what, holds):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


class Node:
    def __init__(self, folder, name):
        self.name = name
        self.home = folder / name
        self.log = folder / f"{name}.log"
        self.process = None

    def command(self, *words):
        return _program.command("--home", str(self.home), *words)

    def troc(self, *words):
        ended = subprocess.run(self.command(*words), capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    def json(self, *words):
        return json.loads(self.troc("--json", *words))

    def start(self, *flags):
        listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
        with self.log.open("a") as log:
            words = self.command("node", "--name", self.name, *listen, *flags)
            self.process = subprocess.Popen(words, stderr=log, start_new_session=True)
        wait_until(f"node {self.name} is ready", self._is_ready)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        status = subprocess.run(self.command("--json", "node", "status"), capture_output=True)
        return status.returncode == 0 and json.loads(status.stdout)["pid"] == self.process.pid

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


class Grid:
    """A grid named `lab`, whose first node has no slots. So no task sees the test's own files."""

    def __init__(self, folder):
        self._folder = folder
        self.submitter = Node(folder, "submitter")
        self.nodes = [self.submitter]
        self.submitter.troc("grid", "create", "lab")
        self.submitter.start("--slots", "0")

    def add(self, name, *flags, is_other_site=False):
        token = self.submitter.troc("grid", "invite", *(["--new-site"] if is_other_site else []))
        self.nodes.append(Node(self._folder, name))
        node = self.nodes[-1].start("--join", token, *flags)
        wait_until(
            f"{name} has joined", lambda: name in [peer["name"] for peer in self.submitter.json("peers")]
        )
        return node

    def close(self):
        for node in self.nodes:
            node.kill()


def start_script(folder, source, **options):
    """Starts a user's script, which has `troc` imported."""
    (folder / "script.py").write_text("import troc\n" + textwrap.dedent(source))
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    return subprocess.Popen([sys.executable, "script.py"], cwd=folder, env=environment, **piped, **options)


def run_script(folder, source):
    """Runs a user's script, which must succeed, and gives what it has printed."""
    with start_script(folder, source) as script:
        stdout, stderr = script.communicate(timeout=DEADLINE_SECONDS)
    assert script.returncode == 0, stderr
    return stdout
