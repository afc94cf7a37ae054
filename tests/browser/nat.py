"""Machines behind NAT, in network namespaces that have no route out, and a port that is forwarded to one."""

import contextlib
import os
import socket
import subprocess
import threading

# Machine 1 is on the switch itself. Each other machine N is 192.168.N.2, behind a router at 10.0.0.N. The routers
# choose ports at random, so no hole can be punched between two such machines.
NETWORK = """
    mount -t tmpfs lab /run
    ip link add switch up type bridge
    plug() {
        ip netns add $1
        ip link add port$2 up master switch type veth peer name wan netns $1
        ip -n $1 addr add 10.0.0.$2/24 dev wan; ip -n $1 link set wan up; ip -n $1 link set lo up
    }
    plug machine1 1
    for n in 2 3; do
        plug router$n $n
        ip netns add machine$n
        ip link add lan netns router$n type veth peer name lan netns machine$n
        ip -n router$n addr add 192.168.$n.1/24 dev lan; ip -n router$n link set lan up
        ip -n machine$n addr add 192.168.$n.2/24 dev lan; ip -n machine$n link set lan up
        ip -n machine$n link set lo up; ip -n machine$n route add default via 192.168.$n.1
        nsenter --net=/run/netns/router$n sh -ec "
            echo 1 >/proc/sys/net/ipv4/ip_forward
            nft 'add table nat; add chain nat out { type nat hook postrouting priority 100; }'
            nft add rule nat out oifname wan masquerade random"
    done
    echo ready
    exec cat
"""


class Network:
    """It lasts as long as its lab."""

    def __init__(self, lab):
        self._lab = lab
        # A user namespace would leave root no other user to run tasks as.
        self._needs_user_namespace = os.geteuid() != 0
        unshare = [
            "unshare",
            *(["--map-root-user"] if self._needs_user_namespace else []),
            "--net",
            "--mount",
        ]
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-ec", NETWORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        lab.processes.append(self._holder)
        assert self._holder.stdout.readline() == b"ready\n", "this needs namespaces, iproute2 and nftables"

    def on_machine(self, number):
        """The words that run a command on a machine."""
        as_user = ["--user", "--preserve-credentials"] if self._needs_user_namespace else []
        enter = ["nsenter", f"--target={self._holder.pid}", *as_user, "--mount"]
        return [*enter, "nsenter", f"--net=/run/netns/machine{number}"]

    @contextlib.contextmanager
    def forwarded(self, number, port):
        """Gives a port of this machine that leads to a port on another's loopback, as `ssh -L` does."""

        def forward(listener):
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as client:
                        relay = [*self.on_machine(number), "busybox", "nc", "127.0.0.1", str(port)]
                        self._lab.processes.append(subprocess.Popen(relay, stdin=client, stdout=client))

        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=forward, args=[listener])
            thread.start()
            try:
                yield listener.getsockname()[1]
            finally:
                listener.shutdown(socket.SHUT_RDWR)
                thread.join()
