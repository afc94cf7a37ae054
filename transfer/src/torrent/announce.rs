//! The tracker that exported torrents name. A private torrent has no other way to find a peer, and
//! the only peer is this node, so the answer names the address at which the client asked.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::meter::unless_stalled;

pub(super) async fn serve(listener: TcpListener, torrent_port: u16) {
    loop {
        let answered = async {
            unless_stalled(Duration::from_secs(2), answer(listener.accept().await?.0, torrent_port)).await
        };
        if let Err(error) = answered.await {
            tracing::debug!(%error, "cannot answer a BitTorrent client");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn answer(mut stream: TcpStream, torrent_port: u16) -> io::Result<()> {
    let mut own_address = stream.local_addr()?;
    let mut request = BufReader::new((&mut stream).take(8192)).lines();
    while let Some(line) = request.next_line().await?.filter(|line| !line.is_empty()) {
        // Behind a forwarded port, only this header has the address by which the client reaches the node.
        if let Some(host) = line.to_ascii_lowercase().strip_prefix("host:")
            && let Ok(address) = host.trim().parse::<SocketAddr>()
        {
            own_address = address;
        }
    }
    // The compact lists of BEP 23 and BEP 7.
    let (key, ip) = match own_address.ip().to_canonical() {
        IpAddr::V4(ip) => ("5:peers6:", ip.octets().to_vec()),
        IpAddr::V6(ip) => ("5:peers0:6:peers618:", ip.octets().to_vec()),
    };
    let body = [b"d8:intervali600e", key.as_bytes(), &ip, &torrent_port.to_be_bytes(), b"e"].concat();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat()).await
}
