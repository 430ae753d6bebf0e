//! Names on the Hub, in a cache that is made here.

use std::{fs, os::unix::fs::symlink};

use aggplan::DType;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command::{Finished, shell},
    support::{safetensors, tensor},
};

const REPOSITORY: &str = "home/hub/models--acme--tiny-v0.1";

/// Its snapshot `1111…` is `main`, `2222…` is two other revisions, and `3333…` has no weights.
fn cache() -> TempDir {
    let folder = TempDir::new().unwrap();
    let repository = folder.path().join(REPOSITORY);
    fs::create_dir_all(repository.join("refs/refs/pr")).unwrap();
    fs::create_dir_all(repository.join("blobs")).unwrap();
    for (number, reference) in [(1, "main"), (2, "v2"), (2, "refs/pr/7"), (3, "bare")] {
        let commit = number.to_string().repeat(40);
        let snapshot = repository.join("snapshots").join(&commit);
        fs::write(repository.join("refs").join(reference), &commit).unwrap();
        if snapshot.exists() {
            continue;
        }
        fs::create_dir_all(&snapshot).unwrap();
        fs::write(snapshot.join("config.json"), "{}").unwrap();
        if number < 3 {
            let weights = [tensor("w", DType::F32, &[1], &[number.into()])];
            safetensors(&repository.join("blobs"), &commit, &weights);
            let blob = format!("../../blobs/{commit}.safetensors");
            symlink(blob, snapshot.join("model.safetensors")).unwrap();
        }
    }
    folder
}

fn in_cache(folder: &TempDir, script: &str) -> Finished {
    let settings = "unset HF_HUB_CACHE HUGGINGFACE_HUB_CACHE; export HF_HOME=home";
    shell(folder.path(), &format!("{settings}; {script}"))
}

#[track_caller]
fn first_value(folder: &TempDir, script: &str) -> Value {
    let done = in_cache(folder, &format!("{script} -o out.safetensors"));
    assert_eq!(done.status, 0, "{}", done.errors);
    let source = aggplan::Source::file(folder.path().join("out.safetensors")).unwrap();
    crate::pytorch::values(source)["w"][0].clone()
}

#[test]
fn a_revision_is_a_branch_a_tag_or_a_commit() {
    let folder = cache();
    let sum_of = |name: &str| first_value(&folder, &format!("aggplan run sum {name}"));
    assert_eq!(sum_of("acme/tiny-v0.1"), 1.0);
    for revision in ["v2", "refs/pr/7", "2222222", &"2".repeat(40)] {
        assert_eq!(sum_of(&format!("acme/tiny-v0.1@{revision}")), 2.0);
    }
    let with_base =
        "aggplan run task_arithmetic acme/tiny-v0.1@v2 -i base=acme/tiny-v0.1 -p scale=3";
    assert_eq!(first_value(&folder, with_base), 4.0);
}

#[test]
fn a_path_comes_before_a_name() {
    let folder = cache();
    let legacy = format!("cp -R {REPOSITORY} home/hub/models--gpt2; aggplan run sum gpt2");
    assert_eq!(first_value(&folder, &legacy), 1.0);
    let shadowed = format!("cp -RL {REPOSITORY}/snapshots/2* gpt2; aggplan run sum gpt2");
    assert_eq!(first_value(&folder, &shadowed), 2.0);
    let moved = "mv home/hub moved; HF_HUB_CACHE=moved aggplan run sum acme/tiny-v0.1";
    assert_eq!(first_value(&folder, moved), 1.0);
}

#[test]
fn what_the_cache_lacks_comes_with_its_download() {
    let folder = cache();
    let said = |name: &str| in_cache(&folder, &format!("aggplan run sum {name}")).errors;
    assert!(said("acme/whisper.en").contains("`hf download acme/whisper.en`"));
    assert!(said("acme/tiny-v0.1@v3").contains("`hf download acme/tiny-v0.1 --revision v3`"));
    let bare = "acme/tiny-v0.1@bare";
    assert!(said(bare).contains("lacks its weights; get it with `hf download"));
    let index = format!("{REPOSITORY}/snapshots/{}/model.safetensors.index.json", "3".repeat(40));
    let shards = json!({ "weight_map": { "w": "one.safetensors" } });
    fs::write(folder.path().join(index), shards.to_string()).unwrap();
    assert!(said(bare).contains("lacks its one.safetensors; get it with `hf download"));

    for path in ["dir/x.safetensors", "dir/x.pt", "home/typo", "typo", "./a/b", "a/b/c", "a/b@../c"]
    {
        let message = said(path);
        assert!(message.contains("No such file") && !message.contains("hf download"), "{message}");
    }
}

#[test]
fn messages_have_the_name_and_the_cache_is_spared() {
    let folder = cache();
    safetensors(folder.path(), "other", &[tensor("v", DType::F32, &[1], &[0.0])]);
    let errors = in_cache(&folder, "aggplan run sum acme/tiny-v0.1@v2 other.safetensors").errors;
    assert!(errors.contains("those of acme/tiny-v0.1@v2:"), "{errors}");
    let snapshot = format!("{REPOSITORY}/snapshots/{}/", "1".repeat(40));
    let errors = in_cache(&folder, &format!("aggplan run sum acme/tiny-v0.1 -o {snapshot}")).errors;
    assert!(errors.contains("also a row"), "{errors}");
}
