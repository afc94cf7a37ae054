//! Turning the page's form into a job's description. The fields arrive as they were typed, and each means
//! the same as an option of `troc run --shell`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use axum::Json;
use serde::{Deserialize, Serialize};
use troc_model::internal::{Description, Inherited, JobOptions};
use troc_model::{Group, JobSpec, Plan, TaskNumber, Text, parse_list};

use super::refusal::Refusal;
use super::routes::Answer;

/// The most files that a browser may send with one job.
pub(super) const MAX_FILES: usize = 10_000;
const TASKS_PREVIEWED: u64 = 4;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Form {
    name: String,
    command: String,
    sweep: Option<Sweep>,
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
    network: bool,
    site_only: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sweep {
    Values(String),
    Range(String),
    /// The paths of files. Each task gets one of them, as its value and as its input.
    Files(Vec<String>),
}

impl Form {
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

    /// Makes and checks the job's description. Call it on a blocking thread,
    /// as there may be a million values.
    pub(super) fn plan(&self) -> Result<Plan, String> {
        if self.shared.len() + self.swept_files().len() > MAX_FILES {
            return Err(format!(
                "a browser can send at most {MAX_FILES} files; submit more with `troc run -i`"
            ));
        }
        for path in self.shared.iter().chain(self.swept_files()) {
            if path.split('/').any(|name| matches!(name, "" | "." | "..")) {
                return Err(format!("`{path}` is not a plain relative path"));
            }
        }
        let plan = self.description()?.into_plan().map_err(|error| error.to_string())?;
        // A name with a placeholder in it is expanded, and so is missing from the first task's sorted inputs.
        let expanded = plan.input_paths(1);
        for name in self.shared_inputs() {
            if expanded.binary_search(&name.into()).is_err() {
                return Err(format!(
                    "the name `{name}` holds a placeholder; rename it, or put it in a folder"
                ));
            }
        }
        Ok(plan)
    }

    fn description(&self) -> Result<Description, String> {
        let spec = self.spec()?;
        // A browser has no shell to inherit from, and all its text and file names are UTF-8.
        let variables = [("LANG".into(), "C.UTF-8".into())].into();
        let options = JobOptions {
            bash: self.bash,
            writable_inputs: if self.writable_inputs { spec.inputs.clone() } else { Vec::new() },
            inherited: Inherited { variables, ..Inherited::default() },
            ..JobOptions::default()
        };
        Ok(Description { spec, options })
    }

    fn spec(&self) -> Result<JobSpec, String> {
        if self.command.trim().is_empty() {
            return Err("the job needs a command".into());
        }
        let mut inputs: Vec<Text> = self.shared_inputs().into_iter().map(Text::from).collect();
        if !self.swept_files().is_empty() {
            inputs.push("{}".into());
        }
        Ok(JobSpec {
            name: non_blank(&self.name).map(Into::into),
            command: vec![self.command.as_str().into()],
            shell: true,
            sweep: self.sweep.iter().map(Sweep::to_group).collect::<Result<_, _>>()?,
            inputs,
            outputs: self.outputs.lines().filter_map(non_blank).map(Text::from).collect(),
            env: parse_variables(&self.env)?,
            cpus: parse_integer("Slots per task", &self.cpus)?,
            memory: parse_field("Memory per task", &self.memory)?,
            disk: parse_field("Disk per task", &self.disk)?,
            time: parse_field("Time limit", &self.time)?,
            retries: parse_integer("Retries", &self.retries)?.unwrap_or(0),
            priority: parse_integer("Priority", &self.priority)?.unwrap_or(0),
            max_running: parse_integer("Most tasks at once", &self.max_running)?,
            halt_after: parse_integer("Halt after failures", &self.halt_after)?,
            network: self.network,
            site_only: self.site_only,
            ..JobSpec::default()
        })
    }
}

impl Sweep {
    fn to_group(&self) -> Result<Group, String> {
        match self {
            Self::Range(range) => {
                let range = parse_field("Range", range)?.ok_or("give a range, like 1-1000")?;
                Ok(Group::Range(range))
            }
            Self::Values(lines) => {
                let values = parse_list(lines.as_bytes());
                if values.is_empty() {
                    Err("give at least one value".into())
                } else {
                    Ok(Group::Values(values))
                }
            }
            Self::Files(paths) if paths.is_empty() => Err("add a file for each task".into()),
            Self::Files(paths) => Ok(Group::Values(paths.iter().map(|path| path.as_str().into()).collect())),
        }
    }
}

/// Trims a field, and gives `None` if nothing is left.
fn non_blank(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|field| !field.is_empty())
}

/// Parses a field that may be blank. `label` is what the page calls the field.
fn parse_field<T: FromStr<Err: Display>>(label: &str, field: &str) -> Result<Option<T>, String> {
    non_blank(field).map(|field| field.parse().map_err(|error| format!("{label}: {error}"))).transpose()
}

/// Like [`parse_field`], but its error tells a number that is out of range from text that is no number.
fn parse_integer<T: TryFrom<i128>>(label: &str, field: &str) -> Result<Option<T>, String> {
    let Some(field) = non_blank(field) else { return Ok(None) };
    let number: i128 = field.parse().map_err(|_| format!("{label}: `{field}` is not a whole number"))?;
    T::try_from(number).map(Some).map_err(|_| format!("{label}: {number} is out of range"))
}

/// Parses one `NAME=value` on each line. Spaces at the end of a value are kept.
fn parse_variables(field: &str) -> Result<Vec<(Text, Text)>, String> {
    let mut variables = Vec::new();
    for line in field.lines().filter(|line| non_blank(line).is_some()) {
        let Some((name, value)) = line.trim_start().split_once('=') else {
            return Err(format!("Variables: `{line}` is not of the form NAME=value"));
        };
        variables.push((name.into(), value.into()));
    }
    Ok(variables)
}

/// What a form would run.
#[derive(Serialize)]
pub(super) struct Preview {
    /// How many tasks the job would have.
    tasks: u64,
    /// The job's first few tasks.
    first: Vec<PreviewedTask>,
}

#[derive(Serialize)]
struct PreviewedTask {
    task: TaskNumber,
    values: Vec<String>,
    outputs: Vec<String>,
}

/// Checks a form, and submits nothing.
pub(super) async fn preview(Json(form): Json<Form>) -> Answer<Preview> {
    let plan = tokio::task::spawn_blocking(move || form.plan()).await?.map_err(Refusal::bad_request)?;
    let describe = |task| PreviewedTask {
        task,
        values: plan.values(task).iter().map(Text::to_string).collect(),
        outputs: plan.outputs(task).iter().map(ToString::to_string).collect(),
    };
    Ok(Json(Preview {
        tasks: plan.tasks(),
        first: (1..=plan.tasks().min(TASKS_PREVIEWED)).map(describe).collect(),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use troc_model::units::Size;

    use super::*;

    fn plan(mut fields: Value) -> Result<Plan, String> {
        fields.as_object_mut().unwrap().entry("command").or_insert("echo {}".into());
        serde_json::from_value::<Form>(fields).unwrap().plan()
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
            (json!({"env": "PATH"}), "Variables: `PATH`"),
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
