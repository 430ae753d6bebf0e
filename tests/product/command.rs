//! The command: its options, its streams and its exit status.

use std::{fs, path::Path, process::Command};

use aggplan::DType;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{safetensors, tensor};

pub struct Finished {
    pub status: i32,
    pub out: String,
    pub errors: String,
}

/// Runs a shell script in which `aggplan` is the command.
pub fn shell(folder: &Path, script: &str) -> Finished {
    let binaries = Path::new(env!("CARGO_BIN_EXE_aggplan")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let done = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .env("PATH", path)
        // A profile that the developer has saved must not change a plan.
        .env("XDG_CONFIG_HOME", folder.join("settings"))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: done.status.code().unwrap(),
        out: text(done.stdout),
        errors: text(done.stderr),
    }
}

pub fn clients(values: &[f64]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (index, &value) in values.iter().enumerate() {
        safetensors(
            folder.path(),
            &format!("c{index:03}"),
            &[tensor("w", DType::F32, &[2], &[value, 0.5])],
        );
    }
    folder
}

#[test]
fn outputs_are_printed_unless_they_go_to_a_file() {
    let folder = clients(&[1.0, 2.0, 9.0]);
    let out = |script| shell(folder.path(), script).out;
    assert_eq!(out("aggplan run median c*"), "result[\"w\"]: f32 [2] = [2.0, 0.5]\n");
    assert_eq!(out("aggplan run median c* -o out.npy"), "");
    let printed = out(
        "aggplan run clipped_mean c000* -i base=0 -p bound=9 --json -o norms=norms.npy --dtype f16",
    );
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap(),
        json!({ "result": { "w": [1.0, 0.5] }, "norms": [1.1181640625] })
    );
    assert!(folder.path().join("norms.npy").exists());
}

#[test]
fn a_result_larger_than_the_budget_is_printed_in_brief() {
    let folder = TempDir::new().unwrap();
    safetensors(
        folder.path(),
        "big",
        &[tensor("w", DType::F32, &[1000, 1000], &vec![1.0; 1_000_000])],
    );
    let printed = shell(folder.path(), "aggplan run sum big.safetensors --memory 1MiB").out;
    assert_eq!(printed, "result[\"w\"]: f32 [1000, 1000] = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, ...]\n");
}

#[test]
fn the_report_says_what_was_dropped() {
    let folder = clients(&[1.0, f64::NAN]);
    let done = shell(folder.path(), "aggplan run mean c* --non-finite drop --report report.json");
    assert!(
        done.errors.starts_with("warning: dropped 1 row")
            && done.errors.contains("c001.safetensors")
    );
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    assert_eq!(
        (&report["dropped"], &report["plan"]["optimal"]),
        (&json!(["c001.safetensors"]), &json!(true))
    );
}

#[test]
fn there_may_be_more_files_than_descriptors() {
    let folder = clients(&(0..301).map(f64::from).collect::<Vec<_>>());
    let done =
        shell(folder.path(), "ulimit -n 24; aggplan run median c* --constrain block=1 --threads 3");
    assert_eq!(done.out, "result[\"w\"]: f32 [2] = [150.0, 0.5]\n", "{}", done.errors);
}

#[test]
fn the_status_tells_a_bad_command_line_from_a_bad_job() {
    let folder = clients(&[1.0]);
    fs::write(folder.path().join("machine.json"), "{\"disk_bandwidth\": -1}").unwrap();
    for (options, status, word) in [
        ("--memory lots", 2, "--memory"),
        ("--threads 0", 2, "--threads"),
        ("--dtype i32", 2, "--dtype"),
        ("--constrain sweep=diagonal", 2, "sweep=rows"),
        ("--stack --concat", 2, "--concat"),
        ("-i weights", 2, "NAME=VALUE"),
        ("--constrain exec=cluster", 1, "no valid plan"),
        ("--machine machine.json", 1, "disk_bandwidth"),
        ("--memory 1KiB", 1, "--memory"),
        ("-i weights=1,x", 1, "weights"),
        ("-i weights=1 -i weights=2", 1, "twice"),
        ("-p nothing=1", 1, "nothing"),
        ("absent.safetensors", 1, "absent.safetensors"),
    ] {
        let done = shell(folder.path(), &format!("aggplan run mean c* {options}"));
        assert!(
            done.status == status && done.out.is_empty() && done.errors.contains(word),
            "{options}: {}",
            done.errors
        );
    }
}

#[test]
fn a_printed_recipe_runs_as_a_program() {
    let folder = clients(&[1.0, 2.0]);
    assert_eq!(
        shell(folder.path(), "aggplan recipes").out.lines().count(),
        aggplan::Recipe::all().len()
    );
    let copy = shell(folder.path(), "aggplan recipes mean > mine.agg; aggplan run mine.agg c*").out;
    assert_eq!(copy, "result[\"w\"]: f32 [2] = [1.5, 0.5]\n");
}

#[test]
fn bash_completes_recipes_and_options() {
    let script = r#"aggplan completions bash > it; for shell in zsh fish; do aggplan completions $shell | grep -q resume-dir; done
        for word in geo --resu; do
            bash -c '. ./it; COMP_WORDS=(aggplan run $0); COMP_CWORD=2; _aggplan aggplan $0 run; echo ${COMPREPLY[@]}' $word
        done"#;
    assert_eq!(
        shell(TempDir::new().unwrap().path(), script).out,
        "geometric_median\n--resume-dir\n"
    );
}

#[test]
fn an_output_is_written_through_a_link_that_leads_nowhere_yet() {
    let script =
        "ln -s real.csv link.csv; aggplan run mean c* -o link.csv; readlink link.csv; ls real.csv";
    assert_eq!(shell(clients(&[1.0]).path(), script).out, "real.csv\nreal.csv\n");
}
