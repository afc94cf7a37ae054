"""Checks that released and new nodes work together in one grid."""

import json
import os
import shlex
from collections.abc import Callable
from unittest import mock

from nodes import (
    KIB,
    MIB,
    CheckError,
    Grid,
    Node,
    digest,
    expect,
    expect_equal,
    numbers,
    temporary_grid,
    wait_until,
)
from releases import Program

# No node fetches a file ahead of its tasks, so the counters show only the transfers that a check asks for.
FLAGS = ["--slots", "2", "--set", "scheduler.idle_replication=0"]


def check_outputs(grid: Grid, owner: Node, supplier: Node) -> None:
    name = f"{owner.name}-{supplier.name}"
    large = grid.random_file(f"{name}/large", 300 * KIB)
    small = grid.random_file(f"{name}/small", 10 * KIB)
    script = f"mkdir -p out/{{}}; cp {name}/* out/{{}}; seq 5000; echo warning >&2"
    results = owner.collect(owner.submit(f"-i {name} -o out/{{}} --range 1-3", script, on=supplier))
    expect_equal("the tasks", [result["task"] for result in results], [1, 2, 3])
    for result in results:
        expect_equal("the supplier", result["node"], supplier.name)
        expect_equal("stdout and stderr", (result["stdout"], result["stderr"]), (numbers(5000), "warning\n"))
        out = grid.files / f"out/{result['task']}"
        expect_equal("the outputs", (digest(out / "large"), digest(out / "small")), (large, small))


def check_failures(grid: Grid, owner: Node, supplier: Node) -> None:
    [result] = owner.collect(owner.submit("--retries 1", "exit 3", on=supplier), status=1)
    expect_equal("the exit code and attempt", (result["exit_code"], result["attempt"]), (3, 2))
    for options, script, word in [
        ("-o absent", "true", "absent"),
        ("--time 1s", "sleep 600", "time"),
        ("--memory 16MiB", "head -c 200M /dev/zero | tail; sleep 600", "memory"),
        ("--disk 1MiB", "head -c 900K /dev/zero | tee a b > c; sleep 600", "disk"),
    ]:
        job = owner.submit(options, script, on=supplier)
        [result] = owner.collect(job, status=1)
        expect(word in result["error"], f"a task with {options} fails with: {result['error']}")
        expect(result["error"] in owner.troc(f"explain {job}"), f"`troc explain` lacks: {result['error']}")


def check_live_logs_and_cancel(grid: Grid, owner: Node, supplier: Node) -> None:
    job = owner.submit("", "echo begun; sleep 600", on=supplier)
    expect_equal("the live log", owner.first_line(job), "begun\n")
    owner.troc(f"cancel {job}")
    wait_until("the canceled task has stopped", lambda: supplier.status()["running"] == 0)


def check_checkpoint(grid: Grid, owner: Node, supplier: Node) -> None:
    script = "[ -e state ] || { seq 30000 > state; echo saved; sleep 600; }; cat state"
    job = owner.submit("--checkpoint state", script, on=supplier)
    expect_equal("the live log", owner.first_line(job), "saved\n")
    supplier.troc("node drain")
    # The supplier must now fetch the checkpoint back from the owner.
    supplier.troc("cache clear")
    supplier.troc("node resume")
    [result] = owner.collect(job)
    expect_equal("the state after resuming", result["stdout"], numbers(30000))


def check_published_data(grid: Grid, publisher: Node, fetcher: Node) -> None:
    is_same_site = publisher.status()["site_id"] == fetcher.status()["site_id"]
    for protocol in ["ftp", "bittorrent"]:
        name = f"published/{publisher.name}-{fetcher.name}-{protocol}"
        published = grid.random_file(name, 600 * KIB)
        publisher.set("transfer.share", protocol)
        publisher.troc(f"data put {name}" if is_same_site else f"data put {name} --grid")
        received_before = fetcher.traffic("received", protocol)
        fetcher.troc(f"data get {published} -o {name}.copy")
        expect_equal("the fetched file", digest(grid.files / f"{name}.copy"), published)
        received = fetcher.traffic("received", protocol) - received_before
        expect(received >= 600 * KIB, f"only {received} bytes came by {protocol}")
    publisher.set("transfer.share", "heuristic")


def check_handing_over(grid: Grid, submitter: Node, owner: Node) -> None:
    name = f"handed-by-{submitter.name}"
    sent = grid.random_file(name, 100 * KIB)
    job = submitter.submit(f"--owner {owner.name} -i {name} -o copy", f"cp {name} copy; echo copied")
    [result] = submitter.collect(job)
    expect_equal("the result", (result["stdout"], digest(grid.files / "copy")), ("copied\n", sent))
    owners = {listed["id"]: listed["owner"] for listed in submitter.json("jobs --site")}
    expect_equal("the job's owner", owners[job], owner.name)
    expect_equal("the explained state", submitter.json(f"explain {job}")["state"], "succeeded")
    submitter.troc(f"jobs rm {job}")
    owner.troc(f"status {job}", status=2)
    expect(owner.name in {role["node"] for role in submitter.json("tree")}, f"the site's tree lacks {owner}")


