//! Results that are written as Parquet, as the library's own reader sees them.

use std::{fs::File, path::Path};

use aggplan::{DType, Job, Runtime, Sink, Source};
use itertools::Itertools;
use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::{Field, RowAccessor},
    schema::types::Type,
};
use tempfile::TempDir;

use crate::{
    assert_refused,
    command::shell,
    expression,
    keys::sums_by,
    parquet::{Values, doubles, integers, texts, written},
    run, support, table,
    table_folders::{folder, only, parquet},
};

struct Table {
    fields: Vec<Type>,
    rows: Vec<Vec<Field>>,
}

fn reader(path: &Path) -> SerializedFileReader<File> {
    SerializedFileReader::new(File::open(path).unwrap()).unwrap()
}

fn read(path: &Path) -> Table {
    let reader = reader(path);
    let fields = reader.metadata().file_metadata().schema().get_fields();
    let fields = fields.iter().map(|field| (**field).clone()).collect();
    let cells = |row: parquet::record::Row| row.into_columns().into_iter().map(|it| it.1).collect();
    Table { fields, rows: reader.into_iter().map(Result::unwrap).map(cells).collect() }
}

fn output(job: Job<'_>) -> Table {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.parquet");
    run(&job.output("result", Sink::file(&path))).unwrap();
    read(&path)
}

#[test]
fn keys_come_back_in_the_types_that_they_had() {
    let longs = || Values::Integers(vec![Some(-86_400_001), None, Some(-86_400_001)]);
    let shorts = || Values::Shorts(vec![Some(100), None, Some(100)]);
    let columns = [
        ("int64 k (INTEGER(64, true))", longs()),
        ("int64 k (INTEGER(64, false))", longs()),
        ("int32 k (INTEGER(8, true))", shorts()),
        ("int32 k (INTEGER(32, false))", shorts()),
        ("int32 k (DATE)", shorts()),
        ("int32 k (DECIMAL(5, 2))", shorts()),
        ("int64 k (DECIMAL(12, 3))", longs()),
        ("int32 k (TIME(MILLIS, false))", shorts()),
        ("int64 k (TIMESTAMP(MILLIS, true))", longs()),
        ("int64 k (TIMESTAMP(MICROS, false))", longs()),
        ("int64 k (TIMESTAMP(NANOS, true))", longs()),
        ("double k", Values::Doubles(vec![Some(0.1), None, Some(0.1)])),
        ("double k", Values::Doubles(vec![Some(1e300), Some(-7.0), Some(1e300)])),
        ("boolean k", Values::Booleans(vec![Some(true), Some(false), Some(true)])),
        ("binary k (STRING)", texts(&[Some(""), None, Some("")])),
    ];
    for (field, keys) in columns {
        let fields = format!("optional {field}; optional double v;");
        let path = written(&fields, &[keys, doubles(&[1.0, 2.0, 4.0])]);
        let Table { fields, mut rows } = read(&path);
        rows.pop();
        rows[0][1] = Field::Double(5.0);
        let found = output(sums_by(Source::file(&path).unwrap(), &["k"]));
        assert_eq!(found.fields, fields);
        assert_eq!(found.rows, rows, "{field}");
    }
}

#[test]
fn several_keys_have_the_types_of_their_partitions_and_of_their_finest_file() {
    let part = |unit: &str, time: i64| {
        let fields = format!("optional int64 at (TIMESTAMP({unit}, true)); optional double v;");
        parquet(&fields, &[integers(&[time]), doubles(&[1.0])])
    };
    let folder = folder(&[
        ("day=1970-01-03/n=7/site=x/0.parquet", part("MILLIS", 5)),
        ("day=1970-01-03/n=7/site=x/1.parquet", part("MICROS", 5000)),
    ]);
    let found = output(sums_by(Source::file(folder.path()).unwrap(), &["day", "n", "site", "at"]));
    let site = Field::Str("x".into());
    let at = Field::TimestampMicros(5000);
    assert_eq!(found.rows, [[Field::Date(2), Field::Long(7), site, at, Field::Double(2.0)]]);
}

#[test]
fn a_result_without_keys_is_a_table_of_its_own_dtype() {
    let rows = || table("t.csv", "a,b\n1,2\n3,4\n");
    let found = output(expression("sum(X)").input("X", rows()).dtype(DType::F32));
    assert_eq!(found.fields.iter().map(Type::name).collect_vec(), ["a", "b"]);
    assert_eq!(found.rows, [[Field::Float(4.0), Field::Float(6.0)]]);
    let found = output(expression("row_sum(X)").input("X", rows()));
    assert_eq!(found.rows, [[Field::Double(3.0)], [Field::Double(7.0)]]);
}

#[test]
fn rows_keep_their_places_in_many_row_groups_and_in_one_that_is_turned_on_disk() {
    for [rows, columns] in [[100_000, 3], [150, 1100]] {
        let values = (0..rows * columns).map(|at| at as f64).collect_vec();
        let stack = Source::array(&values, &[rows, columns]).unwrap();
        let found = output(expression("X + 0").input("X", stack));
        assert!(found.rows.concat() == values.into_iter().map(Field::Double).collect_vec());
    }
}

#[test]
fn more_groups_than_fit_are_written_within_the_budget() {
    const GROUPS: usize = 200_000;
    const BUDGET: u64 = 6 << 20;
    let lines = (0..GROUPS).map(|at| format!("the key {at},{at},1")).join("\n");
    let folder = folder(&[("in.csv", format!("k,a,b\n{lines}"))]);
    let job = "stats in.csv -i by=@k -o mean=out.parquet --memory 6MiB";
    let script =
        format!("aggplan run {job} && aggplan explain {job} --analyze --format json > it.json");
    let done = shell(folder.path(), &script);
    assert_eq!(done.status, 0, "{}", done.errors);
    let explained = std::fs::read(folder.path().join("it.json")).unwrap();
    let explained: serde_json::Value = serde_json::from_slice(&explained).unwrap();
    assert!(explained["measured"]["peak_bytes"].as_u64().unwrap() <= BUDGET, "{explained}");
    let mut count = 0;
    for (at, row) in reader(&folder.path().join("out.parquet")).into_iter().enumerate() {
        let row = row.unwrap();
        assert_eq!(*row.get_string(0).unwrap(), format!("the key {at}"));
        assert_eq!(row.get_double(1).unwrap(), at as f64);
        count += 1;
    }
    assert_eq!(count, GROUPS);
}

#[test]
fn what_is_no_table_is_refused_and_the_old_file_stays() {
    let folder = folder(&[("out.parquet", "old")]);
    let path = folder.path().join("out.parquet");
    let tensors = ["a", "b"].map(|name| support::tensor(name, DType::F32, &[1], &[1.0]));
    let model = Source::file(support::safetensors(folder.path(), "model", &tensors)).unwrap();
    let job = expression("sum(X)").input("X", model);
    assert_refused(run(&job.output("result", Sink::file(&path))), &["2 tensors"]);

    let twice = sums_by(only(table("t.csv", "v\n1\n"), &["v"]), &["v"]);
    assert_refused(run(&twice.output("result", Sink::file(&path))), &["two columns named \"v\""]);

    let small = Runtime::builder().memory(256 << 10).build().unwrap();
    let job = expression("sum(X)").input("X", table("t.csv", "v\n1\n"));
    assert!(small.optimize(&job.output("result", Sink::file(&path))).is_err());
    assert_eq!(std::fs::read(path).unwrap(), b"old");
}
