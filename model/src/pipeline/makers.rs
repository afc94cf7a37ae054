//! Finding the tasks whose outputs match an input, without comparing it with every output.

use std::cell::Cell;
use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::graph::Edge;
use super::pattern::{Meeting, PathPattern, glob_text, plain_path};
use crate::internal::{InputPattern, JobPlan};
use crate::job::invalid;
use crate::{JobError, RemoteUrl, TaskNumber, Text};

const MAX_TASKS: u64 = 10_000_000;
const MAX_STEPS: usize = 10_000;
const MAX_OUTPUT_BYTES: usize = 1 << 30;
/// The most comparisons of an input with an output, in all. Only those that start alike are compared.
const MAX_COMPARISONS: u64 = 50_000_000;

/// One output of one task.
#[derive(Clone, Copy)]
struct Entry {
    /// Where the output's key is among the texts. A glob's whole text follows its key.
    offset: u32,
    key_length: u32,
    glob_length: u32,
    maker: Edge,
}

/// Outputs, sorted by their keys. A path's key is the path, and a glob's is what comes before its first wildcard.
#[derive(Default)]
struct SortedOutputs {
    texts: Vec<u8>,
    entries: Vec<Entry>,
}

impl SortedOutputs {
    fn push(&mut self, key: &[u8], glob: &[u8], maker: Edge) {
        let (offset, key_length, glob_length) =
            (self.texts.len() as u32, key.len() as u32, glob.len() as u32);
        self.texts.extend(key.iter().chain(glob));
        self.entries.push(Entry { offset, key_length, glob_length, maker });
    }

    fn sort(&mut self) {
        let mut entries = std::mem::take(&mut self.entries);
        entries.sort_unstable_by_key(|entry| (self.key(entry), entry.maker));
        self.entries = entries;
    }

    fn key(&self, entry: &Entry) -> &[u8] {
        &self.texts[entry.offset as usize..][..entry.key_length as usize]
    }

    fn pattern(&self, entry: &Entry) -> PathPattern {
        match &self.texts[(entry.offset + entry.key_length) as usize..][..entry.glob_length as usize] {
            b"" => PathPattern::of_path(self.key(entry)),
            glob => PathPattern::of_glob(glob),
        }
    }

    fn starting_with<'a>(&'a self, start: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        let first = self.entries.partition_point(|entry| self.key(entry) < start);
        self.entries[first..].iter().take_while(move |entry| self.key(entry).starts_with(start))
    }

    fn with_key<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        self.starting_with(key).take_while(|entry| entry.key_length as usize == key.len())
    }
}

/// What a file or folder of the submitter's has to do with the outputs of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    /// No task makes it, or anything in it.
    None,
    /// A task makes something in it.
    HoldsOutputs,
    /// A task makes it, or a folder that it lies in.
    IsOutput,
}

/// The outputs of all tasks of a pipeline.
pub struct Makers<'a> {
    plan: &'a JobPlan,
    paths: SortedOutputs,
    globs: SortedOutputs,
    glob_key_lengths: BTreeSet<usize>,
    comparisons: Cell<u64>,
}

impl<'a> Makers<'a> {
    /// Lists the outputs, and refuses two makers of one path.
    pub fn new(plan: &'a JobPlan) -> Result<Self, JobError> {
        if plan.tasks() > MAX_TASKS || plan.batches().len() > MAX_STEPS {
            return invalid(format!("a pipeline may have at most {MAX_STEPS} steps and {MAX_TASKS} tasks"));
        }
        let (mut paths, mut globs) = (SortedOutputs::default(), SortedOutputs::default());
        for task in 1..=plan.tasks() {
            let (step, place) = plan.locate(task);
            let outputs = step.outputs(place).into_iter().map(|output| (output, false));
            for (output, is_temporary) in
                outputs.chain(step.temporaries(place).into_iter().map(|kept| (kept, true)))
            {
                let maker = Edge::new(task, is_temporary);
                match glob_text(&output) {
                    Some(glob) => globs.push(&PathPattern::of_glob(&glob).start(), &glob, maker),
                    None => paths.push(&plain_path(&Text::from(output.base())), b"", maker),
                }
            }
            if paths.texts.len().max(globs.texts.len()) > MAX_OUTPUT_BYTES {
                return invalid("the paths of a pipeline's outputs may take at most 1 GiB together");
            }
        }
        paths.sort();
        globs.sort();
        let glob_key_lengths = globs.entries.iter().map(|entry| entry.key_length as usize).collect();
        let makers = Self { plan, paths, globs, glob_key_lengths, comparisons: Cell::new(0) };
        makers.refuse_shared_paths()?;
        Ok(makers)
    }

