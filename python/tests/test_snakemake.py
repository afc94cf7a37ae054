"""Workflows that the `snakemake` command runs on a node which sees none of the submitter's files."""

import functools
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from nodes import DEADLINE_SECONDS, Node, wait_until
from troc import _program
from troc._api import Connection, find_socket

pytestmark = pytest.mark.usefixtures("grid")

WORKFLOWS = Path(__file__).parent / "workflows"
EXAMPLE = Path(__file__).parents[2] / "examples/snakemake"
SNAKEMAKE = [sys.executable, "-m", "snakemake"]
ON_TROC = [*SNAKEMAKE, "--executor", "troc", "--jobs", "100"]


def copy_of(workflow: Path, folder: Path) -> Path:
    return shutil.copytree(
        workflow, folder, ignore=shutil.ignore_patterns("results", ".snakemake", "__pycache__")
    )


def run(command: list[str], folder: Path, status: int = 0) -> str:
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


def texts_below(folder: Path) -> dict[str, str]:
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def troc_reports(*words: str) -> list[Any]:
    ran = subprocess.run(_program.command(*words, "--json"), capture_output=True, text=True)
    return [json.loads(line) for line in ran.stdout.splitlines()]


def test_the_example_gives_the_same_results_as_locally_and_is_then_up_to_date(tmp_path: Path) -> None:
    here, there = copy_of(EXAMPLE, tmp_path / "here"), copy_of(EXAMPLE, tmp_path / "there")
    fewer_samples = ["--config", "samples=[a,b]"]
    run([*SNAKEMAKE, "--cores", "2", *fewer_samples], here)
    run([*ON_TROC, *fewer_samples], there)
    assert texts_below(there / "results") == texts_below(here / "results")
    assert (there / "results/top.tsv").read_text().startswith("GATTAC")
    assert list((there / ".snakemake/troc").iterdir()) == []
    assert "Nothing to be done" in run([*ON_TROC, *fewer_samples], there)


