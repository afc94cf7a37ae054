"""The page on a phone."""

import pytest

LONG_NAME = "workstation-01.chemistry.example.edu"
# What is wider than the window, or hides a part of itself, or says something only to a mouse.
FAULTS = """
    const isShown = (part) => part.checkVisibility();
    const isInScroller = (part) => part.parentElement.closest(".step-graph");
    const all = [...document.querySelectorAll("body *")].filter(isShown).filter((part) => !isInScroller(part));
    const width = document.documentElement.clientWidth;
    return [
        ...all.filter((part) => part.getBoundingClientRect().right > width + 1),
        ...all.filter((part) => part.matches(".listing, .tree, td .cut") && part.scrollWidth > part.clientWidth + 1),
        ...all.filter((part) => part.matches("main [title]")),
        ...[...document.querySelectorAll("td:not(:empty)")].filter((cell) => !isShown(cell)),
    ].map((part) => part.outerHTML.slice(0, 200));
"""


@pytest.mark.core
def test_every_view_fits_320_pixels_and_needs_no_mouse(lab, page):
    head = lab.founder(f"head-{LONG_NAME}", "--slots 0")
    lender = lab.guest(LONG_NAME, head, "--slots 2")
    long_file = lab.write(f"{'long-name-' * 8}.bin", "a line\n" * 20_000).name
    job = head.submit("cat {} {}; false", f"--name {'n' * 60} -i {{}}", [long_file])
    head.wait_for(job, "failed", 1)
    page.browser.resize(320, 640)
    page.sign_in(head, "--admin")
    views = {
        "grid": "performance",
        "tree": "no slots",
        "jobs": "1 failed",
        f"jobs/{job}": "exit code 1",
        f"jobs/{job}/tasks/1": "attempt 1",
        f"submit?from={job}": "Task 1 runs",
        "guests": "No guest runs",
        "transfers": "long-name-",
        "cache": "owned",
        "usage": "Files, by size",
        "ledger": "Owed",
        "pools": "No pools",
        "admin": "stall_timeout",
    }
    for view, last_to_appear in views.items():
        page.go(view)
        page.sees(last_to_appear, "main")
        assert page.run(FAULTS) == [], view

    page.go("grid")
    page.click("What the figures mean")
    page.sees("how often it would leave during a task of an hour")

    page.sign_in(lender)
    page.go("guests")
    page.sees("Lately", "main")
    assert page.run(FAULTS) == []
