//! `troc grid`.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;

use anyhow::Result;
use troc_client::internal::api::{BanKind, GridChange, GridInfo, Invite};
use troc_discovery::Token;
use troc_model::internal::Build;
use troc_model::units::Span;
use troc_model::{GridId, parse_list};

use super::print::{note, out, yes_or_no};
use super::{Context, Succeeded, site};
use crate::config::Source;
use crate::failure::{refuse, refused};
use crate::membership::{self, Membership};

const MAX_TOKEN_FILE_BYTES: u64 = 1 << 20;
const DEFAULT_TOKEN_LIFETIME: Span = Span::secs(86_400);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Start a grid, with this site as its first member
    Create {
        /// The grid's name
        name: String,
        /// Admit any site. A job runs on this grid only if its --grid names the grid
        #[arg(long)]
        public: bool,
        /// This site's name, if it has none yet [default: the grid's]
        #[arg(long, value_name = "NAME")]
        site: Option<String>,
    },
    /// Print a token with which machines can join
    Invite {
        /// Invite another site, rather than a machine of this one
        #[arg(long)]
        new_site: bool,
        /// Let that site invite further sites
        #[arg(long, requires = "new_site")]
        may_invite: bool,
        /// The grid to invite that site to, if this node is in several
        #[arg(long, requires = "new_site", value_name = "NAME")]
        grid: Option<String>,
        /// How long the token works. A token for a new site of a public grid never expires [default: 1d]
        #[arg(long, value_name = "DURATION")]
        expires: Option<Span>,
        /// How many machines or sites the token admits [default: any number]
        #[arg(long, value_name = "N")]
        uses: Option<NonZeroU32>,
        /// For a public grid: a DNS name that you will keep pointing at some member, so that the token outlives them
        /// all. The names given replace those that this node puts in its later tokens
        #[arg(long = "address", requires = "new_site", value_name = "HOST[:PORT]")]
        addresses: Vec<String>,
    },
    /// List the site's invitations that are valid, and whom each has admitted
    Invitations {
        /// Also list those that have expired, are used up or were revoked
        #[arg(long)]
        all: bool,
    },
    /// Make a token admit nobody more, and name those that it has admitted
    Revoke {
        /// The token, or its id from `troc grid invitations`
        #[arg(value_name = "TOKEN|ID|@FILE")]
        invitation: String,
    },
    /// Retire a machine of this site, and keep those that it had invited
    Remove {
        /// The machine's name or id
        node: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Join a site, or bring this site into a grid
    Join {
        /// The token that `troc grid invite` printed
        #[arg(value_name = "TOKEN|@FILE")]
        token: String,
        /// The name of the new site, if the token invites one [default: the node's name]
        #[arg(long, value_name = "NAME")]
        site: Option<String>,
    },
    /// Take this node out of a grid, keeping its jobs and cache
    Leave {
        /// The grid's name, if this node is in several
        name: Option<String>,
    },
    /// List the grids that this node is in
    List,
    /// Ban a node or a site from this site, with all that it has invited; or list the bans
    Ban {
        /// The name or id of the node or site
        #[arg(value_name = "NODE|SITE")]
        subject: Option<String>,
        /// The name is that of a node
        #[arg(long, requires = "subject", conflicts_with = "site")]
        node: bool,
        /// The name is that of a site
        #[arg(long, requires = "subject")]
        site: bool,
        /// Do not ask first
        #[arg(long, short, requires = "subject")]
        yes: bool,
    },
    /// Lift a ban
    Unban {
        /// The name or id of the node or site
        #[arg(value_name = "NODE|SITE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        subject: String,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Create { name, site, public } => {
            change_grid(context, &GridChange::Create { name, site, public })?;
        }
        Command::Invitations { all } => site::list_invitations(context, all)?,
        Command::Revoke { invitation } if invitation.starts_with('@') => {
            site::revoke(context, read_token(&invitation)?)?
        }
        Command::Revoke { invitation } => site::revoke(context, invitation)?,
        Command::Remove { node, yes } => site::remove(context, node, yes)?,
        Command::Invite { new_site, may_invite, grid, expires, uses, addresses } => {
            let client = context.connect()?;
            let is_first_release = client.node_status()?.version == Build::FIRST.version.to_string();
            if !addresses.is_empty() && is_first_release {
                refuse!("the running node is too old for --address; restart it with this troc");
            }
            let lifetime = expires.unwrap_or(DEFAULT_TOKEN_LIFETIME);
            let invitation =
                client.invite(&Invite { new_site, may_invite, grid, expires: lifetime, uses, addresses })?;
            if expires.is_some() && invitation.id.is_none() && !is_first_release {
                note!("warning: --expires has no effect, as a public grid admits any site at any time");
            }
            if uses.is_some() && invitation.id.is_none() {
                refuse!("the running node is too old for --uses; restart it with this troc");
            }
            if let Some(warning) = &invitation.warning {
                note!("warning: {warning}");
            }
            context.report(&invitation, || Ok(out!("{}", invitation.token)?))?;
        }
        Command::Join { token, site } => {
            change_grid(context, &GridChange::Join { token: read_token(&token)?, site })?;
        }
        Command::Leave { name } => change_grid(context, &GridChange::Leave { name })?,
        Command::List => list_grids(context)?,
        Command::Ban { subject: None, .. } => {
            site::list_bans(context, &context.connect_or_restart()?.bans()?)?
        }
        Command::Ban { subject: Some(subject), node, site, yes } => {
            let kind = if node { Some(BanKind::Node) } else { site.then_some(BanKind::Site) };
            site::ban(context, subject, kind, yes)?;
        }
        Command::Unban { subject } => {
            site::list_bans(context, &context.connect_or_restart()?.unban(&subject)?)?
        }
    }
    Ok(true)
}

