//! What is refused.

use suppaftp::FtpResult;
use suppaftp::tokio::AsyncFtpStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use troc_model::{BlobRef, Scope};
use troc_transfer::{FetchError, Policy, ShareMode};
use url::Url;

use crate::grid::{Grid, LOOPBACK};
use crate::node::*;
use crate::staging::by_torrent;

fn export(node: &Node, blob: BlobRef) -> Url {
    node.data.export_url(blob, LOOPBACK).unwrap().parse().unwrap()
}

async fn log_in(url: &Url, user: &str, password: &str) -> FtpResult<AsyncFtpStream> {
    let mut control = AsyncFtpStream::connect((LOOPBACK, url.port().unwrap())).await?;
    control.login(user, password).await.map(|()| control)
}

async fn session(url: &Url) -> AsyncFtpStream {
    log_in(url, url.username(), url.password().unwrap()).await.unwrap()
}

async fn retrieve(url: &Url, name: &str) -> FtpResult<Vec<u8>> {
    let (mut control, mut bytes) = (session(url).await, Vec::new());
    let mut data = control.retr_as_stream(name).await?;
    data.read_to_end(&mut bytes).await.unwrap();
    data.finish().await.map(|()| bytes)
}

#[tokio::test]
async fn an_ftp_login_fetches_its_own_blob_and_nothing_else() {
    let node = Grid::default().node(&Policy::default()).await;
    let bytes = random_bytes(1, MIB);
    let (granted, other) = (node.put(&bytes, Scope::Site).await, node.put(b"other", Scope::Site).await);
    let (url, _other_url) = (export(&node, granted), export(&node, other));
    let (own, other) = (granted.digest.to_string(), other.digest.to_string());
    in_time(async {
        assert!(retrieve(&url, &own).await.unwrap() == bytes);
        for name in [&other, &format!("../blobs/{other}"), "..", "/"] {
            assert!(retrieve(&url, name).await.is_err(), "{name}");
        }
        assert!(session(&url).await.size(&other).await.is_err());
        assert!(session(&url).await.list(None).await.is_err());
        assert!(session(&url).await.nlst(None).await.is_err());
        assert!(session(&url).await.mlsd(None).await.is_err());
        assert!(session(&url).await.rm(&own).await.is_err());
        assert!(session(&url).await.mkdir("new").await.is_err());
        assert!(session(&url).await.rename(&own, &other).await.is_err());
        let mut control = session(&url).await;
        if let Ok(mut data) = control.put_with_stream(&own).await {
            _ = data.write_all(b"overwritten").await;
            assert!(data.finish().await.is_err());
        }
        assert!(log_in(&url, url.username(), "wrong").await.is_err());
        assert!(log_in(&url, "anonymous", "").await.is_err());
    })
    .await;
    node.assert_has(&bytes);
    assert_eq!(node.sent(), MIB);
}

#[tokio::test]
async fn a_jobs_blobs_go_only_to_the_nodes_that_it_admits() {
    let [owner, admitted, former, outsider] = Grid::default().nodes(&Policy::default()).await;
    let (bytes, secret) = (random_bytes(1, MIB), random_bytes(2, MIB));
    let (mut job, other) = (owner.offer(&bytes, [&admitted, &former]), owner.offer(&secret, []));
    admitted.stage_file(&job, &bytes).await;
    job.share.set_reader(former.id, false);
    let blob = BlobRef::of(&bytes);
    for node in [&former, &outsider] {
        let error = node.stage(&job).await.err().unwrap().to_string();
        assert!(error.contains("no such blob for this node"), "{error}");
        assert!(matches!(node.data.get(blob.digest).await, Err(FetchError::NotFound(_))));
        for holder in [&owner, &admitted] {
            assert!(node.data.collect(vec![blob], None, holder.id, job.id).await.is_err());
        }
    }
    job.inputs.clone_from(&other.inputs);
    assert!(admitted.stage(&job).await.is_err());
    assert_eq!((owner.sent(), admitted.sent()), (MIB, 0));
}

#[tokio::test]
async fn requiring_encryption_at_either_end_turns_off_bittorrent() {
    let strict = Policy { require_encryption: true, ..by_torrent() };
    let only_torrent = Policy { share: ShareMode::Bittorrent, ..by_torrent() };
    let cases = [
        (&strict, &by_torrent(), [MIB, 0, 0]),
        (&by_torrent(), &strict, [MIB, 0, 0]),
        (&only_torrent, &strict, [0, 0, MIB]),
    ];
    for (sending, receiving, expected) in cases {
        let grid = Grid::default();
        let (owner, supplier) = (grid.node(sending).await, grid.node(receiving).await);
        let bytes = random_bytes(1, MIB);
        supplier.stage_file(&owner.offer(&bytes, [&supplier]), &bytes).await;
        assert_eq!(supplier.received(), expected);
    }
}

#[tokio::test]
async fn requiring_encryption_turns_off_plain_ftp_and_exported_torrents() {
    let node = Grid::default().node(&Policy { require_encryption: true, ..Policy::default() }).await;
    let blob = node.put(b"bytes", Scope::Site).await;
    let url = export(&node, blob);
    assert!(log_in(&url, url.username(), url.password().unwrap()).await.is_err());
    let error = node.data.export_torrent(blob, LOOPBACK).await.unwrap_err().to_string();
    assert!(error.contains("require_encryption"), "{error}");
}
