"""Jobs from their form to their results."""

import hashlib
import io
import random
import tarfile

import pytest
from lab import UNCONFINED


@pytest.mark.core
def test_a_job_with_uploaded_files_runs_on_three_nodes_and_its_results_are_downloaded(lab, page):
    owner = lab.founder("owner", "--slots 0")
    lab.member("supplier", owner, "--slots 1")
    lab.guest("faraway", owner, "--slots 1")
    contents = {name: random.randbytes(300 << 10) for name in ["a.bin", "b $(c).bin", "d.bin", "e.bin"]}
    tool = lab.write("tool", '#!/bin/sh\ncat notes/deep/first "$1" >"$1.joined"\n')
    lab.write("notes/deep/first", "from the folder\n")

    page.sign_in(owner)
    page.sees("This node")
    page.sees("supplier")
    page.sees("faraway")
    page.click("New job")
    page.fill(command="./tool {}", name="joined")
    page.click("Per file")
    page.pick("each", *(lab.write(name, content) for name, content in contents.items()))
    page.pick("shared", tool)
    page.pick("shared", lab.files / "notes")
    page.sees("1 file,")
    page.fill(outputs="{}.joined")
    page.sees("→ b $(c).bin.joined")
    page.click("Submit the job")
    page.sees("4 of 4 tasks ended")
    assert owner.count("succeeded") == 4

    page.click("Download results")
    with tarfile.open(fileobj=io.BytesIO(page.downloaded("joined.tar"))) as archive:
        for task, (name, content) in enumerate(contents.items(), 1):
            [member] = [member for member in archive if member.name.endswith(f"{task}/{name}.joined")]
            assert archive.extractfile(member).read() == b"from the folder\n" + content
    page.click("3")
    page.click("Download")
    assert page.downloaded("d.bin.joined") == b"from the folder\n" + contents["d.bin"]

    page.click("Transfers")
    page.sees_match(r"d\.bin for joined .* 300 KiB", "[data-key='Finished lately'] tr")
    page.sees("d.bin.joined from task 3 of joined", "[data-key='Finished lately']")
    page.click("Cache")
    page.sees(hashlib.sha256(contents["a.bin"]).hexdigest())
    page.click("Ledger")
    page.sees("faraway" if owner.json("ledger") else "No trade yet")


def test_a_job_is_followed_canceled_and_retried_and_markup_in_it_stays_text(lab, page):
    name, markup = "<script>alert(1)</script>", "<img src=x onerror=alert(1)>"
    node = lab.founder("alone", f"--slots 1 {UNCONFINED}")
    address = node.dashboard_address()
    page.open(address)
    page.click("Jobs")
    page.sees("No jobs yet")

    page.click("New job")
    page.fill(
        command=f"echo said {{}}; {lab.script_awaiting('go')}; [ -e {lab.files}/mended ] || exit 7", name=name
    )
    page.click("Per number")
    page.fill(range="9-1")
    page.sees("Range: the first number is larger than the last")
    page.click("Per value")
    page.fill(values=f"{markup}\n{markup}")
    page.sees("2 tasks")
    page.click("Submit the job")
    page.sees("0 of 2 tasks ended")
    page.sees(markup, "td")
    assert page.text("h1") == name
    assert page.texts("main script, main img") == []

    page.type("[placeholder='Go to task…']", "1\n")
    page.sees(f"said {markup}", ".log")
    assert page.texts("main script, main img") == []
    page.click("Jobs")
    page.sees("0 of 2")
    page.sees(name)
    assert page.texts("main script, main img") == []

    page.click(name)
    page.click("Cancel")
    page.click("Cancel the job")
    page.sees("the job was canceled")
    assert node.count("canceled") == 2
    lab.write("go")
    page.click("Retry 2 tasks")
    page.sees("2 of 2 tasks ended")
    page.sees("exit code 7")
    lab.write("mended")
    page.click("Retry 2 tasks")
    page.sees("Failed 0")
    page.sees("2 of 2 tasks ended")
    assert node.count("succeeded") == 2

    page.expect_error(r"(/sessions|/v1/node) .* 401")
    page.run("localStorage.clear()")
    page.open(address)
    page.sees("An address signs in once")


def test_a_pipeline_shows_the_graph_of_its_steps_their_commands_and_what_its_tasks_used(lab, page, owner):
    make = "{ name = '<make>', command = 'touch x', temporary = 'x' }"
    lab.write("job.toml", f"steps = [{make}, {{ name = 'read', command = 'cat x', input = 'x' }}]")
    owner.troc("run --file job.toml --name piped")
    page.click("Jobs")
    page.click("piped")
    page.sees("Most memory")
    assert [len(page.texts(f".step-graph {part}")) for part in ("rect", "path")] == [2, 1]
    page.click("read")
    page.sees("cat x", ".batches")
    page.click("<make>", row="<make>")
    page.sees("Peak memory")
