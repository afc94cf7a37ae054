"""Reading and steering jobs."""

import pytest

TASK_NUMBERS = "[data-key=Tasks] td[data-label=Task]"
TASK_VALUES = "[data-key=Tasks] td[data-label=Values]"
JOB_NAMES = "td[data-label=Job] a"


@pytest.mark.core
def test_a_double_click_on_cancel_asks_first_and_does_not_retry(lab, page, owner):
    job = owner.submit(lab.script_awaiting("never"))
    page.go(f"jobs/{job}")
    page.sees("running", "header [role=status]")
    page.double_click("Cancel")
    page.sees("Its running tasks are stopped", "dialog")
    assert owner.count("running") == 1
    page.double_click("Cancel the job")
    page.sees("the job was canceled")
    assert page.texts("dialog") == []
    assert owner.count("canceled") == 1


def test_the_list_of_failures_is_current_after_a_retry(lab, page, owner):
    lab.write("limit", "25")
    job = owner.submit(f"n=$(cat {lab.files}/limit); echo limit $n >&2; [ {{}} -gt $(($n)) ]", "--range 1-25")
    owner.wait_for(job, "failed", 25)
    page.go(f"jobs/{job}")
    page.click("next page")
    page.sees_exactly(["21", "22", "23", "24", "25"], TASK_NUMBERS)

    lab.write("limit", "5")
    page.click("Retry 25 tasks")
    owner.wait_for(job, "succeeded", 20)
    page.sees_exactly(["1", "2", "3", "4", "5"], TASK_NUMBERS)

    lab.write("limit", "2+3")
    page.click("Retry 5 tasks")
    page.sees_exactly(["exit code 1 limit 2+3"] * 5, "td[data-label='Last line']")


def test_a_task_is_found_by_its_value_and_back_returns_to_the_search_and_page(page, owner):
    values = [f"Sample&{number}.fq" for number in range(1, 24)] + ["control.fq"]
    job = owner.submit("[ {} != control.fq ]", values=values)
    owner.wait_for(job, "succeeded", 23)
    owner.wait_for(job, "failed", 1)
    page.go(f"jobs/{job}")
    page.sees_exactly(["control.fq"], TASK_VALUES)

    page.click("All 24")
    page.type(".search", "sample&")
    page.wait_until("the search is in the address", lambda: "search=sample%26" in page.driver.current_url)
    page.click("next page")
    second_page = ["'Sample&21.fq'", "'Sample&22.fq'", "'Sample&23.fq'"]
    page.sees_exactly(second_page, TASK_VALUES)
    page.click("22")
    page.sees("Task 22", "h1")
    page.driver.back()
    page.sees_exactly(second_page, TASK_VALUES)
    assert page.value(".search") == "sample&"


def test_an_old_job_is_found_by_a_search_and_a_filter_that_stay_in_the_address(page, owner):
    for name, script in [("Älter_100%", "exit 1"), ("Älter-1000", "exit 1"), ("Älter_100%-mended", "true")]:
        owner.run(f"run --shell --name {name} --", script)
    page.go("jobs")
    page.type(".search", "Älter_100%")
    page.sees_exactly(["Älter_100%-mended", "Älter_100%"], JOB_NAMES)
    page.click("Failed")
    page.sees_exactly(["Älter_100%"], JOB_NAMES)
    page.driver.refresh()
    page.sees_exactly(["Älter_100%"], JOB_NAMES)
    page.click("Unfinished")
    page.sees("No job matches")


def test_a_job_shows_its_whole_script_and_its_software(page, owner):
    script = f"echo {'long ' * 60}the-end"
    job = owner.submit(script, "--software /usr/bin/figlet")
    page.go(f"jobs/{job}")
    page.sees(script, "[data-key=Command]")
    page.sees("Software /usr/bin/figlet", "[data-key=Command]")
    page.go(f"jobs?search={job}")
    page.sees(f"{script[:200]}…", "td")


def test_a_job_that_no_node_can_take_is_marked_with_the_reason(page, owner):
    owner.submit("true", "--cpus 9 --name too-wide")
    page.go("jobs")
    page.sees_match("too-wide .*2 of the 9 slots that a task needs no node can take it", "tr")
    page.click("too-wide")
    page.sees("no node can take it", "header [role=status]")
    page.sees("2 of the 9 slots that a task needs", "[data-key='Why tasks wait']")


def test_a_task_that_ran_out_of_time_is_retried_with_more(lab, page, owner):
    job = owner.submit("sleep 0.4", "--time 100ms")
    page.go(f"jobs/{job}")
    page.click("Retry with more…")
    page.expect_error(r"/retry .* 400")
    page.fill(time="soon")
    page.click("Retry")
    page.sees("Time limit: soon is not a duration", "dialog")
    page.fill(time="1m")
    page.click("Retry")
    owner.wait_for(job, "succeeded", 1)
    page.click("All 1")
    page.click("1")
    page.sees_match("time", "[data-key='Earlier runs'] td[data-label='Why it ended']")


def test_the_results_of_a_running_job_are_marked_as_partial(lab, page, owner):
    job = owner.submit(
        f"echo {{}}; [ {{}} = quick ] || {lab.script_awaiting('go')}", "--name half", ["quick", "slow"]
    )
    page.go(f"jobs/{job}")
    page.click("Download partial results")
    assert b"quick" in page.downloaded("half-partial.tar")
    page.may_hurry = False
    lab.write("go")
    page.sees("Download results")
