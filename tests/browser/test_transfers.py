"""The view Transfers."""

import http.server
import random
import signal
import threading

UNDER_WAY = "[data-key='Under way']"
SLOWLY = "--set transfer.max_upload_rate=256KiB"


def test_a_returning_output_is_listed_with_its_names_at_both_ends(lab, page):
    owner = lab.founder("owner", "--slots 0")
    worker = lab.member("worker", owner, f"--slots 1 {SLOWLY}")
    owner.submit("head -c 40M /dev/urandom >movie.raw", "--name render -o movie.raw")
    for node in (owner, worker):
        page.sign_in(node)
        page.click("Transfers")
        page.sees_match(r"movie.raw from task 1 of render \w+ worker owner 40 MiB", f"{UNDER_WAY} tr")
        assert "Nothing is moving" not in page.text()


def test_a_download_from_an_address_is_listed(lab, page, owner):
    may_end = threading.Event()

    class HalfOfAFile(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(2 << 20))
            self.end_headers()
            self.wfile.write(bytes(1 << 20))
            may_end.wait()
            self.wfile.write(bytes(1 << 20))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HalfOfAFile) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/genome.fa"
            owner.spawn(f"run -i {address} -- true")
            page.go("transfers")
            page.sees_match(f"{address} .* 1 MiB", f"{UNDER_WAY} tr")
            assert "Nothing is moving" not in page.text()
        finally:
            may_end.set()
            server.shutdown()


def test_a_transfer_shows_its_current_rate_then_that_it_has_stalled_and_failed(lab, page):
    owner = lab.founder(
        "owner", "--slots 0 --set transfer.stall_timeout=5m --set transfer.max_upload_rate=1MiB"
    )
    worker = lab.member("worker", owner, "--slots 1")
    page.sign_in(owner)
    page.click("Transfers")
    lab.write("reads.fq", random.randbytes(60 << 20))
    owner.submit("true", "--name align -i reads.fq")
    page.sees_match(r"^([2-9]|\d\d)%", f"{UNDER_WAY} td[data-label=Done]")
    owner.troc("config set transfer.max_upload_rate 32KiB")
    # The mean rate would take minutes to fall under 40 KiB/s.
    page.sees_match(r"^[23]\d(\.\d)? KiB/s", f"{UNDER_WAY} td[data-label='Rate now']")

    worker.process.send_signal(signal.SIGSTOP)
    page.sees("stalled for", UNDER_WAY)
    worker.kill()
    page.sees_match(r"reads.fq for align .* worker 60 MiB \d+%", "[data-key='Failed lately'] tr")


def test_a_swarm_shows_who_sends_to_whom(lab, page):
    owner = lab.founder("owner", f"--slots 0 {SLOWLY} --set transfer.share=bittorrent")
    for name in ("ada", "bob", "cyd"):
        lab.member(name, owner, "--slots 1")
    lab.write("index.bin", random.randbytes(32 << 20))
    owner.submit("true {}", "--name search -i index.bin --range 1-3")
    page.sign_in(owner)
    page.click("Transfers")
    swarm = "[data-key='Who sends to whom']"
    page.sees("index.bin for search", swarm)
    page.sees("owner sends", swarm)
    page.sees_match(r"ada has \d+%, from .*(bob|cyd)", f"{swarm} li")
    assert len(page.texts(f"{swarm} circle")) == 4
    assert len(page.texts(f"{swarm} path")) >= 3
