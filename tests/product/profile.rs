//! `aggplan calibrate`, and which machine profile prices a plan.

use std::fs;

use aggplan::{DType, Machine, Runtime, Source};
use serde_json::Value;

use crate::{
    command::{clients, shell},
    recipe,
};

#[test]
fn calibration_measures_every_number_and_later_runs_use_it() {
    let folder = clients(&[1.0, 2.0]);
    let profile = |more: &str| {
        let done = shell(folder.path(), &format!("aggplan explain mean c* {more}"));
        done.out
            .lines()
            .find_map(|line| line.strip_prefix("Profile: "))
            .map_or(done.errors, str::to_owned)
    };
    assert_eq!(profile(""), "built-in");

    let done =
        shell(folder.path(), "mkdir tmp; aggplan calibrate --threads 2 --temp-dir tmp; rmdir tmp");
    let saved = folder.path().join("settings/aggplan/machine.json");
    assert_eq!(
        (done.status, fs::read_to_string(&saved).unwrap()),
        (0, done.out.clone()),
        "{}",
        done.errors
    );
    let [measured, built_in]: [Value; 2] =
        [done.out, Machine::default().to_json()].map(|it| serde_json::from_str(&it).unwrap());
    // A machine may really have the built-in sizes of caches.
    let mut fields =
        built_in.as_object().unwrap().iter().filter(|it| !it.0.ends_with("cache_bytes"));
    assert!(
        fields.all(|(name, value)| (measured[name] == *value) == (name == "version")),
        "{measured}"
    );
    assert_eq!(profile(""), saved.to_str().unwrap());

    fs::write(&saved, "{\"version\": 2}").unwrap();
    assert!(profile("").contains("version 2") && profile("").contains("aggplan calibrate"));
    fs::write(folder.path().join("own.json"), "{}").unwrap();
    assert_eq!(profile("--machine own.json"), "own.json");
}

#[test]
fn a_place_that_cannot_be_written_is_refused() {
    let done = shell(clients(&[]).path(), "aggplan calibrate -o nowhere/machine.json");
    assert!(done.status == 1 && done.errors.contains("nowhere"), "{}", done.errors);
}

#[test]
fn files_past_the_systems_cache_are_priced_at_the_rate_of_the_disk() {
    let seconds_per_value = |values: usize| {
        let stack = Source::described_checkpoints(64, &[("w", DType::F32, &[values])]).unwrap();
        let job = recipe("mean").input("X", stack);
        let runtime = Runtime::builder().memory(8 << 30).threads(2).build().unwrap();
        runtime.optimize(&job).unwrap().estimated_seconds() / (64 * values) as f64
    };
    let of_disk = 4.0 / Machine::default().disk_bandwidth;
    assert!(
        seconds_per_value(10_000_000) < of_disk / 2.0 && seconds_per_value(100_000_000) > of_disk
    );
}
