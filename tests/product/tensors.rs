//! Reductions within tensors, and work at their level.

use aggplan::{DType, Job, Runtime, Source, Tensor};
use tempfile::TempDir;

use crate::{
    assert_close, expression, normal, program, recipe, result, run,
    support::{floats, safetensors, tensor},
};

/// A model of the tensors `t0`, `t1` and so on.
fn model(tensors: &[&[f64]]) -> Vec<Tensor> {
    let named = |(at, values): (usize, &&[f64])| {
        tensor(&format!("t{at}"), DType::F64, &[values.len()], values)
    };
    tensors.iter().enumerate().map(named).collect()
}

#[test]
fn each_tensor_gets_one_result_which_stands_for_its_values() {
    let rows =
        [model(&[&[3.0, 4.0], &[], &[1.0, 2.0, 6.0]]), model(&[&[0.0, 1.0], &[], &[2.0; 3]])];
    for (formula, first, last) in [
        ("sum(tensor_sum(X))", 8.0, 15.0),
        ("tensor_sum(min(X))", 1.0, 5.0),
        ("sum(tensor_mean(X))", 4.0, 5.0),
        ("median(tensor_min(X))", 1.5, 1.5),
        ("max(tensor_max(X) - tensor_min(X))", 1.0, 5.0),
        ("max(tensor_norm(X) ^ 2)", 25.0, 41.0),
        ("min(tensor_dot(X, max(X)))", 4.0, 20.0),
        ("mean(tensor_sum(X), weights = index(X))", 1.0, 6.0),
        ("sum(tensor_max(X) * matches(X, \"t2\"))", 0.0, 8.0),
        ("max(sum(tensor_sum(X), by = index(X), groups = 2))", 7.0, 9.0),
    ] {
        let job = expression(formula).input("X", Source::checkpoints(&rows));
        let each = result(&job);
        assert_close(&[each[0], each[2]], &[first, last], 1e-14);
        let job = expression(&format!("{formula} + 0 * min(X)"));
        let all = result(&job.input("X", Source::checkpoints(&rows)));
        assert_close(&all, &[first, first, last, last, last], 1e-14);
    }
}

#[test]
fn tensors_of_integers_are_reduced_exactly() {
    let large = (1i64 << 60) + 1;
    let of = |name, values: &[i64]| Tensor::new(&[values.len()], values).unwrap().named(name);
    let rows = [vec![of("a", &[large, 2]), of("b", &[]), of("c", &[5])]];
    for (formula, first, last) in
        [("max(tensor_sum(X))", large + 2, 5), ("sum(tensor_max(X) - tensor_min(X))", large - 2, 0)]
    {
        let outputs = run(&expression(formula).input("X", Source::checkpoints(&rows))).unwrap();
        let tensors = outputs.get("result").unwrap().tensors();
        assert_eq!(tensors[0].values::<i64>().unwrap(), [first]);
        assert_eq!(tensors[2].values::<i64>().unwrap(), [last]);
    }
}

#[test]
fn slerp_turns_each_tensor_by_its_own_angle() {
    let base = [model(&[&[1.0, 0.0], &[2.0, 2.0], &[0.0]])];
    let tuned = [model(&[&[0.0, 1.0], &[4.0, 4.0], &[3.0]])];
    let job = Job::recipe("slerp")
        .unwrap()
        .input("X", Source::checkpoints(&tuned))
        .input("base", Source::checkpoints(&base))
        .param("t", 1.0 / 3.0);
    let outputs = run(&job).unwrap();
    let found: Vec<_> = outputs.get("result").unwrap().tensors().iter().flat_map(floats).collect();
    assert_close(&found, &[0.75f64.sqrt(), 0.5, 8.0 / 3.0, 8.0 / 3.0, 1.5], 1e-14);
    assert!(outputs.report().warnings.is_empty());
}

