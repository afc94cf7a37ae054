"""Runs stages of scripts under TaskVine, with its temporary files between them.

It prints `listening`, waits for its workers, and then prints the seconds that the stages take.
File N of the current folder is N.0, and the last stage's output comes back as N.STAGES.
"""

import argparse
import sys
import time

import ndcctools.taskvine as vine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("workers", type=int)
    parser.add_argument("files", type=int)
    parser.add_argument("scripts", nargs="+", help="each reads IN and writes OUT")
    args = parser.parse_args()

    manager = vine.Manager(args.port)
    manager.enable_peer_transfers()
    # A task goes to the worker that has most of its inputs.
    manager.set_scheduler("files")
    print("listening", flush=True)
    while manager.stats.workers_idle < args.workers:
        manager.wait(1)

    started = time.monotonic()
    for number in range(1, args.files + 1):
        source = manager.declare_file(f"{number}.0")
        for stage, script in enumerate(args.scripts, start=1):
            is_last = stage == len(args.scripts)
            made = manager.declare_file(f"{number}.{stage}") if is_last else manager.declare_temp()
            task = vine.Task(script, cores=1)
            task.add_input(source, "IN")
            task.add_output(made, "OUT")
            manager.submit(task)
            source = made
    while not manager.empty():
        ended = manager.wait(5)
        if ended is not None and not ended.successful():
            sys.exit(f"a task has failed: {ended.result}")
    print(time.monotonic() - started, flush=True)


if __name__ == "__main__":
    main()
