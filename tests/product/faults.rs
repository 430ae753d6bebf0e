//! Makes the Nth system call of a job fail, or kills the job there, for every N. It takes strace.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use aggplan::{DType, StateFolder};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    command::{Finished, clients, shell},
    support::{safetensors, tensor},
};

const READS: &str = "read pread64 statx getdents64 flock";
/// Only before one of these does a kill leave something new.
const CHANGES: &str = "openat write pwrite64 copy_file_range ftruncate fsync mkdir chmod fchmod rename renameat renameat2 unlink unlinkat";

/// Each file that is or lies in an output, with its bytes.
type Contents = Vec<BTreeMap<PathBuf, Vec<u8>>>;

struct Case {
    template: TempDir,
    command: String,
    outputs: &'static [&'static str],
}

fn gather(root: &Path, path: &Path, into: &mut BTreeMap<PathBuf, Vec<u8>>) {
    match fs::read_dir(root.join(path)) {
        Ok(entries) => {
            entries.for_each(|it| gather(root, &path.join(it.unwrap().file_name()), into))
        }
        Err(_) => into.extend(fs::read(root.join(path)).map(|bytes| (path.into(), bytes))),
    }
}

fn everything(root: &Path, path: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    gather(root, path.as_ref(), &mut files);
    files
}

impl Case {
    /// `script` makes the inputs and the old outputs beside three checkpoints.
    fn new(script: &str, arguments: &str, outputs: &'static [&'static str]) -> Self {
        let template = clients(&[1.0, 2.0, 9.0]);
        let done = shell(template.path(), script);
        assert_eq!(done.status, 0, "{}", done.errors);
        Self {
            template,
            command: format!("aggplan run --threads 1 --temp-dir . --memory 64MiB {arguments}"),
            outputs,
        }
    }

    fn contents(&self, folder: &Path) -> Contents {
        let is_temporary = |path: &Path| path.to_string_lossy().contains(".aggplan-");
        let files =
            |output| everything(folder, output).into_iter().filter(|it| !is_temporary(&it.0));
        self.outputs.iter().map(|output| files(output).collect()).collect()
    }

    fn traced(&self, options: &str) -> (TempDir, Finished) {
        let folder = TempDir::new().unwrap();
        for (path, bytes) in everything(self.template.path(), "") {
            fs::create_dir_all(folder.path().join(&path).parent().unwrap()).unwrap();
            fs::write(folder.path().join(path), bytes).unwrap();
        }
        let done =
            shell(folder.path(), &format!("strace -o trace {options} {} || exit $?", self.command));
        (folder, done)
    }

    fn check(&self) {
        let (folder, done) = self.traced("");
        assert_eq!(done.status, 0, "{}", done.errors);
        let (old, new) = (self.contents(self.template.path()), self.contents(folder.path()));
        assert!(old.iter().zip(&new).all(|(old, new)| old != new));
        let (trace, mut faults) = (fs::read_to_string(folder.path().join("trace")).unwrap(), 0);
        // What comes before the command raises its limit on open files is the loader's.
        let (loading, running) = trace.split_once("RLIMIT_NOFILE").unwrap();
        for call in READS.split(' ').chain(CHANGES.split(' ')) {
            let count = |text: &str| text.matches(&format!("\n{call}(")).count();
            for n in count(loading) + 1..=count(loading) + count(running) {
                let kill =
                    CHANGES.split(' ').contains(&call).then(|| format!("signal=KILL:when={n}"));
                let full = (call == "pwrite64").then(|| format!("error=ENOSPC:when={n}+"));
                for fault in [format!("error=EIO:when={n}")].into_iter().chain(kill).chain(full) {
                    self.check_fault(
                        &format!("-e trace={call} -e inject={call}:{fault}"),
                        [&old, &new],
                    );
                    faults += 1;
                }
            }
        }
        println!("{faults} faults in {}", self.command);
        assert!(faults > 50);
    }

    fn check_fault(&self, options: &str, [old, new]: [&Contents; 2]) {
        let (folder, Finished { status, errors, .. }) = self.traced(options);
        let (folder, has_state) = (folder.path(), self.command.contains("--state"));
        if has_state {
            StateFolder::open(folder.join("state")).unwrap_or_else(|it| panic!("{options}: {it}"));
        }
        let found = &self.contents(folder);
        let is_right = match status {
            0 => found == new,
            1 if errors.contains("is decided") => found == new,
            // A path that cannot be looked at may be taken for one of another kind.
            1 => found == old && (errors.contains("(os error") || options.contains("statx")),
            137 if has_state => found == old || found == new,
            137 => itertools::izip!(found, old, new).all(|(it, old, new)| it == old || it == new),
            _ => false,
        };
        assert!(is_right, "{options}: status {status}, {errors}");
        let next = shell(folder, &self.command);
        assert_eq!(next.status, 0, "{options}: {}", next.errors);
        assert!(has_state && found == new || self.contents(folder) == *new, "{options}");
        assert_eq!(shell(folder, "find . -name '.aggplan*'").out, "", "{options}");
    }
}

