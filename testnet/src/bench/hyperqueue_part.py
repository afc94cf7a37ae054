"""One part of a HyperQueue run in a lab.

The cluster is a server and one worker. It prints `ready`, and runs until stdin ends.
The client prints the seconds that a job takes. They are two processes so that the worker, which
forks for each task, does not carry the client's memory.
"""

import argparse
import contextlib
import socket
import sys
import time
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

POLL_SECONDS = 0.02


class Answered(Exception):
    """Ends HyperQueue's own wait, which looks only once a second."""


def serve(folder: Path, cores: int) -> None:
    # The worker and the client dial the server by the host's name.
    socket.sethostname("localhost")
    with LocalCluster(server_dir=str(folder), worker_config=WorkerConfig(cores=cores)):
        print("ready", flush=True)
        sys.stdin.read()


def progress(client: Client, job_id: int) -> dict[str, int]:
    counts: dict[str, int] = {}

    def note(jobs: dict[int, dict[str, int]]) -> None:
        counts.update(jobs[job_id])
        raise Answered

    with contextlib.suppress(Answered):
        client.connection.wait_for_jobs([job_id], note)
    return counts


def time_job(client: Client, tasks: int) -> float:
    job = Job()
    for number in range(1, tasks + 1):
        # By default, each task would make two files.
        job.program(["true", str(number)], stdout=None, stderr=None)
    description = job._build(client)

    started = time.monotonic()
    job_id = client.connection.submit_job(description)
    while not (counts := progress(client, job_id))["completed"]:
        time.sleep(POLL_SECONDS)
    seconds = time.monotonic() - started
    if counts["finished"] != tasks:
        sys.exit(f"of {tasks} tasks, {counts['finished']} have succeeded")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    cluster = parts.add_parser("cluster", help="needs a UTS namespace of its own")
    cluster.add_argument("folder", type=Path)
    cluster.add_argument("cores", type=int)
    client = parts.add_parser("client")
    client.add_argument("folder", type=Path)
    client.add_argument("tasks", type=int)
    args = parser.parse_args()

    if args.part == "cluster":
        serve(args.folder, args.cores)
    else:
        print(time_job(Client(args.folder), args.tasks))


if __name__ == "__main__":
    main()
