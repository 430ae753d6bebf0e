//! Model folders and npz files, and checkpoints that differ.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use aggplan::{DType, Integers, Mismatch, Sink, Source, Tensor};
use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    assert_refused,
    command::shell,
    recipe, result, run,
    support::{floats, safetensors, tensor},
};

fn filled(name: &str, shape: &[usize], value: f64) -> Tensor {
    tensor(name, DType::F32, shape, &vec![value; shape.iter().product()])
}

fn layers(value: f64) -> Vec<Tensor> {
    (0..4).map(|at| filled(&format!("layers.{at}.weight"), &[100], value + f64::from(at))).collect()
}

/// A folder with so many tensors in each shard.
fn model(root: &Path, name: &str, tensors: &[Tensor], per_shard: usize, config: Value) -> PathBuf {
    let folder = root.join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("config.json"), format!("{config:#}")).unwrap();
    fs::write(folder.join("tokenizer.json"), name).unwrap();
    if per_shard >= tensors.len() {
        safetensors(&folder, "model", tensors);
        return folder;
    }
    let mut listed = json!({});
    for (at, shard) in tensors.chunks(per_shard).enumerate() {
        safetensors(&folder, &format!("part{at}"), shard);
        shard.iter().for_each(|it| listed[it.name()] = format!("part{at}.safetensors").into());
    }
    let index = json!({ "weight_map": listed }).to_string();
    fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
    folder
}

fn names(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name());
    names.map(|name| name.into_string().unwrap()).sorted().collect()
}

/// The name and the first value of each tensor.
fn firsts(path: &Path) -> Vec<(String, f64)> {
    let outputs = run(&recipe("mean").input("X", Source::file(path).unwrap())).unwrap();
    let tensors = outputs.get("result").unwrap().tensors().iter();
    tensors
        .map(|it| (it.name().to_owned(), floats(it)[0]))
        .sorted_by_key(|it| it.0.clone())
        .collect()
}

fn values(path: &Path) -> Vec<f64> {
    firsts(path).into_iter().map(|it| it.1).collect()
}

#[test]
fn folders_are_merged_however_they_are_sharded() {
    let root = TempDir::new().unwrap();
    let models = [("a", 0.0, 9), ("b", 3.0, 1), ("c", 6.0, 3)].map(|(name, value, per_shard)| {
        model(root.path(), name, &layers(value), per_shard, json!({}))
    });
    let (out, mean) =
        (root.path().join("out"), recipe("mean").input("X", Source::files(&models).unwrap()));
    run(&mean.clone().output("result", Sink::folder(&out)).shard_size(1200)).unwrap();
    let shards =
        names(&out).into_iter().filter(|name| name.ends_with(".safetensors")).collect_vec();
    assert_eq!(shards, ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]);
    assert!(shards.iter().all(|name| fs::metadata(out.join(name)).unwrap().len() <= 1200));
    assert_eq!(values(&out), [3.0, 4.0, 5.0, 6.0]);
    assert_eq!(fs::read_to_string(out.join("tokenizer.json")).unwrap(), "a");

    // No shard of the old model stays, and the base gives the other files.
    let job = mean.input("base", Source::file(&models[2]).unwrap());
    run(&job.output("result", Sink::folder(&out))).unwrap();
    assert_eq!(names(&out), ["config.json", "model.safetensors", "tokenizer.json"]);
    assert_eq!(fs::read_to_string(out.join("tokenizer.json")).unwrap(), "c");
    assert_eq!(names(root.path()), ["a", "b", "c", "out"]);
}

