//! Gathers files and folders of this machine, for a task to find at the same paths.
//!
//! The files go into several *parts*, each of which becomes one bundle. A node unpacks a bundle again if any file of
//! it has changed, so what changes often is kept apart from what does not.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use troc_cache::internal::{Contents, FileVersion, Item, ItemKind, Links, Origin};
use troc_model::internal::bundle::{MAX_MOUNTS, MOUNTS_FILE};
use troc_model::{MAX_TREE_ENTRIES, Stamp, TreeError};
use walkdir::WalkDir;

/// These hold history and secrets, and never travel.
const PRIVATE_NAMES: [&str; 2] = [".git", ".env"];
/// Each of these is a folder on some systems and a link on others, so such a link never travels.
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/lib", "/lib64", "/sbin", "/usr/lib64", "/usr/sbin"];
/// Nothing in these folders is a file that could travel.
const MACHINE_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
const MAX_LINKS_FOLLOWED: usize = 40;
/// Inserting one item into a map takes about as long as merging this many.
const MERGED_PER_INSERTED: usize = 16;

/// Which part something belongs to. The parts are mounted in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Interpreter,
    Main,
    UserPackages,
    Sources,
    Libraries,
}

impl Role {
    fn suffix(self) -> &'static str {
        match self {
            Self::Interpreter => " (its interpreter)",
            Self::Main => "",
            Self::UserPackages => " (the user's own packages)",
            Self::Sources => " (its editable sources)",
            Self::Libraries => " (its shared libraries)",
        }
    }
}

/// What goes into one bundle.
#[derive(Default)]
pub struct Part {
    /// What people know the part by. It is also the name of the job's input.
    pub name: String,
    /// The part's files, by their paths from the root.
    pub contents: Contents,
    /// The absolute paths that appear in a task's file system, with all that `contents` has under them.
    pub mounts: BTreeSet<PathBuf>,
    /// Whether the files were picked out of folders that hold more, so that a user may want to see each.
    pub is_picked_by_file: bool,
}

impl Part {
    fn has_mount_over(&self, path: &Path) -> bool {
        path.ancestors().any(|outer| self.mounts.contains(outer))
    }

    /// Adds an item that is to appear at an absolute path.
    fn insert(&mut self, path: &Path, item: Item) -> Result<()> {
        ensure!(self.contents.len() < MAX_TREE_ENTRIES, TreeError::TooLarge);
        let inside = from_root(path);
        for passage in inside.ancestors().skip(1) {
            if self.contents.contains_key(passage) {
                break;
            }
            self.contents.insert(passage.into(), Item::PARENT_FOLDER);
        }
        self.contents.insert(inside.into(), item);
        Ok(())
    }

    /// Adds items by their paths from the root. Comparing paths is slow, so many items are merged in at once.
    fn insert_sorted(&mut self, items: Vec<(PathBuf, Item)>) {
        if items.len() * MERGED_PER_INSERTED < self.contents.len() {
            self.contents.extend(items);
        } else {
            self.contents.append(&mut items.into_iter().collect());
        }
    }

    fn mount(&mut self, path: &Path) {
        if !self.has_mount_over(path) {
            self.mounts.retain(|inner| !inner.starts_with(path));
            self.mounts.insert(path.into());
        }
    }

    /// What is at or under an absolute path, by paths from the root.
    pub fn items_under<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Item)> {
        let inside = from_root(path);
        self.contents.range(inside.to_owned()..).take_while(move |(path, _)| path.starts_with(inside))
    }
}

