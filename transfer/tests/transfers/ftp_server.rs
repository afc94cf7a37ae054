//! The FTP server and the tracker, as clients that break off or come through a forwarded port see them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use troc_model::{BlobRef, Scope};
use troc_transfer::{Duplex, Policy, Ports};
use url::Url;

use crate::grid::{Grid, LOOPBACK};
use crate::node::{Node, in_time};

const FILE: &[u8] = b"0123456789";
/// Stands for a router's outside address. Nothing connects to it.
const OUTSIDE: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 1, 2, 3));

/// Accepts the node's self-signed certificate, as `curl --insecure` does.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider().signature_verification_algorithms.supported_schemes()
    }
}

async fn encrypt(stream: impl Duplex + 'static) -> Box<dyn Duplex> {
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let connector = TlsConnector::from(Arc::new(builder.with_no_client_auth()));
    Box::new(connector.connect("troc".try_into().unwrap(), stream).await.unwrap())
}

struct Control(BufReader<Box<dyn Duplex>>);

impl Control {
    /// Connects to the port of an export on loopback, whatever host its URL names.
    async fn connect(url: &Url) -> Self {
        let stream = TcpStream::connect((LOOPBACK, url.port().unwrap())).await.unwrap();
        let mut control = Self(BufReader::new(Box::new(stream)));
        control.expect("220").await;
        control
    }

    async fn encrypted(mut self) -> Self {
        self.ask("AUTH TLS", "234").await;
        Self(BufReader::new(encrypt(self.0.into_inner()).await))
    }

    async fn log_in(&mut self, url: &Url) {
        self.ask(&format!("USER {}", url.username()), "331").await;
        self.ask(&format!("PASS {}", url.password().unwrap()), "230").await;
    }

    async fn expect(&mut self, code: &str) -> String {
        let mut reply = String::new();
        in_time(self.0.read_line(&mut reply)).await.unwrap();
        assert!(reply.starts_with(code), "expected {code}: {reply}");
        reply
    }

    async fn ask(&mut self, command: &str, code: &str) -> String {
        self.0.write_all(format!("{command}\r\n").as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
        self.expect(code).await
    }

    /// Gives the address in the answer to `PASV`.
    async fn passive(&mut self) -> SocketAddr {
        let reply = self.ask("PASV", "227").await;
        let numbers = reply.split(['(', ')']).nth(1).unwrap().split(',');
        let numbers: Vec<u8> = numbers.map(|number| number.parse().unwrap()).collect();
        let [a, b, c, d, high, low] = numbers[..] else { panic!("{reply}") };
        ([a, b, c, d], u16::from_be_bytes([high, low])).into()
    }

    async fn start_download(&mut self, url: &Url) -> TcpStream {
        let data = TcpStream::connect((LOOPBACK, self.passive().await.port())).await.unwrap();
        self.ask(&format!("RETR {}", url.path()), "150").await;
        data
    }

    async fn finish_download(&mut self, mut data: impl Duplex) -> Vec<u8> {
        let mut bytes = Vec::new();
        in_time(data.read_to_end(&mut bytes)).await.unwrap();
        self.expect("226").await;
        bytes
    }
}

async fn holder(policy: &Policy) -> (Node, BlobRef) {
    let node = Grid::default().node(policy).await;
    let blob = node.put(FILE, Scope::Site).await;
    (node, blob)
}

fn export(node: &Node, blob: BlobRef, ip: IpAddr) -> Url {
    node.data.export_url(blob, ip).unwrap().parse().unwrap()
}

/// A panic in the transfer would leave the client without the reply 426.
#[tokio::test]
async fn a_client_that_breaks_off_the_handshake_of_a_transfer_fails_only_that_transfer() {
    let (node, blob) = holder(&Policy::default()).await;
    let url = export(&node, blob, LOOPBACK);
    let mut control = Control::connect(&url).await.encrypted().await;
    control.log_in(&url).await;
    control.ask("PROT P", "200").await;
    let start_of_a_handshake = b"\x16\x03\x01\x02\x00\x01";
    for last_words in [&b""[..], start_of_a_handshake, b"this is not TLS"] {
        control.start_download(&url).await.write_all(last_words).await.unwrap();
        control.expect("426").await;
    }
    control.ask("REST 4", "350").await;
    for expected in [&FILE[4..], FILE] {
        let data = encrypt(control.start_download(&url).await).await;
        assert_eq!(control.finish_download(data).await, expected);
    }
}

#[tokio::test]
async fn pasv_serves_an_ipv4_client_of_an_ipv6_socket() {
    let (node, blob) = holder(&Policy::default()).await;
    node.data.stop_listening().await;
    // This socket shows its IPv4 clients as one on `[::]` does, but takes only those on loopback.
    let ports = Ports::bind((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), 0).into()).unwrap();
    node.data.listen(ports).await.unwrap();
    let url = export(&node, blob, LOOPBACK);
    let mut control = Control::connect(&url).await;
    control.log_in(&url).await;
    assert_eq!(control.passive().await.ip(), LOOPBACK);
    let data = control.start_download(&url).await;
    assert_eq!(control.finish_download(data).await, FILE);
}

