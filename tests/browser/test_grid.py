"""The views Grid and Tree."""

import signal

from lab import UNCONFINED

FIGURES = ".figures"
HOLD_PEERS = """
    const fetchNow = window.fetch;
    const released = new Promise((resolve) => (window.releasePeers = resolve));
    window.fetch = async (path, options) => {
        if (path.startsWith("/v1/peers")) await released;
        return fetchNow(path, options);
    };
"""


def test_a_killed_node_and_a_killed_site_stay_as_gone(lab, page):
    head = lab.founder("head", "--slots 1")
    victims = [lab.member("desk", head, "--slots 1"), lab.guest("faraway", head, "--slots 1")]
    page.sign_in(head)
    page.sees("Nodes 3 all available", FIGURES)
    for node in victims:
        node.kill()
    page.sees("desk gone last seen", ".node")
    page.sees("faraway gone last seen", ".node")
    page.sees("the whole site is gone")
    page.sees("Nodes 1 of 3 2 gone", FIGURES)
    page.driver.refresh()
    page.sees("Nodes 1 of 3 2 gone", FIGURES)
    victims[0].start("--slots 1")
    page.sees("desk idle", ".node")


def test_drained_and_barred_slots_are_unavailable_and_paused_tasks_and_long_names_show(lab, page):
    names = [f"workstation-0{number}.chem.example.edu" for number in (1, 2, 3)]
    head = lab.founder("head", "--slots 0")
    drained = lab.member(names[0], head, f"--slots 2 {UNCONFINED} --set scheduler.pause_for=1h")
    head.wait_for(head.submit(f"touch {lab.files}/started; {lab.script_awaiting('never')}"), "running", 1)
    page.sign_in(head)
    page.wait_until("the task has started", (lab.files / "started").exists)
    drained.troc("node drain")
    rules = lab.write("rules.toml", "[[rules]]\nrequire = ['node.cores > 100000']\nhard = true\n")
    lab.member(names[1], head, f"--slots 3 --config {rules}")
    lab.member(names[2], head, "--slots 4")
    page.sees_match(f"{names[0]} unavailable .* 1 task paused", ".node")
    page.sees("2 not taking work", FIGURES)

    page.click("Tree")
    chips = ["0 of 2 free, 2 unavailable", "0 of 3 free, 3 unavailable", "4 of 4 free"]
    expected = {"head no slots", *(f"{name} {chip}" for name, chip in zip(names, chips, strict=True))}
    page.wait_until("each node has its chip", lambda: set(page.texts(".worker")) == expected)
    page.sees("4 of 9 free, 5 unavailable", ".role")
    assert page.texts(".tree .bar .running") == []
    is_cut = "[...document.querySelectorAll('.worker *')].some((part) => part.scrollWidth > part.clientWidth)"
    assert not page.run(f"return {is_cut}")


def test_what_is_not_known_is_not_called_available(lab, page):
    head = lab.founder("head", "--slots 1")
    desk = lab.member("desk", head, "--slots 1")
    page.sign_in(head)
    page.sees("Nodes 2 all available", FIGURES)
    page.go("jobs")
    page.run(HOLD_PEERS)
    page.go("grid")
    page.sees("Nodes … not known yet", FIGURES)
    page.run("window.releasePeers()")
    page.sees("all available", FIGURES)

    desk.process.send_signal(signal.SIGSTOP)
    page.sees_match("1 (not answering|gone)", FIGURES)
    assert "all available" not in page.text()


def test_a_frozen_node_gets_a_warning_long_before_a_request_times_out(lab, page):
    node = lab.founder("alone", "--slots 1")
    page.sign_in(node)
    node.process.send_signal(signal.SIGSTOP)
    page.sees_match(r"The node has not answered for [\d.]+ s", ".outage")
    node.process.send_signal(signal.SIGCONT)
    page.sees_exactly([""], ".outage")


def test_two_sites_of_one_name_have_their_ids_and_the_ledger_says_what_is_owed(lab, page):
    head = lab.founder("head", "--slots 0")
    twins = [lab.guest("twin", head, "--slots 1 --site physics") for _ in range(2)]
    ids = [twin.json("node status")["site_id"][:12] for twin in twins]
    head.troc("run -- sleep 0.1")
    page.sign_in(head)
    for site_id in ids:
        page.sees(f"physics {site_id}", ".site header")
    page.click("Ledger")
    page.sees_match(f"physics ({ids[0]}|{ids[1]})", "td")
    page.sees("Owed is not received minus supplied")
