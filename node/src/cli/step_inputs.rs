//! Sorting the inputs of a pipeline into the files of this machine and those that its tasks make. Where both exist, the
//! one that a task makes wins.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use troc_client::internal::printable;
use troc_model::internal::{Description, Graph, InputPattern, JobPlan, Makers, Overlap, options_of};
use troc_model::{TaskNumber, Text};

use super::input_globs::{Folders, is_one_file};
use super::print::note;
use super::stale_files::StaleFiles;

/// Records in each step which files of this machine its inputs stand for, and checks that all tasks can run.
/// `read_at_submission` has, for each step, the paths of its sweep and its software.
pub(super) fn resolve(plan: &JobPlan, read_at_submission: &[Vec<Text>]) -> Result<JobPlan> {
    let resolved = sort_inputs(plan, read_at_submission)?;
    for (step, batch) in Graph::new(&resolved)?.steps().iter().zip(resolved.batches()) {
        if !step.has_readers
            && options_of(batch).step.as_ref().is_some_and(|step| !step.temporaries.is_empty())
        {
            note!(
                "warning: no task reads the temporaries of step {}, so they are thrown away; `output` brings files back",
                printable(&step.name)
            );
        }
    }
    Ok(resolved)
}

fn sort_inputs(plan: &JobPlan, read_at_submission: &[Vec<Text>]) -> Result<JobPlan> {
    let makers = &Makers::new(plan)?;
    let (mut search, mut stale_files) =
        (Search { makers, folders: Folders::default() }, StaleFiles::new(plan, makers)?);
    let mut resolved = JobPlan::default();
    for (index, step) in plan.batches().iter().enumerate() {
        for path in &read_at_submission[index] {
            stale_files.check_read_at_submission(plan.tasks_of_batch(index).start, path)?;
        }
        let mut description = Description::of(step);
        let (mut all, mut local) = (BTreeSet::new(), BTreeSet::new());
        search.for_each_input(
            plan.tasks_of_batch(index),
            |_| true,
            |_, typed, _, paths| {
                all.insert(typed);
                local.extend((!paths.is_empty()).then_some(typed));
                Ok(())
            },
        )?;
        // Matches are recorded only for the inputs that have local files, as the others might have a million.
        let mut matches = BTreeMap::new();
        search.for_each_input(
            plan.tasks_of_batch(index),
            |typed| local.contains(typed),
            |task, typed, input, paths| {
                let is_also_made = !paths.is_empty() && !makers.of(task, input)?.is_empty();
                stale_files.check_input(task, typed, &paths, is_also_made)?;
                if paths != [input.path.clone()] {
                    matches.insert(input.key().clone(), paths);
                }
                Ok(())
            },
        )?;
        description.options.input_matches = matches.into_iter().collect();
        if let Some(step) = &mut description.options.step {
            step.made_inputs = all.difference(&local).map(|&typed| typed.clone()).collect();
        }
        resolved.push(description.into_plan()?);
    }

    Ok(resolved)
}

struct Search<'a> {
    makers: &'a Makers<'a>,
    folders: Folders,
}

impl<'a> Search<'a> {
    /// Visits those inputs of some tasks that are `wanted` as they were typed, each with its paths on this machine.
    fn for_each_input(
        &mut self,
        tasks: Range<TaskNumber>,
        wanted: impl Fn(&Text) -> bool,
        mut visit: impl FnMut(TaskNumber, &'a Text, &InputPattern, Vec<Text>) -> Result<()>,
    ) -> Result<()> {
        let mut last_visited = BTreeMap::new();
        for task in tasks {
            for (typed, input) in Vec::from_iter(self.makers.inputs_of(task)) {
                if wanted(typed) && last_visited.get(typed) != Some(&input) {
                    visit(task, typed, &input, self.local_paths(task, &input)?)?;
                    last_visited.insert(typed, input);
                }
            }
        }
        Ok(())
    }

    fn local_paths(&mut self, task: TaskNumber, input: &InputPattern) -> Result<Vec<Text>> {
        let mut paths = Vec::new();
        if input.lacks_values {
            return Ok(paths);
        }
        if input.glob.is_some() && !is_one_file(&input.path) {
            for found in self.folders.find(input.key()) {
                self.add_unless_made(task, found, &mut paths)?;
            }
        } else if !self.makers.of(task, input)?.is_empty() {
            self.add_unless_made(task, input.path.clone(), &mut paths)?;
        } else if is_one_file(&input.path) {
            paths.push(input.path.clone());
        }
        Ok(paths)
    }

    /// Adds a path, or the rest of a folder in which tasks make something.
    fn add_unless_made(&self, task: TaskNumber, path: Text, paths: &mut Vec<Text>) -> Result<()> {
        match self.makers.overlap(task, &path)? {
            Overlap::IsOutput => {}
            Overlap::None => paths.extend(is_one_file(&path).then_some(path)),
            Overlap::HoldsOutputs if path.as_path().is_dir() => {
                let entries = path.as_path().read_dir()?.map(|entry| Ok(entry?.path().as_path().into()));
                for entry in entries.collect::<Result<BTreeSet<Text>>>()? {
                    self.add_unless_made(task, entry, paths)?;
                }
            }
            Overlap::HoldsOutputs => {}
        }
        Ok(())
    }
}
