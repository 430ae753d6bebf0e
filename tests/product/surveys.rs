//! Tables whose keys are numbered first, so that no row is stored.

use aggplan::{Job, Missing, Outputs, Runtime, Source};
use itertools::Itertools;
use parquet::file::properties::WriterProperties;

use crate::{
    assert_same, normal,
    parquet::{Values, doubles, written_with},
    recipe, report,
};

const FIELDS: &str =
    "optional binary k (UTF8); optional double w; optional double a; optional double b;";

/// Parquet with row groups of these sizes. `b` has nulls, and `w` has zeros and nulls.
pub fn rows(seed: u64, row_groups: &[usize], groups: u32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let row_group = |&rows: &usize| {
        let key = |number: u32| (number > 0).then(|| format!("key {number}"));
        let keys = (0..rows).map(|_| key(random.u32(..groups))).collect();
        let weight = |number: u8| (number < 50).then(|| f64::from(number % 4));
        let weights = (0..rows).map(|_| weight(random.u8(..51))).collect();
        let sometimes = (0..rows).map(|_| (random.u8(..9) > 0).then(|| random.f64())).collect();
        let values = doubles(&normal(random.u64(..), rows));
        vec![Values::Texts(keys), Values::Doubles(weights), values, Values::Doubles(sometimes)]
    };
    let row_groups = row_groups.iter().map(row_group).collect_vec();
    std::fs::read(written_with(WriterProperties::builder(), FIELDS, &row_groups)).unwrap()
}

fn by_keys(name: &str, groups: u32) -> Job<'static> {
    let stack = crate::table("t.parquet", rows(0, &[30_000, 5, 20_000], groups));
    recipe(name).input("X", stack).input("by", Source::column("k"))
}

fn within(mib: u64, job: &Job<'_>) -> Outputs {
    let runtime = Runtime::builder().memory(mib << 20).threads(2).build().unwrap();
    runtime.optimize(job).unwrap().run().unwrap()
}

fn unstaged(job: &Job<'static>) -> Job<'static> {
    job.clone().constrain("cache=none".parse().unwrap())
}

fn is_surveyed(outputs: &Outputs) -> bool {
    report(outputs)["plan"]["staging"]["survey"] == true
}

/// A saved loop needs a staging.
fn staged(job: &Job<'static>) -> Outputs {
    let folder = tempfile::TempDir::new().unwrap();
    let outputs = within(256, &job.clone().resume_dir(folder.path()));
    assert!(!is_surveyed(&outputs));
    outputs
}

#[test]
fn a_survey_gives_the_groups_and_the_bits_of_a_staging() {
    let weighted =
        by_keys("mean", 20_000).input("weights", Source::column("w")).missing(Missing::Drop);
    for job in [by_keys("stats", 300), by_keys("median", 200), weighted] {
        let surveyed = within(64, &unstaged(&job));
        let staged = staged(&job);
        assert!(is_surveyed(&surveyed));
        assert_same(&surveyed, &staged);
        assert_eq!(surveyed.report().dropped, staged.report().dropped);
    }
}

#[test]
fn keys_that_do_not_fit_are_staged_after_all() {
    let folder = tempfile::TempDir::new().unwrap();
    let written = |mib: u64| {
        let path = folder.path().join(format!("{mib}.csv"));
        let job = by_keys("sum", 1 << 30).output("result", aggplan::Sink::file(&path));
        (is_surveyed(&within(mib, &unstaged(&job))), std::fs::read(path).unwrap())
    };
    let (is_tight_surveyed, tight) = written(8);
    let (is_roomy_surveyed, roomy) = written(256);
    assert!(!is_tight_surveyed && is_roomy_surveyed && tight == roomy);
}

#[test]
fn a_pinned_survey_is_made_again() {
    let job = by_keys("stats", 300);
    let pinned = crate::runtime().optimize(&unstaged(&job)).unwrap().pin();
    assert!(is_surveyed(&within(64, &job.pinned(pinned))));
}
