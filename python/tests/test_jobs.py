"""Jobs of commands, from Python."""

from pathlib import Path

import pytest
import troc
from nodes import run_script

pytestmark = pytest.mark.usefixtures("grid")


@pytest.fixture(autouse=True)
def _in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_values_stay_text_and_results_come_in_order(capsys):
    values = [":::", "$(false) 'x' \"y\"", "a\tb\nc\\n", "", "é\x7f\u2028", 1.5, Path("a/b"), "{}"]
    results = troc.run("printf %s {}", values=values)
    assert [result.stdout for result in results] == [str(value) for value in values]
    assert [result.values for result in results] == [[str(value)] for value in values]
    assert capsys.readouterr().err == ""


def test_a_sweep_is_a_cross_product_with_inputs_and_outputs():
    Path("a.txt").write_text("a")
    troc.run("cat a.txt > {1}-{2}.out", sweep=[range(2), ["x", "y"]], inputs="a.txt", outputs=["{1}-{2}.out"])
    assert sorted(path.name for path in Path().glob("*.out")) == ["0-x.out", "0-y.out", "1-x.out", "1-y.out"]
    with pytest.raises(troc.RefusedError, match="exists"):
        troc.run(["touch", "0-x.out"], outputs="0-x.out")


def test_steps_make_a_pipeline():
    make = {"name": "make", "command": "echo {} > {}.part", "values": [1, 2], "temporaries": "{}.part"}
    join = {"name": "join", "command": "cat *.part > all", "inputs": "*.part", "outputs": "all"}
    job = troc.submit(steps=[make, join], memory="100MiB", time=60)
    assert [result.step for result in job.results()] == ["make", "make", "join"]
    assert Path("all").read_text() == "1\n2\n"
    assert [step["name"] for step in job.steps()] == ["make", "join"]


def test_a_failure_raises_unless_it_is_not_checked():
    with pytest.raises(
        troc.JobFailedError, match=r"(?s)task 2 failed on worker: exit code 3.*said 3"
    ) as raised:
        troc.run("echo said {} >&2; exit {}", values=[0, 3])
    assert [result.state for result in raised.value.results] == ["succeeded", "failed"]
    assert troc.run("false | cat", check=False)[0].exit_code == 1


def test_a_long_log_is_whole():
    assert troc.run(["seq", 300_000])[0].stdout.split() == [str(number) for number in range(1, 300_001)]


def test_a_submitted_job_outlives_its_client(tmp_path):
    job = troc.Job(run_script(tmp_path, "print(troc.submit('sleep 4; echo done', name='outliving'))").strip())
    assert job.wait() == "succeeded" and job.results()[0].stdout == "done\n"
    assert troc.Job("outliving").id == job.id


def test_a_job_can_be_canceled_after_a_timeout():
    job = troc.submit(["sleep", 600])
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.1)
    job.cancel()
    assert job.status()["state"] == "canceled" and job.results(check=False) == []


def test_a_mistyped_option_is_named_without_the_job_file():
    with pytest.raises(troc.RefusedError, match="memory") as raised:
        troc.submit(["true"], memroy="1GiB")
    assert ".toml" not in str(raised.value) and "line" not in str(raised.value)
