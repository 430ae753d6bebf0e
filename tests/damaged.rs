//! Gives each reader its samples, among them what the fuzzer found, and seeded damaged copies of them. None may
//! panic, or allocate much.
//!
//! This is the only test of its binary, because it counts the process's allocations. `AGGPLAN_DAMAGE=parquet:50000`
//! gives one reader that many copies of each sample.

#[path = "support/hostile.rs"]
mod hostile;
#[path = "support/samples.rs"]
mod samples;

use std::{fs, panic::catch_unwind, path::PathBuf};

use fastrand::Rng;
use itertools::Itertools;
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// The budget of the jobs, and what is promised beside it.
const MOST_BYTES: usize = (8 + 32) << 20;

fn damaged(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    // As varints and as little-endian numbers, these are large.
    let large: [&[u8]; 3] = [b"\xfe\xff\xff\xff\x07", b"\xff\xff\xff\x7f", b"\xfe\xff\xff\x3f"];
    for _ in 0..random.usize(1..=2) {
        let at = random.usize(..=bytes.len());
        let (removed, inserted) = match (random.u8(..8), large[random.usize(..3)]) {
            (0, _) => (random.usize(..20), Vec::new()),
            (1, large) => (1, large.into()),
            (2 | 3, large) => (large.len(), large.into()),
            _ => (1, vec![bytes.get(at).unwrap_or(&0) ^ 1 << random.u8(..8)]),
        };
        bytes.splice(at..bytes.len().min(at + removed), inserted);
    }
    bytes
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path()).sorted()
}

#[test]
fn no_damage_is_a_panic_or_a_large_allocation() {
    // With RUST_BACKTRACE, the usual hook would load this binary's symbols at a panic that a reader catches.
    std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
    let (asked, mut failed) = (std::env::var("AGGPLAN_DAMAGE").ok(), Vec::new());
    for folder in entries(samples::sample("")).filter(|it| it.is_dir()) {
        let target = folder.file_name().unwrap().to_str().unwrap();
        let copies = match asked.as_deref().and_then(|it| it.split_once(':')) {
            Some((only, copies)) if only == target => copies.parse().unwrap(),
            Some(_) => continue,
            // No fuzzer goes through the crates that parse these.
            None if ["parquet", "npz"].contains(&target) => 200,
            None => 20,
        };
        let mut taken = 0;
        for path in entries(folder.clone()).filter(|it| it.is_file()) {
            let whole = fs::read(&path).unwrap();
            for seed in 0..=copies {
                let bytes = if seed == 0 {
                    whole.clone()
                } else {
                    damaged(whole.clone(), &mut Rng::with_seed(seed))
                };
                ALLOCATOR.reset_peak_usage();
                let outcome = catch_unwind(|| hostile::check(target, &bytes));
                taken += usize::from(matches!(outcome, Ok(true)));
                if outcome.is_err() || ALLOCATOR.peak_usage() > MOST_BYTES {
                    failed.push(format!(
                        "{}, seed {seed}: {} bytes",
                        path.display(),
                        ALLOCATOR.peak_usage()
                    ));
                }
            }
        }
        assert!(taken > 0, "no sample of {target} is taken");
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