def check_site_rules(grid: Grid, author: Node, mate: Node) -> None:
    rule = f"job.name = barred_by_{author.name}"
    author.set("site_rules", f'[{{ restrict = ["{rule}"], hard = true }}]')
    wait_until(f"{mate} has the rule", lambda: rule in json.dumps(mate.status()))
    job = author.submit(f"--name barred_by_{author.name}", "echo ran", on=mate)

    def is_barred() -> bool:
        reasons = author.json(f"explain {job}")["reasons"]
        return any(mate.name in reason["text"] and rule in reason["text"] for reason in reasons)

    wait_until(f"{mate} bars the job", is_barred)
    author.set("site_rules", "[]")
    expect_equal("the result", author.collect(job)[0]["stdout"], "ran\n")


def check_command_line(grid: Grid, node: Node, other: Node) -> None:
    """Uses the other node's binary as the command line of this node."""
    sent = grid.random_file("argument", 50 * KIB)
    run = "run --overwrite -i argument -o copy -- cp argument copy"
    for words in [run, "status last", "logs last", "explain last", "jobs", "peers", "ledger", "tree"]:
        node.troc(words, client=other.program)
    expect_equal("the output", digest(grid.files / "copy"), sent)
    status = json.loads(node.troc("--json node status", client=other.program))
    expect_equal("the node's version", status["version"], node.program.version)


def check_job_options(grid: Grid, old: Node, new: Node) -> None:
    """Submits jobs with the options that the old node lacks, through each way that leads to that node."""
    grid.random_file("ref/a.fa", KIB)
    grid.random_file("ref/a.fa.idx", KIB)
    options = "--bash --cpus 2 -i 'ref/a.fa*'"
    script = "cat <(echo {} {cpus} $(nproc) $(printf Müller | wc -m) ref/*)"
    ways = [
        (old, ""),
        (old, f"--owner {new.name}"),
        (new, f"--owner {old.name}"),
        (new, f"--require 'node.name = {old.name}'"),
    ]
    with mock.patch.dict(os.environ, LC_ALL="C.UTF-8"):
        for node, way in ways:
            printed = node.troc(f"run {options} {way} --", script, ":::", "a; b", client=new.program)
            expect_equal(f"the output at {node} with `{way}`", printed, "a; b 2 2 6 ref/a.fa ref/a.fa.idx\n")
    expect_equal("the old command line's result", new.troc("results last", client=old.program), printed)

    for node, way in ways[:3]:
        for job in ["-w ref -- true", "-i 'ref/{}*' -- true ::: a", "-i {} -- true ::: ref ''"]:
            refusal = node.attempt(f"run {way} {job}", client=new.program)
            expect(refusal.returncode == 2 and "0.1.0" in refusal.stderr, f"`{job}` gives: {refusal.stderr}")
    results = new.collect(new.submit("-w ref --range 1-8", "rm -r ref; sleep 0.2 #"))
    old_names = {node.name for node in grid.nodes if node.program == old.program}
    expect_equal("the old nodes that ran -w", old_names & {result["node"] for result in results}, set())


def check_pool(grid: Grid, manager: Node, other: Node) -> None:
    """Rents a node that runs the other node's binary."""
    rented = grid.add(f"rented_by_{manager.name}", other.program)
    troc = shlex.join([str(rented.program.path), "--home", str(rented.home)])
    name_file = shlex.quote(str(grid.folder / "rented-name"))
    flags = "--detach --listen 127.0.0.1:0 --name $TROC_NODE --set properties.rented=true --join @/dev/stdin"
    scripts = {
        "start": f"echo $TROC_NODE > {name_file}; {troc} node {flags}",
        "list": f"cat {name_file} || true",
        "stop": f"{troc} node stop || true; rm -f {name_file}",
    }
    keys = "".join(f", {key} = {json.dumps(script)}" for key, script in scripts.items())
    manager.set("pools.extra", f'{{ provider = "command", min = 1, max = 1, interval = "1s"{keys} }}')

    def states() -> list[str]:
        return [node["state"] for node in manager.json("pool status")[0]["nodes"]]

    wait_until("the rented node is ready", lambda: states() == ["ready"])
    [result] = manager.collect(manager.submit("--require 'node.rented = true'", "true"))
    expect(result["node"].startswith("extra-"), f"the task ran on {result['node']}")
    manager.set("pools.extra", f'{{ provider = "command", max = 0, interval = "1s"{keys} }}')
    wait_until("the rented node is given back", lambda: states() == [])
    grid.nodes.remove(rented)


