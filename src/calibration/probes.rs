//! Small jobs, each of whose time depends mostly on one number of the profile, and the fitting of those numbers.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::timing::{seconds, usual};
use crate::{
    Constraint, Error, Exec, InputFormat, Job, Machine, Plan, Program, Result, Runtime, Source,
    TensorRef, sink::PendingFile,
};

/// The probes take turns, so that a disturbance does not fall on one alone, until either limit.
const MOST_TURNS: usize = 9;
const PATIENCE: Duration = Duration::from_secs(6);
/// Each probe depends a little on the others' numbers, so all are fitted several times.
const FITTINGS: usize = 8;
/// No number gets further than this factor from the built-in one.
const MOST_FACTOR: f64 = 30.0;
const BUDGET: u64 = 192 << 20;

type Field = fn(&mut Machine) -> &mut f64;

struct Probe<'v> {
    field: Field,
    /// Whether a larger number means less time.
    is_rate: bool,
    threads: usize,
    /// Their times are added up.
    jobs: Vec<Job<'v>>,
}

fn job<'v>(text: &str, stack: Source<'v>, constraints: &str) -> Result<Job<'v>> {
    let mut job = Job::new(Program::parse(&format!("input X: stack\n{text}"))?).input("X", stack);
    for constraint in constraints.split_whitespace() {
        job = job.constrain(constraint.parse()?);
    }
    Ok(job)
}

/// `values` has at least 16 million, and `table` is a CSV.
fn probes<'v>(
    values: &'v [f32],
    table: Source<'v>,
    zeros: &'v [f32],
    threads: usize,
) -> Result<Vec<Probe<'v>>> {
    let array =
        |rows: usize, columns: usize| Source::array(&values[..rows * columns], &[rows, columns]);
    let wide = array(64, 250_000)?;
    let tall = array(125_000, 128)?;
    let transposed = TensorRef::new("", &[60_000, 100], &values[..6_000_000])?.column_major();
    let cost = |field: Field, stack: Source<'v>, text: &str, constraints: &str| {
        Ok::<_, Error>(Probe {
            field,
            is_rate: false,
            threads: 1,
            jobs: vec![job(text, stack, constraints)?],
        })
    };
    let mean = "output result = mean(X)";
    let few_rows = "output result = mean(X) + max(X)";
    let pairs = "output result = sum(row_argmin(sqdist(X, zeros(X, 32) + 1)))";
    let by_rows = "sweep=rows block=32768";
    let by_columns = "sweep=columns block=32768";
    let moments = "output result = variance(X) + mean(X) + sum(X) + max(X)";
    let groups = "input u: per_row\noutput result = sum(X, by = floor(8 * u), groups = 16)";
    let mut grouped = cost(|it| &mut it.group_cost, array(1_000_000, 2)?, groups, by_rows)?;
    grouped.jobs[0] =
        grouped.jobs[0].clone().input("u", Source::array(&values[..1_000_000], &[1_000_000])?);
    let scaled = "v = zeros(X) + 1\nrepeat 12 {\nv = mean(X * dot(X, v)) + 1\n}\noutput result = v";
    let arithmetic = [
        Probe {
            is_rate: true,
            ..cost(|it| &mut it.operations_per_second, wide.clone(), moments, by_columns)?
        },
        cost(
            |it| &mut it.elementwise_cost,
            wide.clone(),
            "output result = sum(maximum(abs(X - 1) * X + 2, 3) * (X > 1))",
            by_columns,
        )?,
        cost(
            |it| &mut it.function_cost,
            array(64, 30_000)?,
            "output result = sum(log(X))",
            by_columns,
        )?,
        cost(
            |it| &mut it.row_cost,
            tall,
            "output result = sum(row_norm(X) + dot(X, zeros(X) + 2))",
            by_rows,
        )?,
        cost(|it| &mut it.pair_cost, array(50_000, 128)?, pairs, by_rows)?,
        cost(|it| &mut it.sort_cost, wide, "output result = median(X)", "sweep=columns")?,
    ];
    let others = [
        cost(
            |it| &mut it.call_seconds,
            array(30_000, 32)?,
            "output result = mean(X * dot(X, zeros(X) + 1))",
            "sweep=rows block=128",
        )?,
        cost(|it| &mut it.jump_seconds, array(4000, 4000)?, mean, "sweep=columns block=4096")?,
        cost(
            |it| &mut it.finish_cost,
            array(4, 3_000_000)?,
            few_rows,
            "sweep=columns block=32768",
        )?,
        cost(
            |it| &mut it.select_cost,
            array(20_000, 200)?,
            "output result = median(X)",
            "sweep=columns",
        )?,
        grouped,
        cost(
            |it| &mut it.sparse_cost,
            Source::array(zeros, &[zeros.len() / 2000, 2000])?,
            scaled,
            "format=sparse",
        )?,
        cost(|it| &mut it.convert_cost, transposed.into(), mean, by_rows)?,
        cost(|it| &mut it.decode_cost, table, mean, "cache=none")?,
    ];
    // Where threads share a core, one kernel gains far less than another, so no single job stands for all.
    let on_threads = arithmetic.iter().flat_map(|probe| &probe.jobs);
    let jobs =
        on_threads.map(|job| job.clone().constrain(Constraint::Exec(Exec::Threads))).collect();
    let shared = Probe { field: |it| &mut it.thread_gain, is_rate: true, threads, jobs };
    let mut probes = arithmetic.into_iter().chain(others).collect_vec();
    if threads > 1 {
        probes.push(shared);
    }
    Ok(probes)
}

