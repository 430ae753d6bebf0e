//! Every format of tables but CSV, and federated-compute reports.

use std::io::Write;

use aggplan::{DType, InputFormat, NonFinite, Runtime, Sink, Source, Tensor, aggregators::fcv1};
use itertools::Itertools;
use parquet::{
    data_type::{ByteArrayType, DoubleType, Int64Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};
use tempfile::TempDir;

use crate::{assert_refused, expression, file, program, recipe, result, run, support, table};

const MATRIX: [f64; 6] = [1.5, 0.0, 0.0, 0.0, -2.0, 4.0];

fn stack(name: &str, bytes: impl AsRef<[u8]>) -> aggplan::Job<'static> {
    expression("X").input("X", table(name, bytes))
}

fn npz(format: &str, arrays: [(&str, &[f64]); 2], data: &[f64]) -> Vec<u8> {
    let (mut zip, folder) =
        (zip::ZipWriter::new(std::io::Cursor::new(Vec::new())), TempDir::new().unwrap());
    let npy = |dtype, values: &[f64]| {
        std::fs::read(support::npy(
            folder.path(),
            "it",
            &support::tensor("", dtype, &[values.len()], values),
            false,
            false,
        ))
        .unwrap()
    };
    let members = [
        ("format", format.into()),
        ("shape", npy(DType::I64, &[2.0, 3.0])),
        ("data", npy(DType::F32, data)),
    ];
    for (name, bytes) in
        members.into_iter().chain(arrays.map(|(name, values)| (name, npy(DType::I32, values))))
    {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn every_sparse_format_holds_the_same_matrix() {
    for (name, bytes) in [
        ("a.svm", "1 1:1.5\n-1 2:-2 3:4 # a comment\n".into()),
        ("a.LIBSVM", "\u{feff}+1  0:1.5\r\n\r\n-1\tqid:3 2:4 1:-2e0\r\n".into()),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 4\n2 3 1\n1 1 1.5\n2 2 -2\n\n2 3 3".into()),
        ("a.mtx", "%%matrixmarket MATRIX array real general\r\n2 3\r\n1.5\r\n0\r\n0\r\n-2\r\n0\r\n4\r\n".into()),
        ("a.npz", npz("csr", [("indptr", &[0.0, 1.0, 3.0]), ("indices", &[0.0, 2.0, 1.0])], &[1.5, 4.0, -2.0])),
        ("a.npz", npz("csc", [("indptr", &[0.0, 1.0, 2.0, 3.0]), ("indices", &[0.0, 1.0, 1.0])], &[1.5, -2.0, 4.0])),
        ("a.npz", npz("coo", [("row", &[1.0, 0.0, 1.0]), ("col", &[2.0, 0.0, 1.0])], &[4.0, 1.5, -2.0])),
    ] {
        assert_eq!(result(&stack(name, &bytes)), MATRIX, "{}", String::from_utf8_lossy(&bytes));
    }
    let skew = "%%MatrixMarket matrix coordinate integer skew-symmetric\n2 2 1\n2 1 5\n";
    assert_eq!(result(&stack("a.mtx", skew)), [0.0, -5.0, 5.0, 0.0]);
}

#[test]
fn a_fault_in_a_sparse_file_is_located() {
    let mtx =
        |rest: &str| format!("%%MatrixMarket matrix coordinate real general\n{rest}").into_bytes();
    for (name, bytes, words) in [
        ("a.svm", "1 1:2\n1 2:x\n".into(), &["a.svm line 2", "column 2"][..]),
        ("a.svm", "1 1:2 1:3\n".into(), &["line 1", "twice"]),
        ("a.svm", "1 1:2,5\n".into(), &["line 1", "decimal point"]),
        ("a.mtx", mtx("2 2 1\n1 3 1\n"), &["a.mtx line 3", "column", "from 1 to 2"]),
        ("a.mtx", mtx("2 2 2\n1 1 1\n"), &["claims 2", "holds 1"]),
        ("a.mtx", mtx("2 2 99999999999\n"), &["line 2", "more than the file"]),
        ("a.mtx", mtx("2 2 1\n1 2 nan\n"), &["line 3", "NaN"]),
        (
            "a.npz",
            npz("csr", [("indptr", &[0.0, 1.0, 1.0]), ("indices", &[3.0])], &[1.0]),
            &["a.npz", "indices", "under 3"],
        ),
    ] {
        assert_refused(run(&stack(name, bytes)), words);
    }
    assert_eq!(
        result(&stack("a.mtx", mtx("2 1 2\n1 1 inf\n2 1 7\n")).non_finite(NonFinite::Drop)),
        [7.0]
    );
}

#[test]
fn entries_in_any_order_and_too_many_for_the_budget_stay_sparse() {
    let mut random = fastrand::Rng::with_seed(3);
    let entries = (0..150_000)
        .map(|_| (random.usize(..100_000), random.usize(..4000), random.i32(-9..10)))
        .collect_vec();
    let lines =
        entries.iter().map(|(row, column, value)| format!("{} {} {value}", row + 1, column + 1));
    let text = format!(
        "%%MatrixMarket matrix coordinate integer general\n100000 4000 150000\n{}",
        lines.format("\n")
    );
    let job = expression("sum(X * index(X))").input("X", table("a.mtx", text)).reproducible();
    let plan = Runtime::builder().memory(1 << 20).build().unwrap().optimize(&job).unwrap();
    assert!(plan.explain().contains("sparse blocks") && !plan.may_change_rounding(), "{plan:?}");
    assert_refused(
        run(&job.clone().constrain("sweep=columns".parse().unwrap())),
        &["no valid plan"],
    );
    let mut expected = vec![0.0; 4000];
    entries
        .iter()
        .for_each(|&(row, column, value)| expected[column] += row as f64 * f64::from(value));
    assert_eq!(plan.run().unwrap().values::<f64>("result").unwrap(), expected);
}

/// Two row groups of a text key, an integer key, and numbers of which one is null.
fn parquet() -> Vec<u8> {
    let schema = parse_message_type(
        "message m { required binary site (UTF8); optional int64 id; optional double v; }",
    )
    .unwrap();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    for (ids, defined) in [(&[7, 8, 7][..], [1, 1, 1]), (&[7, 8], [1, 0, 1])] {
        let mut group = writer.next_row_group().unwrap();
        for at in 0..3 {
            let mut column = group.next_column().unwrap().unwrap();
            match at {
                0 => column.typed::<ByteArrayType>().write_batch(
                    &["a".into(), "b".into(), "b".into()],
                    None,
                    None,
                ),
                1 => column.typed::<Int64Type>().write_batch(ids, Some(&defined), None),
                _ => column.typed::<DoubleType>().write_batch(&[1.0, 4.0], Some(&[1, 1, 0]), None),
            }
            .and_then(|_| column.close())
            .unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn parquet_has_nulls_and_keys_and_its_damage_is_an_error() {
    let by = |keys: &[&str], bytes: &[u8]| {
        run(&recipe("stats")
            .input("X", table("a.parquet", bytes))
            .input("by", Source::columns(keys.iter().copied())))
    };
    let (bytes, mut refused) = (parquet(), 0);
    assert_eq!(by(&["site"], &bytes).unwrap().values::<i64>("count").unwrap(), [2, 2, 3, 2]);
    let outputs = by(&["id"], &bytes).unwrap();
    assert_eq!(
        outputs.get("count").unwrap().keys()[0].elements().collect_vec(),
        [&b"7"[..], b"8", b""]
    );
    assert_eq!(outputs.values::<f64>("mean").unwrap(), [1.0, 4.0, 4.0]);
    for at in (0..bytes.len()).step_by(5) {
        let Err(error) =
            by(&["site", "id"], &[&bytes[..at], &[bytes[at] ^ 0x55], &bytes[at + 1..]].concat())
        else {
            continue;
        };
        assert!(
            error.to_string().contains("a.parquet") || matches!(error, aggplan::Error::Overflow(_)),
            "{error}"
        );
        refused += 1;
    }
    assert!(refused > 20);
}

/// A framed `tf.train.Example` with the int64 feature `x` and the bytes feature `k`.
fn record(x: u8, k: u8) -> Vec<u8> {
    record_of(&[x], Some(&[k]))
}

/// `x` is a varint, and `k` may have no value.
fn record_of(x: &[u8], k: Option<&[u8]>) -> Vec<u8> {
    let field = |tag: u8, bytes: &[u8]| [&[tag, bytes.len() as u8], bytes].concat();
    let feature = |name: &[u8], kind, value: Option<&[u8]>| {
        let list = value.map_or(Vec::new(), |value| field(kind, &field(0x0a, value)));
        field(0x0a, &[field(0x0a, name), field(0x12, &list)].concat())
    };
    let example = field(0x0a, &[feature(b"x", 0x1a, Some(x)), feature(b"k", 0x0a, k)].concat());
    let checked = |bytes: &[u8]| {
        [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()]
            .concat()
    };
    [checked(&(example.len() as u64).to_le_bytes()), checked(&example)].concat()
}

#[test]
fn tfrecord_is_plain_or_gzip_or_a_stream_and_its_checksums_are_verified() {
    let bytes = [record(7, b'a'), record(1, b'b'), record(2, b'a')].concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&bytes).unwrap();
    let sums = |stack| {
        program("input k: per_row\noutput result = sum(X, by = k)")
            .input("X", stack)
            .input("k", Source::column("k"))
    };
    let stream = Source::reader("it", std::io::Cursor::new(bytes.clone()), InputFormat::Tfrecord);
    for stack in
        [table("a.tfrecord", &bytes), table("a.tfrecord.gz", gzip.finish().unwrap()), stream]
    {
        assert_eq!(result(&sums(stack)), [9.0, 1.0]);
    }
    for at in bytes.len() / 3..2 * bytes.len() / 3 {
        assert_refused(
            run(&sums(table(
                "a.tfrecord",
                [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat(),
            ))),
            &["a.tfrecord record 2", "checksum"],
        );
    }
    assert_refused(
        run(&sums(table("a.tfrecord", &bytes[..bytes.len() - 1]))),
        &["record 3", "ends inside"],
    );
}

#[test]
fn a_feature_that_starts_empty_is_what_its_later_values_are() {
    let bytes = [record_of(&[1], None).repeat(10_000), record_of(&[5], Some(b""))].concat();
    let stream = Source::reader("it", std::io::Cursor::new(bytes.clone()), InputFormat::Tfrecord);
    for stack in [table("a.tfrecord", &bytes), stream] {
        assert_eq!(result(&recipe("sum").input("X", stack)), [10_005.0]);
    }
    let by_key = program("input k: per_row\noutput result = sum(X, by = k)")
        .input("X", table("a.tfrecord", &bytes))
        .input("k", Source::column("k"));
    assert_eq!(result(&by_key), [10_000.0, 5.0]);
}

#[test]
fn a_long_integer_of_a_record_is_not_rounded_in_silence() {
    let past_2_to_the_53 = [0x81, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x10];
    let bytes = record_of(&past_2_to_the_53, Some(b"a"));
    let job = recipe("sum").input("X", table("a.tfrecord", bytes));
    assert!(run(&job).unwrap().report().warnings[0].contains("past 2^53"));
    assert_refused(run(&job.param("exact", 1.0)), &["record 1", "\"x\"", "9007199254740993"]);
}

#[test]
fn reports_are_checkpoints() {
    let tensors = |n: i32, w: f32| {
        [Tensor::scalar(n).named("n"), Tensor::new(&[2], &[w, 1.0]).unwrap().named("w")]
    };
    let paths =
        [(7, 0.5), (35, 2.0)].map(|(n, w)| file("a.fcv1", fcv1::write(&tensors(n, w)).unwrap()));
    let out = paths[0].with_file_name("out.fcv1");
    run(&recipe("sum")
        .input("X", Source::files(&paths).unwrap())
        .output("result", Sink::file(&out)))
    .unwrap();
    let expected =
        [Tensor::scalar(42).named("n"), Tensor::new(&[2], &[2.5f32, 2.0]).unwrap().named("w")];
    assert_eq!(std::fs::read(out).unwrap(), fcv1::write(&expected).unwrap());
    let strings = fcv1::write(&[Tensor::of_strings(&[1], &["a"]).unwrap().named("k")]).unwrap();
    assert_refused(
        run(&recipe("sum").input("X", table("a.fcv1", strings))),
        &["a.fcv1", "strings"],
    );
}
