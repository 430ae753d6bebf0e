//! Programs that are fed one contribution at a time.

use aggplan::{
    Arrivals, Contribution, DType, Job, NonFinite, Runtime, Sink, Source, Tensor, TensorSpec,
};
use itertools::Itertools;

use crate::{assert_refused, normal, recipe, run, runtime, support::tensor};

const WIDTH: usize = 3000;

fn update(client: u64) -> Vec<Tensor> {
    vec![
        tensor("w", DType::F32, &[WIDTH], &normal(client, WIDTH)),
        tensor("steps", DType::I64, &[], &[(client * client) as f64]),
        tensor("b", DType::F16, &[3], &normal(!client, 3)),
    ]
}

fn start(runtime: &Runtime, job: Job<'static>, expected: u64) -> Arrivals {
    let specs =
        update(0).iter().map(|it| TensorSpec::new(it.name(), it.dtype(), it.shape())).collect_vec();
    Arrivals::start(runtime, job, &specs, expected).unwrap()
}

fn contribution(client: u64) -> Contribution {
    Contribution::new(format!("client {client}"), update(client).into_iter().rev())
        .number("samples", (client % 4) as f64)
}

#[test]
fn every_program_gives_the_bits_of_a_batch_and_stores_only_what_it_must() {
    let (updates, tight) =
        ((0..200).map(update).collect_vec(), Runtime::builder().memory(2 << 20).build().unwrap());
    let clipped =
        recipe("clipped_mean").input("base", Source::tensors(update(999))).param("bound", 60);
    for (job, stores) in [
        (recipe("mean"), "nothing"),
        (clipped.clone().output("result", Sink::memory()), "integers"),
        (clipped, "integers"),
        (recipe("median"), "all"),
        (recipe("krum").param("faulty", 3), "all"),
    ] {
        let is_weighted = job.program().inputs().iter().any(|input| input.name == "weights");
        let with = |weights| {
            if is_weighted { job.clone().input("weights", weights) } else { job.clone() }
                .reproducible()
        };
        let weights = (0..200).map(|client| f64::from(client % 4)).collect_vec();
        let expected = run(&with(Source::array(weights.leak(), &[200]).unwrap())
            .input("X", Source::checkpoints(&updates)))
        .unwrap();
        // Far more come than were expected.
        let arrivals = start(&tight, with(Source::column("samples")), 10);
        let plan = arrivals.explain().to_owned();
        assert_eq!(
            (plan.contains("Staging"), plan.contains("spilled as they come")),
            (stores == "all", stores == "integers"),
            "{plan}"
        );
        (0..200).for_each(|client| arrivals.add(contribution(client)).unwrap());
        assert!(arrivals.finish().unwrap().iter().eq(expected.iter()), "{plan}");
    }
}

#[test]
fn a_rejected_contribution_leaves_the_round_usable() {
    for name in ["mean", "geometric_median"] {
        let arrivals =
            start(&runtime(), recipe(name).input("weights", Source::column("samples")), 5);
        let changed = |at: usize, other: Tensor| {
            let mut tensors = update(1);
            tensors[at] = other;
            Contribution::new("eve", tensors).number("samples", 1.0)
        };
        for (bad, word) in [
            (changed(2, tensor("b", DType::F16, &[3], &[0.0, f64::NAN, 0.0])), "NaN"),
            (changed(2, tensor("b", DType::F16, &[1, 3], &[0.0; 3])), "[1, 3]"),
            (changed(2, tensor("c", DType::F16, &[3], &[0.0; 3])), "missing"),
            (changed(1, tensor("steps", DType::F32, &[], &[0.0])), "f32"),
            (Contribution::new("eve", update(1)), "samples"),
            (Contribution::new("eve", update(1)).number("samples", -1.0), "negative"),
        ] {
            let message = arrivals.add(bad).unwrap_err().to_string();
            assert!(message.contains("eve") && message.contains(word), "{message}");
        }
        std::thread::scope(|scope| {
            for _ in 0..4 {
                let anonymous = Contribution::anonymous("a row", update(3)).number("samples", 3.0);
                scope.spawn(|| arrivals.add(anonymous).unwrap());
            }
        });
        assert_eq!(arrivals.finish().unwrap().get("result").unwrap().tensors(), update(3));
    }
}

#[test]
fn contributions_can_be_dropped_and_have_keys() {
    let job = recipe("stats").input("by", Source::column("site")).non_finite(NonFinite::Drop);
    let arrivals =
        Arrivals::start(&runtime(), job, &[TensorSpec::new("", DType::F64, &[])], 1).unwrap();
    for (site, value) in [("z", f64::NAN), ("y", 1.0), ("x", 2.0), ("y", 5.0)] {
        arrivals
            .add(Contribution::anonymous(site, [Tensor::scalar(value)]).key("site", site))
            .unwrap();
    }
    let outputs = arrivals.finish().unwrap();
    assert_eq!(
        (outputs.values::<f64>("mean").unwrap(), &outputs.report().dropped[..]),
        (&[3.0, 2.0][..], &["z".to_owned()][..])
    );
}

