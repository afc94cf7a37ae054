//! The seeded mix of jobs. Each task's result follows from its inputs, its job's number and its own.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::Result;
use fastrand::Rng;

use crate::{process, sample};

/// The file or folder that a task returns, if any.
pub(super) const OUTPUT: &str = "out";
/// Only the command line of a task that checkpoints holds this.
pub(super) const CHECKPOINT_MARK: &str = "print_state";

const MIB: u64 = 1 << 20;
/// How many files the jobs with a shared input choose from. They are few, so that copies are used again.
const SHARED_FILES: u64 = 5;

/// The start of every script.
const PRELUDE: &str = "set -e; export LC_ALL=C; job=$1; task=$2";

/// Counts to 12, in 6 s. On SIGTERM it rewrites its state in place and exits with 0. By the task's number, that
/// takes no time, a moment, or longer than the grace time. A run that was cut short prints nothing, and a run
/// that finds a torn state says so.
const CHECKPOINT_SCRIPT: &str = r#"
print_state() { echo $1; printf '%100000s\n' "$job $task $1"; }
step=0
if [ -e state ]; then
    read -r step <state || true
    print_state "$step" | cmp -s - state || { echo "started from a torn state"; exit; }
fi
case $((task % 3)) in 0) dawdle='sleep 4';; 1) dawdle='sleep 0.3';; 2) dawdle=true;; esac
trap 'trap "" TERM; echo $step >state; $dawdle; print_state $step >state; exit 0' TERM
while [ $step -lt 12 ]; do
    sleep 0.5 || true
    step=$((step + 1))
    print_state $step >next
    mv next state || true
done
echo "task $task of job $job took $step steps""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Short,
    SharedInput,
    OwnInputs,
    Folder,
    LargeOutput,
    Failing,
    Checkpoint,
}

impl Kind {
    fn tasks(self) -> u32 {
        match self {
            Self::Short => 40,
            Self::SharedInput => 12,
            Self::Failing => 8,
            Self::OwnInputs | Self::Checkpoint => 6,
            Self::Folder => 4,
            Self::LargeOutput => 3,
        }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Short => &[],
            Self::SharedInput => &["-i", "in/shared"],
            Self::OwnInputs => &["-i", "in/{}", "-o", OUTPUT],
            Self::Folder => &["-i", "in", "-o", OUTPUT],
            Self::LargeOutput | Self::Failing => &["-o", OUTPUT],
            Self::Checkpoint => &["--checkpoint", "state", "--checkpoint-every", "1s"],
        }
    }

    /// Most tasks sleep a little, so that faults find them running and other nodes get a share of them.
    fn script(self) -> &'static str {
        match self {
            Self::Short => "echo $job $task",
            Self::SharedInput => "cksum <in/shared; sleep 0.5; echo $job $task",
            Self::OwnInputs => "cksum <in/$task; tail -c 200000 in/$task >out; sleep 0.5",
            Self::Folder => {
                "find in/ -type f | sort | xargs cksum; mkdir -p out/$task; \
                 cat in/*/* | split -b $((40000 + task)) - out/$task/part-; sleep 0.5"
            }
            Self::LargeOutput => {
                "first=$((job * 100 + task)); seq $first $((first + 1000000)) >out; tail -n 40000 out; sleep 0.5"
            }
            Self::Failing => {
                "echo $job $task | tee out; echo note of $task >&2; sleep 0.3; \
                 [ $task != 5 ] || kill -TERM $$; exit $((task % 4))"
            }
            Self::Checkpoint => CHECKPOINT_SCRIPT,
        }
    }
}

/// Makes jobs, each in a folder of its own.
pub(super) struct Mix {
    folder: PathBuf,
}

impl Mix {
    pub(super) fn new(lab_folder: &Path, seed: u64) -> Result<Self> {
        let (folder, mut rng) = (lab_folder.join("jobs"), Rng::with_seed(seed));
        fs::create_dir(&folder)?;
        for index in 0..SHARED_FILES {
            sample::write(&folder.join(format!("shared-{index}")), rng.u64(MIB..6 * MIB), rng.u64(..))?;
        }
        Ok(Self { folder })
    }

    pub(super) fn make(&self, number: u64, kind: Kind, rng: &mut Rng) -> Result<Job> {
        let job = Job { number, kind, folder: self.folder.join(number.to_string()) };
        let inputs = job.folder.join("in");
        fs::create_dir_all(&inputs)?;
        match kind {
            Kind::SharedInput => {
                let shared = self.folder.join(format!("shared-{}", rng.u64(..SHARED_FILES)));
                fs::copy(shared, inputs.join("shared"))?;
            }
            Kind::OwnInputs => {
                for task in 1..=kind.tasks() {
                    sample::write(&inputs.join(task.to_string()), rng.u64(MIB / 8..4 * MIB), rng.u64(..))?;
                }
            }
            Kind::Folder => {
                for index in 0..40 {
                    let folder = inputs.join(format!("part-{}", index % 4));
                    fs::create_dir_all(&folder)?;
                    // Small files travel packed, and a large one is a blob of its own.
                    let size = if index == 0 { MIB } else { rng.u64(..20_000) };
                    sample::write(&folder.join(index.to_string()), size, rng.u64(..))?;
                }
            }
            Kind::Short | Kind::LargeOutput | Kind::Failing | Kind::Checkpoint => {}
        }
        Ok(job)
    }
}

pub(super) struct Job {
    pub(super) number: u64,
    pub(super) kind: Kind,
    /// The folder that holds the job's inputs, and in which troc's commands run.
    pub(super) folder: PathBuf,
}

impl Job {
    /// The command of every task, which lacks only the task's number.
    fn command(&self) -> [String; 5] {
        let script = format!("{PRELUDE}; {}", self.kind.script().trim());
        ["sh".into(), "-c".into(), script, "sh".into(), self.number.to_string()]
    }

    /// What follows `troc submit`.
    pub(super) fn submit_arguments(&self) -> Vec<String> {
        let mut arguments: Vec<String> = self.kind.options().iter().map(|&option| option.into()).collect();
        arguments.extend([format!("--range=1-{}", self.kind.tasks()), "--".into()]);
        arguments.extend(self.command());
        arguments.push("{}".into());
        arguments
    }

    /// Runs all tasks outside troc, and gives their statuses. `results` gets the layout of `troc run --results`.
    pub(super) fn run_directly(&self, results: &Path) -> Result<Vec<ExitStatus>> {
        let [program, arguments @ ..] = self.command();
        let start = |task: u32| {
            let folder = results.join(task.to_string());
            fs::create_dir_all(&folder)?;
            symlink(self.folder.join("in"), folder.join("in"))?;
            let mut command = Command::new(&program);
            command.args(&arguments).arg(task.to_string()).current_dir(&folder).stdin(Stdio::null());
            command.stdout(File::create(folder.with_extension("out"))?);
            command.stderr(File::create(folder.with_extension("err"))?);
            process::spawn(&mut command)
        };
        let children: Vec<Child> = (1..=self.kind.tasks()).map(start).collect::<Result<_>>()?;
        children.into_iter().map(|mut child| Ok(child.wait()?)).collect()
    }
}
