//! `troc for-python`: what troc's Python package leaves to the command line. That package comes with its own copy of
//! this program, so these commands may change in any version.

use std::path::PathBuf;

use anyhow::Result;
use troc_model::Text;

use super::job_args::JobArgs;
use super::{Context, Succeeded, print, progress, submit};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the path of the node's socket, and first start a node if none is running
    Connect,
    /// Store a batch's inputs and software at the node, and print the batch as the API takes it
    Pack {
        /// A module, a package or a folder of `sys.path` to ship
        #[arg(long, value_name = "PATH")]
        python_source: Vec<PathBuf>,
        #[command(flatten)]
        batch: Box<JobArgs>,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Connect => {
            context.connect_or_start()?;
            let of_service =
                context.try_connect_to_own_node()?.is_none().then(|| context.service_socket.clone());
            let socket = std::path::absolute(of_service.flatten().unwrap_or_else(|| context.home.socket()))?;
            print::json(&Text::from(socket.as_path()))?;
        }
        Command::Pack { python_source, mut batch } => {
            batch.submit.python_sources = python_source;
            let (plan, submits) = batch.into_plan(context)?;
            let client = context.connect_or_start()?;
            let batch =
                submit::prepare(context, &plan, &submits)?.remove(0).with_memo_folder(context.memo_folder());
            print::json(&client.store_batch(&batch, progress::submission_display(context))?)?;
        }
    }
    Ok(true)
}
