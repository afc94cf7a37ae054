//! The name under which a task runs, and the `/etc/passwd` and `/etc/group` that tell it.
//!
//! A sandboxed task cannot reach a directory service such as LDAP. So the node looks its own user up, and
//! the sandbox gets files with the answer.

use std::ffi::OsStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use uzers::os::unix::UserExt;

use crate::Trust;
use crate::isolation::NOBODY;
use crate::layout::{HOME_FOLDER, TASK_FOLDER_MOUNT};
use crate::protocol::SandboxSpec;

/// The name of a user or group whose real name is unknown, or is hidden from a guest.
const STAND_IN_NAME: &str = "troc";
/// All that a guest learns of the machine's users and groups, besides its own.
const GUEST_PASSWD: &str = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n";
const GUEST_GROUP: &str = "root:x:0:\n";

/// The user and group of a sandbox's tasks.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) user_name: String,
    user_id: u32,
    group_name: String,
    group_id: u32,
    /// The user's home on the host, for tasks that can see it.
    real_home: Option<String>,
}

impl Account {
    /// The first call may block on a directory service.
    pub(crate) fn for_sandbox(spec: &SandboxSpec) -> Self {
        static NODE_ACCOUNT: LazyLock<Account> = LazyLock::new(Account::of_node);
        if spec.isolation.as_nobody {
            return Self::named("nobody", NOBODY, NOBODY);
        }
        let node = NODE_ACCOUNT.clone();
        match spec.visible_paths.trust {
            Trust::OwnUser if spec.software.image.is_none() => node,
            Trust::OwnUser | Trust::Site => Self { real_home: None, ..node },
            Trust::Guest => Self::named(STAND_IN_NAME, node.user_id, node.group_id),
        }
    }

    fn named(name: &str, user_id: u32, group_id: u32) -> Self {
        Self { user_name: name.into(), user_id, group_name: name.into(), group_id, real_home: None }
    }

    fn of_node() -> Self {
        let user_id = uzers::get_effective_uid();
        let group_id = uzers::get_effective_gid();
        let user = uzers::get_user_by_uid(user_id);
        // A statically linked program cannot ask a directory service, but the login has put the name in `USER`.
        let login_name = || std::env::var_os("USER").filter(|name| uzers::get_user_by_name(name).is_none());
        let user_name = user.as_ref().map(|user| user.name().to_owned()).or_else(login_name);
        let group_name = uzers::get_group_by_gid(group_id).and_then(|group| as_field(group.name()));
        Self {
            user_name: user_name.and_then(|name| as_field(&name)).unwrap_or(STAND_IN_NAME.into()),
            user_id,
            group_name: group_name.unwrap_or(STAND_IN_NAME.into()),
            group_id,
            real_home: user.and_then(|user| as_field(user.home_dir().as_os_str())),
        }
    }

    /// The text of `/etc/passwd` for tasks. `host_text` is that of the host's file, if tasks may know it.
    pub(crate) fn passwd(&self, host_text: Option<&str>) -> String {
        let Self { user_name, user_id, group_id, real_home, .. } = self;
        let others = host_text.unwrap_or(GUEST_PASSWD);
        if real_home.is_some() && others.lines().any(|line| has_id(line, *user_id)) {
            return others.into();
        }
        // Java and ssh take the home folder from this file, and not from `HOME`.
        let task_home = format!("/{TASK_FOLDER_MOUNT}/{HOME_FOLDER}");
        let home = real_home.as_ref().unwrap_or(&task_home);
        let mut text = format!("{user_name}:x:{user_id}:{group_id}::{home}:/bin/sh\n");
        text.extend(others.split_inclusive('\n').filter(|line| !has_id(line, *user_id)));
        text
    }

    /// The text of `/etc/group` for tasks. `host_text` is that of the host's file, if tasks may know it.
    pub(crate) fn group(&self, host_text: Option<&str>) -> String {
        let mut text = host_text.unwrap_or(GUEST_GROUP).to_owned();
        // In a user namespace, the user's other groups all show as `NOBODY`.
        for (name, id) in [("nogroup", NOBODY), (self.group_name.as_str(), self.group_id)] {
            if !text.lines().any(|line| has_id(line, id)) {
                text.insert_str(0, &format!("{name}:x:{id}:\n"));
            }
        }
        text
    }
}

/// Returns the text, if it can be one field of a line in `/etc/passwd` or `/etc/group`.
fn as_field(text: &OsStr) -> Option<String> {
    text.to_str().filter(|text| !text.is_empty() && !text.contains([':', '\n'])).map(String::from)
}

/// True if a line of `/etc/passwd` or `/etc/group` is that of the user or group with this id.
fn has_id(line: &str, id: u32) -> bool {
    line.split(':').nth(2).is_some_and(|field| field.parse() == Ok(id))
}
