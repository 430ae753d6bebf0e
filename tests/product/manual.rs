//! Runs the examples in the README and in `docs/`. Those in Rust are doctests.

use std::{fs, os::unix::fs::symlink, path::Path};

use aggplan::{Job, Program, Source};
use tempfile::TempDir;

use crate::{command::shell, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each fenced block of this language.
fn blocks(language: &str) -> Vec<String> {
    let docs = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension() == Some("md".as_ref()))
        .chain([Path::new(ROOT).join("README.md")])
        .map(|page| fs::read_to_string(page).unwrap());
    let opening = format!("```{language}\n");
    let blocks: Vec<String> = pages
        .flat_map(|page| {
            page.split(&opening)
                .skip(1)
                .map(|rest| rest.split("```").next().unwrap().to_owned())
                .collect::<Vec<_>>()
        })
        .collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn each_command_prints_what_is_shown() {
    for block in blocks("console") {
        let folder = TempDir::new().unwrap();
        symlink(Path::new(ROOT).join("examples"), folder.path().join("examples")).unwrap();
        for example in format!("\n{block}").split("\n$ ").skip(1) {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            let done = shell(folder.path(), &command.replace("cargo run --release --", "aggplan"));
            assert_eq!((done.errors + &done.out).trim_end(), shown.trim_end(), "{command}");
        }
    }
}

#[test]
fn each_plan_is_a_snapshot() {
    let snapshots = Path::new(ROOT).join("snapshots").read_dir().unwrap();
    let snapshots: String =
        snapshots.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    for block in blocks("plan") {
        assert!(snapshots.contains(block.trim_end()), "{block}");
    }
}

#[test]
fn each_program_runs() {
    for block in blocks("agg") {
        let job = Job::new(Program::parse(&block).unwrap())
            .input("X", Source::rows(&[[1.0, 2.0], [2.0, 4.0], [4.0, 5.0]]));
        assert!(run(&job).unwrap().iter().next().is_some(), "{block}");
    }
}
