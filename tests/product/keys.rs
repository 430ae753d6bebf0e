//! Which keys are one group, and how a group's key is shown.

use aggplan::{FrameColumn, Job, Runtime, Sink, Source, Tensor};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{program, run, table};

pub fn sums_by<'a>(stack: Source<'a>, keys: &[&str]) -> Job<'a> {
    program("input by: per_row\noutput result = sum(X, by = by)")
        .input("X", stack)
        .input("by", Source::columns(keys.iter().copied()))
}

/// The first field of each group's key, with the group's sum.
pub fn groups(job: &Job<'_>) -> Vec<(Option<String>, f64)> {
    let outputs = run(job).unwrap();
    assert_eq!(outputs.report().warnings, [""; 0]);
    let keys = outputs.get("result").unwrap().key_values(0);
    let keys = keys.map(|key| key.map(|text| String::from_utf8_lossy(text).into_owned()));
    keys.zip_eq(outputs.values::<f64>("result").unwrap().iter().copied()).collect()
}

pub fn group(key: &str, sum: f64) -> (Option<String>, f64) {
    (Some(key.into()), sum)
}

#[test]
fn two_forms_of_a_letter_are_one_group_that_shows_the_first() {
    let text =
        "k,l,v\ncafe\u{301},\u{c5},1\ntea,x,2\ncaf\u{e9},A\u{30a},4\ncafe\u{301},\u{212b},8\n";
    for keys in [&["k"][..], &["k", "l"]] {
        let found = groups(&sums_by(table("in.csv", text), keys));
        assert_eq!(found, [group("cafe\u{301}", 13.0), group("tea", 2.0)]);
    }
}

#[test]
fn forms_are_one_group_when_the_keys_do_not_fit() {
    const KEYS: usize = 30_000;
    let lines = ["e\u{301}", "\u{e9}"].iter().cartesian_product(0..KEYS);
    let text = lines.map(|(letter, number)| format!("{letter}{number},1")).join("\n");
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.csv");
    let job = sums_by(table("in.csv", format!("k,v\n{text}")), &["k"]);
    let job = job.output("result", Sink::file(&path));
    Runtime::builder().memory(1 << 20).build().unwrap().optimize(&job).unwrap().run().unwrap();
    let expected = (0..KEYS).map(|number| format!("e\u{301}{number},2.0\n")).join("");
    assert!(std::fs::read_to_string(path).unwrap() == format!("k,v\n{expected}"));
}

#[test]
fn a_null_key_is_not_the_empty_text() {
    let codes = Tensor::new(&[4], &[0i32, -1, 1, 0]).unwrap().named("k");
    let values = Tensor::new(&[4], &[1.0, 2.0, 4.0, 8.0]).unwrap().named("v");
    let texts = vec!["".into(), "a,\"b\"".into()];
    let columns = [FrameColumn::texts(codes, texts), FrameColumn::numbers(values)];
    let job = sums_by(Source::frame("it", columns).unwrap(), &["k"]);
    assert_eq!(groups(&job), [group("", 9.0), (None, 2.0), group("a,\"b\"", 4.0)]);

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.csv");
    run(&job.output("result", Sink::file(&path))).unwrap();
    let written = std::fs::read_to_string(path).unwrap();
    assert_eq!(written, "k,v\n\"\",9.0\n,2.0\n\"a,\"\"b\"\"\",4.0\n");
}
