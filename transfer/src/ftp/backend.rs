//! What libunftp asks of a server: who may log in, and which files there are.

use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use troc_cache::BlobReader;
use troc_model::BlobRef;
use unftp_core::auth::{
    AuthenticationError, Authenticator, ChannelEncryptionState, Credentials, Principal, UserDetail,
    UserDetailError, UserDetailProvider,
};
use unftp_core::storage::{ErrorKind, FEATURE_RESTART, Fileinfo, Metadata, Result, StorageBackend};

use crate::Protocol;
use crate::manager::Inner;
use crate::meter::unless_stalled;
use crate::serve::Upload;

#[derive(Clone)]
pub(super) struct Backend(pub(super) Arc<Inner>);

impl Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Backend")
    }
}

#[derive(Debug)]
pub(super) struct User(String);

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl UserDetail for User {}

#[async_trait]
impl Authenticator for Backend {
    async fn authenticate(
        &self,
        user: &str,
        given: &Credentials,
    ) -> std::result::Result<Principal, AuthenticationError> {
        let is_encrypted = given.command_channel_security == ChannelEncryptionState::Tls;
        match self.0.ftp_server.logins.accepts(
            user,
            given.password.as_deref().unwrap_or_default(),
            is_encrypted,
        ) {
            true => Ok(Principal { username: user.into() }),
            false => Err(AuthenticationError::BadPassword),
        }
    }
}

#[async_trait]
impl UserDetailProvider for Backend {
    type User = User;

    async fn provide_user_detail(&self, principal: &Principal) -> std::result::Result<User, UserDetailError> {
        Ok(User(principal.username.clone()))
    }
}

pub(super) struct Size(u64);

impl Metadata for Size {
    fn len(&self) -> u64 {
        self.0
    }

    fn is_dir(&self) -> bool {
        false
    }

    fn is_file(&self) -> bool {
        true
    }

    fn is_symlink(&self) -> bool {
        false
    }

    fn modified(&self) -> Result<SystemTime> {
        Ok(SystemTime::now())
    }

    fn gid(&self) -> u32 {
        0
    }

    fn uid(&self) -> u32 {
        0
    }
}

impl Backend {
    /// A blob's file name is its digest.
    fn find(&self, user: &User, path: &Path, fetches: bool) -> Result<(BlobRef, BlobReader)> {
        let digest = path.file_name().and_then(|name| name.to_str()?.parse().ok());
        let found = digest.and_then(|digest| self.0.ftp_server.logins.find(&user.0, digest, fetches));
        found.ok_or_else(|| ErrorKind::PermanentFileNotAvailable.into())
    }
}

fn refuse<T>() -> Result<T> {
    Err(ErrorKind::PermissionDenied.into())
}

#[async_trait]
impl StorageBackend<User> for Backend {
    type Metadata = Size;

    fn supported_features(&self) -> u32 {
        FEATURE_RESTART
    }

    async fn metadata<P: AsRef<Path> + Send + Debug>(&self, user: &User, path: P) -> Result<Size> {
        self.find(user, path.as_ref(), false).map(|(blob, _)| Size(blob.size))
    }

    async fn get_into<'a, P, W>(&self, user: &User, path: P, start: u64, output: &'a mut W) -> Result<u64>
    where
        W: AsyncWrite + Unpin + Sync + Send + ?Sized,
        P: AsRef<Path> + Send + Debug,
    {
        let (blob, reader) = self.find(user, path.as_ref(), true)?;
        let mut upload = Upload::new(&self.0, reader, start, Protocol::Ftp);
        while let Some(bytes) = upload.next().await? {
            // Flushed, as the next bytes of a relayed blob may be a while.
            let write = async {
                output.write_all(&bytes).await?;
                output.flush().await
            };
            unless_stalled(self.0.stall_timeout(), write).await?;
        }
        Ok(blob.size.saturating_sub(start))
    }

    async fn cwd<P: AsRef<Path> + Send + Debug>(&self, _: &User, path: P) -> Result<()> {
        if path.as_ref() == Path::new("/") { Ok(()) } else { refuse() }
    }

    /// Only `SITE MD5` still calls this.
    async fn get<P: AsRef<Path> + Send + Debug>(
        &self,
        _: &User,
        _: P,
        _: u64,
    ) -> Result<Box<dyn AsyncRead + Send + Sync + Unpin>> {
        refuse()
    }

    async fn list<P: AsRef<Path> + Send + Debug>(
        &self,
        _: &User,
        _: P,
    ) -> Result<Vec<Fileinfo<PathBuf, Size>>> {
        refuse()
    }

    async fn put<P, R>(&self, _: &User, _: R, _: P, _: u64) -> Result<u64>
    where
        P: AsRef<Path> + Send + Debug,
        R: AsyncRead + Send + Sync + Unpin + 'static,
    {
        refuse()
    }

    async fn del<P: AsRef<Path> + Send + Debug>(&self, _: &User, _: P) -> Result<()> {
        refuse()
    }

    async fn mkd<P: AsRef<Path> + Send + Debug>(&self, _: &User, _: P) -> Result<()> {
        refuse()
    }

    async fn rename<P: AsRef<Path> + Send + Debug>(&self, _: &User, _: P, _: P) -> Result<()> {
        refuse()
    }

    async fn rmd<P: AsRef<Path> + Send + Debug>(&self, _: &User, _: P) -> Result<()> {
        refuse()
    }
}