#[test]
#[ignore = "it needs strace"]
fn a_job_that_spills_and_has_two_outputs() {
    let case = Case::new(
        "seq 30000 | awk 'BEGIN { print \"a,b,c\" } { print $1 \",\" $1 % 7 \",\" $1 % 11 }' > x.csv
        printf 'input X: stack\\nd = X - mean(X)\\noutput a = row_norm(d)\\noutput b = max(d)' > p.agg
        echo old | tee a.npy b.csv",
        "p.agg x.csv -o a=a.npy -o b=b.csv --plan plan.json",
        &["a.npy", "b.csv"],
    );
    let script = "aggplan explain p.agg x.csv -o a=a.npy -o b=b.csv --threads 1 --save-plan plan.json --memory 900KiB";
    let explained = shell(case.template.path(), script);
    assert!(
        explained.out.contains("Staging") && explained.out.contains("on disk"),
        "{}{}",
        explained.out,
        explained.errors
    );
    case.check();
}

#[test]
#[ignore = "it needs strace"]
fn a_loop_that_saves() {
    let script = "printf 'input X: stack\\nz = zeros(X)\\nrepeat 3 { z = z + median(X - z) / 2 }\\noutput z = z' > p.agg";
    Case::new(script, "p.agg c* -o z.npz --resume-dir saved --save-every 1", &["z.npz"]).check();
}

#[test]
#[ignore = "it needs strace"]
fn a_model_folder() {
    let script = "for m in m1 m2 merged; do mkdir $m; echo {} > $m/config.json; echo $m > $m/merges.txt; done
        mv c000* m1/model.safetensors; mv c001* m2/model.safetensors; mv c002* merged/model.safetensors";
    Case::new(script, "mean m1 m2 -o merged/", &["merged"]).check();
}

#[test]
#[ignore = "it needs strace"]
fn a_state_folder() {
    let round = "fedavgm c000.safetensors c001.safetensors -i base=model.safetensors -o model.safetensors --state state";
    let script = format!("mv c002* model.safetensors; aggplan run {round}");
    Case::new(&script, round, &["model.safetensors", "state"]).check();
}

#[test]
#[ignore = "it needs strace"]
fn a_model_of_several_parts_in_shards() {
    let script = "for m in m1 m2 merged; do mkdir -p $m/2_Dense; echo {} | tee $m/config.json $m/2_Dense/config.json; done
        for part in . 2_Dense; do
          cp c000* m1/$part/model.safetensors; cp c001* m2/$part/model.safetensors; cp c002* merged/$part/model.safetensors
        done";
    Case::new(script, "mean m1 m2 -o merged/ --shard-size 4B", &["merged"]).check();
}

#[test]
#[ignore = "it needs strace"]
fn an_adapter() {
    let case = Case::new("mkdir a1 a2 merged", "mean a1 a2 --rank 1 -o merged/", &["merged"]);
    for (name, value) in [("a1", 1.0), ("a2", 2.0), ("merged", 9.0)] {
        let factors = [("A", [1, 2]), ("B", [2, 1])].map(|(factor, shape)| {
            tensor(&format!("q.lora_{factor}.weight"), DType::F32, &shape, &[value, 1.0])
        });
        let folder = case.template.path().join(name);
        safetensors(&folder, "adapter_model", &factors);
        fs::write(folder.join("adapter_config.json"), r#"{"r": 1, "lora_alpha": 4}"#).unwrap();
    }
    case.check();
}

#[test]
#[ignore = "it needs strace"]
fn a_pytorch_file() {
    Case::new("echo old > mean.pt", "mean c* -o mean.pt", &["mean.pt"]).check();
}

#[test]
#[ignore = "it needs strace"]
fn partitioned_groups_as_parquet() {
    let script = "seq 3000 | awk 'BEGIN { print \"k,x\" } { print \"key\" $1 % 700 \",\" $1 }' > x.csv; echo old > out.parquet";
    let arguments = "median x.csv -i by=@k --constrain partition=1 -o out.parquet";
    Case::new(script, arguments, &["out.parquet"]).check();
}

#[test]
#[ignore = "it needs strace"]
fn a_folder_of_tables() {
    let script = "for k in a b.crc; do mkdir -p t/k=$k; printf 'x\\n1\\n2\\n' > t/k=$k/part.csv; done; echo old > out.csv";
    Case::new(script, "sum t -i by=@k -o out.csv", &["out.csv"]).check();
}