    fn refuse_shared_paths(&self) -> Result<(), JobError> {
        let name = |entry: &Entry| self.plan.name_of(entry.maker.task());
        for (index, entry) in self.paths.entries.iter().enumerate() {
            let path = self.paths.key(entry);
            let is_of_another_task = |other: &&Entry| other.maker.task() != entry.maker.task();
            let next = self.paths.entries.get(index + 1).filter(is_of_another_task);
            if let Some(other) = next.filter(|other| self.paths.key(other) == path) {
                return invalid(format!(
                    "{} and {} both make {}; each path must have one maker, so put a placeholder in it or rename one",
                    name(entry),
                    name(other),
                    path.as_bstr()
                ));
            }
            let mut folders = path.find_iter("/").flat_map(|slash| self.paths.with_key(&path[..slash]));
            if let Some(outer) = folders.find(is_of_another_task) {
                return invalid(format!(
                    "{} makes {}, which lies in {}, an output of {}; each path must have one maker",
                    name(entry),
                    path.as_bstr(),
                    self.paths.key(outer).as_bstr(),
                    name(outer)
                ));
            }
        }
        Ok(())
    }

    /// The inputs of a task, each with its text as typed.
    pub fn inputs_of(&self, task: TaskNumber) -> impl Iterator<Item = (&'a Text, InputPattern)> {
        let (step, place) = self.plan.locate(task);
        step.step_inputs(place)
    }

    /// The tasks whose outputs match one input of `reader`.
    ///
    /// An output of the reader's own step counts only if the input is no glob, and names that output or a path in it.
    /// An output that may turn out not to match, such as a glob, counts only if it is of an earlier step.
    pub fn of(&self, reader: TaskNumber, input: &InputPattern) -> Result<Vec<Edge>, JobError> {
        if input.lacks_values || RemoteUrl::is_url(&input.path) {
            return Ok(Vec::new());
        }
        let pattern = PathPattern::of_input(input);
        let is_glob = pattern.has_wildcard();
        let own_step = self.plan.tasks_of_batch(self.plan.batch_of(reader));
        let mut makers = Vec::new();
        self.for_each_match(&pattern, |entry, meeting| {
            let maker = entry.maker.task();
            let is_sure = entry.glob_length == 0 && (!is_glob || meeting != Meeting::InputInside);
            let counts = match own_step.contains(&maker) {
                true => is_sure && !is_glob && meeting != Meeting::OutputInside && maker != reader,
                false => is_sure || maker < own_step.start,
            };
            makers.extend(counts.then_some(entry.maker));
        })?;
        Ok(makers)
    }

    /// What a path of the submitter's, which `reader` would get, has to do with the outputs.
    pub fn overlap(&self, reader: TaskNumber, path: &[u8]) -> Result<Overlap, JobError> {
        let own_step = self.plan.tasks_of_batch(self.plan.batch_of(reader));
        let mut overlap = Overlap::None;
        self.for_each_match(&PathPattern::of_path(path), |entry, meeting| {
            if entry.glob_length == 0 || entry.maker.task() < own_step.start {
                let is_inside = meeting == Meeting::OutputInside;
                overlap = overlap.max(if is_inside { Overlap::HoldsOutputs } else { Overlap::IsOutput });
            }
        })?;
        Ok(overlap)
    }

    /// A task of another step than `reader`'s that may make this path or something in it, wherever its step stands.
    pub fn possible_maker(&self, reader: TaskNumber, path: &[u8]) -> Result<Option<TaskNumber>, JobError> {
        let own_step = self.plan.tasks_of_batch(self.plan.batch_of(reader));
        let mut found = None;
        self.for_each_match(&PathPattern::of_path(path), |entry, _| {
            found = found.or(Some(entry.maker.task()).filter(|maker| !own_step.contains(maker)));
        })?;
        Ok(found)
    }

    fn for_each_match(
        &self,
        input: &PathPattern,
        mut visit: impl FnMut(&Entry, Meeting),
    ) -> Result<(), JobError> {
        let start = input.start();
        let is_glob = input.has_wildcard();
        // A longer key must go on from here. The path `.` has every other path inside it.
        let longer = if is_glob || start.is_empty() { start.clone() } else { [&start[..], b"/"].concat() };
        let folder_lengths = start.find_iter("/").chain([start.len()]);
        let key_lengths =
            [Vec::from_iter(folder_lengths), self.glob_key_lengths.range(..=start.len()).copied().collect()];
        for (outputs, lengths) in [&self.paths, &self.globs].into_iter().zip(key_lengths) {
            let shorter = lengths.into_iter().filter(|&length| length < longer.len());
            let shorter = shorter.flat_map(|length| outputs.with_key(&start[..length]));
            for entry in shorter.chain(outputs.starting_with(&longer)) {
                if self.comparisons.replace(self.comparisons.get() + 1) == MAX_COMPARISONS {
                    return invalid(
                        "the pipeline has too many globs to compare with too many outputs; begin each glob with a \
                         placeholder or a folder, as in {sample}*.bam",
                    );
                }
                if let Some(meeting) = input.meet(&outputs.pattern(entry)) {
                    visit(entry, meeting);
                }
            }
        }
        Ok(())
    }
}
