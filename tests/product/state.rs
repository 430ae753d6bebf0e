//! Server optimizers, and the state that goes from round to round.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use aggplan::{DType, Job, Recovery, Sink, Source, StateFolder};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    assert_close, assert_refused,
    command::shell,
    recipe, result, run,
    support::{safetensors, tensor},
};

fn write(folder: &Path, name: &str, dtype: DType, [w, buffer]: [f64; 2]) {
    let tensors =
        [tensor("a.w", dtype, &[], &[w]), tensor("b.running_mean", dtype, &[], &[buffer])];
    safetensors(folder, name, &tensors);
}

fn server(dtype: DType) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, values) in [("global", [1.0, 0.0]), ("c1", [2.0, 10.0]), ("c2", [4.0, 30.0])] {
        write(folder.path(), name, dtype, values);
    }
    folder
}

/// A round whose output is its base.
fn round(folder: &Path, name: &str) -> Job<'static> {
    let (state, model) =
        (StateFolder::open(folder.join("state")).unwrap(), folder.join("global.safetensors"));
    recipe(name)
        .input(
            "X",
            Source::files(["c1", "c2"].map(|it| folder.join(format!("{it}.safetensors")))).unwrap(),
        )
        .input("base", Source::file(&model).unwrap())
        .param("rate", 0.5)
        .output("result", Sink::file(model))
        .state(state)
}

fn read(folder: &Path, name: &str) -> Vec<f64> {
    result(
        &recipe("mean")
            .input("X", Source::file(folder.join(format!("{name}.safetensors"))).unwrap()),
    )
}

#[test]
fn each_optimizer_follows_its_definition_and_steps_no_buffer() {
    for name in ["fedavgm", "fedadam", "fedyogi", "fedadagrad"] {
        let (folder, [mut w, mut m, mut v]) = (server(DType::F64), [1.0, 0.0, 0.0f64]);
        for number in 1..=3 {
            let outputs = run(&round(folder.path(), name)).unwrap();
            assert_eq!(outputs.report().round, Some(number));
            assert_eq!(outputs.report().warnings.is_empty(), number > 1);
            let delta: f64 = 3.0 - w;
            (m, v) = match name {
                "fedavgm" => (0.9 * m + delta, 0.0),
                "fedadam" => (0.9 * m + 0.1 * delta, 0.99 * v + 0.01 * delta * delta),
                "fedyogi" => {
                    (0.9 * m + 0.1 * delta, v - 0.01 * delta * delta * (v - delta * delta).signum())
                }
                _ => (delta, v + delta * delta),
            };
            w += 0.5 * if name == "fedavgm" { m } else { m / (v.sqrt() + 1e-3) };
            assert_close(&read(folder.path(), "global"), &[w, 20.0], 1e-13);
        }
    }
}

#[test]
fn the_state_of_a_half_precision_model_is_wider() {
    let folder = server(DType::F16);
    run(&round(folder.path(), "fedadam")).unwrap();
    assert_eq!(read(folder.path(), "state/second_moment"), [f64::from(0.04f32), 0.0]);
}

#[test]
fn a_failed_round_changes_nothing_and_a_state_has_one_user() {
    let folder = server(DType::F64);
    let first = round(folder.path(), "fedavgm");
    assert!(
        StateFolder::open(folder.path().join("state"))
            .unwrap_err()
            .to_string()
            .contains("another run")
    );
    run(&first).unwrap();
    drop(first);
    let both = || (read(folder.path(), "global"), read(folder.path(), "state/momentum"));
    let before = both();
    assert_refused(run(&round(folder.path(), "fedadam")), &["holds momentum", "second_moment"]);
    write(folder.path(), "c2", DType::F64, [f64::NAN, 0.0]);
    assert_refused(run(&round(folder.path(), "fedavgm")), &["NaN"]);
    let state = StateFolder::open(folder.path().join("state")).unwrap();
    assert_eq!((both(), state.rounds().unwrap(), state.recovery()), (before, 1, None));
    assert!(
        StateFolder::open(folder.path()).unwrap_err().to_string().contains("not a state folder")
    );
}

