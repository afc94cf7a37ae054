//! Inputs from servers outside the grid, here small ones that misbehave on request.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use troc_model::RemoteUrl;

use crate::grid::LOOPBACK;
use crate::node::in_time;

const FILE: &[u8] = b"\x00one\r\ntwo\n\xff";
const PASSWORD: &str = "hunter2";

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// No error may hold the password.
async fn fetch(scheme: &str, port: u16, path: &str) -> Result<Vec<u8>, String> {
    let url =
        RemoteUrl::parse(format!("{scheme}://ann:{PASSWORD}@{LOOPBACK}:{port}/{path}").as_bytes()).unwrap();
    let mut bytes = Vec::new();
    let patience = Duration::from_secs(if path == "silent" { 1 } else { 30 });
    in_time(troc_transfer::fetch_url(&url, &mut bytes, patience)).await.map(|()| bytes).map_err(|error| {
        assert!(!format!("{error} {error:?}").contains(PASSWORD), "{error:?}");
        assert!(error.to_string().contains(&format!("{scheme}://{LOOPBACK}:{port}/")), "{error}");
        error.to_string()
    })
}

/// Serves one session, in ASCII until told otherwise. The file's name picks the fault.
async fn serve_ftp(listener: TcpListener, accepts_login: bool) -> io::Result<()> {
    let (reader, mut control) = listener.accept().await?.0.into_split();
    let (mut lines, (passive, port), mut is_binary) = (BufReader::new(reader).lines(), listen().await, false);
    control.write_all(b"220 ready\r\n").await?;
    while let Some(line) = lines.next_line().await? {
        let reply = match line.split_once(' ').unwrap_or((&line, "")) {
            ("USER", "ann") => "331 go on".into(),
            ("PASS", PASSWORD) if accepts_login => "230 welcome".into(),
            ("PASS", password) => format!("530 {password} is wrong"),
            ("TYPE", kind) => {
                is_binary = kind == "I";
                "200 set".into()
            }
            ("SIZE", "a b" | "short") => format!("213 {}", FILE.len()),
            ("PASV", _) => format!("227 passive (127,0,0,1,{},{})", port >> 8, port & 255),
            ("RETR", name @ ("a b" | "no size" | "short" | "aborted" | "silent")) => {
                control.write_all(b"150 sending\r\n").await?;
                let mut data = passive.accept().await?.0;
                match name {
                    "silent" => std::future::pending().await,
                    "short" | "aborted" => data.write_all(&FILE[..4]).await?,
                    _ if is_binary => data.write_all(FILE).await?,
                    _ => data.write_all(b"\x00one\r\r\ntwo\r\n\xff").await?,
                }
                if name == "aborted" { "426 aborted" } else { "226 done" }.into()
            }
            _ => "550 not here".into(),
        };
        control.write_all(format!("{reply}\r\n").as_bytes()).await?;
    }
    Ok(())
}

async fn fetch_ftp(scheme: &str, path: &str, accepts_login: bool) -> Result<Vec<u8>, String> {
    let (listener, port) = listen().await;
    tokio::spawn(serve_ftp(listener, accepts_login));
    fetch(scheme, port, path).await
}

async fn serve_http(listener: TcpListener) -> io::Result<()> {
    loop {
        let (reader, mut writer) = listener.accept().await?.0.into_split();
        let (mut lines, mut request) = (BufReader::new(reader).lines(), Vec::new());
        while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
            request.push(line);
        }
        let login = data_encoding::BASE64.encode(format!("ann:{PASSWORD}").as_bytes());
        let (status, body) = match request[0].split(' ').nth(1).unwrap() {
            _ if !request.iter().any(|line| line.ends_with(&login)) => ("401 Unauthorized", FILE),
            "/file" => ("200 OK", FILE),
            "/moved" => ("302 Found\r\nLocation: /file", FILE),
            "/short" => ("200 OK", &FILE[..4]),
            "/choices" => ("300 Multiple Choices", FILE),
            "/silent" => std::future::pending().await,
            _ => ("404 Not Found", FILE),
        };
        let head =
            format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", FILE.len());
        writer.write_all(&[head.as_bytes(), body].concat()).await?;
    }
}

#[tokio::test]
async fn an_ftp_server_that_defaults_to_ascii_gives_the_exact_bytes() {
    for path in ["a%20b", "no%20size"] {
        assert_eq!(fetch_ftp("ftp", path, true).await.unwrap(), FILE);
    }
}

#[tokio::test]
async fn an_ftp_fault_is_an_error_that_names_the_cause() {
    let cases = [
        ("ftp", "short", true, "sent 4 of 11 bytes"),
        ("ftp", "aborted", true, "426"),
        ("ftp", "absent", true, "550"),
        ("ftp", "silent", true, "no progress"),
        ("ftp", "a%0D%0Ab", true, "control character"),
        ("ftp", "a%20b", false, "530"),
        ("ftps", "a%20b", true, "cannot fetch"),
    ];
    for (scheme, path, accepts_login, expected) in cases {
        let error = fetch_ftp(scheme, path, accepts_login).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn http_gives_the_exact_bytes_or_an_error() {
    let (listener, port) = listen().await;
    tokio::spawn(serve_http(listener));
    for path in ["file", "moved"] {
        assert_eq!(fetch("http", port, path).await.unwrap(), FILE);
    }
    for (path, expected) in
        [("short", "body"), ("absent", "404"), ("choices", "300"), ("silent", "no progress")]
    {
        let error = fetch("http", port, path).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_closed_port_is_named_without_the_password() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind((LOOPBACK, 0).into()).unwrap();
    for scheme in ["ftp", "ftps", "http", "https"] {
        let error = fetch(scheme, closed.local_addr().unwrap().port(), "file").await.unwrap_err();
        assert!(error.contains("refused"), "{error}");
    }
}
