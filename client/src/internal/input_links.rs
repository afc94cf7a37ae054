//! Finding the links in a job's input folders that would not lead a task to what they lead to here.
//!
//! A *place* is the path at which a task finds something. The folders that lead to a task's inputs are real
//! folders, whatever they are on this machine, so in a place `..` only undoes the name before it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use troc_cache::internal::Links;
use troc_model::{RemoteUrl, Text};
use walkdir::WalkDir;

use super::PreparedJob;

/// The most links that Linux follows for one path.
const MAX_LINKS_FOLLOWED: usize = 40;

/// A link that is of no use where it is sent.
#[derive(Debug)]
pub struct LooseLink {
    pub path: PathBuf,
    pub target: PathBuf,
    pub fault: LinkFault,
}

/// What is wrong with a [`LooseLink`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkFault {
    /// What the link leads to does not travel with it.
    TargetStaysBehind,
    /// The link leads nowhere on this machine.
    Broken,
    /// The link cannot be replaced by its target, because that is a folder in which the link lies.
    HoldsItself,
}

impl LooseLink {
    /// Gives `None` if there is no link at the path.
    pub(super) fn at(path: &Path, fault: LinkFault) -> Option<Self> {
        Some(Self { path: path.into(), target: path.read_link().ok()?, fault })
    }
}

/// Lists the links in a job's input folders that tasks could not follow. If the job ships targets in place of
/// links, this lists the links for which that cannot be done.
pub fn loose_input_links(job: &PreparedJob) -> Vec<LooseLink> {
    let folders = job.inputs().keys().filter(|input| !RemoteUrl::is_url(input) && input.as_path().is_dir());
    let mut loose = match job.links() {
        Links::Follow => folders.flat_map(|folder| unfollowable_links(folder.as_path())).collect(),
        Links::Keep => dangling_links(job, folders),
    };
    loose.sort_by_key(|link| link.fault);
    loose
}

/// Does the same as [`loose_input_links`] for a folder that travels alone.
pub fn loose_links_in(folder: &Path, links: Links) -> Vec<LooseLink> {
    if links == Links::Follow {
        return unfollowable_links(folder).into_iter().collect();
    }
    let folder = Text::from(folder);
    TaskView::new([&folder].into_iter(), &[]).loose_among(&links_in(&folder))
}

fn unfollowable_links(folder: &Path) -> Option<LooseLink> {
    WalkDir::new(folder).follow_links(true).into_iter().filter_map(Result::err).find_map(|error| {
        let fault = if error.loop_ancestor().is_some() { LinkFault::HoldsItself } else { LinkFault::Broken };
        LooseLink::at(error.path()?, fault)
    })
}

fn dangling_links<'a>(job: &PreparedJob, folders: impl Iterator<Item = &'a Text>) -> Vec<LooseLink> {
    let mut unchecked: BTreeMap<&Text, Vec<PathBuf>> =
        folders.map(|folder| (folder, links_in(folder))).collect();
    unchecked.retain(|_, links| !links.is_empty());
    let plan = job.plan();
    let mut loose = Vec::new();
    for task in plan.input_classes().firsts() {
        if unchecked.is_empty() {
            break;
        }
        let inputs = plan.input_paths(task);
        for folder in &inputs {
            let Some(links) = unchecked.remove(folder) else { continue };
            // A folder is checked only for the first task that has it. An input that fewer tasks share does not
            // count as a target, because the folder's other tasks may lack it.
            let goes_along = |input: &&Text| job.inputs().get(*input) >= job.inputs().get(folder);
            let view = TaskView::new(inputs.iter().filter(goes_along), &plan.spec().uses);
            loose.extend(view.loose_among(&links));
        }
    }
    loose
}

fn links_in(folder: &Text) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder.as_path()).min_depth(1).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.path_is_symlink()).map(|entry| entry.into_path()).collect()
}

/// What a task has on any node.
struct TaskView<'a> {
    /// The place of each input, with its path on this machine.
    inputs: BTreeMap<PathBuf, &'a Path>,
    uses: &'a [Text],
}

impl<'a> TaskView<'a> {
    fn new(inputs: impl Iterator<Item = &'a Text>, uses: &'a [Text]) -> Self {
        Self { inputs: inputs.map(|input| (place_of(input.as_path()), input.as_path())).collect(), uses }
    }

    fn loose_among(&self, links: &[PathBuf]) -> Vec<LooseLink> {
        links.iter().filter_map(|link| LooseLink::at(link, self.fault_of(link)?)).collect()
    }

    fn fault_of(&self, link: &Path) -> Option<LinkFault> {
        let destination = self.follow(place_of(link));
        let is_on_node = |place: &Path| {
            place == Path::new("/dev/null") || self.uses.iter().any(|used| place.starts_with(used.as_path()))
        };
        if destination.as_deref().is_some_and(is_on_node) {
            return None;
        }
        let Ok(meant) = link.canonicalize() else { return Some(LinkFault::Broken) };
        let shipped = destination.and_then(|place| {
            let (input, inside) = self.source_of(&place)?;
            input.iter().chain(inside).collect::<PathBuf>().canonicalize().ok()
        });
        (shipped != Some(meant)).then_some(LinkFault::TargetStaysBehind)
    }

    /// Follows the links in a place as a task would. Gives `None` if they loop, or lead through a folder that
    /// the task lacks.
    fn follow(&self, mut rest: PathBuf) -> Option<PathBuf> {
        let mut place = PathBuf::new();
        let mut links_followed = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Some(place) };
            step(&mut place, component);
            rest = components.as_path().into();
            match self.source_of(&place) {
                // An input that is itself a link is shipped as its target.
                Some((_, inside)) if inside.as_os_str().is_empty() => {}
                Some((input, inside)) => {
                    if let Ok(target) = input.join(inside).read_link() {
                        links_followed += 1;
                        place.pop();
                        rest = target.join(rest);
                    }
                }
                None if place.is_absolute() || self.leads_to_input(&place) => {}
                None => return None,
            }
            if links_followed > MAX_LINKS_FOLLOWED {
                return None;
            }
        }
    }

    /// The outermost input that holds a place, and the place's path inside that input.
    fn source_of<'p>(&self, place: &'p Path) -> Option<(&'a Path, &'p Path)> {
        let holders = place.ancestors().filter_map(|outer| {
            let inside = place
                .strip_prefix(outer)
                .ok()
                .filter(|inside| !inside.starts_with("..") && inside.is_relative())?;
            Some((*self.inputs.get(outer)?, inside))
        });
        holders.last()
    }

    fn leads_to_input(&self, place: &Path) -> bool {
        let next = self.inputs.range(place.to_owned()..).next();
        next.is_some_and(|(input, _)| input.starts_with(place))
    }
}

fn place_of(path: &Path) -> PathBuf {
    let mut place = PathBuf::new();
    for component in path.components() {
        step(&mut place, component);
    }
    place
}

fn step(place: &mut PathBuf, component: Component) {
    match component {
        Component::CurDir => {}
        Component::ParentDir if place.is_absolute() || place.file_name().is_some() => {
            place.pop();
        }
        _ => place.push(component),
    }
}
