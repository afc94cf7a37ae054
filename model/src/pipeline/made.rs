//! The files that tasks have made, as inputs of other tasks.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::pattern::{Meeting, PathPattern, plain_path};
use crate::job::{BYTES_PER_WORD, MAX_TASK_BYTES};
use crate::{Content, Digest, Input, NodeId, Plan, TaskNumber, Text, codec};

/// The outputs that one run has left on its node. They are sent as they are, so the fields can never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Temporaries {
    /// A secret of the node's choosing. Any member that knows it may fetch the files.
    pub key: Digest,
    /// Each file or folder, with its path. Each is a whole blob, and all times inside a folder are the same.
    pub files: Vec<(Text, Input)>,
}

impl Temporaries {
    /// Those of the files that the task declares as temporaries. Its node is not trusted, and may have listed others.
    pub fn declared_files(&self, plan: &Plan, task: TaskNumber) -> Vec<MadeFile> {
        let declared: Vec<PathPattern> = plan.temporaries(task).iter().map(PathPattern::of_output).collect();
        let is_declared = |path: &Text| {
            let levels_up = |path: &Text| path.split_str("/").filter(|name| *name == b"..").count();
            let most_up = plan.temporaries(task).iter().map(|output| levels_up(&output.base().into())).max();
            let stays_inside = Some(levels_up(path)) <= most_up;
            let path = PathPattern::of_path(path);
            stays_inside
                && declared
                    .iter()
                    .any(|output| matches!(path.meet(output), Some(Meeting::Same | Meeting::InputInside)))
        };
        let files = self
            .files
            .iter()
            .filter(|(path, input)| matches!(input.content(), Content::Blob(_)) && is_declared(path));
        let made = |(path, input): &(Text, Input)| MadeFile {
            path: plain_path(path),
            input: input.clone(),
            identity: identity_of_temporary(input),
            is_temporary: true,
        };
        files.map(made).collect()
    }
}

/// Where one run's temporaries are. It is sent as it is, so its fields can never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// The node that has them.
    pub node: NodeId,
    /// Their [key](Temporaries::key).
    pub key: Digest,
}

/// An input of a task that is a temporary. It is sent as it is, so its fields can never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldInput {
    /// The input's index among those of the task.
    pub index: usize,
    /// Where it is.
    pub holding: Holding,
}

/// A file or folder that a task has made. It is stored as it is, in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadeFile {
    /// Its [plain path](plain_path).
    pub path: Text,
    /// Its snapshot.
    pub input: Input,
    /// Equal for two snapshots with the same names, bytes and executability, whatever their times.
    pub identity: Digest,
    /// Whether it is on its worker, and not with the job's owner.
    pub is_temporary: bool,
}

/// A file or folder that a task reads, and that another has made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MadeInput {
    /// The file or folder.
    pub file: MadeFile,
    /// The task that made it.
    pub maker: TaskNumber,
    /// Whether the reader gets its own copy to change.
    pub is_writable: bool,
}

/// The [identity](MadeFile::identity) of a temporary.
pub fn identity_of_temporary(input: &Input) -> Digest {
    let is_executable = matches!(input, Input::File { stamp, .. } if stamp.mode & 0o100 != 0);
    Digest::of(&codec::encode(&(matches!(input, Input::Folder { .. }), is_executable, input.content())))
}

/// Picks a task's inputs from all that its makers have made. The error says why the task cannot run.
pub fn made_inputs(
    plan: &Plan,
    task: TaskNumber,
    by_maker: Vec<(TaskNumber, Vec<MadeFile>)>,
) -> Result<Vec<MadeInput>, String> {
    let wanted: Vec<_> = plan.step_inputs(task).filter(|(_, input)| !input.lacks_values).collect();
    let patterns: Vec<PathPattern> = wanted.iter().map(|(_, input)| PathPattern::of_input(input)).collect();
    let mut is_found: Vec<bool> =
        wanted.iter().map(|(typed, input)| plan.has_snapshots_for(typed, input)).collect();
    let mut inputs = BTreeMap::<Text, MadeInput>::new();
    for (maker, file) in
        by_maker.into_iter().flat_map(|(maker, files)| files.into_iter().map(move |file| (maker, file)))
    {
        let path = PathPattern::of_path(&file.path);
        let least = if matches!(file.input, Input::Folder { .. }) {
            Meeting::InputInside
        } else {
            Meeting::OutputInside
        };
        let matching: Vec<usize> =
            (0..wanted.len()).filter(|&index| patterns[index].meet(&path) >= Some(least)).collect();
        if matching.is_empty() {
            continue;
        }
        matching.iter().for_each(|&index| is_found[index] = true);
        let is_writable = matching.iter().any(|&index| plan.is_writable(task, wanted[index].0));
        let replaced = inputs.insert(file.path.clone(), MadeInput { file, maker, is_writable });
        if let Some(other) = replaced.filter(|other| other.maker != maker) {
            return Err(format!(
                "tasks {} and {maker} have both made its input {}",
                other.maker, other.file.path
            ));
        }
    }
    if let Some(missing) = is_found.iter().position(|is_found| !is_found) {
        let path = &wanted[missing].1.path;
        return Err(format!(
            "its input {path} matches a step's output, but no task has made such a file or folder; a link does not count"
        ));
    }
    for (path, input) in &inputs {
        let mut folders = path.find_iter("/").filter_map(|slash| inputs.get(&Text::from(&path[..slash])));
        if let Some(outer) = folders.find(|outer| outer.maker != input.maker) {
            return Err(format!("tasks {} and {} have both made its input {path}", outer.maker, input.maker));
        }
    }
    if inputs.keys().map(|path| 2 * BYTES_PER_WORD + path.len()).sum::<usize>() > 3 * MAX_TASK_BYTES {
        return Err(format!(
            "its {} inputs are too many for one task; gather them in two steps",
            inputs.len()
        ));
    }
    Ok(inputs.into_values().collect())
}
