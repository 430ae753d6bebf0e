//! Input past each stated limit is refused, under a cap on memory and on processor time.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
};

use aggplan::{Tensor, aggregators::fcv1};
use itertools::Itertools;
use tempfile::TempDir;

use crate::command::{clients, shell};

#[track_caller]
fn assert_limited(folder: &TempDir, script: &str, words: &str) {
    let done = shell(
        folder.path(),
        &format!("ulimit -v 500000; ulimit -t 20; {script} --memory 32MiB --threads 1"),
    );
    assert!(done.status == 1 && done.errors.contains(words), "{script}: {:.400}", done.errors);
}

#[track_caller]
fn assert_file_limited(name: &str, bytes: impl AsRef<[u8]>, words: &str) {
    let folder = clients(&[1.0]);
    fs::write(folder.path().join(name), bytes).unwrap();
    let arguments =
        if name.ends_with(".agg") { format!("{name} c000*") } else { format!("mean {name}") };
    assert_limited(&folder, &format!("aggplan run {arguments}"), words);
}

fn safetensors(header: String) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn npy_header(shape: &str) -> Vec<u8> {
    let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape})}}\n");
    [&b"\x93NUMPY\x02\x00"[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()
}

#[test]
fn programs() {
    let doubling = (1..60).map(|n| format!("fn f{n}(x) = f{0}(x) + f{0}(x + 1)\n", n - 1)).join("");
    for (body, words) in [
        ("#".repeat(1 << 20), "limit of 1 MiB"),
        (format!("output r = {}X", "(".repeat(100_000)), "100"),
        (format!("output r = {}X", "-".repeat(100_000)), "100"),
        (format!("output r = X{}", " + X".repeat(100_000)), "10000 operations"),
        (format!("{}\noutput r = X", "repeat 2 {\n".repeat(50_000)), "16"),
        (format!("fn f0(x) = x\n{doubling}output r = f59(X)"), "10000 operations"),
    ] {
        assert_file_limited("p.agg", format!("input X: stack\n{body}"), words);
    }
}

#[test]
fn headers_tensors_and_ranks() {
    assert_file_limited(
        "a.safetensors",
        [&100_000_001u64.to_le_bytes()[..], b"{}"].concat(),
        "100 MB",
    );
    assert_file_limited("a.npy", npy_header(&" ".repeat(10_000)), "10000 bytes");
    let fields = format!("{{{}}}", (0..=500_000).map(|n| format!("\"{n}\":\"\"")).format(","));
    assert_file_limited("a.safetensors", safetensors(fields.clone()), "500,000 tensors");
    let report = fcv1::write(&[Tensor::scalar(1).named("a")]).unwrap();
    assert_file_limited(
        "a.fcv1",
        [&report[..4], &report[4..report.len() - 4].repeat(500_001)].concat(),
        "500,000 tensors",
    );
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("model.safetensors.index.json"),
        format!("{{\"weight_map\":{fields}}}"),
    )
    .unwrap();
    assert_limited(&folder, "aggplan run mean .", "500,000 tensors");
    for (rank, words) in [(65, "64 dimensions"), (5_000_000, "64 KiB")] {
        let info =
            format!(r#""dtype":"U8","data_offsets":[0,1],"shape":[{}1]"#, "1,".repeat(rank - 1));
        assert_file_limited("a.safetensors", safetensors(format!(r#"{{"a":{{{info}}}}}"#)), words);
    }
    assert_file_limited("a.npy", npy_header(&"1,".repeat(65)), "64 dimensions");
}

#[test]
fn lines_columns_and_settings() {
    let folder = clients(&[1.0]);
    for (start, format) in
        [("echo a; seq 200000", "csv"), ("true", "csv"), ("echo 1 1:1", "libsvm"), ("true", "mtx")]
    {
        let script =
            format!("({start}; yes 1 | tr -d '\\n') | aggplan run mean - --input-format {format}");
        assert_limited(&folder, &script, "a row is longer");
    }
    assert_file_limited(
        "a.csv",
        format!("{}\n{}", (0..=50_000).format(",x"), (0..=50_000).format(",")),
        "50,000",
    );
    assert_limited(&folder, "aggplan run mean c000* --plan /dev/zero", "limit of 8 MiB");
    assert_limited(&folder, "aggplan run mean c000* --machine /dev/zero", "limit of 1 MiB");
}

#[test]
fn what_is_compressed() {
    let (folder, length) = (TempDir::new().unwrap(), (17u64 << 20).to_le_bytes());
    let checksum = crc32c::crc32c(&length).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&[&length[..], &checksum].concat()).unwrap();
    assert_file_limited("a.tfrecord.gz", gzip.finish().unwrap(), "16 MiB");

    // An array of 257 GiB is stored as the start of a deflated one, and is then said to be deflated.
    for (stored, words) in [(1 << 20, "claims more values"), (257 << 20, "256 GiB")] {
        let (path, mut start) = (
            folder.path().join("a.npz"),
            flate2::write::DeflateEncoder::new(Vec::new(), Default::default()),
        );
        start.write_all(&npy_header(&format!("{},", 257u64 << 28))).unwrap();
        let mut zip = zip::ZipWriter::new(File::create(&path).unwrap());
        zip.start_file(
            "a.npy",
            zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored),
        )
        .unwrap();
        io::copy(&mut start.finish().unwrap().chain(io::repeat(0).take(stored)), &mut zip).unwrap();
        let (file, mut directory) = (zip.finish().unwrap(), [0; 4]);
        File::open(&path)
            .unwrap()
            .read_exact_at(&mut directory, file.metadata().unwrap().len() - 6)
            .unwrap();
        file.write_all_at(&[8], u64::from(u32::from_le_bytes(directory)) + 10).unwrap();
        assert_limited(&folder, "aggplan run mean a.npz", words);
    }
}
