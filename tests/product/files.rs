//! Reading and writing files, and what a failure leaves behind.

use std::fs;

use aggplan::{Arrangement, DType, Sink, Source};
use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::{
    assert_refused, expression, recipe, result, run, runtime,
    support::{npy, safetensors, tensor},
};

fn counting(len: usize) -> Vec<f64> {
    (0..len).map(|value| (value % 251) as f64).collect()
}

#[test]
fn the_safetensors_crate_reads_what_is_written() {
    let folder = TempDir::new().unwrap();
    let row = [
        tensor("z\"\\é", DType::I8, &[3], &counting(3)),
        tensor("a", DType::F64, &[2, 2], &counting(4)),
        tensor("h", DType::BF16, &[], &[2.0]),
    ];
    let path = safetensors(folder.path(), "in", &row);
    // The output replaces its own input.
    run(&recipe("median")
        .input("X", Source::files([&path, &path]).unwrap())
        .output("result", Sink::file(&path))
        .force())
    .unwrap();
    let bytes = fs::read(&path).unwrap();
    let written = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(written.len(), 3);
    for tensor in &row {
        let view = written.tensor(tensor.name()).unwrap();
        assert_eq!((view.shape(), view.data()), (tensor.shape(), tensor.bytes()));
    }
}

#[test]
fn npy_is_read_in_any_order_and_written_as_npyz_reads_it() {
    let folder = TempDir::new().unwrap();
    let out = folder.path().join("out.npy");
    for shape in [&[5, 3][..], &[700, 9], &[4, 3, 5, 2], &[3, 20_000]] {
        let values = counting(shape.iter().product());
        for (dtype, is_fortran, is_big_endian) in
            [(DType::F32, true, false), (DType::F64, true, true), (DType::F16, false, true)]
        {
            let source = Source::file(npy(
                folder.path(),
                "x",
                &tensor("", dtype, shape, &values),
                is_fortran,
                is_big_endian,
            ))
            .unwrap();
            assert_eq!(
                result(&recipe("sum").input("X", source.clone().arranged(Arrangement::Stack))),
                values
            );
            run(&expression("X").input("X", source).output("result", Sink::file(&out))).unwrap();
            let written = npyz::NpyFile::new(fs::File::open(&out).unwrap()).unwrap();
            assert!(
                written.shape().iter().map(|&length| length as usize).eq(shape.iter().copied())
            );
            assert_eq!(written.into_vec::<f64>().unwrap(), values);
        }
    }
}

#[test]
fn files_of_different_float_dtypes_are_widened() {
    let (folder, values) = (TempDir::new().unwrap(), counting(10_000));
    let paths = [DType::F16, DType::F64, DType::BF16].map(|dtype| {
        safetensors(
            folder.path(),
            dtype.name(),
            &[tensor("a", dtype, &[10_000], &values), tensor("b", DType::F32, &[], &[7.0])],
        )
    });
    assert_eq!(
        result(&recipe("mean").input("X", Source::files(paths).unwrap())),
        [&[7.0], &values[..]].concat()
    );
}

#[test]
fn a_row_of_weight_zero_is_not_read() {
    let folder = TempDir::new().unwrap();
    let paths = [1.0, f64::NAN].map(|value| {
        safetensors(
            folder.path(),
            &value.to_string(),
            &[tensor("w", DType::F32, &[100], &[value; 100])],
        )
    });
    let job = recipe("mean")
        .input("X", Source::files(paths).unwrap())
        .input("weights", Source::numbers(&[2.0, 0.0]));
    assert_eq!(run(&job).unwrap().report().bytes_read, 400);
}

#[test]
fn every_cut_or_damaged_header_is_an_error_that_names_the_file() {
    let folder = TempDir::new().unwrap();
    let values = tensor("w", DType::F32, &[2, 3], &counting(6));
    for path in [
        safetensors(folder.path(), "bad", std::slice::from_ref(&values)),
        npy(folder.path(), "bad", &values, false, false),
    ] {
        let whole = fs::read(&path).unwrap();
        let attempt = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            run(&recipe("sum").input("X", Source::file(&path)?))
        };
        for len in 0..whole.len() {
            assert_refused(attempt(&whole[..len]), &["bad."]);
        }
        assert_refused(attempt(&[&whole[..], &[0]].concat()), &["bad.", "follow"]);
        for (at, byte) in (0..whole.len() - 24).flat_map(|at| b"9(-\xff".map(|byte| (at, byte))) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            assert!(attempt(&damaged).err().is_none_or(|error| error.to_string().contains("bad.")));
        }
    }
}

#[test]
fn a_failure_leaves_the_old_output_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let mut values = counting(300_000);
    values[299_999] = f64::NAN;
    let (input, output) = (
        npy(folder.path(), "x", &tensor("", DType::F32, &[1, 300_000], &values), false, false),
        folder.path().join("out.npy"),
    );
    fs::write(&output, "old").unwrap();
    let job = recipe("mean")
        .input("X", Source::file(&input).unwrap())
        .output("result", Sink::file(&output));
    assert_refused(run(&job), &["x.npy row 0", "NaN at [299999]"]);
    let job = job.non_finite(aggplan::NonFinite::Keep);
    assert_refused(
        run(&job.clone().report_file(folder.path().join("no/report.json"))),
        &["report.json"],
    );
    assert_refused(
        run(&job.clone().report_file(TempDir::new().unwrap().path())),
        &["not a regular file"],
    );
    assert_refused(run(&job.clone().report_file(&output)), &["two outputs"]);
    let plan = runtime().optimize(&job).unwrap();
    fs::File::options().write(true).open(&input).unwrap().set_len(1000).unwrap();
    assert_refused(plan.run(), &["x.npy", "truncated"]);
    assert_eq!(fs::read_to_string(&output).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_format_that_cannot_hold_the_output_is_refused() {
    let row = [tensor("a", DType::BF16, &[], &[1.0]), tensor("b", DType::BF16, &[], &[1.0])];
    let write = |tensors, path| {
        run(&recipe("sum")
            .input("X", Source::checkpoints([tensors]))
            .output("result", Sink::file(path)))
    };
    assert_refused(write(&row[..], "out.npy"), &["2 tensors", ".safetensors"]);
    assert_refused(write(&row[..1], "out.npy"), &["bf16", "Job::dtype(DType::F32)"]);
    assert_refused(write(&row[..1], "out.h5"), &["out.h5", ".safetensors, .npy"]);
}
