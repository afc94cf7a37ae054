//! `troc dashboard`.

use std::io::IsTerminal;

use anyhow::Result;

use super::print::{note, out};
use super::{Context, Succeeded};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print your token for programs, such as Prometheus, in place of an address for a browser
    #[arg(long)]
    token: bool,
    /// Let the browser invite, drain and remove nodes and edit the transfer policy, for 30 minutes
    #[arg(long, conflicts_with = "token")]
    admin: bool,
}

pub(super) fn run(context: &Context, Args { token, admin }: Args) -> Result<Succeeded> {
    let client = context.connect_or_start()?;
    let access = if admin { client.open_dashboard_as_admin()? } else { client.open_dashboard()? };
    context.report(&access, || {
        out!("{}", if token { &access.token } else { &access.url })?;
        if !token && std::io::stdout().is_terminal() {
            note!("open it within 15 minutes; it signs in one browser");
        }
        Ok(())
    })?;
    Ok(true)
}
