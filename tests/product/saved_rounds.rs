//! Rounds that are saved, and merged into others.

use std::{fs, ops::Range, path::Path};

use aggplan::{
    Arrivals, Contribution, DType, Job, NonFinite, Outputs, Result, Runtime, SavedRound, Source,
    Tensor, TensorSpec,
};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_close, normal, program, recipe, runtime,
    support::{floats, tensor},
};

const WIDTH: usize = 10_000;

fn update(client: u64) -> Vec<Tensor> {
    let mut values = normal(client, WIDTH);
    if client == 2 {
        values[5] = f64::NAN;
    }
    vec![
        tensor("w", DType::F64, &[WIDTH], &values),
        tensor("steps", DType::I64, &[], &[(client * client) as f64]),
    ]
}

/// `is_reversed` lists the tensors in another order, as another server may.
fn start(runtime: &Runtime, job: &Job<'static>, is_reversed: bool) -> Arrivals {
    let mut specs =
        update(0).iter().map(|it| TensorSpec::new(it.name(), it.dtype(), it.shape())).collect_vec();
    if is_reversed {
        specs.reverse();
    }
    Arrivals::start(runtime, job.clone().non_finite(NonFinite::Drop), &specs, 10).unwrap()
}

fn round(job: &Job<'static>, clients: Range<u64>) -> Arrivals {
    let arrivals = start(&runtime(), job, clients.start > 0);
    add(&arrivals, clients);
    arrivals
}

fn add(arrivals: &Arrivals, clients: Range<u64>) {
    for client in clients {
        let row = Contribution::new(format!("c{client}"), update(client));
        arrivals.add(row.number("samples", (client % 4) as f64)).unwrap();
    }
}

fn merge(arrivals: &Arrivals, path: &Path) -> Result<()> {
    arrivals.merge(SavedRound::open(path)?)
}

fn all_values(outputs: Outputs) -> Vec<f64> {
    let dropped = outputs.report().dropped_count as f64;
    let tensors = outputs.into_iter().flat_map(|output| {
        output.into_tensors().into_iter().sorted_by_key(|it| it.name().to_owned())
    });
    tensors.flat_map(|it| floats(&it)).chain([dropped]).collect()
}

fn jobs() -> Vec<Job<'static>> {
    let based = |name| recipe(name).input("base", Source::tensors(update(99))).param("bound", 60);
    let weighed = |job: Job<'static>| job.input("weights", Source::column("samples"));
    vec![
        weighed(recipe("mean")),
        weighed(recipe("mean").param("exact", 1)),
        weighed(based("clipped_mean")),
        based("dp_fedavg")
            .param("noise", 0)
            .param("clients", 9)
            .param("quantile", 0.5)
            .param("count_noise", 0),
        recipe("stats"),
        recipe("median"),
        recipe("krum").param("faulty", 2),
    ]
}

#[test]
fn a_round_goes_on_with_its_bits_and_several_add_up() {
    let folder = TempDir::new().unwrap();
    let east = folder.path().join("east");
    let west = folder.path().join("west");
    for job in jobs() {
        let expected = all_values(round(&job, 0..10).finish().unwrap());
        let saving = round(&job, 0..5);
        saving.save(&east).unwrap();
        add(&saving, 5..10);
        assert_eq!(all_values(saving.finish().unwrap()), expected);

        let resumed = round(&job, 1..1);
        merge(&resumed, &east).unwrap();
        add(&resumed, 5..10);
        assert_eq!(all_values(resumed.finish().unwrap()), expected);

        round(&job, 5..9).save(&west).unwrap();
        let gathered = round(&job, 0..0);
        merge(&gathered, &east).unwrap();
        merge(&gathered, &west).unwrap();
        assert!(merge(&gathered, &west).unwrap_err().to_string().contains("\"c5\""));
        assert!(gathered.add(Contribution::new("c1", update(1)).number("samples", 1.0)).is_err());
        add(&gathered, 9..10);
        let found = all_values(gathered.finish().unwrap());
        let finite = |all: &[f64]| all.iter().copied().filter(|it| it.is_finite()).collect_vec();
        assert_close(&finite(&found), &finite(&expected), 1e-13);
    }
}

#[test]
fn what_is_folded_is_saved_as_its_sums() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("round");
    for job in &jobs()[2..4] {
        round(job, 0..50).save(&path).unwrap();
        assert!(fs::metadata(&path).unwrap().len() < 5 * 8 * WIDTH as u64);
    }
}

#[test]
fn a_round_that_does_not_fit_is_refused_and_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("round");
    let clipped = |seed, bound: f64| {
        recipe("clipped_mean").input("base", Source::tensors(update(seed))).param("bound", bound)
    };
    let job = clipped(99, 1.0);
    let expected = all_values(round(&job, 5..7).finish().unwrap());
    let arrivals = round(&job, 5..7);
    for (other, clients, word) in [
        (recipe("mean"), 0..2, "another program"),
        (clipped(99, 2.0), 0..2, "`bound`"),
        (clipped(98, 1.0), 0..2, "`base`"),
        (job.clone(), 0..6, "c5"),
    ] {
        round(&other, clients).save(&path).unwrap();
        let refusal = merge(&arrivals, &path).unwrap_err().to_string();
        assert!(refusal.contains(word), "{refusal}");
    }
    assert!(arrivals.save(folder.path().join("no/such/folder")).is_err());
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 100]).unwrap();
    assert!(merge(&arrivals, &path).unwrap_err().to_string().contains("damaged"));
    assert_eq!(all_values(arrivals.finish().unwrap()), expected);
}

#[test]
fn rows_without_a_sender_are_not_merged_twice() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("round");
    let saving = round(&recipe("sum"), 0..0);
    saving.add(Contribution::anonymous("row", update(1))).unwrap();
    saving.save(&path).unwrap();
    assert!(merge(&saving, &path).is_err());
    let other = round(&recipe("sum"), 0..1);
    merge(&other, &path).unwrap();
    assert!(merge(&other, &path).is_err());
}

#[test]
fn a_refused_fold_gives_its_clients_back() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("round");
    let job = program("output result = sum(X * (1 + index(X)))");
    round(&job, 0..2).save(&path).unwrap();
    let arrivals = round(&job, 5..6);
    assert!(merge(&arrivals, &path).unwrap_err().to_string().contains("numbers its rows"));
    add(&arrivals, 0..2);

    let shared_noise = round(&program("output result = sum(X * gaussian(0))"), 0..2);
    assert!(shared_noise.save(&path).unwrap_err().to_string().contains("noise"));
}
