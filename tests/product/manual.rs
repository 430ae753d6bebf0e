//! Runs the examples in the README and in `docs/`. Those in Rust are doctests.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use aggplan::{DType, Job, Program, Source};
use tempfile::TempDir;

use crate::{
    command::shell,
    run,
    support::{safetensors, tensor},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> impl Iterator<Item = PathBuf> {
    let docs = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension() == Some("md".as_ref()))
        .chain([Path::new(ROOT).join("README.md")])
}

/// Each fenced block of this language.
fn blocks(language: &str) -> Vec<String> {
    let pages = pages().map(|page| fs::read_to_string(page).unwrap());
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

#[test]
fn the_merges_run_on_folders_of_those_names() {
    let folder = TempDir::new().unwrap();
    let names = ["run/checkpoint-1", "run/checkpoint-2", "math", "code", "chat", "pretrained"];
    for (name, value) in names.into_iter().zip(1..) {
        let tensors =
            ["model.w", "head.w"].map(|it| tensor(it, DType::F32, &[2], &[value.into(), 0.5]));
        fs::create_dir_all(folder.path().join(name)).unwrap();
        safetensors(&folder.path().join(name), "model", &tensors);
    }
    let script: String = blocks("sh").into_iter().filter(|it| it.contains("aggplan run")).collect();
    let done = shell(folder.path(), &script);
    assert!(
        done.status == 0 && folder.path().join("merged/model.safetensors").exists(),
        "{}",
        done.errors
    );
}

#[test]
fn each_link_leads_somewhere() {
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap().to_lowercase().replace(' ', "-");
                text.contains(&format!("#-{anchor}\n"))
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