fn list_grids(context: &Context) -> Result<()> {
    let grids = match context.try_connect()? {
        Some(client) => client.grids()?,
        None => context.home.saved_credentials()?.as_ref().map(membership::grids).unwrap_or_default(),
    };
    let header = ["GRID", "KIND", "ID", "SITE", "SITE ID", "MAY INVITE SITES"];
    context.list(&grids, "this node is in no grid", header, |grid| {
        [
            grid.name.clone(),
            if grid.public { "public" } else { "private" }.into(),
            format!("{:.12}", grid.id),
            grid.site.clone(),
            format!("{:.12}", grid.site_id),
            yes_or_no(grid.may_invite),
        ]
    })
}

/// Finds the id of one of the node's grids, whether or not the node is running.
pub(super) fn find_id(context: &Context, name: &str) -> Result<GridId> {
    if let Some(client) = context.try_connect()? {
        return Ok(client.grid_id(name)?);
    }
    let Some(credentials) = context.home.saved_credentials()? else { refuse!("this node is in no grid") };
    Ok(credentials.grid(Some(name)).map_err(refused)?.grid())
}

/// Reads and checks a token that is given as itself or as `@FILE`.
pub(super) fn read_token(argument: &str) -> Result<String> {
    let text = match argument.strip_prefix('@') {
        Some(path) => {
            let mut bytes = Vec::new();
            let read =
                File::open(path).and_then(|file| file.take(MAX_TOKEN_FILE_BYTES).read_to_end(&mut bytes));
            read.map_err(|error| refused(format!("cannot read the token in {path}: {error}")))?;
            // A mail program or an editor may have broken the token into lines.
            parse_list(&bytes).iter().map(ToString::to_string).collect()
        }
        None => argument.to_string(),
    };
    Ok(text.parse::<Token>().map_err(refused)?.to_string())
}

fn change_grid(context: &Context, change: &GridChange) -> Result<()> {
    let client = context.try_connect()?;
    let grids = match &client {
        Some(client) => client.change_grid(change)?,
        None => change_grid_without_node(context, change)?,
    };
    let names: Vec<String> = grids.iter().map(|grid| grid.name.clone()).collect();
    let mut message = format!("this node is in {}", describe(&names));
    if let Some(grid) = grids.first() {
        message += &format!(", at the site {}", grid.site);
        if client.is_none() {
            message += "; start it with `troc node --detach`";
        }
    }
    context.confirm(&grids, message)
}

/// Names the grids, to follow the words "this node is in".
pub(super) fn describe(names: &[String]) -> String {
    match names {
        [] => "no grid".into(),
        [name] => format!("the grid {name}"),
        _ => format!("the grids {}", names.join(", ")),
    }
}

/// Changes the membership in the home folder, on which no node is running.
fn change_grid_without_node(context: &Context, change: &GridChange) -> Result<Vec<GridInfo>> {
    let home = &context.home;
    let config = Source::of_last_start(home)?.load()?;
    let lock = context.lock_home()?;
    let old = Membership::load(home, &lock)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let new = runtime.block_on(old.after(change, &config.node))?.unwrap_or(old);
    new.save(home, &lock)?;
    Ok(membership::grids(&new.credentials))
}
