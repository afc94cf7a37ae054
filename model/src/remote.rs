//! Inputs that are addresses rather than paths.

use bstr::ByteSlice;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Text;

const SCHEMES: [&str; 4] = ["ftp://", "ftps://", "http://", "https://"];

/// An `ftp://`, `ftps://`, `http://` or `https://` address. It is displayed without its login.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteUrl(Url);

impl RemoteUrl {
    /// Whether an input is meant as an address.
    pub fn is_url(text: &[u8]) -> bool {
        let has = |scheme: &&str| {
            text.get(..scheme.len()).is_some_and(|s| s.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        SCHEMES.iter().any(has)
    }

    /// Parses an address. The error does not repeat a password.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let refuse = |problem: &str| {
            // Where the address is malformed, anything before its last `@` may be a password.
            let shown = text.rsplit_once_str("@").map_or(text, |(_, rest)| rest).as_bstr();
            Err(format!("the address `{shown}` {problem}"))
        };
        match text.to_str().ok().filter(|_| Self::is_url(text)).map(Url::parse) {
            None => refuse("must be UTF-8 and start with ftp://, ftps://, http:// or https://"),
            Some(Err(error)) => {
                refuse(&format!("is malformed ({error}); in a password, write / # ? as %2F %23 %3F"))
            }
            Some(Ok(url)) => match Self(url) {
                url if matches!(&url.file_name()[..], b"" | b"." | b"..") => {
                    refuse("does not end in a file's name")
                }
                url => Ok(url),
            },
        }
    }

    /// The whole address, with its login.
    pub fn with_login(&self) -> &Url {
        &self.0
    }

    /// The name under which a task sees the file: the last part of the path.
    pub fn file_name(&self) -> Text {
        let path: Vec<u8> = percent_decode_str(self.0.path()).collect();
        path.rsplit_str("/").next().unwrap_or_default().into()
    }

    /// The `://user:password@` in an address as it was typed.
    pub(crate) fn login(text: &[u8]) -> Option<&[u8]> {
        let rest = &text[text.find("://").filter(|_| Self::is_url(text))?..];
        let authority = rest[3..].find_byteset(b"/?#").map_or(rest.len(), |end| end + 3);
        rest[..authority].rfind_byte(b'@').map(|at| &rest[..=at])
    }

    /// An input as it was typed, without any login.
    pub fn without_login(text: &[u8]) -> Text {
        Self::login(text).map_or_else(|| text.into(), |login| Text(text.replacen(login, "://", 1)))
    }
}

impl std::fmt::Display for RemoteUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The query is left out too: signed addresses keep their secret there.
        write!(f, "{}://{}", self.0.scheme(), &self.0[url::Position::BeforeHost..url::Position::AfterPath])
    }
}
