//! Parquet files: their types taken together, and their footers and pages within the budget.

use std::{collections::HashMap, path::PathBuf, process::Command, sync::Arc};

use aggplan::{Error, Runtime, Source, TableOptions};
use itertools::Itertools;
use parquet::{
    data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int32Type, Int64Type},
    file::{
        metadata::KeyValue,
        properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion},
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};

use crate::{
    assert_refused, expression, file,
    keys::{group, groups, sums_by},
    recipe, result, run, runtime,
    table_folders::only,
};

/// The values of a column that is optional, and is in no optional group.
#[derive(Clone)]
pub enum Values {
    Doubles(Vec<Option<f64>>),
    Integers(Vec<Option<i64>>),
    Shorts(Vec<Option<i32>>),
    Booleans(Vec<Option<bool>>),
    Texts(Vec<Option<String>>),
}

pub fn doubles(values: &[f64]) -> Values {
    Values::Doubles(values.iter().copied().map(Some).collect())
}

pub fn integers(values: &[i64]) -> Values {
    Values::Integers(values.iter().copied().map(Some).collect())
}

pub fn texts(values: &[Option<&str>]) -> Values {
    Values::Texts(values.iter().map(|text| text.map(String::from)).collect())
}

fn write<T: DataType>(column: &mut SerializedColumnWriter<'_>, values: &[Option<T::T>]) {
    let levels: Vec<_> = values.iter().map(|value| value.is_some().into()).collect();
    let present: Vec<_> = values.iter().flatten().cloned().collect();
    column.typed::<T>().write_batch(&present, Some(&levels), None).unwrap();
}

pub fn written_with(
    properties: WriterPropertiesBuilder,
    fields: &str,
    row_groups: &[Vec<Values>],
) -> PathBuf {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {fields} }}")).unwrap());
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
    for columns in row_groups {
        let mut row_group = writer.next_row_group().unwrap();
        for values in columns {
            let mut column = row_group.next_column().unwrap().unwrap();
            match values {
                Values::Doubles(values) => write::<DoubleType>(&mut column, values),
                Values::Integers(values) => write::<Int64Type>(&mut column, values),
                Values::Shorts(values) => write::<Int32Type>(&mut column, values),
                Values::Booleans(values) => write::<BoolType>(&mut column, values),
                Values::Texts(values) => {
                    let values = values.iter().map(|text| text.as_deref().map(ByteArray::from));
                    write::<ByteArrayType>(&mut column, &values.collect_vec())
                }
            }
            column.close().unwrap();
        }
        row_group.close().unwrap();
    }
    file("t.parquet", writer.into_inner().unwrap())
}

pub fn written(fields: &str, columns: &[Values]) -> PathBuf {
    written_with(WriterProperties::builder(), fields, &[columns.into()])
}

fn of(files: &[&PathBuf]) -> Source<'static> {
    Source::files(files).unwrap()
}

fn sum(stack: Source<'_>) -> Vec<f64> {
    result(&recipe("sum").input("X", stack))
}

