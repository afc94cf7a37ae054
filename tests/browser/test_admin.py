"""Administering the site from the page, and what an ordinary session shows instead."""

import getpass
import shlex

from lab import wait_until

COMMAND = "dialog .command"
NODES = '[data-key="This site\'s nodes"] tr'
POLICY = "[data-key='Transfer policy'] tr"


def test_an_ordinary_session_shows_the_policy_and_commands_that_work(lab, page):
    head = lab.founder("head", "--slots 0 --set transfer.prefer=ftp")
    desk = lab.member("ann's $(desk)", head, "--slots 1")
    page.sign_in(head)
    page.click("Invite, drain or remove nodes")
    page.sees("transfer.prefer ftp this node's start", POLICY)
    page.sees("transfer.small 20MiB default", POLICY)
    page.sees("troc grid invite", ".commands")

    def run_the_command():
        assert page.texts("dialog .buttons button") == ["Close"]
        program, *words = shlex.split(page.text(COMMAND))
        assert program == "troc"
        head.troc("", *words)
        page.click("Close")

    page.click("Drain…", row="ann")
    run_the_command()
    assert "drained" in desk.json("node status")["unavailable"]
    page.click("Change…", row="transfer.small")
    page.fill(value="1 MiB")
    page.check("site")
    run_the_command()
    page.sees("transfer.small 1MiB the site", POLICY)
    page.click("Invite…")
    page.fill(uses="2")
    run_the_command()
    assert head.json("grid invitations")[-1]["uses"] == 2


def test_an_admin_session_invites_drains_removes_and_edits_the_policy_until_it_ends(lab, page):
    head = lab.founder("head", "--slots 0")
    page.sign_in(head, "--admin")
    page.sees("admin session", "header")
    page.click("Invite…")
    page.fill(uses="2")
    page.click("Make the token")
    token = page.sees_match(r"--join (\S+)", COMMAND)[1]
    page.click("Close")
    desk = lab.node("desk").start(f"--slots 1 --join {token}")
    page.sees("1 of 2 desk", "[data-key=Invitations]")
    page.click("Revoke…")
    page.click("Revoke")
    page.sees("No invitation is open")

    page.click("Drain…", row="desk")
    page.click("Drain")
    page.sees("desk unavailable", NODES)
    assert "drained" in desk.json("node status")["unavailable"]
    page.click("Resume…", row="desk")
    page.click("Resume")
    page.sees("desk idle", NODES)

    page.expect_error("/admin/policy .* 400")
    page.click("Change…", row="transfer.max_upload_rate")
    page.fill(value="1KiB")
    page.click("Change")
    page.sees("it must be at least 32KiB", "dialog")
    page.fill(value="5MiB")
    page.check("site")
    page.click("Change")
    page.sees("transfer.max_upload_rate 5MiB the site", POLICY)
    wait_until("desk has the site's value", lambda: "5MiB" in desk.troc("config show"))
    for value, shown in [("7MiB", "7MiB this node's file"), (" ", "5MiB the site")]:
        page.click("Change…", row="transfer.max_upload_rate")
        page.fill(value=value)
        page.click("Change")
        page.sees(f"transfer.max_upload_rate {shown}", POLICY)

    page.click("Remove…", row="desk")
    page.click("Remove")
    page.wait_until("desk is not listed", lambda: "desk" not in page.text(NODES))
    assert head.json("peers") == []

    page.expect_error("/v1/invitations .* 401")
    page.click("End the session")
    page.sees("Each button shows the command for its action")


def test_usage_is_summed_by_user_and_by_job(lab, page):
    head = lab.founder("head", "--slots 2")
    head.troc("run --name counted --range 1-3 -- sleep 0.0{}")
    page.sign_in(head)
    page.click("Usage")
    page.sees_match(rf"{getpass.getuser()} lab 3 \d+.* 100%", "[data-key=Runs] tr")
    page.click("By job")
    page.sees(f"counted {getpass.getuser()} lab 3", "[data-key=Runs] tr")
    assert page.driver.current_url.endswith("#/usage?by=job")