def test_jobs_get_what_the_snakefile_reads_lists_and_imports(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    folder = copy_of(WORKFLOWS / "sources", tmp_path / "a project")
    monkeypatch.setenv("WORKFLOW_TEXT", "it's $HOME {x}")
    monkeypatch.setenv("WORKFLOW_UNDECLARED", "present")
    (tmp_path / "more.yaml").write_text("size: 2")
    (folder / "extra.txt").write_text("undeclared")
    program = tmp_path / "extra-program"
    program.write_text("#!/bin/sh\ncat extra.txt\n")
    program.chmod(0o755)
    extras = ["--troc-inputs", "extra.*", "--troc-software", str(program)]
    places = ["--snakefile", "a project/workflow/Snakefile", "--directory", "a project"]
    run([*ON_TROC, *places, *extras, "--configfile", "more.yaml", "--config", "extra=a $b 'c' d"], tmp_path)
    assert texts_below(folder / "results") == {
        "scripted.txt": "hello {'x': 3, 'y': 4} from a neighbour\n",
        "module.txt": "template 2 it's $HOME {x}\n",
        "run.txt": "ONE x y present a $b 'c' d undeclared\n",
    }


def test_checkpoints_folders_links_and_odd_names_come_back(tmp_path: Path) -> None:
    folder = copy_of(WORKFLOWS / "files", tmp_path / "work {a} [b]")
    outside = tmp_path / "else where/threads.txt"
    command = [*ON_TROC, "--config", f"outside={outside}"]
    assert "are scaled down" in run(command, folder)
    joined = folder / "results/joined.txt"
    assert joined.read_text() == "part 1\npart 1\npart 2\npart 2\nit's a, $b [c]*\n2\n"
    assert joined.stat().st_mode & 0o222 == 0
    assert (folder / "results/link").readlink() == Path("joined.txt")
    assert (folder / "results/flag").exists()
    assert not (folder / "results/doubled/1.txt").exists()
    assert (folder / "logs/split.log").read_text() == "splitting\n"
    assert (folder / "benchmarks/split.tsv").read_text().startswith("s\t")
    slots = max(peer["slots"] for peer in troc_reports("peers")[0])
    assert outside.read_text() == f"{slots} {slots}\n"
    assert "Nothing to be done" in run(command, folder)


def test_a_group_is_one_task_and_returns_all_but_its_temporary_files(tmp_path: Path) -> None:
    folder = copy_of(WORKFLOWS / "groups", tmp_path / "work")
    run(ON_TROC, folder)
    assert texts_below(folder / "results") == {"kept.txt": "3\n2\n1\n", "last.txt": "6 1\n"}
    assert (folder / "logs/keep.log").read_text() == "1\n"


def test_failed_jobs_say_why_and_leave_their_logs_but_no_outputs(tmp_path: Path) -> None:
    folder = copy_of(WORKFLOWS / "failures", tmp_path / "work")
    (folder / "journal.txt").write_text("old\n")
    targets = ["fails", "second_attempt", "fails_to_update", "too_large", "stray_link", "raises"]
    printed = run([*ON_TROC, *targets, "--keep-going", "--force"], folder, status=1)
    assert "KeyError" in printed
    assert "on stderr" in printed
    assert (folder / "logs/fails.log").read_text() == "the reason\n"
    assert not (folder / "failed.txt").exists()
    assert (folder / "attempt.txt").read_text() == "2\n"
    assert (folder / "journal.txt").read_text() == "old\n"
    assert "raise the rule's mem_mb" in printed
    assert "neither an input nor an output" in printed
    assert not (folder / "stray").is_symlink()


def test_resources_become_limits_and_ctrl_c_cancels_the_job(tmp_path: Path) -> None:
    folder = copy_of(WORKFLOWS / "failures", tmp_path / "work")
    log = tmp_path / "log"
    command = [*ON_TROC, "endless", "needs_gpu", "--troc-name", "interrupted"]
    # With any default resource, Snakemake also guesses memory and disk. Those must not become limits.
    command += ["--default-resources", "unrelated=1"]

    def is_under_way() -> bool:
        assert process.poll() is None, log.read_text()
        return "waiting for a node" in log.read_text() and bool(
            troc_reports("tasks", "interrupted", "--running")
        )

    with (
        log.open("w") as stderr,
        subprocess.Popen(command, cwd=folder, stderr=stderr, process_group=0) as process,
    ):
        try:
            wait_until("one task runs and the other is explained", is_under_way)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
        assert process.wait(DEADLINE_SECONDS) != 0
    connection = Connection(find_socket())
    specs = [batch["spec"] for batch in connection.get("/jobs/interrupted/batches")]
    connection.close()
    limited, with_gpu = sorted(specs, key=lambda spec: spec["memory"] is None)
    # 400 MB are 390625 KiB.
    assert (limited["memory"], limited["disk"], limited["time"]) == ("390625KiB", "300000000B", "10m 30s")
    assert (with_gpu["options"]["resources"], with_gpu["disk"]) == ({"gpus": 1}, None)
    assert "gpu" in log.read_text().partition("waiting for a node")[2].lower()
    assert [task["state"] for task in troc_reports("tasks", "interrupted")] == ["canceled", "canceled"]
    assert "Traceback" not in log.read_text()


def make_conda_environment(folder: Path) -> None:
    for name in ("bin", "conda-meta", "etc/conda/activate.d"):
        (folder / name).mkdir(parents=True)
    (folder / "conda-meta/history").touch()
    (folder / "bin/tool").write_text(f"#!/bin/sh\necho {folder.name}\n")
    (folder / "bin/tool").chmod(0o755)
    (folder / "etc/conda/activate.d/tool.sh").write_text(f"export TOOL_SETTING=of-{folder.name}\n")


def test_each_rule_of_a_group_uses_its_own_conda_environment(tmp_path: Path) -> None:
    folder = copy_of(WORKFLOWS / "software", tmp_path / "work")
    make_conda_environment(folder / "first")
    make_conda_environment(folder / "second")
    run([*ON_TROC, "second.txt", "--sdm", "conda", "--config", f"folder={folder}"], folder)
    assert (folder / "first.txt").read_text() == "first of-first\n"
    assert (folder / "second.txt").read_text() == "second of-second\n"


def test_a_shell_rule_runs_in_an_image_that_has_only_busybox(tmp_path: Path) -> None:
    folder = copy_of(WORKFLOWS / "software", tmp_path / "work")
    for name in ("bin", "etc"):
        (folder / "image" / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "image/bin")
    for program in ("sh", "cat", "cp", "mkdir"):
        (folder / "image/bin" / program).symlink_to("busybox")
    (folder / "image/etc/version").write_text("of the image\n")
    options = ["--keep-going", "--sdm", "apptainer", "--config", f"folder={folder}"]
    run([*ON_TROC, "image.txt", "never.txt", *options], folder, status=1)
    assert (folder / "image.txt").read_text() == "of the image\n"
    assert (folder / "image.flag").exists()
    assert texts_below(folder / "logs") == {"image.log": "", "never.log": "the reason\n"}


@pytest.fixture
def served_folder(tmp_path: Path) -> Iterator[tuple[Path, str]]:
    folder = tmp_path / "served"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_sources_at_an_address_reach_a_task_that_has_no_network(
    tmp_path: Path, served_folder: tuple[Path, str]
) -> None:
    served, address = served_folder
    (served / "greet").mkdir(parents=True)
    (served / "greet/wrapper.py").write_text("open(snakemake.output[0], 'w').write('wrapped')")
    (served / "rules.smk").write_text(f"rule greet:\n    output: 'out.txt'\n    wrapper: '{address}/greet'\n")
    (tmp_path / "Snakefile").write_text(f"include: '{address}/rules.smk'\n")
    run([*ON_TROC, "out.txt"], tmp_path)
    assert (tmp_path / "out.txt").read_text() == "wrapped"


def test_jobs_write_their_outputs_on_a_node_that_shows_them_the_submitters_folders(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    node = Node(tmp_path, "alone").start("--slots", "2")
    try:
        monkeypatch.setenv("TROC_HOME", str(node.home))
        folder = copy_of(EXAMPLE, tmp_path / "work")
        for existing in ("results/reads", ".snakemake/scripts"):
            (folder / existing).mkdir(parents=True)
        run([*ON_TROC, "results/reads/a.txt"], folder)
        assert len((folder / "results/reads/a.txt").read_text().splitlines()) == 2000
    finally:
        node.kill()
        shutil.rmtree(node.home, ignore_errors=True)
