#!/usr/bin/env python3
"""Checks that today's troc works with each released version, and can replace it one node at a time."""

import argparse
import os
import subprocess
from pathlib import Path

import administration
import library_tests
import mixed_grid
import rolling
from nodes import CheckError
from releases import RELEASED_COMMITS, Program, build_release, build_today

PARTS = ["mixed-grid", "administration", "rolling", "library-tests"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part (default: all)")
    parser.add_argument(
        "--old", type=Path, metavar="TROC", help="a released binary (default: build each release)"
    )
    parser.add_argument("--new", type=Path, metavar="TROC", help="today's binary (default: build it)")
    arguments = parser.parse_args()
    parts = arguments.only or PARTS
    os.environ["PATH"] += f":{Path.home()}/.cargo/bin:/usr/sbin:/sbin"

    if set(parts) != {"library-tests"}:
        releases = (
            [Program.at(arguments.old)] if arguments.old else list(map(build_release, RELEASED_COMMITS))
        )
        # Today's binary is built last, so that it is the one that stays in the target folder.
        new = Program.at(arguments.new) if arguments.new else build_today()
        for old in releases:
            if "mixed-grid" in parts:
                mixed_grid.run(old, new)
            if "administration" in parts:
                administration.run(old, new)
            if "rolling" in parts:
                rolling.run(old, new)
    if "library-tests" in parts:
        for version in RELEASED_COMMITS:
            library_tests.run(version)
    print(f"passed: {', '.join(parts)}")


if __name__ == "__main__":
    try:
        main()
    except (CheckError, subprocess.SubprocessError) as error:
        raise SystemExit(f"FAILED: {error}") from error
