//! `troc dashboard`.

use anyhow::Result;

use super::print::out;
use super::{Context, Succeeded};
use crate::dashboard::Access;

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(context: &Context, Args {}: Args) -> Result<Succeeded> {
    let access: Access = context.any_node()?.post("/dashboard", &())?;
    context.report(&access, || Ok(out!("{}", access.url)?))?;
    Ok(true)
}