/// Leaves what a second round does that is killed after so many renames, or before it is decided.
fn killed(renames: Option<usize>) -> TempDir {
    let folder = server(DType::F64);
    let root = folder.path().canonicalize().unwrap();
    let targets = ["global.safetensors", "state/momentum.safetensors", "state/state.json"]
        .map(|it| root.join(it));
    let [old, new] = [(); 2].map(|()| {
        run(&round(&root, "fedavgm")).unwrap();
        targets.clone().map(|path| fs::read(path).unwrap())
    });
    let files = targets.iter().enumerate().map(|(at, target)| {
        let temporary = target.with_file_name(format!(".aggplan-{at}.tmp"));
        if Some(at) >= renames {
            fs::write(target, &old[at]).and_then(|()| fs::write(&temporary, &new[at])).unwrap();
        }
        let inode =
            fs::metadata(if Some(at) >= renames { &temporary } else { target }).unwrap().ino();
        json!({ "temporary": temporary, "target": target, "bytes": new[at].len(), "inode": inode })
    });
    let journal = json!({
        "kind": "aggplan journal", "version": 1, "round": 2, "folder": root.join("state"),
        "decided": renames.is_some(), "files": files.collect::<Vec<_>>(),
    });
    fs::write(root.join("state/journal.json"), journal.to_string()).unwrap();
    folder
}

#[test]
fn a_killed_round_is_completed_or_undone() {
    for renames in [None, Some(0), Some(1), Some(2), Some(3)] {
        let folder = killed(renames);
        let state = StateFolder::open(folder.path().join("state")).unwrap();
        let found = (
            state.recovery(),
            state.rounds().unwrap(),
            read(folder.path(), "global")[0],
            read(folder.path(), "state/momentum")[0],
        );
        let expected = match renames {
            None => (Some(Recovery::Undone(2)), 1, 2.0, 2.0),
            Some(_) => (Some(Recovery::Completed(2)), 2, 3.4, 2.8),
        };
        assert_eq!(found, expected);
        assert!(!shell(folder.path(), "ls -A . state").out.contains(".tmp"));
    }
    let script = "aggplan run fedavgm c?.* -i base=global.safetensors -o global.safetensors --state state; cat state/state.json";
    let finished = shell(killed(Some(1)).path(), script);
    assert!(finished.errors.contains("round 2 was interrupted, and has now been completed"));
    assert!(finished.out.contains("\"rounds\": 3"));
}

#[test]
fn a_round_whose_model_was_removed_is_not_completed() {
    let folder = killed(Some(0));
    fs::remove_file(folder.path().join(".aggplan-0.tmp")).unwrap();
    let error = StateFolder::open(folder.path().join("state")).unwrap_err().to_string();
    assert!(error.contains("global.safetensors") && error.contains("journal.json"), "{error}");
    assert_eq!(read(folder.path(), "state/momentum")[0], 2.0);
}

#[test]
fn a_state_takes_no_files_but_its_own() {
    let folder = server(DType::F64);
    let script = r#"mkdir state m .aggplan-0.tmp; touch m/notes.txt state/.aggplan-1.tmp; here=$(pwd -P)
        round="aggplan run fedavgm c?.* -i base=global.safetensors --state state"
        ! $round --report state/state.json; ! $round -o a.npz --save-plan a.npz
        echo '{"kind": "aggplan journal", "version": 1, "round": 1, "decided": true, "folder": "'$here/state'",
            "files": [{"temporary": "'$here/.aggplan-0.tmp'", "target": "'$here/m'", "bytes": 0}]}' > state/journal.json
        ! $round; ls m/notes.txt state/.aggplan-1.tmp"#;
    let done = shell(folder.path(), script);
    assert!(done.status == 0 && done.errors.contains("not part of a model"), "{}", done.errors);
    assert_eq!(done.errors.matches("two outputs").count(), 2, "{}", done.errors);
}

