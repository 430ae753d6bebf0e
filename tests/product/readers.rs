//! Where a format's own library means more than its bytes show at first sight.

use std::fs;

use aggplan::{DType, Sink, Source, TableOptions};
use itertools::Itertools;

use crate::{
    assert_refused,
    command::{clients, shell},
    file, recipe, result, run, runtime,
    samples::sample,
    support::tensor,
    table,
};

fn of(name: &str) -> Source<'static> {
    Source::file(sample(name)).unwrap()
}

fn keys(stack: Source<'_>, column: &str) -> Vec<String> {
    let outputs =
        run(&recipe("stats").input("X", stack).input("by", Source::column(column))).unwrap();
    let keys = outputs.get("mean").unwrap().keys()[0].elements();
    keys.map(|it| String::from_utf8_lossy(it).into()).collect()
}

#[test]
fn parquet_is_the_same_from_every_writer_codec_and_encoding() {
    for name in ["none", "snappy", "zstd", "gzip", "delta1", "delta2", "duckdb"] {
        let stack = of(&format!("parquet/{name}.parquet"));
        assert_eq!(result(&recipe("sum").input("X", stack.clone())), [225.0, 300.0], "{name}");
        assert_eq!(keys(stack, "k"), ["a", "bb", ""], "{name}");
    }
}

#[test]
fn parquet_types_keep_their_meaning() {
    assert_eq!(result(&recipe("mean").input("X", of("parquet/pandas.parquet"))), [2.0]);
    let mut options = TableOptions::default();
    options.exclude_columns = vec!["wide".into(), "single".into()];
    let stack = of("parquet/types.parquet").table_options(options).unwrap();
    assert_eq!(result(&recipe("mean").input("X", stack.clone())), [0.07]);
    for (column, expected) in [
        ("k", &["00000000-0000-0000-0000-000000000001"][..]),
        ("wide", &["1152921504606846976.00", "1152921504606846977.00"]),
        ("single", &["0.1"]),
        ("day", &["1970-01-01", "2147483647"]),
    ] {
        assert_eq!(keys(stack.clone(), column), expected);
    }
}

#[test]
fn large_pages_of_parquet_count_in_the_plan() {
    use parquet::{
        data_type::DoubleType,
        file::{properties::WriterProperties, writer::SerializedFileWriter},
        schema::parser::parse_message_type,
    };
    let schema = parse_message_type("message m { required double v; }").unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_data_page_size_limit(1 << 30)
        .set_data_page_row_count_limit(1 << 30);
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<DoubleType>().write_batch(&vec![1.0; 1 << 20], None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    let job = recipe("mean").input("X", table("a.parquet", writer.into_inner().unwrap()));
    assert!(runtime().optimize(&job).unwrap().peak_bytes() > 16 << 20);
}

#[test]
fn a_later_feature_or_list_of_an_example_replaces_an_earlier_one() {
    let bytes = fs::read(sample("tfrecord/replaced.tfrecord")).unwrap();
    let checked = |it: &[u8]| {
        [it, &crc32c::crc32c(it).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    let stack =
        table("a.tfrecord", [checked(&bytes[..8]), checked(&bytes[12..bytes.len() - 4])].concat());
    assert_eq!(result(&recipe("sum").input("X", stack.clone())), [7.0]);
    assert_eq!(keys(stack, "k"), ["b"]);
}

#[test]
fn an_npz_is_verified_and_an_npy_may_be_from_python_2() {
    let mut bytes = fs::read(sample("npz/stored.npz")).unwrap();
    let at = bytes.windows(4).position(|it| it == 1.5f32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    assert_refused(run(&recipe("sum").input("X", table("a.npz", bytes))), &["\"w\"", "checksum"]);
    assert!(
        Source::file(sample("npz/bzip2.npz"))
            .unwrap_err()
            .to_string()
            .contains("compressed in another way")
    );
    let mut bytes = fs::read(sample("npy/plain.npy")).unwrap();
    let at = bytes.windows(6).position(|it| it == b"(4, 3)").unwrap();
    bytes[at..at + 10].copy_from_slice(b"(4L,3L), }");
    assert_eq!(result(&recipe("sum").input("X", table("a.npy", bytes))), [9.5, -1.0, 8.0]);
}

#[test]
fn a_weight_in_a_label_is_not_taken_for_a_value_silently() {
    let outputs = run(&recipe("sum").input("X", table("a.svm", "1:0.5 2:3\n"))).unwrap();
    assert!(outputs.report().warnings[0].contains("label:weight"));
}

#[test]
fn a_folder_that_is_not_plain_weights_says_so() {
    for (script, words) in [
        (
            r#"echo '{"quantization_config": {"bits": 4}}' > config.json"#,
            "error: .: the model is quantized",
        ),
        (r#"echo '{"transformers_weights": "b"}' > config.json"#, "error: .: its config names"),
        ("mv model.safetensors adapter_model.safetensors", "error: .: it has no factors"),
    ] {
        let done = shell(
            clients(&[1.0]).path(),
            &format!("mv c000* model.safetensors; {script}; aggplan run mean . -o out/"),
        );
        assert!(done.errors.starts_with(words), "{}", done.errors);
    }
}

#[test]
fn a_tensor_without_a_name_does_not_take_that_of_another() {
    let row = [("", 1.0), ("result", 2.0)].map(|(name, it)| tensor(name, DType::F32, &[], &[it]));
    let path = file("out.safetensors", "");
    run(&recipe("mean")
        .input("X", Source::checkpoints([&row]))
        .output("result", Sink::file(&path)))
    .unwrap();
    let found = result(&recipe("mean").input("X", Source::file(path).unwrap()));
    assert_eq!(found.into_iter().sorted_by(f64::total_cmp).collect_vec(), [1.0, 2.0]);
}

fn npy_of(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat()
}

#[test]
fn an_npy_need_not_spell_its_byte_order() {
    for descr in ["<f4", "=f4", "f4", "|f4"] {
        let bytes = npy_of(descr, "(1, 1)", &1.5f32.to_le_bytes());
        assert_eq!(crate::result(&recipe("sum").input("X", table("a.npy", bytes))), [1.5]);
    }
}

#[test]
fn any_true_byte_counts_as_one() {
    let bytes = [255, 0, 255, 2];
    let header = br#"{"m":{"dtype":"BOOL","shape":[4],"data_offsets":[0,4]}}"#;
    let checkpoint = [&(header.len() as u64).to_le_bytes()[..], header, &bytes].concat();
    let total = |source| crate::result(&crate::expression("row_sum(sum(X))").input("X", source));
    assert_eq!(total(table("a.npy", npy_of("|b1", "(2, 2)", &bytes))), [3.0]);
    assert_eq!(total(table("a.safetensors", checkpoint)), [3.0]);
}

#[test]
fn an_npz_may_hold_text_that_the_job_leaves_out() {
    use std::io::Write;
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, array) in [
        ("w.npy", npy_of("<f8", "(1,)", &2f64.to_le_bytes())),
        ("note.npy", npy_of("<U1", "()", b"a\0\0\0")),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&array).unwrap();
    }
    let job = recipe("sum").input("X", table("a.npz", zip.finish().unwrap().into_inner()));
    assert_refused(run(&job), &["\"note\"", "Job::exclude"]);
    assert_eq!(crate::result(&job.clone().exclude("note")), [2.0]);
    assert_eq!(crate::result(&job.include("w")), [2.0]);
}
