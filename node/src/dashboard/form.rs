//! From the page's form to a job's description. Fields come as typed, and mean what the options of
//! `troc run --shell` do.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use axum::Json;
use serde::{Deserialize, Serialize};
use troc_model::{Group, JobSpec, Plan, TaskNumber, Text, parse_list};

use super::client::Refusal;
use super::routes::Answer;

pub(super) const MAX_FILES: usize = 10_000;
const TASKS_PREVIEWED: u64 = 4;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Form {
    name: String,
    command: String,
    sweep: Option<Sweep>,
    /// The paths of the files that every task gets. A folder is given by the files in it.
    pub(super) shared: Vec<String>,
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
    network: bool,
    site_only: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sweep {
    Values(String),
    Range(String),
    /// Each is one task's value, and its input.
    Files(Vec<String>),
}

impl Form {
    /// The paths of the files of which each task gets one.
    pub(super) fn swept_files(&self) -> &[String] {
        if let Some(Sweep::Files(paths)) = &self.sweep { paths } else { &[] }
    }

    /// The files and folders that hold all of `shared`.
    pub(super) fn shared_inputs(&self) -> BTreeSet<&str> {
        self.shared.iter().filter_map(|path| path.split('/').next()).collect()
    }

    /// This blocks, as there may be a million values.
    pub(super) fn plan(&self) -> Result<Plan, String> {
        let mut paths = self.shared.iter().chain(self.swept_files());
        if paths.clone().count() > MAX_FILES {
            return Err(format!(
                "a browser can send at most {MAX_FILES} files; submit more with `troc run -i`"
            ));
        }
        if let Some(path) = paths.find(|path| path.split('/').any(|name| matches!(name, "" | "." | ".."))) {
            return Err(format!("`{path}` is not a plain relative path"));
        }
        let plan = Plan::new(self.spec()?).map_err(|error| error.to_string())?;
        let found = plan.input_paths(1);
        match self.shared_inputs().into_iter().find(|&name| found.binary_search(&name.into()).is_err()) {
            Some(name) => {
                Err(format!("the name `{name}` holds a placeholder; rename it, or put it in a folder"))
            }
            None => Ok(plan),
        }
    }

    fn spec(&self) -> Result<JobSpec, String> {
        if self.command.trim().is_empty() {
            return Err("the job needs a command".into());
        }
        let mut inputs: Vec<Text> = self.shared_inputs().into_iter().map(Text::from).collect();
        inputs.extend(self.swept_files().first().map(|_| "{}".into()));
        let variable = |line: &str| match line.trim_start().split_once('=') {
            Some((name, value)) => Ok((name.into(), value.into())),
            None => Err(format!("Variables: `{line}` is not of the form NAME=value")),
        };
        Ok(JobSpec {
            name: filled(&self.name).map(Into::into),
            command: vec![self.command.as_str().into()],
            shell: true,
            sweep: self.sweep.iter().map(Sweep::group).collect::<Result<_, _>>()?,
            inputs,
            outputs: self.outputs.lines().filter_map(filled).map(Text::from).collect(),
            env: self
                .env
                .lines()
                .filter(|line| filled(line).is_some())
                .map(variable)
                .collect::<Result<_, _>>()?,
            cpus: whole("Slots per task", &self.cpus)?,
            memory: parsed("Memory per task", &self.memory)?,
            disk: parsed("Disk per task", &self.disk)?,
            time: parsed("Time limit", &self.time)?,
            retries: whole("Retries", &self.retries)?.unwrap_or(0),
            priority: whole("Priority", &self.priority)?.unwrap_or(0),
            max_running: whole("Most tasks at once", &self.max_running)?,
            halt_after: whole("Halt after failures", &self.halt_after)?,
            network: self.network,
            site_only: self.site_only,
            ..JobSpec::default()
        })
    }
}

impl Sweep {
    fn group(&self) -> Result<Group, String> {
        let (values, lack): (Vec<Text>, _) = match self {
            Self::Range(range) => {
                return Ok(Group::Range(parsed("Range", range)?.ok_or("give a range, like 1-1000")?));
            }
            Self::Values(lines) => (parse_list(lines.as_bytes()), "give at least one value"),
            Self::Files(paths) => {
                (paths.iter().map(|path| path.as_str().into()).collect(), "add a file for each task")
            }
        };
        if values.is_empty() { Err(lack.into()) } else { Ok(Group::Values(values)) }
    }
}

fn filled(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|field| !field.is_empty())
}

fn parsed<T: FromStr<Err: Display>>(label: &str, field: &str) -> Result<Option<T>, String> {
    filled(field).map(|field| field.parse().map_err(|error| format!("{label}: {error}"))).transpose()
}

fn whole<T: TryFrom<i128>>(label: &str, field: &str) -> Result<Option<T>, String> {
    let parse = |field: &str| match field.parse::<i128>() {
        Ok(number) => T::try_from(number).map_err(|_| format!("{label}: {number} is out of range")),
        Err(_) => Err(format!("{label}: `{field}` is not a whole number")),
    };
    filled(field).map(parse).transpose()
}

#[derive(Serialize)]
pub(super) struct Preview {
    tasks: u64,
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
