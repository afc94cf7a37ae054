"""The form for a new job."""

import hashlib

import pytest
from selenium.webdriver.common.keys import Keys

PREVIEW = "[data-key=Preview]"
HOLD_UPLOADS = """
    const send = XMLHttpRequest.prototype.send;
    const released = new Promise((resolve) => (window.releaseUploads = resolve));
    XMLHttpRequest.prototype.send = function (body) { released.then(() => send.call(this, body)); };
"""
LOSE_FIRST_ANSWER = """
    const fetchWell = window.fetch;
    window.fetch = async (path, options) => {
        const answer = await fetchWell(path, options);
        if (!path.endsWith("/job")) return answer;
        window.fetch = fetchWell;
        throw new TypeError("the connection broke");
    };
"""


def submit_and_collect(page, owner):
    page.click("Submit the job")
    page.sees("succeeded", "header [role=status]")
    return owner.troc("results last --keep-order")


def test_a_name_that_is_added_twice_gets_a_warning(lab, page, owner):
    page.go("submit")
    page.fill(command="cat {}")
    page.click("Per file")
    page.pick("each", lab.write("run1/data.txt", "one"))
    page.pick("each", lab.write("run2/data.txt", "two"))
    page.sees("data.txt was added twice. The later file has replaced the earlier.")
    page.pick("shared", lab.files / "run1/data.txt")
    page.sees("data.txt is both under Per file and among the Inputs of every task", PREVIEW)


def test_the_preview_shows_what_will_run(page, owner):
    page.go("submit")
    page.click("Per value")
    page.fill(command="for n in 1 2; do echo $n; done", values="a b")
    page.sees("Task 1 runs for n in 1 2; do echo $n; done 'a b'", PREVIEW)
    page.sees("each task's values are added to its end", PREVIEW)
    page.fill(command='echo "<{}>" {#}')
    page.sees('Task 1 runs echo "<a b>" 1', PREVIEW)
    assert page.texts(f"{PREVIEW} .notice") == []


def test_mistakes_are_named_by_their_fields_and_files(lab, page, owner):
    page.go("submit")
    page.click("Options")
    page.fill(command="./run", env="export B=2")
    page.sees("Variables: export B is not a name; write B=2", PREVIEW)
    page.fill(env="B=2", cpus="0")
    page.sees("Slots per task must be from 1", PREVIEW)
    page.fill(cpus="1")
    script = lab.write("run", "#!/bin/sh\r\necho hello\r\n")
    page.pick("shared", script)
    page.sees("run has Windows' line ends (CRLF)", PREVIEW)
    script.unlink()
    page.expect_error("ERR_FILE_NOT_FOUND")
    page.click("Submit the job")
    page.sees("run cannot be read, or has changed since it was chosen", PREVIEW)


def test_enter_submits_nothing_leaving_an_upload_asks_and_a_lost_answer_makes_one_job(lab, page, owner):
    page.go("submit")
    page.run(HOLD_UPLOADS + LOSE_FIRST_ANSWER)
    page.pick("shared", lab.write("in.txt", "sent once"))
    page.fill(command="cat in.txt", name="only-once" + Keys.ENTER)
    page.sees("Task 1 runs", PREVIEW)
    assert "Sending" not in page.text(PREVIEW)

    page.click("Submit the job")
    page.sees("Sending", PREVIEW)
    page.click("Grid")
    assert "still being sent" in page.answer(accepts=False)
    page.wait_until("the form has its address back", lambda: page.driver.current_url.endswith("#/submit"))
    page.run("window.releaseUploads()")
    page.sees("the job may or may not exist", PREVIEW)
    assert submit_and_collect(page, owner) == "sent once"
    assert [job["name"] for job in owner.json("jobs")].count("only-once") == 1


