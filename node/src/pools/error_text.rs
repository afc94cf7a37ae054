//! Quotes what a provider's program printed, briefly and without secrets, for an error message.

use anyhow::anyhow;
use troc_discovery::Token;

const MAX_STDOUT_CHARS: usize = 60;
/// About this many characters are quoted from the end of stderr.
const MAX_STDERR_CHARS: usize = 300;

/// Makes the error for a program that succeeded, but did not print what was `expected`.
pub(super) fn unexpected_output(printed: &str, expected: &str) -> anyhow::Error {
    let quoted: String = redact_tokens(printed).chars().take(MAX_STDOUT_CHARS).collect();
    anyhow!("it printed {quoted:?}, which is not {expected}")
}

/// Returns the end of a program's stderr as one printable line.
pub(super) fn end_of_stderr(stderr: &[u8]) -> String {
    let text = redact_tokens(&String::from_utf8_lossy(stderr));
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let start = line.char_indices().nth_back(MAX_STDERR_CHARS).map_or(0, |(start, _)| start);
    line[start..].replace(char::is_control, "?")
}

/// Replaces each invitation token with the word `TOKEN`. A script that runs with `set -x` prints its token.
fn redact_tokens(text: &str) -> String {
    let is_token_char = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let mut parts = text.split(Token::PREFIX);
    let mut redacted = parts.next().unwrap_or_default().to_string();
    for part in parts {
        redacted.push_str("TOKEN");
        redacted.push_str(part.trim_start_matches(is_token_char));
    }
    redacted
}
