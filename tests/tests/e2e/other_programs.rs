//! troc with programs that are not its own.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::process::Stdio;

use crate::harness::{Bench, KIB, MIB, Process, Ran, repository, wait_until};
use crate::ports::reserved_port;

pub(crate) fn server(bench: &Bench, port: u16, command: &str) -> Process {
    let words: Vec<_> = command.split(' ').collect();
    let process = Process(
        bench
            .command(words[0])
            .args(&words[1..])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}

#[test]
#[ignore = "needs python3 and a JDK"]
fn python_and_java_give_the_same_results_on_three_nodes_as_directly() {
    let bench = Bench::new();
    let (root, folders) = (repository().display(), "cache discovery model node runner transfer");
    bench.sh(&format!(
        "for folder in {folders}; do cp -r '{root}'/$folder/src $folder; done; cp '{root}'/tests/programs/*.* .
         javac -Xlint:all -Werror Checksums.java; jar cfe sums.jar Checksums Checksums.class; mkdir direct"
    ));
    let owner = bench.founder("a", "--slots 1");
    let _others = ["b", "c"].map(|name| bench.member(name, &owner, "--slots 1"));
    owner.troc("run --range 1-3 -- sleep 0.5").ok();
    let nodes_used =
        || owner.results().iter().map(|result| result["node"].to_string()).collect::<BTreeSet<_>>().len();

    let counted = owner
        .troc(&format!("run -k -i word_count.py -i {{}} -- python3 word_count.py {{}} ::: {folders}"))
        .ok();
    assert_eq!(
        counted,
        bench.sh(&format!("for folder in {folders}; do python3 word_count.py $folder; done"))
    );
    assert!(counted.lines().count() > 50 && nodes_used() == 3);

    owner
        .troc(&format!(
            "run -i sums.jar -i {{}} -o sums/{{}} -- java -jar sums.jar {{}} sums/{{}} ::: {folders}"
        ))
        .ok();
    bench.sh(&format!("for folder in {folders}; do java -jar sums.jar $folder direct/$folder; done"));
    assert_eq!((bench.tree("sums"), nodes_used()), (bench.tree("direct"), 3));
}

#[test]
#[ignore = "needs curl and lftp"]
fn ftp_clients_fetch_an_exported_file_and_can_do_nothing_else() {
    let bench = Bench::new();
    let [digest, other] = ["data", "other"].map(|name| bench.random_file(name, MIB));
    let node = bench.founder("holder", "");
    ["data", "other"].iter().for_each(|name| _ = node.put(name));
    let url = node.troc(&format!("data export {digest} --ftp-url")).ok().trim().to_string();
    let curl =
        |words: &str| Ran::of(bench.command("curl").args(["-sS", "--noproxy", "*"]).args(words.split(' ')));
    curl(&format!("-o plain {url}")).ok();
    curl(&format!("--ssl-reqd --insecure -o encrypted {url}")).ok();
    bench.sh(&format!("lftp -c 'set ssl:verify-certificate no; get {url} -o by-lftp'"));
    ["plain", "encrypted", "by-lftp"]
        .iter()
        .for_each(|name| assert_eq!(bench.digest(name), digest, "{name}"));

    let (server, host) = (url.rsplit_once('/').unwrap().0, url.rsplit_once('@').unwrap().1);
    let refused = [
        format!("{server}/"),
        format!("--list-only {server}/"),
        format!("-T other {server}/new"),
        format!("-T other {url}"),
        format!("-Q DELE\t{digest} {url}"),
        format!("{server}/{other}"),
        format!("ftp://{host}"),
    ];
    for words in refused {
        let ran = curl(&words);
        assert!(ran.code != Some(0) && ran.stdout.is_empty(), "{words}: {}", ran.stdout);
    }
    assert_eq!(node.json("cache verify")["damaged"], serde_json::json!([]));
}

#[test]
#[ignore = "needs aria2"]
fn aria2_downloads_an_exported_torrent() {
    let bench = Bench::new();
    let digest = bench.random_file("data", 3 * MIB + 17);
    let node = bench.founder("holder", "");
    node.troc(&format!("data export {} --torrent data.torrent", node.put("data"))).ok();
    bench.sh(&format!(
        "aria2c --no-conf --no-proxy=127.0.0.1 --interface=127.0.0.1 --disable-ipv6 --enable-dht=false \
         --bt-enable-lpd=false --enable-peer-exchange=false --listen-port={} --seed-time=0 --bt-stop-timeout=60 \
         --index-out=1=copy data.torrent",
        reserved_port()
    ));
    assert_eq!(bench.digest("copy"), digest);
}

#[test]
#[ignore = "needs vsftpd"]
fn a_job_takes_a_binary_input_from_vsftpd_and_no_password_is_kept() {
    let bench = Bench::new();
    bench.write("served/data.bin", b"line\r\nbare\n\0\xff".repeat(10 * KIB));
    let port = reserved_port();
    let settings = format!(
        "listen=YES listen_address=127.0.0.1 listen_port={port} run_as_launching_user=YES anonymous_enable=YES \
         anon_root={} ascii_download_enable=YES seccomp_sandbox=NO isolate=NO isolate_network=NO",
        bench.path("served").display()
    );
    bench.write("vsftpd.conf", settings.replace(' ', "\n"));
    let _server = server(&bench, port, "/usr/sbin/vsftpd ./vsftpd.conf");
    let (mut owner, mut supplier) = bench.pair("", "");
    owner.kill();
    owner.env.push(("TROC_LOG", "trace".into()));
    owner.start("--slots 0");
    let url = format!("ftp://anonymous:hunter2@127.0.0.1:{port}/data.bin");
    let sums = owner.troc(&format!("run -i {url} --range 1-3 -- env N={{}} sha256sum {url}")).ok();
    assert_eq!(sums, format!("{}  data.bin\n", bench.digest("served/data.bin")).repeat(3));

    let failed = owner.troc(&format!("run -i {url}.gone -- true"));
    assert!(
        !failed.stderr.contains("hunter2")
            && !owner.troc(&format!("run --dry-run -i {url} -- cat {url}")).ok().contains("hunter2")
    );
    failed.fails(2, "cannot fetch ftp://127.0.0.1");
    owner.kill();
    supplier.kill();
    assert_eq!(bench.sh("grep -rl hunter2 .. || true"), "");
}

#[test]
#[ignore = "needs python3"]
fn an_http_input_is_fetched_once_for_all_nodes() {
    let bench = Bench::new();
    let (digest, port) = (bench.random_file("served/a b.bin", MIB), reserved_port());
    bench.write("serve", format!("exec python3 -u -m http.server -b 127.0.0.1 -d served {port} 2> requests"));
    let _server = server(&bench, port, "sh serve");
    let (owner, _supplier) = bench.pair("", "");
    let _other = bench.member("other", &owner, "");
    let sums = owner
        .script(&format!("run -i http://127.0.0.1:{port}/a%20b.bin --range 1-6"), "sha256sum < 'a b.bin'")
        .ok();
    assert_eq!(
        (sums, bench.read("requests").matches("GET").count()),
        (format!("{digest}  -\n").repeat(6), 1)
    );
}
