//! Patterns of tensor names, and the buffers that recipes know by them.

use aggplan::{DType, Job, Source, Tensor};

use crate::{assert_close, assert_refused, expression, recipe, result, run, support::tensor};

fn model(buffer: &str, weight: f64, variance: f64) -> [Tensor; 2] {
    [tensor("w", DType::F64, &[], &[weight]), tensor(buffer, DType::F64, &[], &[variance])]
}

fn on_models<'a>(job: Job<'a>, [base, rows @ ..]: &'a [[Tensor; 2]; 3]) -> Job<'a> {
    job.input("X", Source::checkpoints(rows)).input("base", Source::checkpoints([base]))
}

fn models(buffer: &str) -> [[Tensor; 2]; 3] {
    [model(buffer, 1.0, 0.04), model(buffer, 2.0, 0.01), model(buffer, 2.0, 0.01)]
}

#[test]
fn a_variance_takes_the_mean_under_each_frameworks_name() {
    let names =
        ["bn.running_var", "bn/moving_variance", "bn/moving_variance:0", "batch_stats/bn/var"];
    for name in names {
        let models = models(name);
        for job in [
            recipe("fedadam").param("rate", 0.1),
            recipe("fedavgm").param("rate", 3),
            recipe("task_arithmetic"),
            recipe("ties").param("density", 1).param("scale", 2),
            recipe("dare").param("density", 0.5),
        ] {
            let outputs = run(&on_models(job, &models)).unwrap();
            let tensors = outputs.get("result").unwrap().tensors();
            let variance = tensors.iter().find(|it| it.name() == name).unwrap();
            assert_close(variance.values().unwrap(), &[0.01], 1e-12);
        }
    }
}

#[test]
fn a_given_pattern_must_match_and_a_default_need_not() {
    let models = models("other");
    let job = on_models(recipe("task_arithmetic"), &models);
    assert_eq!(run(&job).unwrap().report().warnings, [""; 0]);
    assert_eq!(result(&job.clone().param("buffers", "")), result(&job));
    assert_refused(run(&job.clone().param("buffers", "oth*,*typo")), &["`buffers`", "\"*typo\""]);
    // The tensor is there, though the job leaves it out.
    run(&job.param("buffers", "other").exclude("other")).unwrap();
}

#[test]
fn a_programs_own_pattern_that_matches_nothing_warns() {
    let models = models("other");
    let warnings = |pattern: &str| {
        let job = expression(&format!("mean(X) * matches(X, {pattern:?})"));
        run(&job.input("X", Source::checkpoints(&models))).unwrap().report().warnings.join("; ")
    };
    assert!(warnings("othre").contains("\"othre\" matches no tensor"));
    assert_eq!(warnings("oth*") + &warnings(""), "");
}

#[test]
fn seeds_that_an_f64_cannot_tell_apart_are_refused() {
    let models = models("other");
    let job = on_models(recipe("dare").param("density", 0.5), &models);
    assert_refused(run(&job.param("seed", (1u64 << 60) + 7)), &["seed", "2^53"]);
}
