//! The node's side of a keeper: starting it, giving it orders, and ending it.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, mpsc, oneshot};
use troc_model::codec;

use crate::keeper;
use crate::orders::{self, Cue, End, Order, Setup, Verdict};

/// How long a keeper may take to end a task's processes, before it is killed itself.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long it may take to start. Looking at an exposed path can wait for a file server.
const START_PATIENCE: Duration = Duration::from_secs(60);

/// Each with a way to say that it has been carried out.
pub(crate) type Cues = mpsc::Receiver<(Cue, oneshot::Sender<()>)>;

/// Shared by the keepers that are starting. They inherit the descriptors by which inputs are being written,
/// and a file that is open for writing cannot be executed.
static STARTING: RwLock<()> = RwLock::new(());

/// Blocking. Returns once no keeper holds a descriptor that the node has closed.
pub(crate) fn settle() {
    drop(STARTING.write());
}

/// Dropping it blocks until the keeper is gone, and any task with it.
pub(crate) struct Keeper {
    process: Child,
    /// `None` once it can take no more orders.
    socket: Option<UnixStream>,
}

impl Keeper {
    /// Blocking.
    pub(crate) fn start(setup: &Setup) -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let _starting = STARTING.read().unwrap_or_else(PoisonError::into_inner);
        let process = Command::new("/proc/self/exe")
            .arg0(keeper::NAME)
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut keeper = Self { process, socket: None };
        let mut greet = || {
            socket.set_read_timeout(Some(START_PATIENCE))?;
            socket.write_all(&orders::frame(setup)?)?;
            orders::receive::<Result<(), String>>(&socket)
        };
        let answer = greet().unwrap_or_else(|error| Err(format!("its keeper did not answer: {error}")));
        keeper.socket = answer.is_ok().then_some(socket);
        answer.map(|()| keeper).map_err(io::Error::other)
    }

    /// Whether it can take an order.
    pub(crate) fn is_ready(&mut self) -> bool {
        self.socket.is_some() && matches!(self.process.try_wait(), Ok(None))
    }

    /// Blocking. For a task that ends by itself.
    pub(crate) fn run_blocking(&mut self, order: &Order) -> io::Result<Verdict> {
        let mut socket = self.socket.take().ok_or(io::ErrorKind::NotConnected)?;
        socket.write_all(&orders::frame(order)?)?;
        orders::receive(&socket)
    }

    /// Returns once every process of the task is gone. Dropping the future hangs up, which ends the task.
    pub(crate) async fn run(
        &mut self,
        order: &Order,
        mut cues: Cues,
        stop: impl Future<Output = ()>,
    ) -> io::Result<Verdict> {
        let order = orders::frame(order)?;
        let socket = self.socket.take().ok_or(io::ErrorKind::NotConnected)?;
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        let (started, done) = (Instant::now(), Notify::new());
        socket.write_all(&order).await?;
        let (from_keeper, mut to_keeper) = socket.split();
        let hearing = async {
            let mut from_keeper = BufReader::with_capacity(256, from_keeper);
            loop {
                let mut body = vec![0; from_keeper.read_u32_le().await? as usize];
                if body.is_empty() {
                    done.notify_one();
                } else {
                    return from_keeper.read_exact(&mut body).await.and_then(|_| orders::decode(&body));
                }
            }
        };
        // A cue that comes too late for its task would be taken for the start of an order.
        let mut is_spent = false;
        let stopping = async {
            let cueing = async {
                while let Some((cue, reply)) = cues.recv().await {
                    is_spent = true;
                    let _ = to_keeper.write_all(&codec::encode(&cue)).await;
                    done.notified().await;
                    let _ = reply.send(());
                }
                std::future::pending().await
            };
            tokio::select! { () = stop => {}, () = cueing => {} }
            is_spent = true;
            let _ = to_keeper.shutdown().await;
            tokio::time::sleep(PATIENCE).await;
        };
        let heard = tokio::select! {
            heard = hearing => heard.ok(),
            () = stopping => None,
        };
        match heard {
            Some(_) if is_spent => {}
            Some(_) => self.socket = socket.into_std().ok(),
            // The task does not outlive a keeper that is killed.
            None => drop(self.process.kill()),
        }
        Ok(heard.unwrap_or(Verdict::bare(End::Signaled(libc::SIGKILL), started.elapsed())))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.socket = None;
        let deadline = Instant::now() + PATIENCE;
        while matches!(self.process.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                let _ = self.process.kill().and_then(|()| self.process.wait());
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
