//! Inputs from an address, as the command line shows them, and the addresses of exports.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::{Bench, Ran};

/// Serves these answers in turn on loopback, and then closes the port. Gives the server's URL.
fn serve(answers: Vec<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for answer in answers {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            while stream.read_line(&mut String::new()).unwrap() > 2 {}
            _ = stream.get_mut().write_all(answer.as_bytes());
        }
    });
    url
}

fn answer(status_and_headers: &str, length: usize, body: &str) -> String {
    format!("HTTP/1.1 {status_and_headers}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
}

#[test]
fn a_flaky_server_gives_one_whole_file_to_a_machine_without_ca_certificates() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    for variable in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
        node.env.push((variable, bench.path("absent").display().to_string()));
    }
    node.start("--slots 1");
    let run = |server: &str| {
        Ran::of(node.command(&format!("run -i {server}/file -- cat file")).env("no_proxy", "127.0.0.1"))
    };
    let flaky = serve(vec![
        answer("503 Busy\r\nRetry-After: 1", 0, ""),
        answer("200 OK\r\nETag: \"1\"", 6, "old"),
        answer("200 OK\r\nETag: \"2\"", 6, "newest"),
        answer("200 OK\r\nETag: \"2\"", 6, "newes"),
        answer("206 Rest\r\nETag: \"2\"\r\nContent-Range: bytes 5-5/6", 1, "t"),
    ]);
    assert_eq!(run(&flaky).ok(), "newest");

    let down = serve(vec![answer("503 Busy\r\nRetry-After: 7200", 0, "")]);
    run(&down).fails(1, &format!("troc: cannot fetch {down}/file: the server answered 503"));
    run(&serve(vec![answer("404 Gone", 0, "")])).fails(2, "404");
}

#[test]
fn a_download_takes_the_proxy_of_its_caller_or_else_that_of_the_node() {
    let bench = Bench::new();
    let serving = |text: &str| serve(vec![answer("200 OK", text.len(), text); 3]);
    let (origin, proxy) = (serving("direct"), serving("proxied"));
    let mut node = bench.node("a");
    let nodes_proxy = serving("the node's proxy");
    node.env.extend([("HTTP_PROXY", nodes_proxy), ("NO_PROXY", String::new())]);
    node.start("--slots 1");
    let run = |variables: &[(&str, &str)]| {
        let mut command = node.command(&format!("run -i {origin}/file -- cat file"));
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        Ran::of(command.envs(variables.iter().copied())).ok()
    };
    assert_eq!(run(&[]), "the node's proxy");
    assert_eq!(run(&[("no_proxy", "*")]), "direct");
    assert_eq!(run(&[("http_proxy", &proxy)]), "proxied");
    assert_eq!(run(&[("ALL_PROXY", &proxy)]), "proxied");
    assert_eq!(run(&[("HTTP_PROXY", &proxy), ("no_proxy", "127.0.0.1")]), "direct");
}

#[test]
fn an_export_names_the_address_that_the_node_advertises_by_name() {
    let bench = Bench::new();
    bench.write("data", "bytes");
    let node = bench.founder("holder", "--listen 127.0.0.2:0 --set network.advertise=localhost:7400");
    let url = node.troc(&format!("data export {} --ftp-url", node.put("data"))).ok();
    assert!(url.contains("@127.0.0.1:"), "{url}");
}