#[test]
fn links_are_followed_but_an_index_cannot_lead_out() {
    let root = TempDir::new().unwrap();
    let blobs = model(root.path(), "cache/blobs", &layers(1.0), 2, json!({}));
    let snapshot = root.path().join("cache/snapshots/abc1");
    fs::create_dir_all(&snapshot).unwrap();
    for name in names(&blobs) {
        symlink(format!("../../blobs/{name}"), snapshot.join(name)).unwrap();
    }
    fs::create_dir(root.path().join("cache/refs")).unwrap();
    fs::write(root.path().join("cache/refs/main"), "abc1").unwrap();
    assert_eq!(values(&root.path().join("cache")), [1.0, 2.0, 3.0, 4.0]);
    let out = root.path().join("out");
    run(&recipe("mean")
        .input("X", Source::file(&snapshot).unwrap())
        .output("result", Sink::folder(&out)))
    .unwrap();
    assert!(fs::symlink_metadata(out.join("tokenizer.json")).unwrap().is_file());

    for (shard, words) in
        [("../blobs/part0.safetensors", "leads out"), ("part1.safetensors", "does not have it")]
    {
        let index = json!({ "weight_map": { "layers.0.weight": shard } }).to_string();
        fs::write(blobs.join("model.safetensors.index.json"), index).unwrap();
        assert!(Source::file(&blobs).unwrap_err().to_string().contains(words));
    }
}

#[test]
fn a_folder_is_replaced_whole_and_only_if_it_is_a_model() {
    let root = TempDir::new().unwrap();
    let (good, out) = (layers(1.0), model(root.path(), "out", &layers(7.0), 1, json!({})));
    let write = |rows: &[&Vec<Tensor>]| {
        run(&recipe("mean")
            .input("X", Source::checkpoints(rows.iter().copied()))
            .output("result", Sink::folder(&out)))
    };
    let before = names(&out);
    assert_refused(write(&[&good, &layers(f64::NAN)]), &["NaN"]);
    fs::write(out.join("notes.txt"), "mine").unwrap();
    assert_refused(write(&[&good]), &["notes.txt", "not replaced"]);
    fs::remove_file(out.join("notes.txt")).unwrap();
    assert_eq!((names(&out), values(&out)[0]), (before, 7.0));
    assert_eq!(names(root.path()), ["out"]);
}

#[test]
fn a_tied_head_is_the_embedding_until_one_model_has_its_own() {
    let root = TempDir::new().unwrap();
    let config = |is_tied: bool| json!({ "model_type": "t", "tie_word_embeddings": is_tied });
    let embedding = |value| filled("model.embed_tokens.weight", &[3, 2], value);
    let tied = model(root.path(), "tied", &[embedding(2.0)], 9, config(true));
    let own = [embedding(4.0), filled("lm_head.weight", &[3, 2], 10.0)];
    let (untied, out) =
        (model(root.path(), "untied", &own, 9, config(false)), root.path().join("out"));
    let merged = |models: [&PathBuf; 2]| {
        run(&recipe("mean")
            .input("X", Source::files(models).unwrap())
            .output("result", Sink::folder(&out)))
        .unwrap();
        let written = fs::read_to_string(out.join("config.json")).unwrap();
        (values(&out), serde_json::from_str::<Value>(&written).unwrap())
    };
    assert_eq!(merged([&tied, &tied]), (vec![2.0], config(true)));
    assert_eq!(merged([&tied, &untied]), (vec![6.0, 3.0], config(false)));
}

#[test]
fn npz_is_read_and_written() {
    let folder = TempDir::new().unwrap();
    let (row, path) = (layers(1.0), folder.path().join("stored.npz"));
    run(&recipe("mean")
        .input("X", Source::checkpoints([&row]))
        .output("result", Sink::file(&path)))
    .unwrap();
    let deflated = folder.path().join("deflated.npz");
    let mut stored = zip::ZipArchive::new(fs::File::open(&path).unwrap()).unwrap();
    let mut writer = zip::ZipWriter::new(fs::File::create(&deflated).unwrap());
    for (at, tensor) in row.iter().enumerate() {
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Deflated);
        writer.start_file(format!("{}.npy", tensor.name()), options).unwrap();
        std::io::copy(&mut stored.by_index(at).unwrap(), &mut writer).unwrap();
    }
    writer.finish().unwrap();
    let files = [path, deflated, safetensors(folder.path(), "other", &row)];
    let expected = row.iter().flat_map(floats).map(|value| 3.0 * value).collect_vec();
    assert_eq!(result(&recipe("sum").input("X", Source::files(files).unwrap())), expected);
}

