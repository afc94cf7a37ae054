"""Following what a task prints."""

import pytest

STDOUT = "[data-key=stdout] .log"


def test_a_log_shows_one_attempt_with_its_number(lab, page, owner):
    script = f"""
        if [ -e {lab.files}/fail ]; then echo a-longer-line-of-the-second-run; {lab.script_awaiting("never")}; fi
        echo first; {lab.script_awaiting("fail")}; exit 1"""
    job = owner.submit(script, "--retries 1")
    page.go(f"jobs/{job}/tasks/1")
    page.sees_exactly(["first"], STDOUT)
    page.sees("attempt 1", "[data-key=stdout] header")
    lab.write("fail")
    page.sees_exactly(["a-longer-line-of-the-second-run"], STDOUT)
    page.sees("attempt 2", "[data-key=stdout] header")
    page.sees("exit code 1", "[data-key='Earlier runs']")


def test_the_lines_stay_when_a_task_is_canceled_and_give_way_to_its_retry(lab, page, owner):
    lab.write("words", "before")
    job = owner.submit(f"cat {lab.files}/words; {lab.script_awaiting('never')}")
    page.go(f"jobs/{job}/tasks/1")
    page.sees_exactly(["before"], STDOUT)
    owner.troc("cancel", job)
    page.sees("Download", "[data-key=stdout] header")
    assert page.text(STDOUT) == "before"
    page.driver.refresh()
    page.sees_exactly(["before"], STDOUT)

    lab.write("words", "after the retry")
    page.click("Retry task 1")
    page.sees_exactly(["after the retry"], STDOUT)


@pytest.mark.core
def test_a_long_live_log_opens_at_its_end_and_keeps_a_selection(lab, page, owner):
    long_log = f"yes {'x' * 63} | head -c 60M; echo the-end; touch {lab.files}/printed"
    job = owner.submit(
        f"{long_log}; {lab.script_awaiting('more')}; echo more; {lab.script_awaiting('never')}"
    )
    page.wait_until("the task has printed", (lab.files / "printed").exists)
    page.run("performance.setResourceTimingBufferSize(100_000)")
    page.go(f"jobs/{job}/tasks/1")
    page.sees("the-end", STDOUT)
    page.sees("the end of 60 MiB so far")
    requests = "performance.getEntriesByType('resource').filter(({name}) => name.includes('/stdout'))"
    assert sum(page.run(f"return {requests}.map((request) => request.encodedBodySize)")) < 1 << 20

    select_last_line = """
        const text = document.querySelector(arguments[0]).firstChild;
        getSelection().setBaseAndExtent(text, text.length - 8, text, text.length - 1);
    """
    page.run(select_last_line, STDOUT)
    lab.write("more")
    offset_after_more = (60 << 20) + len("the-end\nmore\n")
    has_read_more = f"return {requests}.some(({{name}}) => name.includes('offset={offset_after_more}&'))"
    page.wait_until("the page has read the new line", lambda: page.run(has_read_more))
    assert page.run("return getSelection().toString()") == "the-end"
    page.run("getSelection().removeAllRanges()")
    page.sees("the-end more", STDOUT)