impl Probe<'_> {
    fn plans(&self, like: &Runtime, machine: &Machine) -> Result<Vec<Plan<'_>>> {
        let builder =
            Runtime::builder().memory(BUDGET).threads(self.threads).machine(machine.clone());
        let runtime =
            builder.registry(like.0.registry.clone()).temp_dir(&like.0.temp_dir).build()?;
        self.jobs.iter().map(|job| runtime.optimize(job)).collect()
    }

    /// Moves its number to where the estimate would be `seconds`. An estimate is close to a line in any cost.
    fn fit(&self, like: &Runtime, seconds: f64, machine: &mut Machine) -> Result<()> {
        let as_cost = |number: f64| if self.is_rate { number.recip() } else { number };
        let cost = as_cost(*(self.field)(machine));
        let mut estimate = |cost: f64| {
            *(self.field)(machine) = as_cost(cost);
            Ok::<f64, Error>(self.plans(like, machine)?.iter().map(Plan::estimated_seconds).sum())
        };
        let now = estimate(cost)?;
        let doubled = estimate(2.0 * cost)?;
        let wanted =
            if doubled > now { cost * (1.0 + (seconds - now) / (doubled - now)) } else { cost };
        let built_in = as_cost(*(self.field)(&mut Machine::default()));
        let near = wanted.clamp(cost / 2.0, cost * 2.0);
        *(self.field)(machine) =
            as_cost(near.clamp(built_in / MOST_FACTOR, built_in * MOST_FACTOR));
        machine.thread_gain = machine.thread_gain.min(1.0);
        Ok(())
    }
}

pub(super) fn fit(runtime: &Runtime, values: &[f32], machine: &mut Machine) -> Result<()> {
    let folder = &runtime.0.temp_dir;
    // As an output would be, so that what an interrupted calibration leaves is cleared by the next.
    let path = folder.join("aggplan-calibration.csv");
    // Signs and lengths vary as they do in real tables, which no branch predictor follows.
    let cell = |&value: &f32| (f64::from(value - 1.0) * 6e6).round() / 1e6;
    let lines = values[..600_000].chunks(10).map(|row| row.iter().map(cell).join(","));
    let text = format!("a,b,c,d,e,f,g,h,i,j\n{}\n", lines.format("\n"));
    let file = PendingFile::holding(&path, text.as_bytes())?;
    let zeros =
        values[..16_000_000].iter().map(|&it| if it < 0.56 { it } else { 0.0 }).collect_vec();
    let table = Source::files_as([file.temporary()], InputFormat::Csv)?;
    let mut probes = probes(values, table, &zeros, runtime.0.threads)?;
    for probe in &mut probes {
        let pins = probe.plans(runtime, machine)?.iter().map(Plan::pin).collect_vec();
        probe.jobs = probe.jobs.drain(..).zip(pins).map(|(job, pin)| job.pinned(pin)).collect();
    }
    let plans = probes.iter().map(|probe| probe.plans(runtime, machine));
    let plans: Vec<_> = plans.try_collect()?;
    let run_all = |plans: &[Plan<'_>]| {
        for plan in plans {
            plan.run()?;
        }
        Ok(())
    };
    let start = Instant::now();
    let mut times = vec![Vec::new(); plans.len()];
    for _ in 0..MOST_TURNS {
        for (plans, times) in plans.iter().zip(&mut times) {
            times.push(seconds(|| run_all(plans))?);
        }
        if start.elapsed() >= PATIENCE {
            break;
        }
    }
    let times = times.into_iter().map(usual).collect_vec();
    for _ in 0..FITTINGS {
        for (probe, &time) in probes.iter().zip(&times) {
            probe.fit(runtime, time, machine)?;
        }
    }
    Ok(())
}
