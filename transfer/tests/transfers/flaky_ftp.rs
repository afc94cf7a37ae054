//! Downloads from FTP servers that are busy, break off, or change their files.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use troc_transfer::internal::{DownloadError, Proxies};

use crate::flaky_http::download;
use crate::grid::LOOPBACK;
use crate::node::until;

/// A file's bytes, and its time of change.
type File = (&'static str, &'static str);

const OLD: File = ("0123456789", "20200101000000");
const NEW: File = ("abcdefghij", "20210101000000");

/// How the server behaves in one session.
#[derive(Clone, Copy)]
struct Session {
    greeting: &'static str,
    file: File,
    /// What takes the file's place just before it is sent.
    replacement: Option<File>,
    /// The commands that the server lacks.
    lacks: &'static [&'static str],
    /// How many bytes are missing from the end of the transfer.
    cut: usize,
    end: End,
}

/// What follows a transfer on the control connection.
#[derive(Clone, Copy)]
enum End {
    Reply(&'static str),
    Close,
    Silence,
}

const SOUND: Session = Session {
    greeting: "220 ready",
    file: OLD,
    replacement: None,
    lacks: &[],
    cut: 0,
    end: End::Reply("226 done"),
};
const CUT: Session = Session { cut: 1, end: End::Close, ..SOUND };

/// Notes the offset of each transfer in `offsets`.
async fn serve(stream: TcpStream, session: Session, offsets: Arc<Mutex<Vec<usize>>>) -> io::Result<()> {
    let (reader, mut control) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    let passive = TcpListener::bind((LOOPBACK, 0)).await?;
    let port = passive.local_addr()?.port();
    let mut file = session.file;
    let mut offset = 0;
    control.write_all(format!("{}\r\n", session.greeting).as_bytes()).await?;
    while let Some(line) = lines.next_line().await? {
        let reply = match line.split_once(' ').unwrap_or((&line, "")) {
            (verb, _) if session.lacks.contains(&verb) => "502 unknown".into(),
            ("USER", _) => "230 welcome".into(),
            ("TYPE", _) => "200 set".into(),
            ("SIZE", _) => format!("213 {}", file.0.len()),
            ("MDTM", _) => format!("213 {}", file.1),
            ("PASV", _) => format!("227 passive (127,0,0,1,{},{})", port >> 8, port & 255),
            ("REST", given) => {
                offset = given.parse().unwrap();
                "350 set".into()
            }
            ("RETR", _) => {
                offsets.lock().push(offset);
                file = session.replacement.unwrap_or(file);
                control.write_all(b"150 sending\r\n").await?;
                let bytes = &file.0.as_bytes()[offset..file.0.len() - session.cut];
                passive.accept().await?.0.write_all(bytes).await?;
                match session.end {
                    End::Reply(reply) => reply.into(),
                    End::Close => return Ok(()),
                    End::Silence => continue,
                }
            }
            _ => String::from("500 unknown"),
        };
        control.write_all(format!("{reply}\r\n").as_bytes()).await?;
    }
    Ok(())
}

/// Downloads from a server that has these sessions in turn, and then repeats the last. Also gives the offset
/// of each transfer.
async fn download_from(sessions: &[Session]) -> (Result<String, DownloadError>, Vec<usize>) {
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let url = format!("ftp://{}/file", listener.local_addr().unwrap());
    let offsets = Arc::new(Mutex::new(Vec::new()));
    let serving = async {
        for number in 0.. {
            let session = sessions[usize::min(number, sessions.len() - 1)];
            tokio::spawn(serve(listener.accept().await.unwrap().0, session, offsets.clone()));
        }
    };
    let result = tokio::select! {
        result = download(&url, Proxies::default()) => result,
        () = serving => unreachable!(),
    };
    let offsets = offsets.lock().clone();
    (result.map(|bytes| String::from_utf8(bytes).unwrap()), offsets)
}

async fn assert_gives(sessions: &[Session], expected: File, expected_offsets: &[usize]) {
    let (result, offsets) = download_from(sessions).await;
    assert_eq!((result.unwrap().as_str(), &offsets[..]), (expected.0, expected_offsets));
}

#[tokio::test]
async fn a_cut_ftp_download_resumes_whatever_the_server_says_of_it() {
    let busy = Session { greeting: "421 too many users", ..SOUND };
    for end in [End::Close, End::Reply("426 aborted"), End::Reply("226 done")] {
        assert_gives(&[Session { end, ..CUT }, busy, SOUND], OLD, &[0, 9]).await;
    }
}

#[tokio::test]
async fn a_lost_confirmation_costs_nothing_if_the_size_is_right() {
    let unconfirmed = Session { end: End::Close, ..SOUND };
    assert_gives(&[unconfirmed], OLD, &[0]).await;
    assert_gives(&[Session { end: End::Silence, ..SOUND }], OLD, &[0]).await;
    assert_gives(&[CUT, unconfirmed], OLD, &[0, 9]).await;
}

#[tokio::test]
async fn without_a_size_only_a_confirmed_transfer_ends_the_download() {
    let lacks = &["SIZE"];
    assert_gives(&[Session { lacks, ..CUT }, Session { lacks, ..SOUND }], OLD, &[0, 9]).await;
    let (result, _) = download_from(&[Session { lacks, ..CUT }]).await;
    assert!(matches!(result, Err(DownloadError::Failed(_))), "{result:?}");
}

#[tokio::test]
async fn an_ftp_file_that_may_have_changed_starts_over() {
    let changed = Session { file: NEW, ..SOUND };
    assert_gives(&[CUT, changed], NEW, &[0, 0]).await;
    assert_gives(&[CUT, Session { replacement: Some(NEW), ..SOUND }, changed], NEW, &[0, 9, 0]).await;
    let longer = ("abcdefghijk", OLD.1);
    assert_gives(&[CUT, Session { file: longer, ..SOUND }], longer, &[0, 0]).await;
    let lacks = &["MDTM"];
    assert_gives(&[Session { lacks, ..CUT }, Session { lacks, ..changed }], NEW, &[0, 0]).await;
    assert_gives(&[CUT, Session { lacks: &["REST"], ..SOUND }], OLD, &[0, 0]).await;
}

#[tokio::test]
async fn an_ftp_refusal_is_final_and_a_busy_server_is_a_failure() {
    for lacks in [&["USER"], &["RETR"]] {
        let (result, _) = download_from(&[Session { lacks, ..SOUND }, SOUND]).await;
        assert!(matches!(result, Err(DownloadError::Refused(_))), "{result:?}");
    }
    let (result, _) = download_from(&[Session { greeting: "421 too many users", ..SOUND }]).await;
    assert!(matches!(&result, Err(DownloadError::Failed(cause)) if cause.contains("too many")), "{result:?}");
}

#[tokio::test]
async fn the_control_connection_sends_keep_alives() {
    // The kernel's table has each socket's remote address, and two fields on its timer. Timer 2 is that of
    // keep-alives.
    let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let remote = format!(":{:04X}", address.port());
    let has_timer = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[2].ends_with(&remote) && fields[5].starts_with("02:")
    };
    let url = format!("ftp://{address}/file");
    tokio::select! {
        result = download(&url, Proxies::default()) => panic!("{result:?}"),
        () = until(|| std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(has_timer)) => {}
    }
}
