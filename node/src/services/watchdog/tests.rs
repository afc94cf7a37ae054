use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use super::Watchdog;

const DEADLINE: Duration = Duration::from_secs(60);

async fn failure_of(watchdog: &Watchdog) -> String {
    tokio::time::timeout(DEADLINE, watchdog.until_failed()).await.unwrap().to_string()
}

fn has_failed(watchdog: &Watchdog) -> bool {
    watchdog.until_failed().now_or_never().is_some()
}

/// Connects to a server that echoes each byte, and that panics on a zero.
fn connect(watchdog: &Watchdog) -> UnixStream {
    let (client, mut server) = UnixStream::pair().unwrap();
    watchdog.spawn_connection("an echo", async move {
        while let Ok(byte) = server.read_u8().await {
            assert_ne!(byte, 0);
            server.write_u8(byte).await.unwrap();
        }
    });
    client
}

#[tokio::test]
async fn a_loop_that_panics_fails_the_node_with_its_name_and_message() {
    let watchdog = Watchdog::default();
    watchdog.spawn_loop("the scheduler", async { panic!("no such run") });
    assert!(failure_of(&watchdog).await.contains("the scheduler panicked (no such run)"));
}

#[tokio::test]
async fn a_loop_that_ends_fails_the_node() {
    let watchdog = Watchdog::default();
    watchdog.spawn_loop("the scheduler", async {});
    assert!(failure_of(&watchdog).await.contains("the scheduler ended unexpectedly"));
}

#[tokio::test]
async fn work_that_panics_fails_the_node_however_it_was_started() {
    let [plain, to_finish, blocking] = std::array::from_fn(|_| Watchdog::default());
    let task = 7;
    plain.spawn("a run", async move { panic!("task {task}") });
    to_finish.spawn_to_finish("a run", async move { panic!("task {task}") });
    blocking.spawn_blocking("a run", move || panic!("task {task}"));
    for watchdog in [plain, to_finish, blocking] {
        assert!(failure_of(&watchdog).await.contains("a run panicked (task 7)"));
    }
}

#[tokio::test]
async fn the_first_failure_is_the_one_reported() {
    let watchdog = Watchdog::default();
    watchdog.fail("the journal ended".into());
    watchdog.fail("a run panicked".into());
    assert!(failure_of(&watchdog).await.contains("because the journal ended;"));
}

#[tokio::test]
async fn a_stopping_node_waits_for_work_whose_end_is_no_failure() {
    let watchdog = Watchdog::default();
    let (release, released) = oneshot::channel();
    watchdog.spawn_to_finish("a run", async { released.await.unwrap() });
    assert!(watchdog.finish_work().now_or_never().is_none());
    release.send(()).unwrap();
    tokio::time::timeout(DEADLINE, watchdog.finish_work()).await.unwrap();
    assert!(!has_failed(&watchdog));
}

#[tokio::test]
async fn a_panic_in_one_connection_ends_only_that_connection() {
    let watchdog = Watchdog::default();
    let mut broken = connect(&watchdog);
    let mut other = connect(&watchdog);
    broken.write_u8(0).await.unwrap();
    assert!(tokio::time::timeout(DEADLINE, broken.read_u8()).await.unwrap().is_err());
    other.write_u8(1).await.unwrap();
    assert_eq!(tokio::time::timeout(DEADLINE, other.read_u8()).await.unwrap().unwrap(), 1);
    assert!(!has_failed(&watchdog));
}

#[tokio::test]
async fn a_panic_of_a_librarys_thread_fails_the_node() {
    let watchdog = Watchdog::default();
    watchdog.watch_library_threads(|name| name == "cache");
    let panic_on = |name: &str| {
        let thread = std::thread::Builder::new().name(name.into()).spawn(|| panic!("a bug"));
        thread.unwrap().join().unwrap_err()
    };
    panic_on("control");
    assert!(!has_failed(&watchdog));
    panic_on("cache");
    assert!(failure_of(&watchdog).await.contains("the thread `cache` panicked"));
}
