"""The page through a forwarded port."""

import random

import pytest
from lab import wait_until
from nat import Network

DASHBOARD_PORT = 7480


@pytest.mark.core
def test_a_node_behind_nat_is_used_through_a_forwarded_port(lab, page):
    network = Network(lab)
    hub, home, cabin = (lab.node(name) for name in ("hub", "home", "cabin"))
    for number, node in enumerate((hub, home, cabin), 1):
        node.wrapper = network.on_machine(number)
    hub.troc("grid create lab")
    hub.start("--listen 0.0.0.0:7400 --slots 0")
    join = f"--listen 0.0.0.0:7400 --join {hub.troc('grid invite')}"
    home.start(f"{join} --slots 0 --set dashboard.port={DASHBOARD_PORT}")
    cabin.start(f"{join} --slots 1")
    wait_until("both have a relay", lambda: all(node.json("node status")["relays"] for node in (home, cabin)))

    with network.forwarded(2, DASHBOARD_PORT) as local_port:
        page.open(home.dashboard_address().replace(f":{DASHBOARD_PORT}/", f":{local_port}/"))
        page.sees("Reach behind NAT Its relays hub", "[data-key='This node']")
        page.sees_match("cabin idle .* through the relay hub", ".node")

        content = random.randbytes(200 << 10)
        page.click("New job")
        page.fill(command="cp in.bin out.bin", outputs="out.bin")
        page.pick("shared", lab.write("in.bin", content))
        page.click("Submit the job")
        page.sees("succeeded cabin", "[data-key=Tasks] tr")
        page.click("1")
        page.click("Download")
        assert page.downloaded("out.bin") == content
        page.leave()
