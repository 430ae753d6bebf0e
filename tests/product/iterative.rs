//! The iterative recipes against their definitions.

use aggplan::{DType, Outputs, Source};
use itertools::Itertools;

use crate::{
    assert_refused, normal, recipe, result, run,
    support::{floats, tensor},
};

fn column(values: &[f64]) -> Source<'_> {
    Source::array(values, &[values.len(), 1]).unwrap()
}

fn get(outputs: &Outputs, name: &str) -> Vec<f64> {
    floats(&outputs.get(name).unwrap().tensors()[0])
}

#[test]
fn robust_recipes_return_identical_rows_and_carry_integers() {
    let weights = normal(0, 30_000);
    let rows = [7.0, 9.0, 8.0].map(|steps| {
        [tensor("steps", DType::I64, &[], &[steps]), tensor("w", DType::F32, &[30_000], &weights)]
    });
    for job in
        [recipe("geometric_median"), recipe("krum").param("faulty", 0).param("keep_count", 3)]
    {
        let outputs = run(&job.input("X", Source::checkpoints(&rows))).unwrap();
        assert_eq!(outputs.get("result").unwrap().tensors(), &rows[2]);
    }
}

#[test]
fn krum_scores_each_row_by_its_nearest_neighbors() {
    let job = recipe("krum").input("X", column(&[0.0, 1.0, 2.0, 6.0, 9.0])).param("faulty", 1);
    let outputs = run(&job).unwrap();
    assert_eq!(
        (get(&outputs, "result"), get(&outputs, "scores")),
        (vec![1.0], vec![5.0, 2.0, 5.0, 25.0, 58.0])
    );
    assert_eq!(result(&job.clone().param("keep_count", 2)), [0.5]);
    assert_eq!(result(&job.clone().param("neighbors", 4)), [2.0]);
    assert_refused(run(&job.clone().param("faulty", 2)), &["faulty = 2", "7 rows"]);
    assert_refused(run(&job.param("keep_count", 6)), &["keep_count"]);
}

#[test]
fn krum_reads_little_of_the_rows_that_it_does_not_keep() {
    let (folder, x) = (
        tempfile::TempDir::new().unwrap(),
        tensor("", DType::F32, &[32, 40_000], &normal(0, 32 * 40_000)),
    );
    let source = Source::file(crate::support::npy(folder.path(), "x", &x, false, false)).unwrap();
    let outputs = run(&recipe("krum")
        .input("X", source)
        .param("faulty", 3)
        .constrain("cache=none".parse().unwrap()))
    .unwrap();
    let best = get(&outputs, "scores").into_iter().position_min_by(f64::total_cmp).unwrap();
    assert_eq!(get(&outputs, "result"), floats(&x)[best * 40_000..][..40_000]);
    assert!(outputs.report().bytes_read < x.bytes().len() as u64 * 3 / 2 + 1);
}

#[test]
fn kmeans_finds_clusters_and_an_empty_one_keeps_its_center() {
    let job = recipe("kmeans").input("X", column(&[0.0, 2.0, 10.0, 12.0])).param("k", 3);
    let outputs = run(&job.clone().input("start", column(&[0.0, 99.0, 2.0]))).unwrap();
    assert_eq!(
        ["centers", "labels", "inertia"].map(|name| get(&outputs, name)),
        [vec![1.0, 99.0, 11.0], vec![0.0, 0.0, 2.0, 2.0], vec![4.0]]
    );
    assert_refused(run(&job.clone().input("start", column(&[0.0, 1.0]))), &["`start`", "3 groups"]);
    assert_refused(run(&job.param("k", 5)), &["number of rows"]);

    let blobs = normal(1, 800)
        .iter()
        .zip(0..)
        .map(|(noise, at)| noise + f64::from(50 * (at % 8)))
        .collect_vec();
    for seed in 0..8 {
        let outputs =
            run(&recipe("kmeans").input("X", column(&blobs)).param("k", 8).param("seed", seed))
                .unwrap();
        assert!(get(&outputs, "inertia")[0] < 900.0, "seed {seed}");
    }
    let same = run(&recipe("kmeans").input("X", column(&[4.0; 5])).param("k", 3)).unwrap();
    assert_eq!(get(&same, "inertia"), [0.0]);
    assert!(same.report().warnings[0].starts_with("2 of the 3 clusters have no rows"));
}
