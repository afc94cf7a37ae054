//! Finding where a pipeline would read a file that an earlier run has left, in place of what one of its steps makes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use troc_client::internal::printable;
use troc_model::internal::{JobPlan, Makers, plain_path};
use troc_model::{TaskNumber, Text};

use super::print::note;

pub(super) struct StaleFiles<'a> {
    plan: &'a JobPlan,
    makers: &'a Makers<'a>,
    current_folder: PathBuf,
    /// The inputs, as typed, that have been warned of.
    warned: BTreeSet<Text>,
}

impl<'a> StaleFiles<'a> {
    pub(super) fn new(plan: &'a JobPlan, makers: &'a Makers<'a>) -> Result<Self> {
        Ok(Self { plan, makers, current_folder: Path::new(".").canonicalize()?, warned: BTreeSet::new() })
    }

    /// A task of another step that may make the file at a path under another spelling, with that spelling.
    fn maker_by_real_path(&self, reader: TaskNumber, path: &Text) -> Result<Option<(TaskNumber, Text)>> {
        let Ok(real) = path.as_path().canonicalize() else { return Ok(None) };
        for spelling in real.strip_prefix(&self.current_folder).into_iter().chain([&*real]).map(Text::from) {
            if plain_path(&spelling) != plain_path(path)
                && let Some(maker) = self.makers.possible_maker(reader, &spelling)?
            {
                return Ok(Some((maker, spelling)));
            }
        }
        Ok(None)
    }

    /// Refuses a path that is read at submission for the sweep or the software of `reader`, if another step makes it.
    pub(super) fn check_read_at_submission(&self, reader: TaskNumber, path: &Text) -> Result<()> {
        if !path.as_path().exists() {
            return Ok(());
        }
        let by_real_path = self.maker_by_real_path(reader, path)?.map(|(maker, _)| maker);
        if let Some(maker) = self.makers.possible_maker(reader, path)?.or(by_real_path) {
            bail!(
                "step {} takes its sweep or software from {path}, which {} makes; those are read at submission, so run that step as a job of its own first",
                self.plan.step_of(reader).unwrap_or_default(),
                self.plan.name_of(maker)
            );
        }
        Ok(())
    }

    /// Checks the files of this machine that one input of `reader` stands for. `is_also_made` says whether that input
    /// stands for outputs too.
    pub(super) fn check_input(
        &mut self,
        reader: TaskNumber,
        typed: &Text,
        paths: &[Text],
        is_also_made: bool,
    ) -> Result<()> {
        let step = self.plan.step_of(reader).unwrap_or_default();
        for path in paths {
            if let Some((maker, spelling)) = self.maker_by_real_path(reader, path)? {
                bail!(
                    "step {step} reads {path}, which is {}; {} makes that or something in it, so spell the input as that step spells its output",
                    if spelling.is_empty() { ".".into() } else { spelling },
                    self.plan.name_of(maker)
                );
            }
            let warning = if let Some(maker) = self.makers.possible_maker(reader, path)? {
                let later = self.plan.step_of(maker).unwrap_or_default();
                format!(
                    "step {step} reads {path} from this machine, though step {later} may make it; to wait for that, put {later} above {step}"
                )
            } else if is_also_made {
                format!(
                    "the input {typed} of step {step} has outputs of other steps, and also {path} from this machine; remove that if an earlier run has left it"
                )
            } else {
                continue;
            };
            if self.warned.insert(typed.clone()) {
                note!("warning: {}", printable(warning));
            }
        }
        Ok(())
    }
}
