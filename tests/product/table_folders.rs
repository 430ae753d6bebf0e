//! A folder of files as one table, and tables that are compressed.

use std::{fs, io::Write, path::Path};

use aggplan::{Error, InputFormat, Job, Runtime, Sink, Source, TableOptions};
use flate2::write::GzEncoder;
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_refused, file,
    keys::{group, groups, sums_by},
    parquet::{Values, doubles, integers, texts, written},
    recipe, result, run, runtime, table,
};

pub fn folder<B: AsRef<[u8]>>(files: &[(&str, B)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        add(folder.path(), name, bytes.as_ref());
    }
    folder
}

fn add(folder: &Path, name: &str, bytes: &[u8]) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub fn parquet(fields: &str, columns: &[Values]) -> Vec<u8> {
    fs::read(written(fields, columns)).unwrap()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::bulk::compress(bytes.as_ref(), 1).unwrap()
}

fn of(folder: &TempDir) -> Source<'static> {
    Source::file(folder.path()).unwrap()
}

pub fn only(source: Source<'static>, columns: &[&str]) -> Source<'static> {
    let mut options = TableOptions::default();
    options.columns = columns.iter().map(|name| name.to_string()).collect();
    source.table_options(options).unwrap()
}

fn sum(stack: Source<'_>) -> Job<'_> {
    recipe("sum").input("X", stack)
}

#[track_caller]
fn assert_unreadable(folder: &TempDir, words: &[&str]) {
    assert_refused(Source::file(folder.path()).and_then(|stack| run(&sum(stack))), words);
}

/// The same table in CSV and in Parquet: a file of one value `v` in each of these subfolders.
fn partitioned(parts: &[(&str, f64)]) -> [TempDir; 2] {
    let folders = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    for &(subfolder, value) in parts {
        let text = format!("v\n{value}\n");
        add(folders[0].path(), &format!("{subfolder}/0.csv"), text.as_bytes());
        let bytes = parquet("optional double v;", &[doubles(&[value])]);
        add(folders[1].path(), &format!("{subfolder}/0.parquet"), &bytes);
    }
    folders
}

#[test]
fn partitions_are_keys_weights_and_values() {
    let parts = [
        ("site=a%2Fb/n=2", 1.0),
        ("site=a%2Fb/n=10", 2.0),
        ("site=caf%C3%A9 1+1/n=2", 4.0),
        ("site=__HIVE_DEFAULT_PARTITION__/n=6", 8.0),
    ];
    for folder in partitioned(&parts) {
        let by_site = groups(&sums_by(only(of(&folder), &["v"]), &["site"]));
        assert_eq!(by_site, [(None, 8.0), group("a/b", 3.0), group("caf\u{e9} 1+1", 4.0)]);
        let by_number = groups(&sums_by(of(&folder), &["n"]));
        assert_eq!(by_number, [group("6", 8.0), group("2", 5.0), group("10", 2.0)]);
        assert_eq!(result(&sum(of(&folder))), [15.0, 20.0]);
        let weighted = recipe("mean").input("X", of(&folder)).input("weights", Source::column("n"));
        assert_eq!(result(&weighted), [78.0 / 20.0]);
        assert_refused(run(&sum(only(of(&folder), &["site"]))), &["\"site\"", "not a number"]);
    }
}

#[test]
fn a_code_stays_text_and_null_is_a_word_only_among_words() {
    for folder in partitioned(&[("k=007", 1.0), ("k=7", 2.0), ("k=NULL", 4.0)]) {
        let found = groups(&sums_by(of(&folder), &["k"]));
        assert_eq!(found, [group("007", 1.0), group("7", 2.0), group("NULL", 4.0)]);
    }
    for folder in partitioned(&[("k=2024-03-01", 1.0), ("k=NULL", 2.0)]) {
        assert_eq!(groups(&sums_by(of(&folder), &["k"])), [group("2024-03-01", 1.0), (None, 2.0)]);
    }
}

#[test]
fn two_spellings_of_a_timestamp_are_one_partition() {
    let parts = [("k=2024-03-01 12%3A00%3A00", 1.0), ("k=2024-03-01%2012:00:00.000000", 2.0)];
    for folder in partitioned(&parts) {
        assert_eq!(groups(&sums_by(of(&folder), &["k"])), [group("2024-03-01T12:00:00", 3.0)]);
    }
}

#[test]
fn every_line_of_a_partition_is_a_row() {
    let nulls = folder(&[("n=1/0.csv", "v\n\n5\n\n\n"), ("n=10/0.csv", "v\n\n")]);
    assert_eq!(result(&sum(of(&nulls))), [5.0, 14.0]);
    for text in ["k,v\na,1\nb,2\nTotal,3\n", "k,v\nTotal,3\na,1\nb,2\n"] {
        let total = folder(&[("n=1/0.csv", text)]);
        let outputs = run(&sum(of(&total))).unwrap();
        assert_eq!(outputs.values::<f64>("result").unwrap(), [6.0, 3.0]);
        assert!(outputs.report().warnings.concat().contains("is the sum of the others"));
    }
}

#[test]
fn a_file_that_holds_its_partition_agrees_with_one_that_does_not() {
    let both = parquet("optional int64 k; optional double v;", &[integers(&[7]), doubles(&[1.0])]);
    let alone = parquet("optional double v;", &[doubles(&[2.0])]);
    let in_parquet = folder(&[("k=7/0.parquet", both), ("k=7/1.parquet", alone)]);
    let in_csv = folder(&[("k=7/0.csv", "k,v\n7,1\n"), ("k=7/1.csv", "v\n2\n")]);
    for folder in [in_parquet, in_csv] {
        assert_eq!(groups(&sums_by(of(&folder), &["k"])), [group("7", 3.0)]);
    }
}

#[test]
fn markers_and_empty_parts_hold_no_rows_and_files_come_in_their_natural_order() {
    let folder = folder(&[
        ("_SUCCESS", b"".into()),
        ("_metadata", b"PAR1".into()),
        ("_temporary/0/part-0.csv", b"k,v\nlost,1\n".into()),
        (".part-9.csv.crc", b"crc".into()),
        ("README.md", b"Sales".into()),
        ("part-0.csv", b"".into()),
        ("part-1.csv.gz", gzip("")),
        ("part-2.csv", b"k,v\n".into()),
        ("part-10.csv.zst", zstd("k,v\nten,2\n")),
        ("part-9.csv", b"k,v\nnine,1\n".into()),
    ]);
    assert_eq!(groups(&sums_by(of(&folder), &["k"])), [group("nine", 1.0), group("ten", 2.0)]);
}

#[test]
fn a_schema_may_gain_reorder_and_widen_its_columns() {
    let old = parquet("optional int64 v; optional int64 n;", &[integers(&[1]), integers(&[5])]);
    let new = parquet(
        "optional double w; optional binary k (UTF8); optional double v; optional int64 n (UINT_64);",
        &[doubles(&[8.0]), texts(&[Some("a")]), doubles(&[2.5]), integers(&[5])],
    );
    let in_parquet = folder(&[("0.parquet", old), ("1.parquet", new)]);
    let in_csv = folder(&[("0.csv", "v,n\n1,5\n"), ("1.csv", "w,k,v,n\n8,a,2.5,5\n")]);
    for (folder, absent) in [(in_parquet, None), (in_csv, Some(String::new()))] {
        let outputs = run(&recipe("mean").input("X", of(&folder))).unwrap();
        assert_eq!(outputs.values::<f64>("result").unwrap(), [1.75, 5.0, 8.0]);
        assert!(outputs.report().notices.concat().contains("\"w\" is missing in 1 of the 2 files"));
        let values = || only(of(&folder), &["v"]);
        assert_eq!(groups(&sums_by(values(), &["k"])), [(absent, 1.0), group("a", 2.5)]);
        assert_eq!(groups(&sums_by(values(), &["n"])), [group("5", 3.5)]);
    }
}

#[test]
fn files_that_are_named_may_gain_a_column_and_only_a_folder_may_lose_one() {
    let folder = folder(&[("0.csv", "v,w\n1,2\n"), ("1.csv", "v\n4\n")]);
    let named = |names: [&str; 2]| Source::files(names.map(|it| folder.path().join(it))).unwrap();
    assert_eq!(result(&sum(of(&folder))), [5.0, 2.0]);
    assert_eq!(result(&sum(named(["1.csv", "0.csv"]))), [5.0, 2.0]);
    assert_refused(run(&sum(named(["0.csv", "1.csv"]))), &["1.csv", "\"w\" is missing", "folder"]);
}

#[test]
fn a_column_that_may_have_been_renamed_gives_a_warning() {
    let folder = folder(&[("0.csv", "k,cost\na,1\n"), ("1.csv", "k,price\na,2\n")]);
    let outputs = run(&sum(of(&folder))).unwrap();
    assert!(outputs.report().warnings.concat().contains("taken as two columns"));
}

#[test]
fn one_file_shows_for_all_that_a_backslash_escapes_a_quote() {
    let first = concat!("k,v\n", r#""a,\\b",1"#, "\n", r"c\d,2");
    let second = concat!("k,v\n", r#""say \"hi\"",4"#, "\n", r#""a,\\b",8"#);
    let escaped = folder(&[("0.csv", first), ("1.csv", second)]);
    let found = groups(&sums_by(of(&escaped), &["k"]));
    assert_eq!(found, [group(r"a,\b", 9.0), group(r"c\d", 2.0), group("say \"hi\"", 4.0)]);

    let usual = table("t.csv", concat!("k,v\n", r#""C:\",1"#, "\n", r#""D:\",2"#));
    assert_eq!(groups(&sums_by(usual, &["k"])), [group(r"C:\", 1.0), group(r"D:\", 2.0)]);
}

#[test]
fn a_folder_whose_rows_are_in_doubt_is_refused() {
    let rows = "k,v\na,1\n";
    assert_unreadable(&folder(&[("_SUCCESS", "")]), &["files of a table"]);
    assert_unreadable(&folder(&[("0.csv", rows), ("1.dat", rows)]), &["1.dat", "extension"]);
    assert_unreadable(&folder(&[("0.csv", rows), ("1.parquet", rows)]), &["cannot be mixed"]);
    assert_unreadable(
        &folder(&[("0.csv", rows), ("1.csv", "1,2.5\n3,4.5\n")]),
        &["1.csv", "header"],
    );
    assert_unreadable(&folder(&[("0.csv", rows), ("0.csv.gz", rows)]), &["count twice"]);
    assert_unreadable(&folder(&[("0.csv", rows), ("_delta_log/0.json", "{}")]), &["Delta"]);
    assert_unreadable(&folder(&[("n=1/n=2/0.csv", rows)]), &["two of its folders"]);
    assert_unreadable(&folder(&[("n=%FF/0.csv", rows)]), &["not UTF-8"]);

    let looped = folder(&[("a/0.csv", rows)]);
    std::os::unix::fs::symlink(looped.path(), looped.path().join("a/up")).unwrap();
    assert_unreadable(&looped, &["count twice"]);
}

#[test]
fn parts_without_an_extension_take_the_format_that_is_given() {
    let folder = folder(&[("n=1/000000_0", "v\n2\n"), ("n=3/000000_0", "v\n4\n")]);
    let stack = Source::files_as([folder.path()], InputFormat::Csv).unwrap();
    assert_eq!(result(&sum(stack)), [6.0, 4.0]);
}

#[test]
fn a_plan_sees_a_new_file_and_writes_none_into_its_table() {
    let folder = folder(&[("0.csv", "v\n1\n")]);
    let job = sum(of(&folder));
    let runtime = runtime();
    let plan = runtime.optimize(&job).unwrap();
    assert_eq!(plan.run().unwrap().values::<f64>("result").unwrap(), [1.0]);
    add(folder.path(), "1.csv", b"v\n2\n");
    assert_eq!(plan.run().unwrap().values::<f64>("result").unwrap(), [3.0]);

    let inside = sum(of(&folder)).output("result", Sink::file(folder.path().join("sum.csv")));
    assert_refused(run(&inside), &["inside"]);
}

#[test]
fn each_format_of_text_is_read_through_all_members_and_frames() {
    let tables = [
        ("csv", ["a,b\n1,2\n3", ",4\n"]),
        ("libsvm", ["0 1:1 2:2\n", "1 1:3 2:4\n"]),
        ("mtx", ["%%MatrixMarket matrix array real general\n", "2 2\n1\n3\n2\n4\n"]),
    ];
    for (format, halves) in tables {
        for (extension, bytes) in [("gz", halves.map(gzip)), ("zst", halves.map(zstd))] {
            let format = format!("{format}.{extension}");
            let bytes = bytes.concat();
            assert_eq!(result(&sum(table(&format!("t.{format}"), &bytes))), [4.0, 6.0]);
            let stream = Source::reader("it", std::io::Cursor::new(bytes), format.parse().unwrap());
            assert_eq!(result(&sum(stream)), [4.0, 6.0]);
        }
    }
}

#[test]
fn compressed_data_that_is_cut_or_misnamed_is_refused() {
    let text = format!("v\n{}\n", (0..200_000).join("\n"));
    for (name, bytes) in [("t.csv.gz", gzip(&text)), ("t.csv.zst", zstd(&text))] {
        for len in [3, bytes.len() / 2, bytes.len() - 1] {
            assert_refused(run(&sum(table(name, &bytes[..len]))), &[name, "truncated"]);
        }
        assert_refused(run(&sum(table(name, &text))), &[name, "cannot be inflated"]);
        assert_refused(run(&sum(table("t.csv", &bytes))), &["it is compressed"]);
    }
}

#[test]
fn a_window_of_zstd_counts_against_the_budget() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(25).unwrap();
    encoder.write_all(format!("v\n{}", "1\n".repeat(500_000)).as_bytes()).unwrap();
    let job = sum(Source::file(file("t.csv.zst", encoder.finish().unwrap())).unwrap());
    let small = Runtime::builder().memory(16 << 20).build().unwrap();
    assert!(matches!(small.optimize(&job), Err(Error::Budget { .. })));
    assert_eq!(result(&job), [500_000.0]);
}