#[tokio::test]
async fn pasv_names_the_address_of_each_export() {
    let (node, blob) = holder(&Policy::default()).await;
    for (ip, url) in [OUTSIDE, LOOPBACK].map(|ip| (ip, export(&node, blob, ip))) {
        let mut control = Control::connect(&url).await;
        control.log_in(&url).await;
        assert_eq!(control.passive().await.ip(), ip);
        let data = control.start_download(&url).await;
        assert_eq!(control.finish_download(data).await, FILE);
    }
}

#[tokio::test]
async fn the_tracker_names_the_address_at_which_it_was_asked() {
    let (node, blob) = holder(&Policy::default()).await;
    let torrent = node.data.export_torrent(blob, OUTSIDE).await.unwrap();
    let torrent = String::from_utf8_lossy(&torrent);
    let host = torrent.split_once("http://").unwrap().1.split_once("/announce").unwrap().0;
    let port = host.parse::<SocketAddr>().unwrap().port();
    let mut stream = TcpStream::connect((LOOPBACK, port)).await.unwrap();
    stream.write_all(format!("GET /announce HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = Vec::new();
    in_time(stream.read_to_end(&mut answer)).await.unwrap();
    let peer = b"5:peers6:\x7f\x01\x02\x03";
    assert!(answer.windows(peer.len()).any(|part| part == peer), "{}", answer.escape_ascii());
}

#[tokio::test]
async fn a_file_goes_only_to_the_machine_that_has_logged_in() {
    let (node, blob) = holder(&Policy::default()).await;
    let url = export(&node, blob, LOOPBACK);
    let retrieve = format!("RETR {}", url.path());
    let mut control = Control::connect(&url).await;
    control.ask(&format!("USER {}", url.username()), "331").await;
    for command in ["PASV", "EPSV", &retrieve, "PASS wrong", &retrieve] {
        control.ask(command, "530").await;
    }
    control.log_in(&url).await;
    control.ask(&retrieve, "425").await;
    let address = control.passive().await;
    let other_machine = TcpSocket::new_v4().unwrap();
    other_machine.bind(([127, 0, 0, 2], 0).into()).unwrap();
    let mut other_data = other_machine.connect(address).await.unwrap();
    assert_eq!(in_time(other_data.read(&mut [0])).await.unwrap(), 0);
    let data = TcpStream::connect(address).await.unwrap();
    control.ask(&retrieve, "150").await;
    assert_eq!(control.finish_download(data).await, FILE);
    control.ask("USER another", "331").await;
    control.ask("PASV", "530").await;
}

#[tokio::test]
async fn requiring_encryption_covers_the_data_connection_too() {
    let (node, blob) = holder(&Policy { require_encryption: true, ..Policy::default() }).await;
    let url = export(&node, blob, LOOPBACK);
    let mut control = Control::connect(&url).await.encrypted().await;
    control.log_in(&url).await;
    control.passive().await;
    control.ask(&format!("RETR {}", url.path()), "521").await;
}