#[test]
fn a_round_that_is_empty_or_abandoned_frees_its_budget_and_leaves_no_file() {
    let (runtime, folder) = (runtime(), tempfile::TempDir::new().unwrap());
    let job = || recipe("mean").output("result", Sink::file(folder.path().join("out.safetensors")));
    assert_refused(start(&runtime, job(), 5).finish(), &["no rows"]);
    start(&runtime, job(), 5).add(contribution(1)).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let refusal =
        Arrivals::start(&runtime, recipe("krum"), &[TensorSpec::new("w", DType::F32, &[2])], 5)
            .unwrap_err();
    assert!(refusal.to_string().contains("faulty"));
}

fn start_of_scalars(job: Job<'static>) -> Arrivals {
    Arrivals::start(&runtime(), job, &[TensorSpec::new("", DType::F64, &[])], 9).unwrap()
}

fn scalar(client: &str, value: f64) -> Contribution {
    Contribution::new(client, [Tensor::scalar(value)])
}

#[test]
fn a_client_is_counted_once() {
    for name in ["mean", "median"] {
        let arrivals = start_of_scalars(recipe(name));
        // One that is refused does not use up the name.
        assert!(arrivals.add(scalar("eve", f64::NAN)).is_err());
        for (client, value) in [("ada", 1.0), ("bob", 2.0), ("eve", 3.0)] {
            arrivals.add(scalar(client, value)).unwrap();
        }
        for _ in 0..2 {
            let refusal = arrivals.add(scalar("eve", 100.0)).unwrap_err().to_string();
            assert!(refusal.contains("eve") && refusal.contains("already"), "{refusal}");
        }
        assert_eq!(arrivals.finish().unwrap().values::<f64>("result").unwrap(), [2.0]);
    }
}

#[test]
fn a_client_that_is_left_out_counts_as_one_of_the_faulty() {
    let job = recipe("trimmed_mean").param("trim_count", 3).non_finite(NonFinite::Drop);
    let arrivals = start_of_scalars(job);
    arrivals.leave_out("eve");
    arrivals.leave_out("eve");
    arrivals.leave_out("ada");
    let values = [("ada", 1.0), ("bob", 2.0), ("cy", 3.0), ("di", 7.0), ("ed", 99.0)];
    for (client, value) in values.into_iter().chain([("mallory", f64::NAN)]) {
        arrivals.add(scalar(client, value)).unwrap();
    }
    let outputs = arrivals.finish().unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [4.0]);
    assert_eq!(outputs.report().dropped, ["mallory", "eve"]);
    assert_eq!(outputs.report().dropped_count, 2);
}

#[test]
fn a_missing_key_is_not_an_empty_one() {
    let sum_by = crate::program("input by: per_row\noutput result = sum(X, by = by)");
    let arrivals = start_of_scalars(sum_by.input("by", Source::column("site")));
    arrivals.add(scalar("ada", 1.0).key("site", "")).unwrap();
    arrivals.add(scalar("bob", 2.0).null_key("site")).unwrap();
    arrivals.add(scalar("cy", 4.0).null_key("site")).unwrap();
    assert_eq!(arrivals.finish().unwrap().values::<f64>("result").unwrap(), [1.0, 6.0]);
}

#[test]
fn rounds_that_share_a_budget_all_finish_or_are_refused_as_they_start() {
    let specs =
        update(0).iter().map(|it| TensorSpec::new(it.name(), it.dtype(), it.shape())).collect_vec();
    let updates = (0..40).map(update).collect_vec();
    // A median is planned again as it finishes, here for more rows than were expected.
    for name in ["mean", "median"] {
        let job = recipe(name).reproducible();
        let expected = run(&job.clone().input("X", Source::checkpoints(&updates))).unwrap();
        let runtime = Runtime::builder().memory(1 << 20).build().unwrap();
        let mut rounds = Vec::new();
        let refusal = loop {
            match Arrivals::start(&runtime, job.clone(), &specs, 10) {
                Ok(round) => rounds.push(round),
                Err(refusal) => break refusal.to_string(),
            }
        };
        assert!(rounds.len() >= 2 && refusal.contains("unfinished"), "{refusal}");
        for client in 0..40 {
            for round in &rounds {
                round.add(contribution(client)).unwrap();
            }
        }
        for round in rounds {
            assert!(round.finish().unwrap().iter().eq(expected.iter()));
        }
        // All of the budget is free again.
        let again = start(&runtime, job, 60);
        again.add(contribution(1)).unwrap();
        again.finish().unwrap();
    }
}