#[test]
fn another_programs_state_is_taken_over_only_by_force() {
    let folder = server(DType::F64);
    run(&round(folder.path(), "fedadam")).unwrap();
    assert_refused(
        run(&round(folder.path(), "fedyogi")),
        &["`fedadam`", "`fedyogi`", "Job::force"],
    );
    let forced = run(&round(folder.path(), "fedyogi").force()).unwrap();
    assert_eq!(forced.report().round, Some(2));
    let script = "aggplan recipes fedyogi > fedyogi.agg
        aggplan run ./fedyogi.agg c?.* -i base=global.safetensors -p rate=1 --state state";
    let errors = shell(folder.path(), script).errors;
    assert!(errors.contains("this was round 3"), "{errors}");
}

#[test]
fn a_state_of_either_version_goes_on_and_then_names_its_program() {
    for version in ["v1", "v2"] {
        let folder = TempDir::new().unwrap();
        for name in ["state.json", "momentum.safetensors"] {
            let sample = crate::samples::sample(&format!("state/{version}/{name}"));
            fs::copy(sample, folder.path().join(name)).unwrap();
        }
        let job = recipe("fedavgm")
            .input("X", Source::rows(&[[4.0]]))
            .input("base", Source::number(0.0))
            .state(StateFolder::open(folder.path()).unwrap());
        assert_close(&result(&job), &[0.9 * 4.0 + 4.0], 1e-15);
        let written = fs::read_to_string(folder.path().join("state.json")).unwrap();
        let sample = fs::read_to_string(crate::samples::sample("state/v2/state.json")).unwrap();
        assert_eq!(written, sample.replace("\"rounds\": 1", "\"rounds\": 2"));
    }
}

fn running_total(folder: &Path, csv: &str) -> Job<'static> {
    crate::program("input total: per_column = 0\noutput total = total + sum(X)")
        .input("X", crate::table("day.csv", csv))
        .state(StateFolder::open(folder).unwrap())
}

#[test]
fn the_columns_of_a_table_are_matched_by_name() {
    let folder = TempDir::new().unwrap();
    let round = |csv| running_total(folder.path(), csv);
    let total = |job| run(&job).unwrap().values::<f64>("total").unwrap().to_vec();
    assert_eq!(total(round("a,b,c\n1,10,100\n")), [1.0, 10.0, 100.0]);
    assert_eq!(total(round("b,C,a\n20,200,2\n")), [30.0, 300.0, 3.0]);
    assert_refused(run(&round("a,b,d\n1,1,1\n")), &["day.csv", "no column \"d\""]);
    assert_refused(run(&round("a,b\n1,1\n")), &["lacks", "\"C\""]);
    assert_eq!(total(round("a,b,c\n0,0,0\n")), [3.0, 30.0, 300.0]);
    assert_eq!(total(round("x,y,z\n1,1,1\n").force()), [4.0, 31.0, 301.0]);
}

#[test]
fn groups_of_keys_are_not_matched_by_position() {
    let folder = TempDir::new().unwrap();
    let job = crate::program(
        "input by: per_row\ninput total: per_column(groups = 2) = 0\noutput total = total + sum(X, by = by)",
    );
    let job = job.input("X", crate::table("day.csv", "k,v\np,1\nq,2\n"));
    let job = job.input("by", Source::column("k"));
    let from_table = |csv| run(&job.clone().input("total", crate::table("total.csv", csv)));
    assert_refused(from_table("k,v\nq,20\np,10\n"), &["total.csv", "key \"k\""]);
    assert_eq!(from_table("v\n10\n20\n").unwrap().values::<f64>("total").unwrap(), [11.0, 22.0]);
    let state = StateFolder::open(folder.path()).unwrap();
    assert_refused(run(&job.state(state)), &["`total`", "keeps no keys"]);
}

#[test]
fn a_round_does_not_lose_the_state_of_tensors_that_it_leaves_out() {
    let folder = server(DType::F32);
    let narrow = || run(&round(folder.path(), "fedavgm").include("a.*"));
    narrow().unwrap();
    narrow().unwrap();
    fs::remove_dir_all(folder.path().join("state")).unwrap();
    run(&round(folder.path(), "fedavgm")).unwrap();
    assert_refused(narrow(), &["momentum", "b.running_mean", "would lose"]);
    run(&round(folder.path(), "fedavgm")).unwrap();
}
