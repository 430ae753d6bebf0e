//! Seeded random programs. Each plan must agree with a naive interpreter, allocate no more than it said, and give the
//! same bits as every other that is not marked.
//!
//! This is the only test of its binary, because it counts the process's allocations. `AGGPLAN_SEEDS=200..5000` runs
//! other seeds of the first part alone, `AGGPLAN_PERTURBED=0..100000` of the second, and `AGGPLAN_ADAPTERS` of the third.

mod adapters;
mod every_plan;
mod expected;
mod perturbed;
#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;

use aggplan::{Constraint, Exec, Job, Runtime, Source};
use peak_alloc::PeakAlloc;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// A run plans again after a staging, which no plan counts.
const PLANNING_BYTES: u64 = 512 << 10;

fn seeds(variable: &str) -> Option<Range<u64>> {
    let text = std::env::var(variable).ok()?;
    text.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap())
}

/// The runtime's threads are not part of any job.
fn start_threads(runtime: &Runtime) {
    let job = Job::recipe("sum").unwrap().input("X", Source::numbers(&[1.0]));
    let _ = runtime
        .optimize(&job.constrain(Constraint::Exec(Exec::Threads)))
        .and_then(|plan| plan.run());
}

#[test]
fn plans_agree_with_the_interpreter_within_their_memory() {
    let asked = ["AGGPLAN_SEEDS", "AGGPLAN_PERTURBED", "AGGPLAN_ADAPTERS"].map(seeds);
    let [of_every_plan, of_perturbed, of_adapters] = match asked {
        [None, None, None] => [80..150, 98_500..99_000, 0..150].map(Some),
        asked => asked,
    };
    of_every_plan.into_iter().for_each(every_plan::check);
    of_perturbed.into_iter().for_each(perturbed::check);
    of_adapters.into_iter().for_each(adapters::check);
}
