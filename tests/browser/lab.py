"""Real nodes on 127.0.0.1, and the folder in which their commands run."""

import json
import os
import shlex
import subprocess
import time

DEADLINE_SECONDS = 90
# The tasks of such a node can wait for a file in the lab's folder.
UNCONFINED = "--set sandbox.mode=none"


def wait_until(what, holds):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.04)
    return found


class Node:
    def __init__(self, lab, name):
        self.name = name
        self.home = lab.folder / f"home-{len(lab.nodes)}"
        # The folder in which the node's commands run.
        self.files = lab.files
        self.process = None
        # What the node's process is run through.
        self.wrapper = []
        self._lab = lab

    def _command(self, words):
        return [os.environ["TROC_BINARY"], "--home", self.home, *shlex.split(words)]

    def run(self, words, *more):
        """`words` are split as a shell splits them."""
        command = [*self._command(words), *more]
        return subprocess.run(
            command, cwd=self.files, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def troc(self, words, *more):
        ended = self.run(words, *more)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    def json(self, words):
        return json.loads(self.troc(f"--json {words}"))

    def spawn(self, words):
        """Starts a command that the lab ends."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._lab.processes.append(subprocess.Popen(self._command(words), cwd=self.files, **quiet))

    def submit(self, script, options="", values=()):
        """Gives the job's id."""
        return self.troc(f"submit --shell {options} --", script, *([":::", *values] if values else []))

    def wait_for(self, job, state, tasks):
        wait_until(f"{tasks} tasks of {job} are {state}", lambda: self.count(state, job) == tasks)

    def count(self, state, job="last"):
        return json.loads(self.run(f"--json status {job}").stdout)["tasks"][state]

    def dashboard_address(self, flags=""):
        return self.troc(f"dashboard {flags}")

    def start(self, flags=""):
        listen = "" if "--listen" in flags else "--listen 127.0.0.1:0"
        command = [*self.wrapper, *self._command(f"node --name {shlex.quote(self.name)} {listen} {flags}")]
        with self.home.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        self._lab.processes.append(self.process)
        wait_until(f"{self.name} is ready", self._is_ready)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.home.with_suffix(".log").read_text()
        status = self.run("--json node status")
        return status.returncode == 0 and json.loads(status.stdout)["pid"] == self.process.pid

    def kill(self):
        self.process.kill()
        self.process.wait()


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.files = folder / "files"
        self.files.mkdir()
        self.nodes = []
        self.processes = []

    def write(self, name, content=""):
        path = self.files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def script_awaiting(self, name):
        """A line of `sh` that waits until the test has written this file."""
        return f"until [ -e {shlex.quote(str(self.files / name))} ]; do sleep 0.05; done"

    def node(self, name):
        """A home on which no node runs yet."""
        self.nodes.append(Node(self, name))
        return self.nodes[-1]

    def founder(self, name, flags=""):
        node = self.node(name)
        node.troc("grid create lab")
        return node.start(flags)

    def member(self, name, inviter, flags=""):
        return self.node(name).start(f"--join {inviter.troc('grid invite')} {flags}")

    def guest(self, name, inviter, flags=""):
        """The first node of another site."""
        return self.node(name).start(f"--join {inviter.troc('grid invite --new-site')} {flags}")

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
