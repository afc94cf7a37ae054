//! Turning the page's form into a job's description. The fields arrive as they were typed, and each means
//! the same as an option of `troc run --shell`.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use serde::Deserialize;
use troc_client::internal::Client;
use troc_model::internal::{Description, Growing};
use troc_model::{JobId, Plan, Text};

use super::fields::{in_form_terms, non_blank, parse_integer, parse_limits, parse_variables};
use super::refusal::Refusal;
use super::sweep::{Sweep, parse_sheet_options};
use crate::placeholders;

/// The most files that a browser may send with one job.
pub(super) const MAX_FILES: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Form {
    /// The job that is being edited. The new job gets all of it that the form has no field for.
    earlier: Option<EarlierJob>,
    name: String,
    command: String,
    sweep: Option<Sweep>,
    comment: String,
    quotes: String,
    /// The paths of the files that every task gets. A folder is given by the files in it.
    shared: Vec<String>,
    outputs: String,
    env: String,
    cpus: String,
    memory: String,
    disk: String,
    time: String,
    retries: String,
    priority: String,
    max_running: String,
    halt_after: String,
    bash: bool,
    /// Whether each task gets its own copy of every input.
    writable_inputs: bool,
    keep_failed: bool,
    network: bool,
    site_only: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EarlierJob {
    id: JobId,
    /// Those of the job's inputs that stay, as they were typed.
    inputs: Vec<Text>,
    /// Whether the job's sweep stays, in place of the form's.
    keeps_sweep: bool,
}

pub(super) struct CheckedForm {
    pub(super) plan: Plan,
    /// What was probably meant otherwise.
    pub(super) warnings: Vec<String>,
}

impl EarlierJob {
    /// The job's description, without what held only for that submission.
    fn description(&self, client: &Client) -> Result<Description, Refusal> {
        let plan = client.plan(&client.job(self.id)?)?;
        let Some(plain) = plan.as_plain().filter(|plain| plain.spec().tasks.is_empty()) else {
            return Err(Refusal::bad_request(format!(
                "job {} has several commands, so the form cannot edit it",
                self.id
            )));
        };
        let mut description = Description::of(plain);
        description.spec.inputs.retain(|input| self.inputs.contains(input));
        description.spec.skip.clear();
        description.options.key = None;
        description.options.after_jobs.clear();
        description.options.ends_with_client = false;
        Ok(description)
    }
}

/// The description from which a new job starts.
fn blank_description() -> Description {
    let mut description = Description::default();
    // A browser has no shell to inherit from, and all its text and file names are UTF-8.
    description.options.inherited.variables.insert("LANG".into(), "C.UTF-8".into());
    description
}

impl Form {
    pub(super) fn earlier_job(&self) -> Option<JobId> {
        self.earlier.as_ref().map(|earlier| earlier.id)
    }

    /// The paths of the files that the sweep is over. Each task gets one of them.
    pub(super) fn swept_files(&self) -> &[String] {
        if let Some(Sweep::Files(paths)) = &self.sweep { paths } else { &[] }
    }

    /// The paths of the files that every task gets.
    pub(super) fn shared_files(&self) -> &[String] {
        &self.shared
    }

    /// The inputs that every task gets: the top-level files and folders among the shared files' paths.
    fn shared_inputs(&self) -> BTreeSet<&str> {
        self.shared.iter().filter_map(|path| path.split('/').next()).collect()
    }

    /// Makes and checks the job's description. This blocks.
    pub(super) fn check(&self, client: &Client) -> Result<CheckedForm, Refusal> {
        let start = match &self.earlier {
            Some(earlier) => earlier.description(client)?,
            None => blank_description(),
        };
        self.check_over(start).map_err(Refusal::bad_request)
    }

    /// Writes the fields over a description, and checks the outcome.
    fn check_over(&self, mut description: Description) -> Result<CheckedForm, String> {
        self.check_paths()?;
        let mut warnings = Vec::new();
        self.write_command_and_files(&mut description)?;
        self.write_options(&mut description, &mut warnings)?;
        if !self.earlier.as_ref().is_some_and(|earlier| earlier.keeps_sweep) {
            self.write_sweep(&mut description, &mut warnings)?;
        }
        let plan = description.into_plan().map_err(in_form_terms)?;
        // A name with a placeholder in it is expanded, and so is missing from the first task's sorted inputs.
        let expanded = plan.input_paths(1);
        for name in self.shared_inputs() {
            if expanded.binary_search(&name.into()).is_err() {
                return Err(format!(
                    "the name `{name}` holds a placeholder; rename it, or put it in a folder"
                ));
            }
        }
        // A placeholder in the script would have been replaced.
        let is_run_as_typed = plan.argv(1).iter().any(|word| word.contains_str(self.command.trim_end()));
        if is_run_as_typed && !plan.columns().is_empty() {
            let warning =
                "Script: it has no placeholder such as `{}`, so each task's values are added to its end";
            warnings.push(warning.into());
        }
        warnings.extend(placeholders::mistakes(&plan).into_iter().map(in_form_terms));
        Ok(CheckedForm { plan, warnings })
    }

    fn check_paths(&self) -> Result<(), String> {
        if self.shared.len() + self.swept_files().len() > MAX_FILES {
            return Err(format!(
                "a browser can send at most {MAX_FILES} files; submit more with `troc run -i`"
            ));
        }
        let mut seen = BTreeSet::new();
        for path in self.shared.iter().chain(self.swept_files()) {
            if path.split('/').any(|name| matches!(name, "" | "." | "..")) {
                return Err(format!("`{path}` is not a plain relative path"));
            }
            if !seen.insert(path) {
                return Err(format!(
                    "`{path}` is both under Per file and among the Inputs of every task; remove or rename one"
                ));
            }
        }
        Ok(())
    }

    fn write_command_and_files(&self, Description { spec, options }: &mut Description) -> Result<(), String> {
        if self.command.trim().is_empty() {
            return Err("Script: the job needs a command".into());
        }
        spec.name = non_blank(&self.name).map(Into::into);
        spec.command = vec![self.command.as_str().into()];
        spec.shell = true;
        spec.inputs.extend(self.shared_inputs().into_iter().map(Text::from));
        if !self.swept_files().is_empty() {
            spec.inputs.push("{}".into());
        }
        spec.inputs.sort();
        spec.inputs.dedup();
        spec.outputs = self.outputs.lines().filter_map(non_blank).map(Text::from).collect();
        options.bash = self.bash;
        options.writable_inputs = if self.writable_inputs { spec.inputs.clone() } else { Vec::new() };
        Ok(())
    }

    fn write_options(
        &self,
        Description { spec, options }: &mut Description,
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        let limits = parse_limits(&self.cpus, &self.memory, &self.disk, &self.time)?;
        spec.cpus = limits.cpus;
        spec.memory = limits.memory.map(|limit| limit.first);
        spec.disk = limits.disk.map(|limit| limit.first);
        spec.time = limits.time.map(|limit| limit.first);
        options.most_memory = limits.memory.and_then(Growing::ceiling);
        options.most_disk = limits.disk.and_then(Growing::ceiling);
        options.most_time = limits.time.and_then(Growing::ceiling);
        spec.env = parse_variables(&self.env, warnings)?;
        spec.retries = parse_integer("Retries", &self.retries)?.unwrap_or(0);
        spec.priority = parse_integer("Priority", &self.priority)?.unwrap_or(0);
        spec.max_running = parse_integer("Most tasks at once", &self.max_running)?;
        spec.halt_after = parse_integer("Halt after failures", &self.halt_after)?;
        spec.network = self.network;
        spec.site_only = self.site_only;
        options.keep_failed = self.keep_failed;
        Ok(())
    }

    /// The command and the paths must be written already, as their placeholders tell a table's header from a title.
    fn write_sweep(
        &self,
        Description { spec, options }: &mut Description,
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        let sheet_options = parse_sheet_options(&self.comment, &self.quotes)?;
        let templates: Vec<&Text> = spec.command.iter().chain(&spec.inputs).chain(&spec.outputs).collect();
        let group = self.sweep.as_ref().map(|sweep| sweep.to_group(&templates, &sheet_options, warnings));
        spec.sweep = group.transpose()?.into_iter().collect();
        options.lists.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use troc_model::JobSpec;
    use troc_model::units::Size;

    use super::*;

    fn check(mut fields: Value) -> Result<CheckedForm, String> {
        fields.as_object_mut().unwrap().entry("command").or_insert("echo {}".into());
        serde_json::from_value::<Form>(fields).unwrap().check_over(blank_description())
    }

    fn plan(fields: Value) -> Result<Plan, String> {
        check(fields).map(|checked| checked.plan)
    }

    #[test]
    fn a_table_may_have_a_title_another_separator_and_empty_rows() {
        let table = "Plate 7\r\n\r\nsample;dose\r\na;0,5\r\n;\r\nb;2\r\n";
        let plan = plan(json!({"command": "echo {sample} {dose}", "sweep": {"table": table}})).unwrap();
        assert_eq!((plan.tasks(), plan.values(1)), (2, vec!["a".into(), "0,5".into()]));
    }

    #[test]
    fn a_likely_mistake_gets_a_warning_in_the_terms_of_the_form() {
        let cases = [
            (json!({"command": "for x in a; do :; done", "sweep": {"range": "1-2"}}), "added to its end"),
            (json!({"command": "echo {}"}), "give them under Tasks"),
            (
                json!({"command": "echo {smaple} {#}", "sweep": {"table": "sample\na"}}),
                "did you mean `{sample}`",
            ),
            (json!({"sweep": {"values": "a\n# note"}}), "the Comment mark `#` skips"),
            (json!({"command": "env", "env": "A='b'"}), "the quotes in `A='b'` are part"),
        ];
        for (fields, expected) in cases {
            let warnings = check(fields).unwrap().warnings;
            assert!(warnings.iter().any(|warning| warning.contains(expected)), "{warnings:?}");
        }
        assert!(check(json!({"sweep": {"range": "1-2"}})).unwrap().warnings.is_empty());
    }

    #[test]
    fn a_task_gets_its_own_file_and_each_shared_file_or_folder() {
        let fields = json!({"sweep": {"files": ["in/a b", "{#}"]}, "shared": ["db/x", "db/y/z", "run.sh"]});
        let plan = plan(fields).unwrap();
        assert_eq!(plan.input_paths(1), ["db", "in/a b", "run.sh"].map(Text::from));
        assert_eq!(plan.input_paths(2), ["db", "run.sh", "{#}"].map(Text::from));
    }

    #[test]
    fn fields_are_read_as_the_command_line_reads_them() {
        let fields =
            json!({"sweep": {"range": " 008-012:2"}, "memory": "2 GiB", "env": "A=b=c \n\n", "cpus": " "});
        let plan = plan(fields).unwrap();
        assert_eq!((plan.tasks(), plan.values(2)), (3, vec!["010".into()]));
        let JobSpec { memory, env, cpus, .. } = plan.to_spec();
        assert_eq!((memory, env, cpus), (Some(Size::mib(2048)), vec![("A".into(), "b=c ".into())], None));
    }

    #[test]
    fn a_script_may_be_for_bash_and_may_change_its_inputs() {
        let plan = plan(json!({"bash": true, "writable_inputs": true, "shared": ["db/x"]})).unwrap();
        assert_eq!(plan.argv(1)[0], "bash".into());
        assert_eq!(Description::of(&plan).options.writable_inputs, ["db".into()]);
    }

    #[test]
    fn a_wrong_field_is_named() {
        let cases = [
            (json!({"command": " \n"}), "needs a command"),
            (json!({"retries": "-1"}), "Retries: -1 is out of range"),
            (json!({"cpus": "1.5"}), "Slots per task: `1.5` is not a whole number"),
            (json!({"time": "soon"}), "Time limit: `soon` is not a duration"),
            (json!({"cpus": "0"}), "Slots per task must be from 1"),
            (json!({"max_running": "0"}), "Most tasks at once must be at least 1"),
            (json!({"env": "PATH"}), "Variables: `PATH`"),
            (json!({"env": "export B=2"}), "Variables: `export B` is not a name; write `B=2`"),
            (json!({"sweep": {"table": "a,b\n\"1,2\n"}}), "give Quotes the value `line`"),
            (json!({"sweep": {"files": ["a"]}, "shared": ["a"]}), "`a` is both under Per file and"),
            (json!({"sweep": {"range": "9-1"}}), "Range: the first number is larger"),
            (json!({"sweep": {"values": "\n \n"}}), "at least one value"),
            (json!({"shared": ["../a"]}), "`../a` is not a plain relative path"),
            (json!({"shared": ["a{#}.txt"]}), "`a{#}.txt` holds a placeholder"),
            (json!({"shared": vec!["a"; MAX_FILES + 1]}), "at most 10000 files"),
        ];
        for (fields, expected) in cases {
            let error = plan(fields).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