def test_a_job_is_edited_and_run_again_with_its_files(lab, page, owner):
    for name in ["a.txt", "b.txt", "c.txt", "common.txt"]:
        lab.write(name, f"{name}\n")
    options = "-i {} -i common.txt --env WORD=kept --memory 100MiB..1GiB"
    job = owner.submit("cta {} common.txt", options, ["a.txt", "b.txt", "c.txt"])
    page.go(f"jobs/{job}")
    page.click("Edit and run again")
    page.sees("3 tasks", PREVIEW)
    shown = [page.value(f"[name={name}]") for name in ("command", "values", "memory")]
    assert shown == ["cta {} common.txt", "a.txt\nb.txt\nc.txt", "100MiB..1GiB"]
    page.fill(command="cat {} common.txt; echo $WORD", values="a.txt\nc.txt")
    page.pick("shared", lab.write("new/common.txt", "replaced\n"))
    assert submit_and_collect(page, owner).split() == [
        "a.txt",
        "replaced",
        "kept",
        "c.txt",
        "replaced",
        "kept",
    ]


def test_an_edited_job_keeps_a_sweep_that_the_form_cannot_show(page, owner):
    job = owner.troc("submit -- echo {1} {2} ::: a b ::: 1 2")
    page.go(f"submit?from={job}")
    page.sees("4 tasks", PREVIEW)
    page.fill(command="echo {2}{1}")
    assert submit_and_collect(page, owner).split() == ["1a", "2a", "1b", "2b"]


@pytest.mark.parametrize(
    "saved",
    [
        'Plate 7\r\n\r\nsample;dose\r\nMüller;0,5\r\n;\r\n"b; $(c)";2\r\n'.encode("utf-8-sig"),
        "sample\tdose\r\nMüller\t0,5\r\n\r\nb; $(c)\t2\r\n".encode("utf-16"),
    ],
    ids=["titled", "utf-16"],
)
def test_a_saved_table_gives_the_tasks_that_the_command_line_gives(lab, page, owner, saved):
    table, script = lab.write("plate.csv", saved), "echo {sample}={dose}"
    expected = owner.troc("run --keep-order --table plate.csv --shell --", script)
    page.go("submit")
    page.fill(command=script)
    page.click("Per row")
    page.pick("table", table)
    page.sees("Columns {sample} {dose}", PREVIEW)
    assert submit_and_collect(page, owner) == expected == "Müller=0,5\nb; $(c)=2"


def test_a_pasted_table_that_is_wrong_names_its_line_and_the_field_that_helps(page, owner):
    page.go("submit")
    page.fill(command="echo {a}")
    page.click("Per row")
    page.type("[data-table]", "a,b\n1,2\n# a note\n3,4")
    page.sees_match("Table: line 3 .* give the Comment mark #", PREVIEW)
    page.fill(comment="#")
    page.sees("2 tasks", PREVIEW)


def test_many_small_files_arrive_whole_in_few_requests(lab, page, owner):
    contents = {f"many/{number % 3}/{number:03}": f"file {number}\n" * number for number in range(300)}
    contents["many/tool"] = "#!/bin/sh\nexec sha256sum many/*/* loose-*\n"
    loose = {f"loose-{number}": "x" * number for number in range(5)}
    for name, content in contents.items():
        lab.write(name, content)
    page.go("submit")
    page.fill(command="many/tool")
    page.pick("shared", lab.files / "many")
    page.sees("301 files")
    page.pick("shared", *(lab.write(name, content) for name, content in loose.items()))
    page.run("performance.clearResourceTimings()")
    digests = dict(line.split()[::-1] for line in submit_and_collect(page, owner).splitlines())
    del contents["many/tool"]
    assert digests == {
        name: hashlib.sha256(text.encode()).hexdigest() for name, text in (contents | loose).items()
    }
    requests = page.run("return performance.getEntriesByType('resource').map(({name}) => name)")
    assert 0 < sum(name.endswith(("/blobs", "/batch")) for name in requests) < 10
