"""One libtorrent peer in a lab, which listens on the address that is its argument.

Each line on stdin is a JSON list: the name of a method of `Peer`, and then its arguments. The peer
prints `done` after each. It serves its files until stdin ends.
"""

import json
import sys
from pathlib import Path

import libtorrent as lt

PORT = 6881
FAILURES = (lt.listen_failed_alert, lt.torrent_error_alert, lt.torrent_delete_failed_alert)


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
            "alert_mask": alerts.status_notification
            | alerts.error_notification
            | alerts.storage_notification,
        }
    )


class Peer:
    def __init__(self, address: str) -> None:
        self.session = open_session(address)
        # The key is the path of the .torrent file.
        self.handles: dict[str, lt.torrent_handle] = {}

    def seed(self, torrent: str, file: str) -> None:
        """Writes the torrent of a file, and serves that file."""
        folder = str(Path(file).parent)
        files = lt.file_storage()
        lt.add_files(files, file)
        draft = lt.create_torrent(files, flags=lt.create_torrent.v1_only)
        draft.set_priv(True)
        lt.set_piece_hashes(draft, folder)
        Path(torrent).write_bytes(lt.bencode(draft.generate()))
        self.add(torrent, folder)

    def add(self, torrent: str, folder: str) -> None:
        """Gets ready to fetch a file into a folder, but dials nobody."""
        params = lt.add_torrent_params()
        params.ti = lt.torrent_info(torrent)
        params.save_path = folder
        params.flags &= ~(lt.torrent_flags.auto_managed | lt.torrent_flags.paused)
        self.handles[torrent] = self.session.add_torrent(params)
        self.wait_for(lt.torrent_checked_alert)

    def fetch(self, torrent: str, addresses: list[str]) -> None:
        handle = self.handles[torrent]
        for address in addresses:
            handle.connect_peer((address, PORT))
        while not handle.status().is_seeding:
            self.next_alerts()

    def delete(self, torrent: str) -> None:
        """Deletes a file, and gets ready to fetch it again."""
        handle = self.handles[torrent]
        folder = handle.status().save_path
        self.session.remove_torrent(handle, lt.session.delete_files)
        self.wait_for(lt.torrent_deleted_alert)
        self.add(torrent, folder)

    def wait_for(self, wanted: type[lt.alert]) -> None:
        while not any(isinstance(alert, wanted) for alert in self.next_alerts()):
            pass

    def next_alerts(self) -> list[lt.alert]:
        self.session.wait_for_alert(1000)
        alerts: list[lt.alert] = self.session.pop_alerts()
        for alert in alerts:
            if isinstance(alert, FAILURES):
                sys.exit(alert.message())
        return alerts


def main() -> None:
    peer = Peer(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        getattr(peer, method)(*arguments)
        print("done", flush=True)


if __name__ == "__main__":
    main()
