//! The logins that `docker login` and `podman login` have stored.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use data_encoding::BASE64;
use serde::Deserialize;

use super::reference::{DOCKER_HUB, canonical_host};

/// The name under which Docker stores its login to Docker Hub.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";
/// With this as the user's name, a helper's secret is an identity token.
const TOKEN_USER: &str = "<token>";

pub(super) enum Login {
    Password {
        user: String,
        password: String,
    },
    /// A token for which the registry gives out access tokens.
    IdentityToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    auths: BTreeMap<String, Stored>,
    /// The helper for each registry that has one of its own.
    cred_helpers: BTreeMap<String, String>,
    /// The helper for all other registries.
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    /// `USER:PASSWORD` in Base64.
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// Finds the login for a registry's host.
pub(super) fn find(registry: &str) -> Result<Option<Login>> {
    for file in configuration_files().into_iter().flatten() {
        let Ok(text) = std::fs::read(&file) else { continue };
        let found = find_in(&text, registry)
            .with_context(|| format!("cannot use the logins in {}", file.display()))?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

fn configuration_files() -> [Option<PathBuf>; 3] {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let of_docker = variable("DOCKER_CONFIG").or_else(|| Some(std::env::home_dir()?.join(".docker")));
    [
        variable("REGISTRY_AUTH_FILE"),
        of_docker.map(|folder| folder.join("config.json")),
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
    ]
}

fn find_in(text: &[u8], registry: &str) -> Result<Option<Login>> {
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    let Configuration { auths, cred_helpers, creds_store } = serde_json::from_slice(text)?;
    // A server is named by its host, or by an address like `https://HOST/v1/`.
    let is_meant = |server: &str| {
        let address = server.split_once("://").map_or(server, |(_, rest)| rest);
        canonical_host(address.split('/').next().unwrap_or_default()) == registry
    };
    let helper =
        cred_helpers.iter().find(|(server, _)| is_meant(server)).map_or(&creds_store, |(_, helper)| helper);
    if !helper.is_empty()
        && let Some(login) =
            ask_helper(helper, if registry == DOCKER_HUB { DOCKER_HUB_SERVER } else { registry })
    {
        return Ok(Some(login));
    }
    let Some((_, stored)) = auths.into_iter().find(|(server, _)| is_meant(server)) else { return Ok(None) };
    if !stored.identitytoken.is_empty() {
        return Ok(Some(Login::IdentityToken(stored.identitytoken)));
    }
    let decoded = String::from_utf8(BASE64.decode(stored.auth.as_bytes())?)?;
    Ok(decoded
        .split_once(':')
        .map(|(user, password)| Login::Password { user: user.into(), password: password.into() }))
}

/// Gives `None` if the helper is missing or has no login. That is no error, because a public image needs no
/// login.
fn ask_helper(helper: &str, server: &str) -> Option<Login> {
    let mut command = Command::new(format!("docker-credential-{helper}"));
    let mut process =
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    _ = process.stdin.take()?.write_all(server.as_bytes());
    let HelperAnswer { username, secret } =
        serde_json::from_slice(&process.wait_with_output().ok()?.stdout).ok()?;
    Some(if username == TOKEN_USER {
        Login::IdentityToken(secret)
    } else {
        Login::Password { user: username, password: secret }
    })
}