#[test]
fn a_loop_ends_for_each_tensor_apart_under_every_sweep() {
    let rows = [model(&[&[16.0, 0.0], &[], &[0.5], &[3.0, 0.0, 0.0]])];
    for (repeat, expected) in [
        ("repeat 9 { z = z / 2 } until tensor_norm(z) < 1", [0.5, 0.25, 0.75]),
        ("repeat 9 while tensor_norm(z) >= 1 { z = z / 2 }", [0.5, 0.5, 0.75]),
        ("repeat 3 { z = z / 2 } until z < 1", [2.0, 0.25, 0.75]),
        ("repeat 3 {\nif false { unused = z }\nz = z / 2\n} until z < 1", [2.0, 0.25, 0.75]),
        (
            "repeat 3 {\nrepeat 0 { z = z * 9 } until z > 1\nz = z / 2\n} until z < 1",
            [2.0, 0.25, 0.75],
        ),
    ] {
        for sweep in ["sweep=tensors", "sweep=columns"] {
            let job = program(&format!("z = max(X)\n{repeat}\noutput result = z"));
            let job = job.input("X", Source::checkpoints(&rows)).constrain(sweep.parse().unwrap());
            let [first, second, third] = expected;
            assert_eq!(result(&job), [first, 0.0, second, third, 0.0, 0.0], "{repeat}, {sweep}");
        }
    }
}

#[test]
fn a_sweep_by_tensors_reads_once_and_changes_no_bit() {
    let folder = TempDir::new().unwrap();
    let paths = [0, 1, 2, 3].map(|seed| {
        let values = normal(seed, 12 * 70_001);
        let tensors = model(&values.chunks(70_001).collect::<Vec<_>>());
        safetensors(folder.path(), &format!("model{seed}"), &tensors)
    });
    let job = recipe("ties").param("density", 0.3).input("X", Source::files(&paths[1..]).unwrap());
    let job = job.input("base", Source::file(&paths[0]).unwrap());
    let runtime = Runtime::builder().memory(32 << 20).threads(2).build().unwrap();
    let [by_tensors, at_once] = ["sweep=tensors", "cache=none"].map(|constraint| {
        let job = job.clone().constrain(constraint.parse().unwrap());
        runtime.optimize(&job).unwrap().run().unwrap()
    });
    let bytes = 4 * 12 * 70_001 * 8;
    assert!(by_tensors.report().bytes_read < bytes + bytes / 100);
    assert!(at_once.report().bytes_read >= 2 * bytes);
    assert!(by_tensors.iter().eq(at_once.iter()));
}

#[test]
fn a_pack_takes_its_own_part_of_what_a_loop_across_tensors_leaves() {
    let of = |name, dtype, values: &[f64]| tensor(name, dtype, &[values.len()], values);
    let rows = [vec![of("a", DType::F64, &[1.0, 2.0]), of("b", DType::F32, &[7.0])]];
    let job = program(
        "each = tensor_sum(X)
        all = sum(each)
        repeat 2 {
            each = each + row_max(X * all)
            all = all / 10
        }
        output result = sum(each + all * X)",
    );
    let job = job.input("X", Source::checkpoints(&rows));
    assert_eq!(result(&job.clone().constrain("sweep=tensors".parse().unwrap())), result(&job));
}

#[test]
fn compare_has_a_number_for_each_model_and_tensor() {
    let base = [model(&[&[1.0, 0.0], &[1.0]])];
    let tuned = [model(&[&[4.0, 4.0], &[1.0]]), model(&[&[1.0, 0.0], &[3.0]])];
    let job = recipe("compare").input("X", Source::checkpoints(&tuned));
    let outputs = run(&job.input("base", Source::checkpoints(&base))).unwrap();
    let distances = outputs.get("distance").unwrap().tensors().iter().map(floats);
    assert_eq!(distances.collect::<Vec<_>>(), [[5.0, 0.0], [0.0, 2.0]]);
}
