//! `troc grid` and `troc peers`.

use std::io::Read;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use troc_discovery::{Ban, Token};
use troc_model::units::Span;
use troc_model::{GridId, parse_list};

use super::print::out;
use super::{Context, Succeeded};
use crate::api::{BanKind, BanRequest, GridChange, GridInfo, Invitation, Invite, PeerInfo};
use crate::config::Source;
use crate::failure::{refuse, refused};
use crate::membership::{self, Membership};

const MAX_TOKEN_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Start a grid, with this site as its first member
    Create {
        /// The grid's name
        name: String,
        /// Admit any site. Only jobs whose --grid names it go there
        #[arg(long)]
        public: bool,
        /// This site's name, if it has none yet [default: the grid's]
        #[arg(long, value_name = "NAME")]
        site: Option<String>,
    },
    /// Print a token with which machines can join, while this node runs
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
        /// How long the token works. One for a new site of a public grid always does
        #[arg(long, default_value = "1d", value_name = "DURATION")]
        expires: Span,
    },
    /// Join a site, or bring this site into a grid
    Join {
        /// From `troc grid invite`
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
    /// Have this site shun a node or a site, with all that it invited; or list the bans
    Ban {
        /// Its name or id
        #[arg(value_name = "NODE|SITE")]
        subject: Option<String>,
        /// It is a node
        #[arg(long, requires = "subject", conflicts_with = "site")]
        node: bool,
        /// It is a site
        #[arg(long, requires = "subject")]
        site: bool,
    },
    /// Lift a ban
    Unban {
        /// Its name or id
        #[arg(value_name = "NODE|SITE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        subject: String,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Create { name, site, public } => {
            change(context, &GridChange::Create { name, site, public })?
        }
        Command::Ban { subject: None, .. } => show_bans(context, &context.node()?.get::<Vec<Ban>>("/bans")?)?,
        Command::Ban { subject: Some(subject), node, site } => {
            let kind = node.then_some(BanKind::Node).or(site.then_some(BanKind::Site));
            show_bans(context, &context.node()?.post::<Vec<Ban>>("/bans", &BanRequest { subject, kind })?)?;
        }
        Command::Unban { subject } => {
            let path = format!("/bans/{}", utf8_percent_encode(&subject, NON_ALPHANUMERIC));
            show_bans(context, &context.node()?.delete::<Vec<Ban>>(&path)?)?;
        }
        Command::Join { token, site } => {
            change(context, &GridChange::Join { token: read_token(&token)?, site })?
        }
        Command::Leave { name } => change(context, &GridChange::Leave { name })?,
        Command::Invite { new_site, may_invite, grid, expires } => {
            let invite = Invite { new_site, may_invite, grid, expires };
            let invitation: Invitation = context.running_node()?.post("/invitations", &invite)?;
            context.report(&invitation, || Ok(out!("{}", invitation.token)?))?;
        }
        Command::List => {
            let grids = match context.connect()? {
                Some(client) => client.get("/grids")?,
                None => context.home.saved_credentials()?.as_ref().map(membership::grids).unwrap_or_default(),
            };
            context.list(
                &grids,
                "this node is in no grid",
                ["GRID", "KIND", "ID", "SITE", "SITE ID", "MAY INVITE SITES"],
                |grid| {
                    let may_invite = if grid.may_invite { "yes" } else { "no" };
                    [
                        grid.name.clone(),
                        if grid.public { "public" } else { "private" }.into(),
                        format!("{:.12}", grid.id),
                        grid.site.clone(),
                        format!("{:.12}", grid.site_id),
                        may_invite.into(),
                    ]
                },
            )?;
        }
    }
    Ok(true)
}

pub(super) fn id(context: &Context, name: &str) -> Result<GridId> {
    if let Some(client) = context.connect()? {
        return client.get(&format!("/grids/{}/id", utf8_percent_encode(name, NON_ALPHANUMERIC)));
    }
    let Some(credentials) = context.home.saved_credentials()? else { refuse!("this node is in no grid") };
    Ok(credentials.grid(Some(name)).map_err(refused)?.grid())
}

fn show_bans(context: &Context, bans: &[Ban]) -> Result<()> {
    context.list(bans, "this site bans nobody", ["BANNED", "ID"], |ban| {
        [ban.label.clone(), format!("{:.12}", ban.id)]
    })
}

/// Checks a token, which may be in a file.
pub(super) fn read_token(argument: &str) -> Result<String> {
    let text = match argument.strip_prefix('@') {
        Some(path) => {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(path)
                .and_then(|file| file.take(MAX_TOKEN_FILE_BYTES).read_to_end(&mut bytes));
            read.map_err(|error| refused(format!("cannot read the token in {path}: {error}")))?;
            parse_list(&bytes).iter().map(ToString::to_string).collect()
        }
        None => argument.to_string(),
    };
    Ok(text.parse::<Token>().map_err(refused)?.to_string())
}

fn change(context: &Context, change: &GridChange) -> Result<()> {
    let (grids, next): (Vec<GridInfo>, _) = match context.connect()? {
        Some(client) => (client.post("/grids", change)?, ""),
        None => (change_offline(context, change)?, "; start it with `troc node --detach`"),
    };
    let names: Vec<String> = grids.iter().map(|grid| grid.name.clone()).collect();
    let site = grids.first().map(|grid| format!(", at the site {}{next}", grid.site)).unwrap_or_default();
    context.confirm(&grids, format!("this node is in {}{site}", describe(&names)))
}

pub(super) fn describe(names: &[String]) -> String {
    match names {
        [] => "no grid".into(),
        [name] => format!("the grid {name}"),
        _ => format!("the grids {}", names.join(", ")),
    }
}

fn change_offline(context: &Context, change: &GridChange) -> Result<Vec<GridInfo>> {
    let home = &context.home;
    let (config, lock) = (Source::of(home).load()?, home.lock()?);
    let old = Membership::load(home, &lock)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let new = runtime.block_on(old.changed(change, &config.node))?.unwrap_or(old);
    new.save(home, &lock)?;
    Ok(membership::grids(&new.credentials))
}

pub(super) fn peers(context: &Context) -> Result<Succeeded> {
    let peers: Vec<PeerInfo> = context.node()?.get("/peers")?;
    let header =
        ["NAME", "SITE", "GRIDS", "SLOTS", "PERF", "MOBILITY", "LINK", "ADDRESS", "ID", "TAKING WORK"];
    context.list(&peers, "no other member answers", header, |peer| {
        let PeerInfo { id, name, site, grids, slots, address, relay, .. } = peer;
        let index = |index: Option<f64>| index.map_or("-".into(), |index| format!("{index:.2}"));
        let available = if peer.running.is_some() { "yes" } else { "-" };
        [
            name.clone(),
            site.clone(),
            grids.join(", "),
            peer.running.map_or_else(|| slots.to_string(), |running| format!("{running}/{slots}")),
            index(peer.performance),
            index(peer.mobility),
            index(peer.link),
            relay.as_ref().map_or_else(|| address.to_string(), |relay| format!("relayed by {relay}")),
            format!("{id:.12}"),
            peer.unavailable.as_ref().map_or(available.into(), |reason| format!("no: {reason}")),
        ]
    })?;
    Ok(true)
}
