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
fn the_tutorial_of_the_library_shows_its_example_and_that_snapshot() {
    let read = |path: &str| fs::read_to_string(Path::new(ROOT).join(path)).unwrap();
    let tutorial = read("docs/tutorial-library.md");
    let example = read("examples/robust_mean.rs");
    let snapshot = read("examples/snapshots/robust_mean__the_plan_for_large_models.snap");
    let (_, code) = example.split_once("\n\n").unwrap();
    let (main, test) = code.split_once("\n#[test]").unwrap();
    let plan = snapshot.rsplit("---\n").next().unwrap();
    for part in [main, test, plan] {
        assert!(tutorial.contains(part.trim_end()), "{part}");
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
    let names = "run/checkpoint-1 run/checkpoint-2 math code chat tools reasoning pretrained";
    for (name, value) in names.split(' ').zip(1..) {
        let tensors = ["model.embed_tokens.weight", "head.w", "model.q.weight"]
            .map(|it| tensor(it, DType::F32, &[2, 1], &[value.into(), 0.5]));
        let model = folder.path().join(name);
        fs::create_dir_all(&model).unwrap();
        safetensors(&model, "model", &tensors);
        fs::write(model.join("tokenizer.json"), r#"{"model": {"vocab": {"a": 0, "b": 1}}}"#)
            .unwrap();
    }
    for name in ["math-lora", "code-lora"] {
        let factors = [("A", &[1.0][..]), ("B", &[1.0, 2.0])].map(|(factor, values)| {
            tensor(&format!("model.q.lora_{factor}.weight"), DType::F32, &[values.len(), 1], values)
        });
        let adapter = folder.path().join(name);
        fs::create_dir_all(&adapter).unwrap();
        safetensors(&adapter, "adapter_model", &factors);
        fs::write(adapter.join("adapter_config.json"), r#"{"r": 1}"#).unwrap();
    }
    let [configuration] = &blocks("yaml")[..] else { panic!("the manual has one configuration") };
    let configuration = configuration.replace("org/", "").replace("my-fine-tune", "code");
    fs::write(folder.path().join("config.yml"), configuration).unwrap();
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