#[test]
fn tensors_that_are_left_out_are_copied() {
    let row = |value, head| vec![filled("body.w", &[2], value), filled("head.w", &[head], value)];
    let (rows, base) = ([row(1.0, 1), row(3.0, 5)], row(9.0, 3));
    let mean = recipe("mean").input("X", Source::checkpoints(&rows));
    assert_refused(run(&mean), &["\"head.w\" has the shape [5], not [1]", "Job::exclude"]);
    assert_eq!(result(&mean.clone().exclude("head.*")), [2.0, 2.0, 1.0]);
    let with_base = mean.clone().input("base", Source::checkpoints([&base]));
    assert_eq!(result(&with_base.include("body.?")), [2.0, 2.0, 9.0, 9.0, 9.0]);
    assert_refused(run(&mean.clone().exclude("head")), &["matches no tensor", "head.w"]);
    assert_refused(run(&mean.include("body")), &["matches no tensor", "body.w"]);
}

#[test]
fn missing_tensors_and_rows_come_from_the_base() {
    let base = vec![filled("embed", &[2, 1], 10.0), filled("bias", &[], 10.0)];
    let smaller = vec![filled("embed", &[1, 1], 2.0)];
    let larger =
        vec![filled("embed", &[3, 1], 4.0), filled("bias", &[], 4.0), filled("extra", &[], 4.0)];
    let job = recipe("mean").input("X", Source::checkpoints([&smaller, &larger]));
    assert_refused(run(&job), &[r#"Job::mismatch(Mismatch::Base), with Job::input("base", ..)"#]);
    let job = job.input("base", Source::checkpoints([&base])).mismatch(Mismatch::Base);
    let outputs = run(&job).unwrap();
    let found = |name| floats(outputs.get("result").unwrap().tensor(name).unwrap());
    assert_eq!((found("embed"), found("bias")), (vec![3.0, 7.0], vec![7.0]));
    assert_eq!(outputs.report().warnings.len(), 2, "{:?}", outputs.report().warnings);
}

#[test]
fn many_differences_are_told_in_brief() {
    let row =
        |width| (0..50).map(|at| filled(&format!("h.{at}.w"), &[2, width], 0.0)).collect_vec();
    let outcome = run(&recipe("mean").input("X", Source::checkpoints(&[row(1), row(2)])));
    assert_refused(
        outcome,
        &["50 unlike", "\"h.*.w\" (50 times) has the shape [2, 2], not [2, 1]"],
    );
}

#[test]
fn carried_integers_follow_their_rule() {
    let rows = [5.0, 90.0, 7.0]
        .map(|steps| [tensor("steps", DType::I64, &[], &[steps]), filled("w", &[], 1.0)]);
    let job = |name| recipe(name).input("X", Source::checkpoints(&rows));
    assert_eq!(result(&job("mean")), [34.0, 1.0]);
    assert_eq!(result(&job("mean").integers(Integers::Max)), [90.0, 1.0]);
    assert_eq!(result(&job("sum").integers(Integers::Median)), [7.0, 3.0]);
    assert_eq!(result(&job("ema").param("decay", 0.9))[0], 7.0);
}

#[test]
fn files_are_chosen_by_the_numbers_in_their_names() {
    let folder = TempDir::new().unwrap();
    for step in [90, 100, 1000] {
        safetensors(folder.path(), &format!("step-{step}"), &[filled("w", &[], step.into())]);
    }
    let ema = |more: &str| {
        shell(folder.path(), &format!("aggplan run ema step* -p decay=0 --json {more}"))
    };
    assert!(ema("").errors.starts_with("warning:") && ema("").errors.contains("--sort"));
    assert_eq!(
        (&*ema("--sort").out, &*ema("--sort").errors),
        ("{\"result\": {\"w\": 1000.0}}\n", "")
    );
    assert!(shell(folder.path(), "aggplan run sum step* --last 2").out.contains("1100.0"));
}