#[test]
fn a_null_key_is_shown_as_null() {
    let columns = [texts(&[Some(""), None, Some("")]), doubles(&[1.0, 10.0, 3.0])];
    let path = written("optional binary k (UTF8); optional double v;", &columns);
    assert_eq!(groups(&sums_by(of(&[&path]), &["k"])), [group("", 4.0), (None, 10.0)]);

    let printed = |more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aggplan"));
        command.args(["run", "stats", "-i", "by=@k"]).arg(&path).args(more);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    assert!(printed(&["--json"]).contains(r#""@keys": {"k": ["", null]}"#));
    assert!(printed(&[]).contains("  null  10.0\n"));
}

#[test]
fn a_file_of_nulls_does_not_decide_a_type() {
    let nulls = [
        Values::Integers(vec![None]),
        texts(&[None]),
        Values::Doubles(vec![None]),
        doubles(&[100.0]),
    ];
    let empty = written(
        "optional int64 a (UNKNOWN); optional binary b (UTF8); optional double t; optional double v;",
        &nulls,
    );
    let full = written(
        "optional double a; optional double b; optional binary t (UTF8); optional double v;",
        &[doubles(&[1.0]), doubles(&[2.0]), texts(&[Some("x")]), doubles(&[3.0])],
    );
    assert_eq!(sum(of(&[&empty, &full])), [1.0, 2.0, 103.0]);
    assert_eq!(sum(of(&[&full, &empty])), [1.0, 2.0, 103.0]);
}

#[test]
fn numbers_in_one_file_and_text_in_another_are_refused_in_any_order() {
    let numbers =
        written("optional double a; optional double v;", &[doubles(&[1.0]), doubles(&[2.0])]);
    let text = written(
        "optional binary a (UTF8); optional double v;",
        &[texts(&[Some("1")]), doubles(&[2.0])],
    );
    for files in [[&numbers, &text], [&text, &numbers]] {
        let words = [text.to_str().unwrap(), "\"a\" does not hold numbers"];
        assert_refused(run(&recipe("sum").input("X", of(&files))), &words);
    }
}

#[test]
fn decimal_keys_of_two_scales_are_one_group() {
    let of_scale = |scale: u8, units: &[i64]| {
        let fields = format!("optional int64 k (DECIMAL(9,{scale})); optional double v;");
        written(&fields, &[integers(units), doubles(&[1.0, 2.0])])
    };
    let tenths = of_scale(1, &[15, 100]);
    let cents = of_scale(2, &[150, 1000]);
    let found = groups(&sums_by(of(&[&tenths, &cents]), &["k"]));
    assert_eq!(found, [group("1.5", 2.0), group("10", 4.0)]);
}

#[test]
fn a_timestamp_is_a_key() {
    let fields = "optional int64 k (TIMESTAMP(MILLIS,true)); optional double v;";
    let path = written(fields, &[integers(&[-1, 86_400_000]), doubles(&[1.0, 2.0])]);
    let expected = [group("1969-12-31T23:59:59.999Z", 1.0), group("1970-01-02T00:00:00Z", 2.0)];
    assert_eq!(groups(&sums_by(of(&[&path]), &["k"])), expected);
}

#[test]
fn a_part_of_a_nested_column_is_data_only_if_it_is_named() {
    let fields = "required group features { optional int64 size; } optional double v;";
    let path = written(fields, &[integers(&[3]), doubles(&[1.0])]);
    assert_eq!(sum(of(&[&path])), [1.0]);
    let mut options = TableOptions::default();
    options.columns = vec!["features.size".into()];
    assert_eq!(sum(of(&[&path]).table_options(options).unwrap()), [3.0]);
}

#[test]
fn a_named_range_index_can_be_chosen_if_it_fits_the_file() {
    let indexed = |stop: i64| {
        let index = format!(
            r#"{{"kind": "range", "name": "id", "start": 10, "stop": {stop}, "step": -3}}"#
        );
        let pandas = KeyValue::new("pandas".into(), format!(r#"{{"index_columns": [{index}]}}"#));
        let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![pandas]));
        let row_groups = [vec![doubles(&[1.0, 2.0])], vec![doubles(&[4.0])]];
        of(&[&written_with(properties, "optional double v;", &row_groups)])
    };
    assert_eq!(sum(indexed(2)), [7.0]);
    let found = groups(&sums_by(indexed(2), &["id"]));
    assert_eq!(found, [group("10", 1.0), group("7", 2.0), group("4", 4.0)]);
    assert_refused(run(&sums_by(indexed(-20), &["id"])), &["no column \"id\""]);
}

#[test]
fn durations_in_different_units_are_refused() {
    let stored_as = |dtype: &str| {
        let columns = format!(r#"{{"columns": [{{"field_name": "t", "numpy_type": "{dtype}"}}]}}"#);
        let pandas = KeyValue::new("pandas".into(), columns);
        let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![pandas]));
        let fields = "optional int64 t; optional double v;";
        written_with(properties, fields, &[vec![integers(&[60]), doubles(&[1.0])]])
    };
    let seconds = stored_as("timedelta64[s]");
    let alike = of(&[&seconds, &stored_as("duration[s][pyarrow]")]);
    assert_eq!(groups(&sums_by(alike, &["t"])), [group("60", 2.0)]);
    let mixed = of(&[&seconds, &stored_as("timedelta64[ns]")]);
    assert_eq!(sum(mixed.clone()), [2.0]);
    assert_refused(run(&sums_by(mixed, &["t"])), &["\"t\"", "ns and s"]);
}

#[test]
fn a_long_integer_is_never_rounded_in_silence() {
    let path = written("optional int64 n;", &[integers(&[1 << 60, (1 << 53) + 1])]);
    let job = recipe("sum").input("X", of(&[&path]));
    assert!(run(&job).unwrap().report().warnings.concat().contains("rounded"));
    assert_refused(run(&job.param("exact", 1.0)), &["row 1, column \"n\"", "9007199254740993"]);
}

#[test]
fn a_late_large_page_counts_against_the_budget() {
    const LARGE: usize = 8 << 20;
    let mut keys = vec![Some("short".to_string()); 3000];
    keys.push(Some("x".repeat(LARGE)));
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(1000);
    let path = written_with(
        properties,
        "optional binary k (UTF8); optional double v;",
        &[vec![Values::Texts(keys), doubles(&[1.0; 3001])]],
    );
    let small = Runtime::builder().memory(LARGE as u64).build().unwrap();
    let refusal = small.optimize(&sums_by(of(&[&path]), &["k"])).map(drop);
    assert!(matches!(refusal, Err(Error::Budget { .. })), "{refusal:?}");
    // The pages of a column that is not used cost nothing.
    let unkeyed = recipe("sum").input("X", of(&[&path]));
    assert!(runtime().optimize(&unkeyed).unwrap().peak_bytes() < LARGE as u64);
}

#[test]
fn a_footer_may_be_larger_than_the_budget() {
    const COLUMNS: usize = 100;
    const BUDGET: u64 = 2 << 20;
    let fields: String = (0..COLUMNS).map(|at| format!("optional double c{at};")).collect();
    let row_groups = vec![vec![doubles(&[1.0]); COLUMNS]; 300];
    let path = written_with(WriterProperties::builder(), &fields, &row_groups);
    let mut command = Command::new(env!("CARGO_BIN_EXE_aggplan"));
    command.args(["explain", "sum", "--analyze", "--format", "json", "--memory", "2MiB"]);
    let explained: serde_json::Value =
        serde_json::from_slice(&command.arg(&path).output().unwrap().stdout).unwrap();
    let peak_bytes = explained["measured"]["peak_bytes"].as_u64().unwrap();
    assert!(peak_bytes <= BUDGET, "{peak_bytes}");
    assert_eq!(sum(of(&[&path])), [300.0; COLUMNS]);
}

#[test]
fn every_encoding_gives_the_same_groups_with_and_without_nulls() {
    const ROWS: usize = 20_000;
    let mut random = fastrand::Rng::with_seed(1);
    // Stretches without nulls, with some and with nothing else take turns.
    let mut draw =
        |row: usize| (random.usize(..2) >= row / 1500 % 3).then(|| random.i32(-300..300));
    let keys = (0..ROWS).map(&mut draw).collect_vec();
    let values = (0..ROWS).map(|row| draw(row + 700)).collect_vec();
    let mut expected =
        keys.iter().unique().map(|key| (key.map(|it| it.to_string()), 0.0)).collect_vec();
    let places: HashMap<_, _> = keys.iter().unique().zip(0..).collect();
    for (key, value) in keys.iter().zip(&values) {
        expected[places[key]].1 += f64::from(value.unwrap_or(0));
    }
    let columns = vec![
        Values::Texts(keys.iter().map(|key| key.map(|it| it.to_string())).collect()),
        Values::Integers(keys.iter().map(|key| key.map(i64::from)).collect()),
        Values::Shorts(keys.clone()),
        Values::Doubles(values.iter().map(|value| value.map(f64::from)).collect()),
        Values::Integers(values.iter().map(|value| value.map(i64::from)).collect()),
        Values::Shorts(values),
    ];
    let fields = "optional binary a (UTF8); optional int64 b; optional int32 c;
        optional double x; optional int64 y; optional int32 z;";
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    // No dictionary, one that is given up on the way, and one for all rows
    for (version, dictionary_bytes) in versions.into_iter().cartesian_product([0, 1500, 1 << 20]) {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_dictionary_enabled(dictionary_bytes > 0)
            .set_dictionary_page_size_limit(dictionary_bytes.max(1))
            .set_write_batch_size(333)
            .set_data_page_row_count_limit(333);
        let path = written_with(properties, fields, std::slice::from_ref(&columns));
        for (key, value) in [("a", "x"), ("b", "y"), ("c", "z")] {
            let found = groups(&sums_by(only(of(&[&path]), &[value]), &[key]));
            assert!(found == expected, "{version:?}, {dictionary_bytes}, {key}");
        }
    }
}

#[test]
fn pages_that_are_inflated_ahead_keep_their_rows_and_their_faults() {
    const ROWS: usize = 300_000;
    let keys = (0..ROWS).map(|row| Some(format!("key {}", row % 3))).collect_vec();
    let values = (0..ROWS).map(|row| row as f64).collect_vec();
    // With every third value null, the pages of the two columns end at different rows.
    let sparse = values.iter().map(|&value| Some(value).filter(|it| it % 3.0 > 0.0)).collect();
    let columns = vec![Values::Texts(keys), doubles(&values), Values::Doubles(sparse)];
    let properties = WriterProperties::builder()
        .set_data_page_row_count_limit(usize::MAX)
        .set_data_page_size_limit(200_000)
        .set_dictionary_page_size_limit(10_000);
    let fields = "optional binary k (UTF8); optional double v; optional double w;";
    let path = written_with(properties, fields, &[columns.clone(), columns]);
    let of_key = |key: usize| 2.0 * values.iter().skip(key).step_by(3).sum::<f64>();
    let expected = [of_key(0), 0.0, of_key(1), of_key(1), of_key(2), of_key(2)];
    assert_eq!(result(&sums_by(of(&[&path]), &["k"])), expected);

    // A reading that fails leaves the rest of its wave.
    let norms = expression("sum(row_norm(X))").input("X", of(&[&path]));
    assert_refused(run(&norms), &["row 0", "missing"]);

    let mut bytes = std::fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 500_000].fill(0xff);
    let damaged = file("damaged.parquet", bytes);
    assert_refused(run(&sums_by(of(&[&damaged]), &["k"])), &["damaged.parquet"]);
}
