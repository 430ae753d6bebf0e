//! The files of `torch.save`. PyTorch wrote the samples, and the damaged files are made here.

use std::{
    fs,
    io::{Cursor, Write},
    path::PathBuf,
};

use aggplan::{DType, Sink, Source, Tensor};
use serde_json::{Value, json};
use tempfile::TempDir;
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::{
    assert_refused,
    command::shell,
    file, recipe, run,
    support::{floats, safetensors, tensor},
};

fn sample(name: &str) -> PathBuf {
    crate::samples::sample("pytorch").join(name).canonicalize().unwrap()
}

fn tensors(source: Source<'_>) -> Vec<Tensor> {
    run(&recipe("median").input("X", source)).unwrap().get("result").unwrap().tensors().to_vec()
}

/// The values of each tensor, by its name.
pub fn values(source: Source<'_>) -> Value {
    tensors(source).iter().map(|it| (it.name().to_owned(), json!(floats(it)))).collect()
}

fn read(path: PathBuf) -> Value {
    values(Source::file(path).unwrap())
}

#[track_caller]
fn assert_unread(path: PathBuf, words: &[&str]) {
    assert_refused(Source::file(path).and_then(|it| run(&recipe("sum").input("X", it))), words);
}

/// A zip with this pickle, and one storage of these bytes.
fn zipped(pickle: &[u8], storage: &[u8], more: &[(&str, &str)]) -> PathBuf {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let more = more.iter().map(|(name, text)| (*name, text.as_bytes()));
    for (name, bytes) in [("data.pkl", pickle), ("data/0", storage)].into_iter().chain(more) {
        zip.start_file(format!("made/{name}"), options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    file("made.pt", zip.finish().unwrap().into_inner())
}

/// The opcodes of a view of the storage `0`, which has 16-bit integers.
fn view(offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let long = |number: &i64| [&b"\x8a\x08"[..], &number.to_le_bytes()].concat();
    let tuple = |numbers: &[i64]| {
        [vec![b'('], numbers.iter().flat_map(long).collect(), vec![b't']].concat()
    };
    let start = b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nShortStorage\nU\x010U\x03cpuK\x02tQ";
    [start.to_vec(), long(&offset), tuple(shape), tuple(strides), b"\x89NtR".to_vec()].concat()
}

/// The pickle of a dict that has this under `w`.
fn dict_of(opcodes: &[u8]) -> Vec<u8> {
    [b"\x80\x02}U\x01w", opcodes, b"s."].concat()
}

#[test]
fn views_are_read_from_every_container() {
    let expected = json!({
        "whole": (0..24).map(f64::from).collect::<Vec<_>>(),
        "slice": [5.0, 6.0, 7.0],
        "transposed": [0.0, 3.0, 1.0, 4.0, 2.0, 5.0],
        "channels_last": [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0],
        "stepped": [6.0, 9.0, 18.0, 21.0],
        "repeated": [1.0, 2.0, 1.0, 2.0],
        "parameter": [0.5, -2.0],
        "steps": [7.0],
        "mask": [1.0, 0.0],
        "empty": [],
    });
    for name in ["views.pt", "legacy.pt", "protocol4.pt", "deflated.pt"] {
        assert_eq!(read(sample(name)), expected, "{name}");
    }
}

#[test]
fn the_habits_of_other_machines_and_of_python_2_are_read() {
    let pickle = dict_of(&view(0, &[2], &[1]));
    assert_eq!(
        read(zipped(&pickle, &[1, 0, 0, 2], &[("byteorder", "big")])),
        json!({ "w": [256.0, 2.0] })
    );
    let pairs = [b"\x80\x02ccollections\nOrderedDict\n]](U\x01w", &*view(1, &[], &[]), b"ea\x85R."];
    assert_eq!(read(zipped(&pairs.concat(), &[1, 0, 2, 0], &[])), json!({ "w": [2.0] }));
}

#[test]
fn a_key_chooses_the_state() {
    let under = |key| Source::files_with_key([sample("training.pt")], key);
    assert_eq!(values(under("state_dict_ema").unwrap()), json!({ "w": [2.0, 2.0] }));
    assert_eq!(values(under("teacher.head").unwrap()), json!({ "w": [3.0, 3.0] }));
    assert_eq!(values(under("teacher").unwrap()), json!({ "head.w": [3.0, 3.0] }));
    let message = under("ema").unwrap_err().to_string();
    assert!(message.contains("no such key") && message.contains("\"state_dict_ema\""), "{message}");
    assert!(under("args").unwrap_err().to_string().contains("argparse.Namespace"));

    let odd = recipe("mean").input("X", under("odd").unwrap());
    assert_refused(run(&odd), &["\"sparse\"", "to_dense", "Job::exclude"]);
    assert_eq!(crate::result(&odd.exclude("sparse")), [1.0, 1.0]);
}

#[test]
fn the_command_says_which_state_it_takes() {
    let folder = TempDir::new().unwrap();
    fs::copy(sample("training.pt"), folder.path().join("a.pth.tar")).unwrap();
    let said = |words: &str| shell(folder.path(), &format!("aggplan run {words}")).errors;
    let note = said("mean a.pth.tar a.pth.tar -o plain.pt");
    assert!(
        note.contains("a.pth.tar and 1 more: the tensors under \"state_dict\" are taken; --key")
    );
    assert!(said("mean a.pth.tar --key teacher").contains("left out: \"name\""));
    assert!(said("mean plain.pt --key teacher").contains("--key teacher needs"));

    said("task_arithmetic plain.pt -i base=a.pth.tar -p scale=3 --key state_dict_ema -o out.pt");
    assert_eq!(read(folder.path().join("out.pt")), json!({ "w": [-1.0, -1.0] }));
}

#[test]
fn code_in_a_pickle_is_not_run() {
    let folder = TempDir::new().unwrap();
    let call = b"U\x01xcos\nmkdir\nU\x03ran\x85Rs.";
    let pickle = [b"\x80\x02}U\x01w", &*view(0, &[1], &[1]), b"s", call].concat();
    let path = zipped(&pickle, &[5, 0], &[]);
    let done = shell(folder.path(), &format!("aggplan run sum '{}'", path.display()));
    assert!(done.status == 0 && done.errors.contains("left out: \"x\""), "{}", done.errors);
    assert!(!folder.path().join("ran").exists());
    assert_unread(sample("module.pt"), &["module.pt", "Linear", "state_dict()"]);
}

#[test]
fn a_view_stays_inside_its_storage() {
    let of_view = |view: Vec<u8>| zipped(&dict_of(&view), &[0; 4], &[]);
    for outside in [view(1, &[2], &[1]), view(0, &[2], &[2]), view(0, &[9, 9], &[i64::MAX, 1])] {
        assert_unread(of_view(outside), &["made.pt", "\"w\"", "past the end"]);
    }
    for malformed in [view(-1, &[1], &[1]), view(1, &[2], &[-1]), view(0, &[2], &[])] {
        assert_unread(of_view(malformed), &["\"w\"", "damaged"]);
    }
}

#[test]
fn a_plan_knows_that_a_transposed_tensor_is_scattered() {
    let is_scattered = |strides: &[i64]| {
        let path = zipped(&dict_of(&view(0, &[64, 64], strides)), &[0; 2 * 64 * 64], &[]);
        let sum = recipe("sum").input("X", Source::file(path).unwrap());
        let sum = sum.constrain("cache=none".parse().unwrap());
        crate::runtime().optimize(&sum).unwrap().explain().contains("on disk, dense, in runs of 1)")
    };
    assert!(!is_scattered(&[64, 1]));
    assert!(is_scattered(&[1, 64]));
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let of_pickle = |pickle: &[u8]| zipped(pickle, &[0; 4], &[]);
    assert_unread(of_pickle(&dict_of(&view(0, &[1 << 40], &[0]))), &["1,000 times"]);
    assert_unread(of_pickle(&dict_of(&view(0, &[1; 65], &[1; 65]))), &["64 dimensions"]);
    assert_unread(of_pickle(b"\x80\x02}q\x00U\x01wh\x00s."), &["32 levels"]);
    let doubling = [&b"N"[..], &b"2\x86".repeat(30)].concat();
    assert_unread(of_pickle(&dict_of(&doubling)), &["1,000,000 values"]);
    assert_unread(of_pickle(&b"N0".repeat(5_000_001)), &["10,000,000 opcodes"]);
}

#[test]
fn other_files_are_told_apart() {
    assert_unread(file("a.bin", "version https://git-lfs.github.com/spec/v1"), &["Git LFS"]);
    assert_unread(file("a.pkl", b"\x80\x02}q\x00."), &["not a PyTorch file"]);
    assert_unread(zipped(b"", b"", &[("constants.pkl", "")]), &["TorchScript"]);
    for name in ["views.pt", "legacy.pt"] {
        let whole = fs::read(sample(name)).unwrap();
        assert_unread(file(name, &whole[..whole.len() - 30]), &[name, "truncated"]);
    }
}

#[test]
fn a_written_file_has_every_dtype_and_aligned_storages() {
    let dtypes = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I8, DType::I64];
    let mut row =
        dtypes.map(|it| tensor(it.name(), it, &[2, 1, 2], &[1.0, 2.0, 3.0, -4.0])).to_vec();
    row.push(Tensor::new(&[], &[7u16]).unwrap().named("größe"));
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.pt");
    let copy = recipe("median").input("X", Source::checkpoints([&row]));
    run(&copy.output("result", Sink::file(&path))).unwrap();
    assert_eq!(tensors(Source::file(&path).unwrap()), row);

    let mut zip = ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    for key in 0..row.len() {
        let storage = zip.by_name(&format!("archive/data/{key}")).unwrap();
        assert_eq!(storage.data_start().unwrap() % 64, 0);
    }
}

#[test]
fn tensors_that_share_a_storage_stay_tied() {
    let folder = TempDir::new().unwrap();
    let embedding = tensor("model.embed_tokens.weight", DType::F32, &[3, 2], &[2.0; 6]);
    let rows = [sample("tied.pt"), safetensors(folder.path(), "other", &[embedding])];
    let path = folder.path().join("out.pt");
    let mean = recipe("mean").input("X", Source::files(rows).unwrap());
    run(&mean.output("result", Sink::file(&path))).unwrap();
    let mean = [1.0, 1.5, 2.0, 2.5, 3.0, 3.5];
    assert_eq!(
        read(path.clone()),
        json!({ "model.embed_tokens.weight": mean, "lm_head.weight": mean })
    );
    let members_beside_storages = 3;
    let zip = ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    assert_eq!(zip.len(), members_beside_storages + 1);
}

#[test]
fn a_folder_of_pytorch_files_gives_one_of_safetensors() {
    let folder = TempDir::new().unwrap();
    let model = folder.path().join("model");
    fs::create_dir_all(model.join("2_Dense")).unwrap();
    let shards = ["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"];
    fs::copy(sample("deflated.pt"), model.join(shards[0])).unwrap();
    fs::copy(sample("tied.pt"), model.join(shards[1])).unwrap();
    fs::copy(sample("legacy.pt"), model.join("2_Dense/pytorch_model.bin")).unwrap();
    let index = json!({ "weight_map": { "slice": shards[0], "lm_head.weight": shards[1] } });
    fs::write(model.join("pytorch_model.bin.index.json"), index.to_string()).unwrap();
    fs::write(model.join("config.json"), "{}").unwrap();

    let done = shell(folder.path(), "aggplan run median model -o out/; find out -type f | sort");
    let files = "out/2_Dense/model.safetensors\nout/config.json\nout/model.safetensors\n";
    assert_eq!(done.out, files, "{}", done.errors);
    let written = read(folder.path().join("out"));
    assert_eq!(written["stepped"], json!([6.0, 9.0, 18.0, 21.0]));
    assert_eq!(written["2_Dense/stepped"], written["stepped"]);
    assert_eq!(written["lm_head.weight"], json!([0.0, 1.0, 2.0, 3.0, 4.0, 5.0]));
}
