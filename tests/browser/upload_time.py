"""Measures how long the page and `troc submit` take to submit the same small files.

    TROC_BINARY=target/release/troc python tests/browser/upload_time.py

Each run has new files and a new node without slots. The page is timed from the click on its button until it has the
job's id, and the command from its start to its exit.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from browsers import Browser
from lab import Lab
from page import Page

TIME_SUBMISSION = """
    const [done, start] = [arguments[0], performance.now()];
    addEventListener("hashchange", () => done((performance.now() - start) / 1000));
    document.querySelector("[data-key='Submit the job']").click();
"""


def time_command(node, folder, is_per_file):
    files = sorted(f"{folder.name}/{path.name}" for path in folder.iterdir())
    words = ["-i", "{}", "--", "cat {}", ":::", *files] if is_per_file else ["-i", folder.name, "--", "true"]
    start = time.perf_counter()
    node.troc("submit --shell", *words)
    return time.perf_counter() - start


def time_page(page, node, folder, is_per_file):
    page.sign_in(node)
    page.click("New job")
    page.fill(command="cat {}" if is_per_file else "true")
    if is_per_file:
        page.click("Per file")
    page.pick("each" if is_per_file else "shared", folder)
    page.sees(" files, ")
    page.sees("Task 1 runs")
    seconds = page.driver.execute_async_script(TIME_SUBMISSION)
    page.leave()
    return seconds


def measure(arguments, page, is_per_file):
    """Gives the seconds of one run of the command, and of the page."""
    with tempfile.TemporaryDirectory() as temporary:
        lab = Lab(Path(temporary))
        try:
            for number in range(arguments.files):
                lab.write(f"data/{number:05}.txt", random.randbytes(arguments.bytes))
            folder = lab.files / "data"
            for_command, for_page = (lab.node(name).start("--slots 0") for name in ("command", "page"))
            return time_command(for_command, folder, is_per_file), time_page(
                page, for_page, folder, is_per_file
            )
        finally:
            lab.close()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--browser", choices=["chromium", "firefox"], default="chromium")
    parser.add_argument("--files", type=int, default=1500)
    parser.add_argument("--bytes", type=int, default=2000, help="the size of each file")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        browser = Browser(arguments.browser, Path(temporary))
        try:
            for label, is_per_file in [("a task for each file", True), ("one folder", False)]:
                runs = [measure(arguments, Page(browser), is_per_file) for _ in range(arguments.runs)]
                command, page = (statistics.median(times) for times in zip(*runs, strict=True))
                each = ", ".join(f"{one:.2f} and {other:.2f}" for one, other in runs)
                print(
                    f"{label}: command {command:.2f} s, page {page:.2f} s, {page / command:.1f} times ({each})"
                )
        finally:
            browser.quit()


if __name__ == "__main__":
    main()