fn from_root(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// The files of one environment or program.
#[derive(Default)]
pub(crate) struct Gathering {
    parts: BTreeMap<Role, Part>,
    /// The gathered files that may be programs or libraries, by the paths at which they are loaded.
    pub(crate) executables: Vec<PathBuf>,
}

impl Gathering {
    /// Whether a task will find something at `path`, which must not lead through a link.
    pub(crate) fn has(&self, path: &Path) -> bool {
        self.parts
            .values()
            .any(|part| part.contents.contains_key(from_root(path)) && part.has_mount_over(path))
    }

    /// The names of all files and links that have been gathered.
    pub(crate) fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.parts.values().flat_map(|part| part.contents.keys()).filter_map(|path| path.file_name())
    }

    /// Adds each link on the way to what an absolute path leads to, and gives the path without links.
    pub(crate) fn add_links_on_way(&mut self, role: Role, path: &Path) -> Result<PathBuf> {
        let mut reached = PathBuf::from("/");
        let mut rest = path.to_owned();
        let mut links_followed = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Ok(reached) };
            let mut after = components.as_path().to_owned();
            match component {
                Component::ParentDir => {
                    reached.pop();
                }
                Component::CurDir => {}
                _ => reached.push(component),
            }
            if let Ok(target) = reached.read_link() {
                links_followed += 1;
                ensure!(links_followed <= MAX_LINKS_FOLLOWED, "the links at {} loop", path.display());
                if !self.has(&reached) && !SYSTEM_FOLDERS.map(Path::new).contains(&reached.as_path()) {
                    self.add_one(role, &reached, link_item(&reached, &target)?)?;
                }
                reached.pop();
                after = target.join(after);
            }
            rest = after;
        }
    }

    /// Adds the file or the whole folder that an absolute path leads to, with the links on the way.
    pub(crate) fn add(&mut self, role: Role, path: &Path) -> Result<()> {
        self.add_apart_from(role, path, &|_| false)
    }

    /// Like [`add`](Self::add), but leaves out each entry for which `is_left_out` is true. That function gets
    /// the entry's path relative to the added folder.
    pub(crate) fn add_apart_from(
        &mut self,
        role: Role,
        path: &Path,
        is_left_out: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        let real = self.add_links_on_way(role, path)?;
        if self.has(&real) {
            return Ok(());
        }
        if !real.is_dir() {
            let file = self.read_file(&real)?.with_context(|| format!("{} is not a file", path.display()))?;
            return self.add_one(role, &real, file);
        }
        self.part(role).mount(&real);
        let (mut items, mut links_out) = (Vec::new(), Vec::new());
        let is_wanted = |entry: &walkdir::DirEntry| {
            let inside = entry.path().strip_prefix(&real).unwrap_or(entry.path());
            entry.depth() == 0 || !is_private(entry.file_name()) && !is_left_out(inside)
        };
        for entry in WalkDir::new(&real).sort_by(by_name).into_iter().filter_entry(is_wanted) {
            let entry = entry?;
            let item = if entry.file_type().is_dir() {
                Some(Item { stamp: version_of(entry.path(), Links::Keep)?.stamp(), kind: ItemKind::Folder })
            } else if entry.path_is_symlink() {
                Some(self.read_link_in(&real, entry.path(), &mut links_out)?)
            } else {
                self.read_file(entry.path())?
            };
            ensure!(items.len() < MAX_TREE_ENTRIES, TreeError::TooLarge);
            items.extend(item.map(|item| (from_root(entry.path()).to_owned(), item)));
        }
        let part = self.part(role);
        part.insert(&real, Item::PARENT_FOLDER)?;
        part.insert_sorted(items);
        links_out.iter().try_for_each(|link| self.add(role, link))
    }

    /// Adds a file of this machine under another absolute path.
    pub(crate) fn add_copy(&mut self, role: Role, source: &Path, folder: &Path, name: &Path) -> Result<()> {
        let version = version_of(source, Links::Follow)?;
        let part = self.part(role);
        part.mount(folder);
        part.insert(
            &folder.join(name),
            Item { stamp: version.stamp(), kind: ItemKind::File(Origin::File(source.into(), version)) },
        )
    }

    fn add_one(&mut self, role: Role, path: &Path, item: Item) -> Result<()> {
        let part = self.part(role);
        part.mount(path);
        part.insert(path, item)
    }

    fn part(&mut self, role: Role) -> &mut Part {
        self.parts.entry(role).or_default()
    }

    /// Gives `None` for a socket, a pipe or a device.
    fn read_file(&mut self, path: &Path) -> Result<Option<Item>> {
        let version = version_of(path, Links::Follow)?;
        if !version.is_file() {
            return Ok(None);
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if version.stamp().mode & 0o111 != 0 || name.ends_with(".so") || name.contains(".so.") {
            self.executables.push(path.into());
        }
        Ok(Some(Item { stamp: version.stamp(), kind: ItemKind::File(Origin::File(path.into(), version)) }))
    }

    /// Decides what becomes of a link in a folder. A link to a file outside the folder is replaced by that file.
    /// If a link leads out to a folder or a program, it stays a link, and is added to `links_out`.
    fn read_link_in(&mut self, folder: &Path, link: &Path, links_out: &mut Vec<PathBuf>) -> Result<Item> {
        let target = link.read_link().with_context(|| format!("cannot read {}", link.display()))?;
        let kept = link_item(link, &target)?;
        let Ok(real) = link.canonicalize() else { return Ok(kept) };
        let is_in_machine_folder =
            MACHINE_FOLDERS.iter().any(|outer| real.starts_with(outer)) && !real.starts_with("/dev/shm");
        let is_secret = real.file_name().is_some_and(is_private) || real.iter().any(|name| name == ".git");
        // A folder such as `/usr/lib`, or one that contains `folder`, holds far more than this software.
        let is_too_wide = real.is_dir()
            && (real.iter().count() <= 3 && real.starts_with("/usr")
                || real.iter().count() <= 2
                || folder.starts_with(&real));
        if is_in_machine_folder || is_secret || is_too_wide {
            return Ok(kept);
        }
        if real.starts_with(folder) {
            // An absolute target may lead back into the folder through another link.
            if target.is_absolute() && !target.starts_with(folder) {
                links_out.push(link.into());
            }
            return Ok(kept);
        }
        if real.is_dir() || link.parent().is_some_and(|parent| parent.ends_with("bin")) {
            links_out.push(link.into());
            return Ok(kept);
        }
        Ok(self.read_file(link)?.unwrap_or(kept))
    }

    /// Gives the parts, each with its list of mounts. Their names start with `name`.
    pub(crate) fn into_parts(self, name: &str) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for (role, mut part) in self.parts {
            if part.mounts.len() > MAX_MOUNTS {
                bail!("it is spread over more than {MAX_MOUNTS} places");
            }
            let paths = part.mounts.iter().map(|path| from_root(path).as_os_str().as_encoded_bytes());
            let list = paths.flat_map(|path| path.iter().chain(&[0])).copied().collect();
            let stamp = Stamp { mode: 0o644, modified_ns: 0 };
            part.insert(MOUNTS_FILE.as_ref(), Item { stamp, kind: ItemKind::File(Origin::Bytes(list)) })?;
            part.name = format!("{name}{}", role.suffix());
            part.is_picked_by_file = matches!(role, Role::Sources | Role::Libraries);
            parts.push(part);
        }
        Ok(parts)
    }
}

/// Orders the entries of one folder. Their whole paths differ only in their names, and need not be parsed.
fn by_name(one: &walkdir::DirEntry, other: &walkdir::DirEntry) -> std::cmp::Ordering {
    one.path().as_os_str().cmp(other.path().as_os_str())
}

fn is_private(name: &OsStr) -> bool {
    PRIVATE_NAMES.map(OsStr::new).contains(&name)
}

pub(crate) fn version_of(path: &Path, links: Links) -> Result<FileVersion> {
    FileVersion::read(path, links).with_context(|| format!("cannot read {}", path.display()))
}

fn link_item(link: &Path, target: &Path) -> Result<Item> {
    Ok(Item { stamp: version_of(link, Links::Keep)?.stamp(), kind: ItemKind::Link(target.into()) })
}
