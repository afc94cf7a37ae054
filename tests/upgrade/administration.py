"""Checks what the manual promises an administrator whose site still has a node of version 0.1.0."""

from mixed_grid import perform
from nodes import Grid, Node, expect, expect_equal, temporary_grid, wait_until
from releases import Program


def expect_says(node: Node, command: str, words: list[str], status: int = 0) -> None:
    ran = node.attempt(command)
    printed = ran.stdout + ran.stderr
    expect(
        ran.returncode == status and all(word in printed for word in words),
        f"on {node}, `troc {command}` exits with {ran.returncode}, and should say {words}: {printed}",
    )


def check_site_settings_and_quotas(grid: Grid, new: Node, old: Node) -> None:
    expect_says(new, "config set --site quotas.each_user.slots 1", [old.name])
    expect_says(new, f"submit --owner {old.name} -- true", ["knows no quotas"], status=2)
    [result] = new.collect(new.submit("", "true", on=old))
    expect_equal("the supplier of a user who has a quota", result["node"], old.name)
    expect_equal("the nodes without records of usage", new.json("usage")["missing"], [old.name])


def check_acting_from_afar(grid: Grid, new: Node, old: Node) -> None:
    for action in ["status", "drain", "resume"]:
        expect_says(new, f"node {action} --node {old.name}", ["0.1.0"], status=2)


def check_limited_and_revoked_tokens(grid: Grid, new: Node, old: Node) -> None:
    used_up, revoked = (new.troc("grid invite --uses 1").strip() for _ in range(2))
    grid.add("admitted", old.program).start("--join", used_up)
    new.troc(f"grid revoke {revoked}")
    refused = grid.add("refused", old.program)
    for token in [used_up, revoked]:
        expect_says(refused, f"node --listen 127.0.0.1:0 --join {token}", ["cannot join"], status=2)


def check_removal(grid: Grid, new: Node, old: Node) -> None:
    """Removes the old node, which has founded the site and invited the new one."""
    grid.join("invitee", old.program, old)
    wait_until("the new node has met the invitee", lambda: "invitee" in new.peer_names())
    others = new.peer_names() - {old.name}
    expect_says(new, f"grid remove {old.name}", ["invitee"])
    wait_until("only the removed node is shut out", lambda: new.peer_names() == others)


def check_upgrade_brings_the_changes(grid: Grid, new: Node, removed: Node) -> None:
    [invitee] = [node for node in grid.nodes if node.name == "invitee"]
    expect(removed.name in invitee.peer_names(), f"{invitee} knows of a removal")
    invitee.stop()
    invitee.program = new.program
    invitee.start()
    wait_until(
        f"{invitee} has the site's quota",
        lambda: "quotas.each_user.slots" in invitee.troc("config show --sources"),
    )
    wait_until(f"{invitee} shuts out {removed}", lambda: removed.name not in invitee.peer_names())


def check_public_token(grid: Grid, founder: Node, old: Node) -> None:
    """An old node reads a token that names several members, and admits its bearer once the founder has gone."""
    wait_until("the founder has met the old node", lambda: old.name in founder.peer_names())
    token = founder.troc("grid invite --new-site --address localhost:1").strip()
    grid.add("old_newcomer", old.program).start("--join", token)
    founder.stop()
    newcomer = grid.add("new_newcomer", founder.program)
    newcomer.start("--join", token)
    wait_until(f"{newcomer} has met both", lambda: newcomer.peer_names() == {old.name, "old_newcomer"})


def run(old: Program, new: Program) -> None:
    with temporary_grid() as grid:
        founder = grid.add("new_founder", new)
        founder.troc("grid create commons --public")
        founder.start()
        perform(check_public_token, grid, founder, grid.join("old_member", old, founder, new_site="old"))
    with temporary_grid() as grid:
        old_node = grid.found("old_founder", old, "lab")
        new_node = grid.join("new_member", new, old_node)
        grid.wait_until_all_have_met()
        for check in [
            check_site_settings_and_quotas,
            check_acting_from_afar,
            check_limited_and_revoked_tokens,
            check_removal,
            check_upgrade_brings_the_changes,
        ]:
            perform(check, grid, new_node, old_node)
        new_node.expect_no_undecodable_message()
