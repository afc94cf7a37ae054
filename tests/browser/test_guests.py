"""What a lender sees of its guests."""

from lab import wait_until

NOW = "[data-key=Now] tr"


def test_a_guest_is_listed_with_its_command_as_text_and_an_admin_session_hands_it_back(lab, page):
    host = lab.founder("host", "--slots 1")
    physics = lab.guest("physics", host, "--slots 0")
    page.sign_in(host, "--admin")
    page.go("guests")
    page.sees("No guest runs here now")
    job = physics.submit("echo '<img src=x>'; while :; do :; done")
    page.sees_match(r"physics .*<img src=x>.* [1-9]\d*% running", NOW)

    page.click("Stop…", row="physics")
    page.sees("troc guests stop 1", "dialog .command")
    page.click("Stop")
    page.sees("handed back by troc guests stop", "[data-key=Lately] tr")
    page.sees("No guest runs here now")
    wait_until("its owner hears why", lambda: "has stopped a task" in physics.troc(f"explain {job}"))
