"""One libtorrent peer in a lab.

It prints `ready` once it takes connections. A fetcher then waits for a line on stdin, dials its
peers, and prints `done` once it has the file. Both go on serving until stdin ends.
"""

import argparse
import sys
from pathlib import Path

import libtorrent as lt

PORT = 6881


def write_torrent(file: Path, torrent: Path) -> None:
    files = lt.file_storage()
    lt.add_files(files, str(file))
    draft = lt.create_torrent(files, flags=lt.create_torrent.v1_only)
    draft.set_priv(True)
    lt.set_piece_hashes(draft, str(file.parent))
    torrent.write_bytes(lt.bencode(draft.generate()))


def open_session(address: str) -> lt.session:
    """Everything that looks for peers or routers by itself is off."""
    alerts = lt.alert.category_t
    return lt.session(
        {
            "listen_interfaces": f"{address}:{PORT}",
            "enable_dht": False,
            "dht_bootstrap_nodes": "",
            "enable_lsd": False,
            "enable_upnp": False,
            "enable_natpmp": False,
            # uTP yields to other traffic by design, and troc and FTP use TCP.
            "enable_outgoing_utp": False,
            "enable_incoming_utp": False,
            "alert_mask": alerts.status_notification | alerts.error_notification,
        }
    )


def wait_for(session: lt.session, wanted: type[lt.alert]) -> None:
    while True:
        session.wait_for_alert(1000)
        for alert in session.pop_alerts():
            if isinstance(alert, lt.listen_failed_alert | lt.torrent_error_alert):
                sys.exit(alert.message())
            if isinstance(alert, wanted):
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["seed", "fetch"])
    parser.add_argument("torrent", type=Path, help="written by the seed, read by the others")
    parser.add_argument("file", type=Path)
    parser.add_argument("address")
    parser.add_argument("peers", nargs="*")
    args = parser.parse_args()

    if args.role == "seed":
        write_torrent(args.file, args.torrent)
    session = open_session(args.address)
    params = lt.add_torrent_params()
    params.ti = lt.torrent_info(str(args.torrent))
    params.save_path = str(args.file.parent)
    params.flags &= ~(lt.torrent_flags.auto_managed | lt.torrent_flags.paused)
    handle = session.add_torrent(params)
    wait_for(session, lt.torrent_checked_alert)
    print("ready", flush=True)

    if args.role == "fetch":
        sys.stdin.readline()
        for peer in args.peers:
            handle.connect_peer((peer, PORT))
        wait_for(session, lt.torrent_finished_alert)
        print("done", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
