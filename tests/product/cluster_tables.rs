//! Tables that executors read.

use std::sync::Arc;

use aggplan::{Job, Missing, Outputs, Runtime, Source};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_refused, assert_same, double::Double, normal, recipe, report, run, surveys::rows,
    table_folders::folder,
};

fn remotely(mib: u64, job: &Job<'_>) -> aggplan::Result<Outputs> {
    let runtime =
        Runtime::builder().memory(mib << 20).cluster(Arc::new(Double::new(false))).build()?;
    runtime.optimize(&job.clone().constrain("exec=cluster".parse()?))?.run()
}

#[track_caller]
fn assert_same_on_executors(job: &Job<'_>) {
    let remote = remotely(64, job).unwrap();
    let local = run(job).unwrap();
    let plan = &report(&remote)["plan"];
    assert!(plan["staging"]["location"] == "cluster" && plan["passes"][0]["exec"] == "cluster");
    assert!(plan["passes"][0]["cluster"]["tasks"].as_u64() > Some(1), "{plan}");
    assert_same(&remote, &local);
    assert_eq!(remote.report().dropped, local.report().dropped);
}

/// No row group or file ends where a leaf does.
fn warehouse(groups: u32) -> TempDir {
    folder(&[
        ("year=2023/part-0.parquet", rows(0, &[20_001, 0, 7, 15_000], groups)),
        ("year=2023/part-1.parquet", rows(1, &[], groups)),
        ("year=2024/part-0.parquet", rows(2, &[50_000], groups)),
        ("year=2025/part-0.parquet", rows(3, &[9_000, 9_000], groups)),
    ])
}

fn on(name: &str, folder: &TempDir) -> Job<'static> {
    recipe(name).input("X", Source::file(folder.path()).unwrap())
}

#[test]
fn executors_give_the_groups_and_the_bits_of_one_machine() {
    let folder = warehouse(80);
    assert_same_on_executors(&on("stats", &folder));
    assert_same_on_executors(&on("stats", &folder).input("by", Source::column("k")));
    assert_same_on_executors(&on("sum", &folder).input("by", Source::columns(["year", "k"])));
}

#[test]
fn rows_that_are_dropped_or_weigh_nothing_move_no_leaf() {
    let folder = warehouse(80);
    let job = on("mean", &folder).input("weights", Source::column("w"));
    assert_refused(remotely(64, &job), &["part-0.parquet", "missing"]);
    assert_same_on_executors(&job.input("by", Source::column("k")).missing(Missing::Drop));
}

fn csv(seed: u64, rows: usize) -> String {
    let line =
        |(row, value): (usize, &f64)| format!("site {},{value}", (row * 31 + seed as usize) % 170);
    format!("k,v\n{}\n", normal(seed, rows).iter().enumerate().map(line).join("\n"))
}

#[test]
fn each_file_of_text_is_a_split() {
    let folder =
        folder(&[("a.csv", csv(0, 30_000)), ("b.csv", csv(1, 3)), ("c.csv", csv(2, 41_000))]);
    assert_same_on_executors(&on("stats", &folder).input("by", Source::column("k")));
}

#[test]
fn a_total_of_several_files_is_left_to_the_driver() {
    let folder = folder(&[("a.csv", "k,v\np,1\nq,2\n"), ("b.csv", "k,v\np,4\nq,8\nTotal,15\n")]);
    let outputs = remotely(64, &on("sum", &folder).input("by", Source::column("k"))).unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [5.0, 10.0]);
    assert!(outputs.report().warnings.iter().any(|it| it.contains("ran in this process")));
}

#[test]
fn executors_tell_of_a_footnote() {
    let folder = folder(&[("a.csv", csv(0, 300) + "\nSource: made up\n"), ("b.csv", csv(1, 300))]);
    let outputs = remotely(64, &on("sum", &folder).input("by", Source::column("k"))).unwrap();
    assert_eq!(outputs.report().warnings, [""; 0]);
    assert!(outputs.report().notices.concat().contains("a.csv line 303 is left out"));
}

#[test]
fn keys_that_executors_cannot_send_are_left_to_the_driver() {
    let folder = warehouse(60_000);
    let job = on("sum", &folder).input("by", Source::column("k"));
    let outputs = remotely(16, &job).unwrap();
    assert!(outputs.report().warnings.iter().any(|it| it.contains("ran in this process")));
    assert_same(&outputs, &run(&job).unwrap());
}

#[test]
fn a_small_table_stays_on_the_driver() {
    let folder = warehouse(80);
    let mut cluster = Double::new(false);
    cluster.profile = aggplan::cluster::ClusterProfile::new(50, 4);
    let runtime = Runtime::builder().cluster(Arc::new(cluster)).build().unwrap();
    let job = on("stats", &folder).input("by", Source::column("k"));
    assert!(!runtime.optimize(&job).unwrap().explain().contains("the cluster"));
}