def check_verification(grid: Grid, owner: Node, voter: Node) -> None:
    """The owner and a node of the other site must get the same result."""
    others = " and ".join(f"node.name != {node.name}" for node in grid.nodes if node not in (owner, voter))
    script = "mkdir agreed; seq 30000 > agreed/large; seq 2000 > agreed/small; echo $TROC_NODE >&2; seq 3000"
    [result] = owner.collect(owner.submit(f"--verify 2 -o agreed --require '{others}'", script))
    expect_equal("the result", (result["stdout"], result["dissenters"]), (numbers(3000), []))
    expect_equal("the output", (grid.files / "agreed/large").read_text(), numbers(30000))


def send_to_both(grid: Grid, origin: Node, receivers: list[Node], name: str) -> dict[Node, float]:
    """Has the receivers fetch a new file at the same time, and gives how many copies each node sent."""
    size = 16 * MIB
    sent = grid.random_file(name, size)
    before = {node: node.traffic("sent") for node in [origin, *receivers]}

    def start_fetching(receiver: Node) -> str:
        received = receiver.traffic("received")
        job = origin.submit(f"-i {name}", f"sha256sum < {name}", on=receiver)
        wait_until(f"{receiver} receives the file", lambda: receiver.traffic("received") > received)
        return job

    origin.set("transfer.max_upload_rate", "1MiB")
    jobs = [start_fetching(receiver) for receiver in receivers]
    expect(origin.traffic("sent") - before[origin] < size, "the receivers did not fetch at the same time")
    for job in jobs:
        expect_equal("the file's digest", origin.collect(job)[0]["stdout"], f"{sent}  -\n")
    origin.set("transfer.max_upload_rate", "0")
    return {node: (node.traffic("sent") - bytes_before) / size for node, bytes_before in before.items()}


def check_relay(grid: Grid, origin: Node, relay: Node, last: Node) -> None:
    # The origin may swap the receivers to find the faster one, so this order can take several tries.
    for attempt, receivers in enumerate([[last, relay], [relay, last]] * 3):
        copies = send_to_both(grid, origin, receivers, f"relayed-by-{relay.name}-{attempt}")
        print(
            "  copies sent:",
            ", ".join(f"{node.name} {count:.2f}" for node, count in copies.items()),
            flush=True,
        )
        if copies[origin] < 1.25 and copies[relay] > 0.75:
            return
    raise CheckError(f"{relay} never relayed the file")


def check_versions(grid: Grid, new: Node) -> None:
    versions = {peer["name"]: peer.get("version") for peer in new.json("peers")}
    expected = {node.name: node.program.version for node in grid.nodes if node is not new}
    expect_equal("the versions in `troc peers`", versions, expected)


def check_invitations(inviting: Program, joining: Program) -> None:
    print(f"invitations: from {inviting.version} to {joining.version}", flush=True)
    with temporary_grid() as grid:
        inviter = grid.found("inviter", inviting, "north")
        grid.join("machine", joining, inviter)
        grid.join("guest", joining, inviter, new_site="south")
        grid.wait_until_all_have_met()
        sites = {peer["name"]: peer["site"] for peer in inviter.json("peers")}
        expect_equal("the newcomers' sites", sites, {"machine": "north", "guest": "south"})


def perform(check: Callable[..., None], grid: Grid, *nodes: Node) -> None:
    title = check.__name__.removeprefix("check_").replace("_", " ")
    print(f"{title}: {', '.join(map(str, nodes))}", flush=True)
    check(grid, *nodes)


def run(old: Program, new: Program) -> None:
    check_invitations(old, new)
    check_invitations(new, old)
    with temporary_grid() as grid:
        north_old = grid.found("north_old", old, "north", *FLAGS)
        north_new = grid.join("north_new", new, north_old, *FLAGS)
        south_old = grid.join("south_old", old, north_new, *FLAGS, new_site="south")
        south_new = grid.join("south_new", new, south_old, *FLAGS)
        grid.wait_until_all_have_met()

        for node, mate, foreign in [(north_old, north_new, south_new), (north_new, north_old, south_old)]:
            for supplier in [mate, foreign]:
                perform(check_outputs, grid, node, supplier)
                perform(check_failures, grid, node, supplier)
                perform(check_live_logs_and_cancel, grid, node, supplier)
                perform(check_checkpoint, grid, node, supplier)
                perform(check_published_data, grid, node, supplier)
            perform(check_verification, grid, node, foreign)
            perform(check_handing_over, grid, node, mate)
            perform(check_site_rules, grid, node, mate)
            perform(check_command_line, grid, node, mate)
        perform(check_job_options, grid, north_old, north_new)
        perform(check_relay, grid, north_old, north_new, south_old)
        perform(check_relay, grid, north_new, north_old, south_new)
        perform(check_pool, grid, north_old, north_new)
        perform(check_pool, grid, north_new, north_old)
        for node in grid.nodes:
            node.expect_no_undecodable_message()
        perform(check_versions, grid, north_new)
